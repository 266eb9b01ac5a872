//! What a step sends to a device through the pinned ring, and in what runs.
//!
//! Whoever reserves the ring and whoever uploads through it both size a run here, so that the two
//! can't disagree.

use std::ops::Range;

use crate::{Bytes, Capabilities, Rows, Step, Tokens};

/// The slots in a ring.
pub const RING_SLOTS: usize = 4;

/// A picture goes up in runs of at most this, unless one row is larger.
pub const PICTURE_RUN: Bytes = Bytes(4 << 20);

/// A step's table goes up in runs of at most this many words.
pub const TABLE_RUN: usize = 16 << 10;

/// The words that describe one piece, or one guess, in a step's table. The pieces' page lists come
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
    /// These words of the step's table.
    Table(Range<usize>),
    /// A run of one picture's rows.
    Picture {
        /// Which of the step's pieces it belongs to.
        piece: usize,
        /// The run's positions in that piece's request.
        positions: Range<Tokens>,
    },
    /// The pixels that one of the encoder's parts takes in.
    Pixels(Bytes),
}

impl Upload {
    /// How much it copies.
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

/// The rows in a full run of a picture whose rows are `row` wide.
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
/// Each stage needs the table. Only the first embeds, and so only it needs ids and pictures.
/// The encoder is there too. Any table or ids of its own must fit a run of the table.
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
