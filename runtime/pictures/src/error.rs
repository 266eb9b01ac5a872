//! What can be wrong with a picture, or with a model's settings for pictures.

use crate::{PictureFile, Size};

/// Why one picture can't be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("picture {name:?} {fault}")]
#[non_exhaustive]
pub struct PictureError {
    /// The name that its [`PictureFile`] was given.
    pub name: String,
    /// What is wrong with it.
    pub fault: PictureFault,
}

/// What is wrong with a picture.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PictureFault {
    /// The file system would not hand it over.
    #[error("can't be read: {0}")]
    Unreadable(String),
    /// Its first bytes are those of no format that we decode.
    #[error("is not a PNG, JPEG, WebP or GIF file")]
    UnknownFormat,
    /// It is corrupt or cut short, or uses a rare variant of its format.
    #[error("can't be decoded: {0}")]
    Damaged(String),
    /// It is past [`PictureFile::MOST_PIXELS`] or [`PictureFile::LONGEST_SIDE`].
    #[error(
        "is {0} pixels, past the limit of {pixels} in all and {side} on a side: scale it down",
        pixels = PictureFile::MOST_PIXELS,
        side = PictureFile::LONGEST_SIDE
    )]
    TooManyPixels(Size),
    /// It is past [`PictureFile::MOST_BYTES`].
    #[error("is larger than {} MiB", PictureFile::MOST_BYTES >> 20)]
    TooManyBytes,
    /// Its request was dropped while it was being decoded.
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

/// Why a model's settings for pictures can't be followed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(pub(crate) String);
