//! Mistakes that a back end could make, planted to show that a test notices them.

use std::ops::Range;

use laneway_core::plan::uploads::{PICTURE_RUN, Upload, run_rows};
use laneway_core::{Bytes, Invariant, Rows, TokenId, Tokens};
use laneway_offload::ring::Move;

/// A mistake to plant in a [`Sim`](crate::Sim).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bug {
    /// The upload ring is sized for text, whatever was asked.
    ReservationLeavesPicturesOut,
    /// A picture goes up in runs of one row too many.
    RunOneRowTooLong,
    /// A picture's runs are cut as if each row were as small as a token id.
    RunSizedInTokenIds,
    /// Each read step allocates pinned memory.
    AllocatesDuringRead,
    /// A read borrows the whole expert cache.
    BorrowsPastCap,
    /// A read doesn't give back what it borrowed.
    KeepsLoan,
    /// An upload doesn't wait for the expert in its slot to be used.
    OverwritesExpert,
    /// A window takes all of a layer's experts, and so waits for more than the ring holds.
    WindowPastRing,
    /// A read by layers sends the next layer's experts over those that it is computing on.
    StagesOverItsLayer,
    /// Attention reads another page in place of a request's first.
    ReadsWrongPage,
}

impl Bug {
    /// Every bug.
    pub const ALL: &[Self] = &[
        Self::ReservationLeavesPicturesOut,
        Self::RunOneRowTooLong,
        Self::RunSizedInTokenIds,
        Self::AllocatesDuringRead,
        Self::BorrowsPastCap,
        Self::KeepsLoan,
        Self::OverwritesExpert,
        Self::WindowPastRing,
        Self::StagesOverItsLayer,
        Self::ReadsWrongPage,
    ];

    /// The invariant that it breaks first.
    pub fn breaks(self) -> Invariant {
        match self {
            Self::ReservationLeavesPicturesOut => Invariant::UploadFitsRing,
            Self::RunOneRowTooLong | Self::RunSizedInTokenIds => Invariant::RunsAreFull,
            Self::AllocatesDuringRead => Invariant::NoAllocDuringRead,
            Self::BorrowsPastCap | Self::KeepsLoan => Invariant::BuffersFitLendCap,
            Self::OverwritesExpert | Self::WindowPastRing | Self::StagesOverItsLayer => {
                Invariant::ExpertRingOrder
            }
            Self::ReadsWrongPage => Invariant::SameAnswer,
        }
    }

    /// Lets each picture's runs grow as far as this bug would, if it is one of those.
    pub(crate) fn spoil_runs(self, uploads: &mut Vec<Upload>, row: Bytes, picture: PictureAt<'_>) {
        let longest = match self {
            Self::RunOneRowTooLong => run_rows(row) + Rows(1),
            Self::RunSizedInTokenIds => Rows::of(PICTURE_RUN.get() / size_of::<TokenId>()),
            _ => return,
        };
        let mut sent = None;
        uploads.retain_mut(|upload| {
            let Upload::Picture { piece, positions } = upload else { return true };
            let whole = picture(*piece, positions.start);
            let start = match sent {
                Some((same, end)) if same == *piece && positions.start > whole.start => end,
                _ => whole.start,
            };
            *positions = start..whole.end.min(start + longest.tokens());
            sent = Some((*piece, positions.end));
            !positions.is_empty()
        });
    }

    /// Reorders a walk as this bug would, if it is one of those.
    pub(crate) fn spoil_walk(self, moves: &mut Vec<Move>) {
        let Some(first) = moves.iter().position(|it| matches!(it, Move::Run(_))) else { return };
        match self {
            Self::OverwritesExpert if first + 1 < moves.len() => moves.swap(first, first + 1),
            Self::WindowPastRing => {
                let mut window = Vec::new();
                moves.retain_mut(|it| match it {
                    Move::Run(turns) => {
                        window.append(turns);
                        false
                    }
                    Move::Upload { .. } => true,
                });
                moves.insert(first, Move::Run(window));
            }
            _ => {}
        }
    }
}

/// Gives the rows that a piece holds of the picture at a position.
type PictureAt<'a> = &'a dyn Fn(usize, Tokens) -> Range<Tokens>;
