//! What a step sends to a device through the upload ring. Long data is split into several uploads,
//! which this file calls *runs*. A step's *table* describes its pieces and lists their KV pages, in
//! 4-byte words.
//!
//! The code that allocates the ring and the code that uploads through it both get their sizes from
//! here, so that the two can't disagree.

use std::ops::Range;

use crate::{Bytes, Capabilities, Encoder, Piece, Rows, Step, Tokens};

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

/// How many words of a step's table say which recurrent states one piece reads and writes.
pub const STATE_WORDS: usize = 4;

/// How many words of a step's table describe one snapshot.
pub const SNAPSHOT_WORDS: usize = 2;

/// How many words of a step's table hold one row's coordinates.
pub const COORDINATE_WORDS: usize = 3;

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
    /// What a table on the host holds for consecutive rows of the step.
    Lookup {
        /// The table's index among [`Capabilities::lookups`](Capabilities#structfield.lookups).
        lookup: usize,
        /// The rows' indices among all of the step's rows.
        rows: Range<usize>,
    },
}

impl Upload {
    /// How many bytes the upload copies.
    pub fn size(&self, capabilities: &Capabilities) -> Bytes {
        match self {
            Self::Ids(rows) => Bytes(WORD * u64::from(rows.0)),
            Self::Table(words) => Bytes(WORD * words.len() as u64),
            Self::Pixels(size) => *size,
            Self::Lookup { lookup, rows } => {
                Bytes(capabilities.lookups[*lookup].row.0.saturating_mul(rows.len() as u64))
            }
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

fn largest_run(row: Bytes, rows: Rows) -> Bytes {
    Bytes(row.0.saturating_mul(run_rows(row).min(rows).0.into()))
}

/// The largest upload that any step can send to `stage`, with or without pictures.
pub fn largest(capabilities: &Capabilities, stage: usize, pictures: bool) -> Bytes {
    let chunk = capabilities.largest_chunk();
    let tallest = chunk.max(Rows(capabilities.slots));
    let ids = Bytes(WORD * u64::from(tallest.0));
    let lookups = capabilities.lookups_of(stage).map(|(_, it)| largest_run(it.row, tallest));
    let text = lookups.fold(ids.max(Bytes(WORD * TABLE_RUN as u64)), Bytes::max);
    match capabilities.picture_row {
        Some(row) if pictures && stage == 0 => {
            let run = largest_run(row, chunk);
            let pixels = capabilities.encoder.as_ref().map(Encoder::largest_upload);
            text.max(run).max(pixels.unwrap_or_default())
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
        let sizes = encoder.work(encoding.rows).parts(encoding.parts.clone()).map(|it| it.pixels);
        return sizes
            .filter(|&size| stage == 0 && size > Bytes::ZERO)
            .map(Upload::Pixels)
            .collect();
    }
    let table = runs(0..table_words(step, capabilities), TABLE_RUN).map(Upload::Table);
    let mut uploads = Vec::with_capacity(2);
    uploads.extend(table);
    for (lookup, it) in capabilities.lookups_of(stage) {
        if step.layers.contains(&it.layer) {
            let runs = runs(0..step.rows().get(), run_rows(it.row).get());
            uploads.extend(runs.map(|rows| Upload::Lookup { lookup, rows }));
        }
    }
    if stage > 0 || step.layers.start > 0 {
        return uploads;
    }
    uploads.push(Upload::Ids(step.rows()));
    let Some(row) = capabilities.picture_row else { return uploads };
    for (index, piece) in step.pieces.iter().enumerate().filter(|(_, piece)| !piece.decodes) {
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

fn table_words(step: &Step, capabilities: &Capabilities) -> usize {
    let of_piece = |piece: &Piece| {
        let state = piece.state.as_ref();
        (1 + piece.guesses.len()) * PIECE_WORDS
            + piece.pages_in_use(capabilities.page_size).len()
            + state.map_or(0, |it| STATE_WORDS + it.snapshots.len() * SNAPSHOT_WORDS)
    };
    let placed_rows = if capabilities.coordinates { step.rows().get() } else { 0 };
    step.pieces.iter().map(of_piece).sum::<usize>() + placed_rows * COORDINATE_WORDS
}

fn runs(whole: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    whole.clone().step_by(len).map(move |start| start..whole.end.min(start + len))
}
