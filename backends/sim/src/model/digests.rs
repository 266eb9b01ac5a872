//! Simulated KV pages that store only two hashes: the context, which is the running hash of a
//! request's rows, before the page's first row and after its last.
//!
//! A request's pages form a chain, in which each page begins with the context that the page before
//! it ended on. A read checks that this holds for every page, and a decode step checks one page. A
//! mismatch changes the context, and so every later token.

use laneway_core::{Piece, Tokens};

use super::{absorb, entry, page_read};
use crate::setup::Setup;

#[derive(Debug, Default)]
pub(super) struct Digests(Vec<Digest>);

#[derive(Clone, Copy, Debug, Default)]
struct Digest {
    before: u64,
    after: u64,
}

impl Digests {
    /// Writes a piece's `rows`, which have been through all layers, to its pages. For each row
    /// that the piece scores or samples, calls `output` with its context: the running hash of all
    /// the request's rows up to that one.
    pub(super) fn attend(
        &mut self,
        setup: &Setup,
        piece: &Piece,
        mut rows: &[u64],
        mut output: impl FnMut(u64),
    ) {
        let (page_size, start) = (setup.capabilities.page_size, piece.positions.start);
        let (first, filled) = (start.full_pages(page_size), start.pages(page_size).get());
        let (size, start) = (page_size.get(), start.get());
        let digest = |index| {
            self.0.get(page_read(setup, piece, index).0 as usize).copied().unwrap_or_default()
        };
        let context_before = |index: usize| index.checked_sub(1).map_or(0, |it| digest(it).after);
        let mut links = match piece.decodes {
            true => start % filled.max(1)..start % filled.max(1) + 1,
            false => 0..filled,
        };
        let is_whole = links.all(|index| digest(index).before == context_before(index));
        let mut context = context_before(filled) ^ u64::from(!is_whole);

        let mut running = context;
        for (&row, position) in rows.iter().zip(piece.positions.start.0..piece.scored.end.0) {
            running = absorb(running, row);
            if Tokens(position) >= piece.scored.start {
                output(running);
            }
        }

        let mut offset = start - first * size;
        for page in &piece.pages_in_use(page_size)[first..] {
            let own = rows.split_off(..rows.len().min(size - offset)).unwrap_or_default();
            let digest = entry(&mut self.0, page.0);
            if offset == 0 {
                digest.before = context;
            }
            context = own.iter().copied().fold(context, absorb);
            (digest.after, offset) = (context, 0);
        }
        if piece.samples {
            output(context);
        }
    }
}
