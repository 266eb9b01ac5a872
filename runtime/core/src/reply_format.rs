//! How a chat's answer is to be read, which the engine needs only to tell policies of tool calls.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::TokenId;

/// Finds the tool calls in an answer's tokens.
pub trait ToolReader: Any + Send + Sync {
    /// The name of the first tool that a finished `answer` calls, if it calls any. It runs on the
    /// driver's task, once for each request, so it must be quick. A panic counts as no call.
    fn tool_called(&self, answer: &[TokenId]) -> Option<Arc<str>>;
}

/// How a chat's answer is divided into text, reasoning and tool calls. Clones share it.
#[derive(Clone)]
pub struct ReplyFormat(Arc<dyn ToolReader>);

/// The reader for a simulated answer, whose tokens mean nothing: it always finds this tool.
struct Scripted(Arc<str>);

impl ToolReader for Scripted {
    fn tool_called(&self, _: &[TokenId]) -> Option<Arc<str>> {
        Some(self.0.clone())
    }
}

impl ReplyFormat {
    /// A format whose tool calls `reader` finds.
    pub fn new(reader: impl ToolReader) -> Self {
        Self(Arc::new(reader))
    }

    /// A format in which every answer calls `tool`, for simulating an agent.
    pub fn calling(tool: impl Into<Arc<str>>) -> Self {
        Self::new(Scripted(tool.into()))
    }

    /// The reader that the format was made from, if it is a `T`.
    #[doc(hidden)]
    pub fn reader<T: ToolReader>(&self) -> Option<Arc<T>> {
        (self.0.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// See [`ToolReader::tool_called`].
    pub fn tool_called(&self, answer: &[TokenId]) -> Option<Arc<str>> {
        catch_unwind(AssertUnwindSafe(|| self.0.tool_called(answer))).ok().flatten()
    }

    fn scripted(&self) -> Option<Arc<str>> {
        self.reader::<Scripted>().map(|scripted| scripted.0.clone())
    }
}

impl fmt::Debug for ReplyFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scripted() {
            Some(tool) => write!(f, "ReplyFormat::calling({tool:?})"),
            None => f.write_str("ReplyFormat"),
        }
    }
}

/// A format equals its clones. Two that were made by [`calling`](Self::calling) one tool are equal.
impl PartialEq for ReplyFormat {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || self.scripted().is_some_and(|tool| other.scripted() == Some(tool))
    }
}
