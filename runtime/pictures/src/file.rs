//! A picture file's undecoded bytes, and the limits on its size.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{PictureError, PictureFault, Size, decode};

/// The bytes of a PNG, JPEG, WebP or GIF file. Clones share them.
///
/// The format is detected from the bytes, and the name is used only in errors. The model caches the
/// tiles of recent pictures, so a clone that is sent again in a conversation's next turn is not
/// decoded again.
#[derive(Clone, derive_more::Debug)]
#[debug("PictureFile({name:?}, {} bytes)", bytes.len())]
pub struct PictureFile {
    pub(crate) name: String,
    pub(crate) bytes: Arc<[u8]>,
    /// Two files with the same bytes share cached tiles only if their scopes are equal. The scope
    /// is unique to a file and its clones, unless [`cached`](Self::cached) derives it from a salt.
    pub(crate) cache_scope: [u8; 32],
    pub(crate) is_low_detail: bool,
}

impl PictureFile {
    /// The most pixels in one picture. A 200-megapixel phone's photo is just within it.
    pub const MOST_PIXELS: u64 = 200_000_000;
    /// The most pixels along one side.
    pub const LONGEST_SIDE: u32 = 1_000_000;
    /// The largest file that [`read`](Self::read) accepts, in bytes.
    pub const MOST_BYTES: u64 = 1 << 30;

    /// Wraps a picture file that is already in memory. Nothing is checked until it is used.
    pub fn new(name: impl Into<String>, bytes: impl Into<Arc<[u8]>>) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let number = MADE.fetch_add(1, Ordering::Relaxed).to_le_bytes();
        let cache_scope = blake3::derive_key("laneway file", &number);
        Self { name: name.into(), bytes: bytes.into(), cache_scope, is_low_detail: false }
    }

    /// Reads the file at `path`, and checks its header.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, PictureError> {
        let name = path.as_ref().display().to_string();
        let bytes = read(path.as_ref()).map_err(|fault| fault.of(&name))?;
        let file = Self::new(name, bytes);
        file.size().map(|_| file)
    }

    /// Shares this picture's cached tiles with every file that has the same bytes and `salt`, and
    /// not only with its clones. This is for servers, which receive the bytes anew in each turn.
    ///
    /// Anyone with the same salt can tell from the response time that the picture was sent before.
    /// So pass the request's `Settings::cache_scope`, which includes its tenant and cache salt.
    #[must_use]
    pub fn cached(mut self, salt: impl AsRef<str>) -> Self {
        self.cache_scope = blake3::derive_key("laneway salt", salt.as_ref().as_bytes());
        self
    }

    /// Shows the model the picture as one small tile, which takes few tokens and loses fine detail.
    #[must_use]
    pub fn low_detail(self) -> Self {
        Self { is_low_detail: true, ..self }
    }

    /// The picture's size after it has been rotated upright. Only the header is read.
    pub fn size(&self) -> Result<Size, PictureError> {
        decode::inspect(&self.bytes).map(|it| it.size).map_err(|fault| fault.of(&self.name))
    }

    /// The most memory that reading the picture's header takes, in bytes.
    #[doc(hidden)]
    pub fn header_memory(&self) -> u64 {
        decode::header_memory(&self.bytes)
    }
}

/// Reads a file, checking its format from the first bytes, so that a large file of another kind,
/// such as a video, is refused without being read.
fn read(path: &Path) -> Result<Vec<u8>, PictureFault> {
    const SIGNATURE: u64 = 16;
    let unreadable = |error: io::Error| PictureFault::Unreadable(error.to_string());
    let within_limit = |length: u64| {
        if length <= PictureFile::MOST_BYTES { Ok(()) } else { Err(PictureFault::TooManyBytes) }
    };
    let (file, mut bytes) = (File::open(path).map_err(unreadable)?, Vec::new());
    (&file).take(SIGNATURE).read_to_end(&mut bytes).map_err(unreadable)?;
    decode::format(&bytes)?;
    within_limit(file.metadata().map_err(unreadable)?.len())?;
    // Also limit how many bytes are taken from the file, because a pipe reports no length.
    file.take(PictureFile::MOST_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
    within_limit(bytes.len() as u64).map(|()| bytes)
}

impl PartialEq for PictureFile {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.is_low_detail, &self.bytes)
            == (&other.name, other.is_low_detail, &other.bytes)
    }
}

impl Eq for PictureFile {}
