//! What can be wrong with a picture, or with a model's settings for pictures.

use crate::{PictureFile, Size};

/// Why one picture can't be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("picture {name:?} {fault}")]
#[non_exhaustive]
pub struct PictureError {
    /// The name that the picture's [`PictureFile`] was given.
    pub name: String,
    /// What is wrong with the picture.
    pub fault: PictureFault,
}

/// What is wrong with a picture.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PictureFault {
    /// The file could not be opened or read.
    #[error("can't be read: {0}")]
    Unreadable(String),
    /// The file is not in a supported format, judging by its first bytes.
    #[error("is not a PNG, JPEG, WebP or GIF file")]
    UnknownFormat,
    /// The file is a video, judging by its first bytes.
    #[error("is a video, and videos are not supported: send some of its frames as pictures")]
    Video,
    /// The file is corrupt or truncated, or uses an unsupported variant of its format.
    #[error("can't be decoded: {0}")]
    Damaged(String),
    /// The picture exceeds [`PictureFile::MOST_PIXELS`] or [`PictureFile::LONGEST_SIDE`].
    #[error(
        "is {0} pixels, past the limit of {pixels} in all and {side} on a side: scale it down",
        pixels = PictureFile::MOST_PIXELS,
        side = PictureFile::LONGEST_SIDE
    )]
    TooManyPixels(Size),
    /// The file is larger than [`PictureFile::MOST_BYTES`].
    #[error("is larger than {} MiB", PictureFile::MOST_BYTES >> 20)]
    TooManyBytes,
    /// The request was dropped while the picture was being decoded.
    #[error("is no longer wanted")]
    Cancelled,
}

impl PictureFault {
    pub(crate) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string().trim().to_owned())
    }

    pub(crate) fn of(self, name: &str) -> PictureError {
        PictureError { name: name.to_owned(), fault: self }
    }
}

/// Why a model's picture processor config is invalid or unsupported.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(pub(crate) String);
