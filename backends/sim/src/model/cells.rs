//! Simulated KV pages that store every row. In each step, attention looks at all of its requests'
//! earlier rows.

use laneway_core::{Piece, Tokens};

use super::{Cell, absorb, entry, page_read};
use crate::Bug;
use crate::setup::Setup;

#[derive(Debug, Default)]
pub(super) struct Cells(Vec<Vec<Cell>>);

impl Cells {
    /// Writes a piece's `rows`, which have been through `depth` layers, to its pages. For each row
    /// that the piece scores or samples, calls `output` with its context: the hash of all rows up
    /// to that one.
    pub(super) fn attend(
        &mut self,
        setup: &Setup,
        piece: &Piece,
        rows: &[u64],
        depth: u32,
        mut output: impl FnMut(u64),
    ) {
        let size = setup.capabilities.page_size.0;
        for (&content, position) in rows.iter().zip(piece.positions.start.0..) {
            let page = entry(&mut self.0, piece.pages[(position / size) as usize].0);
            *entry(page, position % size) = Cell { content, depth };
        }
        // Attention reads every earlier row. A row that has not been through this step's layers
        // reads as zero.
        let (end, mut context) = (piece.positions.end.0, 0);
        let first_sampled = end - piece.sampled_rows() as u32;
        for (index, first) in (0..end).step_by(size as usize).enumerate() {
            let page = entry(&mut self.0, page_read(setup, piece, index).0);
            for offset in 0..size.min(end - first) as usize {
                let cell = page.get(offset).filter(|cell| cell.depth >= depth);
                let position = first + offset as u32;
                if position <= first_sampled || !setup.has(Bug::IgnoresGuesses) {
                    context = absorb(context, cell.map_or(0, |cell| cell.content));
                }
                if position >= first_sampled || piece.scored.contains(&Tokens(position)) {
                    output(context);
                }
            }
        }
    }
}
