//! Mistakes that a back end could make, planted to show that a test notices them.

use std::ops::Range;

use laneway_core::plan::uploads::{self, PICTURE_RUN, Upload, run_rows};
use laneway_core::{Bytes, Capabilities, Invariant, Piece, Rows, StateAccess, TokenId, Tokens};
use laneway_offload::{Move, Schedule};

/// A mistake to plant in a [`Sim`](crate::Sim).
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
#[non_exhaustive]
pub enum Bug {
    /// The upload ring is sized for text only, even when the engine asks for space for pictures.
    ReservationLeavesPicturesOut,
    /// Each upload of a picture's rows has one row too many.
    RunOneRowTooLong,
    /// A picture's uploads are sized as if each row were as small as a token id.
    RunSizedInTokenIds,
    /// Each read step allocates pinned memory.
    AllocatesDuringRead,
    /// A read borrows the whole expert cache.
    BorrowsPastCap,
    /// A read doesn't give back the expert slots that it borrowed.
    KeepsLoan,
    /// An upload overwrites an expert in the lane's ring of expert slots before that expert has
    /// run.
    OverwritesExpert,
    /// All of a layer's experts run at once, although the lane's ring of expert slots can't hold
    /// them all.
    WindowPastRing,
    /// A read by layers uploads the next layer's experts over those of the current layer.
    StagesOverItsLayer,
    /// Attention reads another KV page in place of the request's first page.
    ReadsWrongPage,
    /// The row of a guess is sampled from a context that leaves out all of its piece's guesses.
    IgnoresGuesses,
    /// The upload ring is sized as if no table's rows went through it.
    ReservationLeavesLookupsOut,
    /// A request's first row starts from whatever its recurrent state held before, and not from
    /// zeros.
    NeverClearsState,
    /// A read that should start from a snapshot starts from whatever its own state holds.
    SkipsRestore,
    /// A snapshot is taken after its piece's last row, wherever it was asked for.
    SnapshotsTooLate,
    /// Each odd-numbered state lies in the same memory as the one before it.
    SharesState,
    /// A stream's row goes through its state twice, as it would if a step were run once to warm up.
    AppliesRowTwice,
}

impl Bug {
    /// Every bug.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// The invariant that this bug breaks first.
    pub fn breaks(self) -> Invariant {
        match self {
            Self::ReservationLeavesPicturesOut | Self::ReservationLeavesLookupsOut => {
                Invariant::UploadFitsRing
            }
            Self::RunOneRowTooLong | Self::RunSizedInTokenIds => Invariant::RunsAreFull,
            Self::AllocatesDuringRead => Invariant::NoAllocDuringRead,
            Self::BorrowsPastCap | Self::KeepsLoan => Invariant::BuffersFitLendCap,
            Self::OverwritesExpert | Self::WindowPastRing | Self::StagesOverItsLayer => {
                Invariant::ExpertRingOrder
            }
            Self::ReadsWrongPage | Self::IgnoresGuesses => Invariant::SameAnswer,
            Self::NeverClearsState
            | Self::SkipsRestore
            | Self::SnapshotsTooLate
            | Self::SharesState
            | Self::AppliesRowTwice => Invariant::StateIsCurrent,
        }
    }

    /// The size that a device with this bug gives the ring slots of `stage`, if it is `asked` for
    /// that size.
    pub(crate) fn spoil_slot(self, asked: Bytes, device: &Capabilities, stage: usize) -> Bytes {
        asked.min(match self {
            Self::ReservationLeavesPicturesOut => uploads::largest(device, stage, false),
            Self::ReservationLeavesLookupsOut => {
                uploads::largest(&device.clone().lookups([]), stage, true)
            }
            _ => asked,
        })
    }

    /// If this bug is in the recurrent layers, puts its mistake into `piece`'s `access`. Returns a
    /// second access if the bug adds one.
    pub(crate) fn spoil_state(
        self,
        piece: &Piece,
        access: &mut StateAccess,
    ) -> Option<StateAccess> {
        let StateAccess { from, to, snapshots, .. } = access;
        match self {
            Self::NeverClearsState => *from = from.or(Some(*to)),
            Self::SkipsRestore => *from = from.and(Some(*to)),
            Self::SnapshotsTooLate => {
                snapshots.iter_mut().for_each(|it| it.at = piece.positions.end)
            }
            Self::SharesState => {
                let snapshots = snapshots.iter_mut().map(|it| &mut it.state);
                snapshots.chain(from).chain([to]).for_each(|state| state.0 &= !1);
            }
            Self::AppliesRowTwice if piece.decodes => {
                return Some(StateAccess::new(Some(*to), *to, Vec::new()));
            }
            _ => {}
        }
        None
    }

    /// If this bug makes the uploads of a picture's rows too long, lengthens them in `uploads`.
    /// `row` is the size of one of the picture's rows.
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

    /// If this bug is in the expert cache, puts its mistake into the `moves` that were planned for
    /// one layer.
    pub(crate) fn spoil_moves(self, schedule: Schedule, moves: &mut Vec<Move>) {
        let Some(first) = moves.iter().position(|it| matches!(it, Move::Run { .. })) else {
            return;
        };
        let mut later = moves.split_off(first + 1);
        let Move::Run { window, .. } = &mut moves[first] else { return };
        match (self, schedule == Schedule::ByLayers) {
            (Self::OverwritesExpert, false) if !later.is_empty() => {
                moves.insert(first, later.remove(0));
            }
            (Self::WindowPastRing, false) => later.retain_mut(|it| {
                let Move::Run { window: next, .. } = it else { return true };
                window.append(next);
                false
            }),
            (Self::StagesOverItsLayer, true) => {
                for next in &mut later {
                    if let Move::Upload { placed, .. } = next {
                        *placed = window[placed.expert as usize];
                    }
                }
            }
            _ => {}
        }
        moves.append(&mut later);
    }
}

/// Given a piece and a position in a picture, returns the positions of that picture in the piece.
type PictureAt<'a> = &'a dyn Fn(usize, Tokens) -> Range<Tokens>;
