//! The turns of a chat.

use laneway_pictures::PictureFile;
use serde::{Deserialize, Serialize};

/// Who speaks. It is not a string, because templates write it between control tokens.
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

/// A piece of a [`Message`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// Always text, even where it spells a control token or a picture's placeholder.
    Text(String),
    /// A picture, for a model that takes them.
    Picture(PictureFile),
}

/// One turn of a chat. It deserialises from a `role` and a `content` of text.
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
    /// Who speaks.
    pub role: Role,
    /// What they say and show, in order.
    pub parts: Vec<Part>,
}

impl Message {
    /// A turn of texts and pictures. A model for text alone gets its texts a line apart.
    pub fn from_parts(role: Role, parts: impl IntoIterator<Item = Part>) -> Self {
        Self { role, parts: parts.into_iter().collect() }
    }

    /// A turn of text, in any role.
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self::from_parts(role, [Part::Text(content.into())])
    }

    /// Instructions for the whole chat.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new(Role::System, content)
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new(Role::User, content)
    }

    /// What the model said earlier.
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
