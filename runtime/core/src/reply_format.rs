//! How a chat's answer is to be read, which the engine needs only to tell policies of tool calls.

use std::any::Any;
use std::sync::Arc;

use crate::TokenId;

/// Finds the tool calls in an answer's tokens.
pub trait ToolReader: Any + Send + Sync {
    /// The name of the first tool that a finished `answer` calls, if it calls any. It runs on the
    /// driver's task, once for each request, so it must be quick.
    fn tool_called(&self, answer: &[TokenId]) -> Option<Arc<str>>;
}

/// How a chat's answer is divided into text, reasoning and tool calls. Clones share it.
#[derive(Clone, derive_more::Debug)]
#[debug("ReplyFormat")]
pub struct ReplyFormat(Arc<dyn ToolReader>);

impl ReplyFormat {
    /// A format whose tool calls `reader` finds.
    pub fn new(reader: impl ToolReader) -> Self {
        Self(Arc::new(reader))
    }

    /// The reader that the format was made from, if it is a `T`.
    #[doc(hidden)]
    pub fn reader<T: ToolReader>(&self) -> Option<Arc<T>> {
        (self.0.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// See [`ToolReader::tool_called`].
    pub fn tool_called(&self, answer: &[TokenId]) -> Option<Arc<str>> {
        self.0.tool_called(answer)
    }
}

/// A format equals its clones.
impl PartialEq for ReplyFormat {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
