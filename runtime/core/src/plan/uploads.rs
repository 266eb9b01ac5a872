//! What a step sends to a device through the upload ring. Long data is split into several uploads,
//! which this file calls *runs*. A step's *table* describes its pieces and lists their KV pages, in
//! 4-byte words.
//!
//! The code that allocates the ring and the code that uploads through it both get their sizes from
//! here, so that the two can't disagree.

use std::ops::Range;

use crate::{Bytes, Capabilities, Rows, Step, Tokens};

/// How many slots an upload ring has.
pub const RING_SLOTS: usize = 4;

/// The most bytes in one upload of a picture's rows, unless a single row is larger.
pub const PICTURE_RUN: Bytes = Bytes(4 << 20);

/// The most 32-bit words in one upload of a step's table, which describes its pieces and lists
/// their pages.
pub const TABLE_RUN: usize = 16 << 10;

/// How many words describe one piece, or one guess, in a step's table. The pieces' page lists come
/// after all of these.
pub const PIECE_WORDS: usize = 5;

/// The size of a token id, and of each word of a table.
const WORD: u64 = 4;

/// One copy through one slot of the ring.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Upload {
    /// The token id of every row.
    Ids(Rows),
    /// This range of the 4-byte words of the step's table, which describes its pieces and lists
    /// their KV pages.
    Table(Range<usize>),
    /// Consecutive rows of one picture.
    Picture {
        /// The index of the step's piece that the rows belong to.
        piece: usize,
        /// The rows' positions in the request that `piece` belongs to.
        positions: Range<Tokens>,
    },
    /// The pixels that one of the encoder's parts takes in.
    Pixels(Bytes),
}

impl Upload {
    /// How many bytes the upload copies.
    pub fn size(&self, capabilities: &Capabilities) -> Bytes {
        match self {
            Self::Ids(rows) => Bytes(WORD * u64::from(rows.0)),
            Self::Table(words) => Bytes(WORD * words.len() as u64),
            Self::Pixels(size) => *size,
            Self::Picture { positions, .. } => {
                let (row, rows) = (capabilities.picture_row, positions.end - positions.start);
                Bytes(row.unwrap_or_default().0.saturating_mul(rows.0.into()))
            }
        }
    }
}

/// The most rows in one upload of a picture, if each row takes `row` bytes.
pub fn run_rows(row: Bytes) -> Rows {
    Rows((PICTURE_RUN.0 / row.0.max(1)).max(1) as u32)
}

/// The largest upload that any step can send to `stage`, with or without pictures.
pub fn largest(capabilities: &Capabilities, stage: usize, pictures: bool) -> Bytes {
    let chunk = capabilities.largest_chunk();
    let ids = Bytes(WORD * u64::from(chunk.0.max(capabilities.slots)));
    let text = ids.max(Bytes(WORD * TABLE_RUN as u64));
    match capabilities.picture_row {
        Some(row) if pictures && stage == 0 => {
            let run = Bytes(row.0.saturating_mul(run_rows(row).min(chunk).0.into()));
            let parts = capabilities.encoder.iter().flat_map(|encoder| &encoder.parts);
            parts.map(|part| part.pixels).fold(text.max(run), Bytes::max)
        }
        _ => text,
    }
}

/// Everything that `step` sends to `stage`, in order.
///
/// Every stage needs the step's table, which describes its pieces and lists their pages. Only the
/// first stage embeds tokens and runs the encoder, so only it gets ids, pictures and pixels. For an
/// encoder step only the pixels are listed: any table or ids that the back end adds must fit in
/// `TABLE_RUN` words.
pub fn of(step: &Step, capabilities: &Capabilities, stage: usize) -> Vec<Upload> {
    if let Some((encoding, encoder)) = step.encoding.as_ref().zip(capabilities.encoder.as_ref()) {
        let sizes = encoder.among(encoding.parts.clone()).iter().map(|part| part.pixels);
        return sizes
            .filter(|&size| stage == 0 && size > Bytes::ZERO)
            .map(Upload::Pixels)
            .collect();
    }
    let pages = step.pieces.iter().map(|piece| piece.pages_in_use(capabilities.page_size).len());
    let spans: usize = step.pieces.iter().map(|piece| 1 + piece.guesses.len()).sum();
    let words = spans * PIECE_WORDS + pages.sum::<usize>();
    let table = runs(0..words, TABLE_RUN).map(Upload::Table);
    let mut uploads: Vec<_> = table.collect();
    if stage > 0 || step.layers.start > 0 {
        return uploads;
    }
    uploads.push(Upload::Ids(step.rows()));
    let Some(row) = capabilities.picture_row else { return uploads };
    for (index, piece) in step.pieces.iter().enumerate() {
        for picture in &piece.request.pictures {
            let start = picture.at.max(piece.positions.start).get();
            let rows = start..start + picture.rows_among(&piece.positions).get();
            uploads.extend(runs(rows, run_rows(row).get()).map(|run| Upload::Picture {
                piece: index,
                positions: Tokens::of(run.start)..Tokens::of(run.end),
            }));
        }
    }
    uploads
}

fn runs(whole: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    whole.clone().step_by(len).map(move |start| start..whole.end.min(start + len))
}
