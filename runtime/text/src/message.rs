//! A chat's messages, with their roles, texts, pictures and tool calls.

use laneway_pictures::PictureFile;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Delta, ToolCall};

/// The author of a message. This is an enum and not a string because templates write it between
/// control tokens, where arbitrary text would be unsafe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// Instructions for the whole chat.
    System,
    /// The person who asks.
    User,
    /// The model, in an earlier turn.
    Assistant,
    /// The result of a tool that the model called.
    Tool,
}

/// One part of a [`Message`]'s content.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// Text. It stays ordinary text even if it spells a control token or a picture's placeholder.
    Text(String),
    /// A picture, for a model that takes them.
    Picture(PictureFile),
}

impl Part {
    pub(crate) fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// One message of a chat. It deserialises from a `role` and a `content` of text.
///
/// ```no_run
/// use laneway_text::{Message, Part, PictureFile, Role};
///
/// let picture = Part::Picture(PictureFile::read("screenshot.png")?);
/// let question = Message::from_parts(Role::User, [picture, Part::Text("What failed?".into())]);
/// # Ok::<_, laneway_text::PictureError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, derive_setters::Setters)]
#[serde(from = "Plain")]
#[setters(strip_option, into)]
#[non_exhaustive]
pub struct Message {
    /// The message's author.
    #[setters(skip)]
    pub role: Role,
    /// The message's texts and pictures, in order.
    #[setters(skip)]
    pub parts: Vec<Part>,
    /// Tells apart authors who have the same role. Where the template doesn't show names, a user's
    /// name goes before the text, as in `Ada: Hello`.
    pub name: Option<String>,
    /// What the assistant thought before it replied. The template decides whether to show it.
    pub reasoning: Option<String>,
    /// The tools that the assistant called.
    pub calls: Vec<ToolCall>,
    /// For a tool's result, the id of the call that it answers.
    pub call_id: Option<String>,
}

impl Message {
    /// A message made of texts and pictures. For a text-only model, the texts are joined with
    /// newlines.
    pub fn from_parts(role: Role, parts: impl IntoIterator<Item = Part>) -> Self {
        let parts = parts.into_iter().collect();
        Self { role, parts, name: None, reasoning: None, calls: Vec::new(), call_id: None }
    }

    /// A text message with the given role.
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self::from_parts(role, [Part::Text(content.into())])
    }

    /// A system message: instructions for the whole chat.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new(Role::System, content)
    }

    /// A message from the user.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new(Role::User, content)
    }

    /// An earlier reply of the model.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new(Role::Assistant, content)
    }

    /// The result of the tool call whose id is `call_id`.
    pub fn tool_result(call_id: impl Into<String>, content: impl Into<String>) -> Self {
        Self::new(Role::Tool, content).call_id(call_id)
    }

    /// The message's texts, joined with newlines.
    pub fn text(&self) -> String {
        self.texts().collect::<Vec<_>>().join("\n")
    }

    /// Reads the message's text as JSON, such as that of a reply that was constrained to
    /// [`Grammar::of::<T>`](crate::Grammar::of).
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.text())
    }

    /// Adds the next delta of an answer, to gather a reply while it is streamed.
    pub fn push(&mut self, delta: &Delta) {
        append(&mut self.parts, &delta.text);
        if !delta.reasoning.is_empty() {
            self.reasoning.get_or_insert_default().push_str(&delta.reasoning);
        }
        for call in &delta.calls {
            if let (Some(id), Some(name)) = (&call.id, &call.name) {
                self.calls.push(ToolCall::new(id, name, ""));
            }
            if let Some(last) = self.calls.last_mut() {
                last.arguments.push_str(&call.arguments);
            }
        }
    }

    /// The texts of the content, and of every other field.
    pub(crate) fn all_texts(&self) -> impl Iterator<Item = &str> {
        let labels = [&self.name, &self.reasoning, &self.call_id].into_iter().flatten();
        let calls = self.calls.iter().flat_map(|call| [&call.id, &call.name, &call.arguments]);
        self.texts().chain(labels.chain(calls).map(String::as_str))
    }

    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> + Clone {
        self.parts.iter().filter_map(Part::text)
    }

    pub(crate) fn pictures(&self) -> impl Iterator<Item = &PictureFile> {
        self.parts.iter().filter_map(|part| match part {
            Part::Text(_) => None,
            Part::Picture(file) => Some(file),
        })
    }
}

/// Adds `more` to the text that ends `parts`, or as a new part if they don't end with a text.
pub(crate) fn append(parts: &mut Vec<Part>, more: &str) {
    match parts.last_mut() {
        Some(Part::Text(text)) => text.push_str(more),
        _ => parts.push(Part::Text(more.to_owned())),
    }
}

#[derive(Deserialize)]
struct Plain {
    role: Role,
    content: String,
}

impl From<Plain> for Message {
    fn from(Plain { role, content }: Plain) -> Self {
        Self::new(role, content)
    }
}
