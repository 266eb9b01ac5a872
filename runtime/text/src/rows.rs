//! Pictures that the caller has already encoded.

use std::sync::Arc;

use laneway_core::{Picture, PictureContent, Rows, Tokens};

use crate::TextError;

/// A picture's embeddings, as the model's first layer takes them: one row per prompt position. They
/// are checked and hashed once, and clones share them.
///
/// The prefix cache treats pictures with equal hashes as equal, so a weak hash could answer one
/// request from another's picture. This type hashes every number with BLAKE3.
///
/// ```
/// use laneway_core::{Request, Rows, Tokens};
/// use laneway_text::EncodedRows;
///
/// let encoded = EncodedRows::new(vec![0.25; 3 * 576], 576)?;
/// assert_eq!(encoded.rows(), Rows(3));
/// // The prompt has a placeholder token, here id 7, at each position that the picture takes.
/// let request = Request::new([1, 7, 7, 7, 204]).picture(encoded.at(Tokens(1)));
/// # Ok::<_, laneway_text::TextError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct EncodedRows(Picture);

impl EncodedRows {
    /// Takes consecutive rows of `width` numbers each, where `width` is the model's hidden size.
    pub fn new(numbers: impl Into<Arc<[f32]>>, width: usize) -> Result<Self, TextError> {
        let numbers: Arc<[f32]> = numbers.into();
        let count = numbers.len();
        if count == 0 || !count.is_multiple_of(width) {
            return Err(TextError::BadRows(format!("{count} numbers don't make rows of {width}")));
        }
        if let Some(at) = numbers.iter().position(|number| !number.is_finite()) {
            return Err(TextError::BadRows(format!("row {} holds {}", at / width, numbers[at])));
        }
        let mut hasher = blake3::Hasher::new_derive_key("laneway rows");
        hasher.update(&(width as u64).to_le_bytes());
        // Hash in large blocks, which BLAKE3 is much faster on than on single numbers.
        for run in numbers.chunks(16 << 10) {
            let bytes: Vec<_> = run.iter().map(|number| number.to_le_bytes()).collect();
            hasher.update(bytes.as_flattened());
        }
        let picture = Picture::new(Tokens::ZERO, Rows::of(count / width), hasher.finalize().into());
        Ok(Self(picture.content(PictureContent::Rows(numbers))))
    }

    /// The number of rows, which is how many positions of a prompt the picture takes.
    pub fn rows(&self) -> Rows {
        self.0.rows
    }

    /// A [`Picture`] to add to a request, whose rows start at `position` in the prompt.
    pub fn at(&self, position: Tokens) -> Picture {
        let mut picture = self.0.clone();
        picture.at = position;
        picture
    }
}
