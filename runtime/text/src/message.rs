//! A chat's messages, with their roles, texts and pictures.

use laneway_pictures::PictureFile;
use serde::{Deserialize, Serialize};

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

/// One message of a chat. It deserialises from a `role` and a `content` of text.
///
/// ```no_run
/// use laneway_text::{Message, Part, PictureFile, Role};
///
/// let picture = Part::Picture(PictureFile::read("screenshot.png")?);
/// let question = Message::from_parts(Role::User, [picture, Part::Text("What failed?".into())]);
/// # Ok::<_, laneway_text::PictureError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Plain")]
#[non_exhaustive]
pub struct Message {
    /// The message's author.
    pub role: Role,
    /// The message's texts and pictures, in order.
    pub parts: Vec<Part>,
}

impl Message {
    /// A message made of texts and pictures. For a text-only model, the texts are joined with
    /// newlines.
    pub fn from_parts(role: Role, parts: impl IntoIterator<Item = Part>) -> Self {
        Self { role, parts: parts.into_iter().collect() }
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

    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> + Clone {
        self.parts.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            Part::Picture(_) => None,
        })
    }

    pub(crate) fn pictures(&self) -> impl Iterator<Item = &PictureFile> {
        self.parts.iter().filter_map(|part| match part {
            Part::Text(_) => None,
            Part::Picture(file) => Some(file),
        })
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
