//! A picture as it was saved, and the limits on it.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{PictureError, PictureFault, Size, decode};

/// The bytes of a PNG, JPEG, WebP or GIF file. Clones share them.
///
/// The bytes tell the format. The name is only for errors. The model keeps the tiles of recent
/// pictures, so a clone that is sent again in a conversation's next turn is not decoded again.
#[derive(Clone)]
pub struct PictureFile {
    pub(crate) name: String,
    pub(crate) bytes: Arc<[u8]>,
    /// Only files of one circle find each other's tiles in the cache.
    pub(crate) circle: [u8; 32],
}

impl PictureFile {
    /// The most pixels in one picture. A 200-megapixel phone's photo is just within it.
    pub const MOST_PIXELS: u64 = 200_000_000;
    /// The most pixels along one side.
    pub const LONGEST_SIDE: u32 = 1_000_000;
    /// The largest file that [`read`](Self::read) takes.
    pub const MOST_BYTES: u64 = 1 << 30;

    /// A picture that is already in memory. Nothing is checked until it is used.
    pub fn new(name: impl Into<String>, bytes: impl Into<Arc<[u8]>>) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let number = MADE.fetch_add(1, Ordering::Relaxed).to_le_bytes();
        let circle = blake3::derive_key("laneway file", &number);
        Self { name: name.into(), bytes: bytes.into(), circle }
    }

    /// Reads the file at `path`, and checks its header.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, PictureError> {
        let name = path.as_ref().display().to_string();
        let bytes = read(path.as_ref()).map_err(|fault| fault.of(&name))?;
        let file = Self::new(name, bytes);
        file.size().map(|_| file)
    }

    /// Shares this picture's tiles with every file of the same bytes and `salt`, and not only with
    /// its clones. It is for a server, to which each turn brings the bytes anew.
    ///
    /// Whoever shares the salt can tell from the time taken that the picture was sent before. So
    /// pass what `Settings::cache_scope` gives for the request, which covers its tenant and salt.
    #[must_use]
    pub fn cached(mut self, salt: impl AsRef<str>) -> Self {
        self.circle = blake3::derive_key("laneway salt", salt.as_ref().as_bytes());
        self
    }

    /// Its size once upright, from the header alone.
    pub fn size(&self) -> Result<Size, PictureError> {
        decode::survey(&self.bytes).map(|it| it.size).map_err(|fault| fault.of(&self.name))
    }

    /// The most memory that reading its header takes, in bytes.
    #[doc(hidden)]
    pub fn header_memory(&self) -> u64 {
        decode::header_memory(&self.bytes)
    }
}

/// What is no picture, such as a film, is refused from its first bytes.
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
    // A pipe has no length to go by.
    file.take(PictureFile::MOST_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
    within_limit(bytes.len() as u64).map(|()| bytes)
}

impl PartialEq for PictureFile {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.bytes == other.bytes
    }
}

impl Eq for PictureFile {}

impl fmt::Debug for PictureFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PictureFile({:?}, {} bytes)", self.name, self.bytes.len())
    }
}
