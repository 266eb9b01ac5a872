//! The values at which a policy changes its behaviour, so that a test can go to both sides of them.

use std::sync::Arc;

use crate::{Job, ReplyFormat, Request, View};

/// A comparison that a policy makes, in an expression or with a rule's argument.
#[derive(Clone, derive_more::Debug)]
#[debug("Threshold({name:?}, {marks:?})")]
pub struct Threshold {
    /// The comparison as the policy writes it.
    pub name: Arc<str>,
    /// The values at which the outcome changes, for each quantity that the comparison reads.
    pub marks: Vec<Mark>,
    /// The comparison itself, if it is an expression.
    pub test: Option<Arc<Test>>,
}

type Test = dyn Fn(&View, &Job) -> bool + Send + Sync;

/// A constant that a policy compares something with.
#[derive(Clone, Debug, PartialEq)]
pub enum Mark {
    /// A number that a quantity is compared with. Times are in nanoseconds, and sizes in bytes.
    Number(Quantity, f64),
    /// A text that an attribute is compared with.
    Text(Attribute, String),
}

/// What a `Mark::Number` is compared with. A test varies this to get values on both sides of the
/// number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quantity {
    /// The length of a prompt, or of a part of it.
    Prompt,
    /// How much of a prompt the prefix cache supplies.
    Cached,
    /// The length of an answer.
    Answer,
    /// A request's `max_tokens`.
    MaxTokens,
    /// A request's priority.
    Priority,
    /// A request's target for its first token.
    FirstTokenTarget,
    /// A request's target for each later token.
    PerTokenTarget,
    /// A request's timeout.
    Timeout,
    /// The size of a request's pictures.
    PictureBytes,
    /// The encoder's work on a request's pictures, in tokens.
    Unencoded,
    /// Any duration: a wait, a step, or the time between two turns of a conversation.
    Time,
    /// How many requests are waiting in the queue.
    Queue,
    /// How many slots are taken, or free.
    Slots,
    /// How many KV pages are free.
    FreePages,
    /// How many layers the model has.
    Layers,
    /// How often a request is passed over.
    Passes,
    /// How often a request is preempted.
    Preemptions,
    /// How many short prompts come during one read.
    Interruptions,
}

/// A text field that a request may have, such as its tenant, and that a policy may read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Attribute {
    /// `tenant`
    Tenant,
    /// The request's variant, which a policy's text calls `variant`.
    Variant,
    /// `label("name")`
    #[display("label(\"{_0}\")")]
    Label(String),
    /// The request's conversation. In text: `conversation`.
    Conversation,
    /// The tool that a finished answer calls. In text: `tool`.
    Tool,
}

impl Attribute {
    /// Sets this attribute of `request` to `value`.
    pub fn set(&self, request: &mut Request, value: &str) {
        match self {
            Self::Tenant => request.tenant = Some(value.into()),
            Self::Variant => request.variant = Some(value.into()),
            Self::Label(name) => drop(request.labels.insert(name.as_str().into(), value.into())),
            Self::Conversation => request.conversation = Some(value.into()),
            Self::Tool => request.reply_format = Some(ReplyFormat::calling(value)),
        }
    }
}
