//! KV pages that keep every row, all of which each step reads.

use laneway_core::Piece;

use super::{Cell, entry, mix, page_read};
use crate::setup::Setup;

#[derive(Debug, Default)]
pub(super) struct Cells(Vec<Vec<Cell>>);

impl Cells {
    /// Writes a piece's `rows`, which are `depth` layers deep, and returns its last row's context.
    pub(super) fn attend(&mut self, setup: &Setup, piece: &Piece, rows: &[u64], depth: u32) -> u64 {
        let size = setup.capabilities.page_size.0;
        for (&content, position) in rows.iter().zip(piece.positions.start.0..) {
            let page = entry(&mut self.0, piece.pages[(position / size) as usize].0);
            *entry(page, position % size) = Cell { content, depth };
        }
        // Attention reads every earlier row in each of the step's layers.
        let (end, mut context) = (piece.positions.end.0, 0);
        for (index, first) in (0..end).step_by(size as usize).enumerate() {
            let page = entry(&mut self.0, page_read(setup, piece, index).0);
            for offset in 0..size.min(end - first) as usize {
                let cell = page.get(offset).filter(|cell| cell.depth >= depth);
                context = mix(context, cell.map_or(0, |cell| cell.content));
            }
        }
        context
    }
}
