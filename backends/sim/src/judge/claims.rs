//! Checks the invariant `memory_conserved` on the device: no step in flight shares a slot with
//! another, or writes a page that another uses.

use laneway_core::{Invariant, PageId, Piece, Step};

use super::checked_pieces;
use crate::findings::Findings;
use crate::model::entry;
use crate::setup::{Scrutiny, Setup};

/// How many pieces in flight use each slot and page.
#[derive(Debug, Default)]
pub(crate) struct Claims {
    slots: Vec<u32>,
    pages: Vec<Users>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Users {
    readers: u32,
    writers: u32,
}

impl Claims {
    pub(crate) fn take(&mut self, setup: &Setup, step: &Step, findings: &mut Findings) {
        let mut clash = |detail| findings.broke(Invariant::MemoryConserved, detail);
        for piece in checked_pieces(setup, step) {
            let (id, users) = (piece.id, entry(&mut self.slots, piece.slot.0));
            *users += 1;
            if *users > 1 {
                clash(format!("{id} uses slot {}, which is in flight", piece.slot.0));
            }
            for (PageId(page), writes) in pages(setup, piece) {
                let users = entry(&mut self.pages, page);
                if users.writers > 0 || (writes && users.readers > 0) {
                    clash(format!("{id} shares page {page} while it is written"));
                }
                *(if writes { &mut users.writers } else { &mut users.readers }) += 1;
            }
        }
    }

    pub(crate) fn put_back(&mut self, setup: &Setup, step: &Step) {
        for piece in checked_pieces(setup, step) {
            *entry(&mut self.slots, piece.slot.0) -= 1;
            for (PageId(page), writes) in pages(setup, piece) {
                let users = entry(&mut self.pages, page);
                *(if writes { &mut users.writers } else { &mut users.readers }) -= 1;
            }
        }
    }
}

/// The pages that `piece` uses, each with whether the piece writes to it. Under `Scrutiny::Spot`,
/// which checks only a few pages, those that the piece doesn't write are left out.
#[inline(always)]
fn pages<'a>(setup: &Setup, piece: &'a Piece) -> impl Iterator<Item = (PageId, bool)> + use<'a> {
    let page_size = setup.capabilities.page_size;
    let first_written = piece.positions.start.full_pages(page_size);
    let first = if setup.scrutiny == Scrutiny::Thorough { 0 } else { first_written };
    let pages = piece.pages_in_use(page_size)[first..].iter();
    pages.zip(first..).map(move |(&page, index)| (page, index >= first_written))
}
