//! A step's batch: which request each row belongs to, and which pages hold that request's keys and
//! values.

use std::iter::repeat;

use laneway_core::StateAccess;
use laneway_core::plan::uploads::{SNAPSHOT_WORDS, STATE_WORDS};

use crate::PIECE_WORDS;

/// One request's consecutive rows in a step. The batch's table describes a span by these five
/// fields, as 32-bit words in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The batch's row at which the span starts.
    pub first_row: u32,
    /// How many rows the span has: at least 1.
    pub rows: u32,
    /// The position of the span's first row in its request.
    pub position: u32,
    /// The index in the batch's table at which the request's page list starts.
    pub pages_at: u32,
    /// Which row of the step's logits is computed from the span's last row, or [`Span::NO_OUTPUT`].
    pub output: u32,
}

impl Span {
    /// Marks a span that wants no logits.
    pub const NO_OUTPUT: u32 = u32::MAX;

    fn words(&self) -> [u32; PIECE_WORDS] {
        [self.first_row, self.rows, self.position, self.pages_at, self.output]
    }
}

/// In a table, stands for the all-zero state before position 0.
pub const NO_STATE: u32 = u32::MAX;

/// The spans of one step, and the table that describes them to a device.
///
/// The table holds each span's words, then any [coordinates](Self::set_coordinates) and
/// [states](Self::set_states), then each span's page list.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    spans: Vec<Span>,
    table: Vec<u32>,
    outputs: u32,
    pub(crate) coordinates_at: Option<usize>,
    pub(crate) states_at: Option<usize>,
}

impl Batch {
    /// Empties the batch, ready for exactly `spans` calls of [`push`](Self::push). It keeps its
    /// memory.
    pub fn reset(&mut self, spans: usize) {
        self.spans.clear();
        self.table.clear();
        self.table.resize(spans * PIECE_WORDS, 0);
        (self.outputs, self.coordinates_at, self.states_at) = (0, None, None);
    }

    /// Adds a span of `rows` rows from `position` on, for the request that owns `pages`. `output`
    /// says whether the span wants logits.
    ///
    /// A span with no `pages` shares the page list of the next span that has one, so several spans
    /// of one request need to list its pages only once.
    pub fn push(
        &mut self,
        position: u32,
        rows: u32,
        pages: impl IntoIterator<Item = u32>,
        output: bool,
    ) {
        let span = Span {
            first_row: self.rows() as u32,
            rows,
            position,
            pages_at: self.table.len() as u32,
            output: if output { self.outputs } else { Span::NO_OUTPUT },
        };
        self.table[self.spans.len() * PIECE_WORDS..][..PIECE_WORDS].copy_from_slice(&span.words());
        self.table.extend(pages);
        self.spans.push(span);
        self.outputs += u32::from(output);
        // Any that were set before this span are now too few.
        (self.coordinates_at, self.states_at) = (None, None);
    }

    /// Gives each row its coordinates in time, height and width, which the table holds as three
    /// words a row. Call it after the last [`push`](Self::push). Rows that `coordinates` leaves out
    /// get zeros.
    pub fn set_coordinates(&mut self, coordinates: impl IntoIterator<Item = [u32; 3]>) {
        let (end, each) = (self.table.len(), coordinates.into_iter().chain(repeat([0; 3])));
        self.table.extend(each.take(self.rows()).flatten());
        self.coordinates_at = Some(self.move_before_pages(end));
    }

    /// Says which recurrent states each span reads and writes. Call it after the last
    /// [`push`](Self::push), with one access for each span. Otherwise the batch has no states.
    ///
    /// The table holds four words for each span: `from` or [`NO_STATE`], `to`, the table's index of
    /// the span's first snapshot, and how many snapshots it has. A snapshot is two words, its
    /// position and its state.
    pub fn set_states<'a>(&mut self, accesses: impl Iterator<Item = &'a StateAccess> + Clone) {
        self.states_at = None;
        if accesses.clone().count() != self.spans.len() {
            return;
        }
        let end = self.table.len();
        let mut next = self.pages_at() + self.spans.len() * STATE_WORDS;
        for StateAccess { from, to, snapshots, .. } in accesses.clone() {
            // The highest id of all must be refused as out of range, and not be taken for zeros.
            let from = from.map_or(NO_STATE, |from| from.0.min(NO_STATE - 1));
            self.table.extend([from, to.0, next as u32, snapshots.len() as u32]);
            next += snapshots.len() * SNAPSHOT_WORDS;
        }
        let snapshots = accesses.flat_map(|access| &access.snapshots);
        self.table.extend(snapshots.flat_map(|it| [it.at.0, it.state.0]));
        self.states_at = Some(self.move_before_pages(end));
    }

    /// A copy in which `change_from` has rewritten the state that each span starts from, given the
    /// span and its `to`, and `change_coordinates` each row's coordinates, given its position.
    #[cfg(feature = "rigged")]
    pub fn changed(
        &self,
        mut change_from: impl FnMut(Span, u32, &mut Option<u32>) -> crate::Result<()>,
        mut change_coordinates: impl FnMut(u32, &mut [u32; 3]) -> crate::Result<()>,
    ) -> crate::Result<Self> {
        let mut copy = self.clone();
        if let Some(at) = self.states_at {
            let states = copy.table[at..].as_chunks_mut::<STATE_WORDS>().0;
            for (&span, [word, to, ..]) in self.spans.iter().zip(states) {
                let mut from = (*word != NO_STATE).then_some(*word);
                change_from(span, *to, &mut from)?;
                *word = from.unwrap_or(NO_STATE);
            }
        }
        if let Some(at) = self.coordinates_at {
            let positions = self.spans.iter().flat_map(|it| (it.position..).take(it.rows as usize));
            let mut rows = positions.zip(copy.table[at..].as_chunks_mut().0);
            rows.try_for_each(|(position, row)| change_coordinates(position, row))?;
        }
        Ok(copy)
    }

    /// Where the page lists start in the table.
    fn pages_at(&self) -> usize {
        self.spans.first().map_or(0, |span| span.pages_at as usize)
    }

    /// Moves the table's words from `start` on to just before the page lists, and returns where they
    /// now start. They then keep their place while a decode step's page lists grow.
    fn move_before_pages(&mut self, start: usize) -> usize {
        let (at, count) = (self.pages_at(), self.table.len() - start);
        self.table[at..].rotate_right(count);
        for (span, words) in self.spans.iter_mut().zip(self.table.as_chunks_mut().0) {
            span.pages_at += count as u32;
            *words = span.words();
        }
        at
    }

    /// The spans, in the order of their rows.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The table that describes the spans and their page lists, as 32-bit words. A queue must be
    /// given it by [`upload`](crate::Queue::upload).
    pub fn table(&self) -> &[u32] {
        &self.table
    }

    /// The total number of rows in all spans.
    pub fn rows(&self) -> usize {
        self.spans.last().map_or(0, |span| (span.first_row + span.rows) as usize)
    }

    /// How many spans want logits.
    pub fn outputs(&self) -> usize {
        self.outputs as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Snapshot, SpanStates, StateId, Tokens};

    fn two_spans() -> Batch {
        let mut batch = Batch::default();
        batch.reset(2);
        batch.push(0, 2, [70], false);
        batch.push(64, 1, [80, 81], true);
        batch
    }

    fn accesses() -> [StateAccess; 2] {
        let snapshot = |at, state| Snapshot { at: Tokens(at), state: StateId(state) };
        [
            StateAccess::new(None, StateId(3), vec![snapshot(1, 4), snapshot(2, 5)]),
            StateAccess::new(Some(StateId(6)), StateId(7), vec![snapshot(65, 8)]),
        ]
    }

    #[test]
    fn coordinates_and_states_go_before_the_page_lists_in_either_order() {
        for coordinates_first in [true, false] {
            let mut batch = two_spans();
            for sets_coordinates in [coordinates_first, !coordinates_first] {
                match sets_coordinates {
                    true => batch.set_coordinates([[1, 2, 3], [4, 5, 6]]),
                    false => batch.set_states(accesses().iter()),
                }
            }
            let table = batch.table();
            assert_eq!(table[..10], [0, 2, 0, 33, Span::NO_OUTPUT, 2, 1, 64, 34, 0]);
            assert_eq!(batch.spans().iter().flat_map(Span::words).collect::<Vec<_>>(), table[..10]);
            assert_eq!(table[33..], [70, 80, 81]);
            assert_eq!(table[batch.coordinates_at.unwrap()..][..9], [1, 2, 3, 4, 5, 6, 0, 0, 0]);
            let wanted = [
                SpanStates { from: None, to: 3, snapshots: &[[1, 4], [2, 5]] },
                SpanStates { from: Some(6), to: 7, snapshots: &[[65, 8]] },
            ];
            assert_eq!(
                [0, 1].map(|span| SpanStates::read(table, batch.states_at.unwrap(), span)),
                wanted
            );
        }
    }

    #[test]
    fn coordinates_past_the_last_row_are_left_out() {
        let mut batch = two_spans();
        batch.set_coordinates(repeat([9; 3]));
        assert_eq!(batch.table()[10..], [&[9; 9][..], &[70, 80, 81]].concat());
    }

    #[test]
    fn states_and_coordinates_that_miss_a_span_do_not_count() {
        let mut batch = two_spans();
        batch.set_states(accesses().iter());
        batch.set_states(accesses()[..1].iter());
        assert_eq!(batch.states_at, None);

        batch.reset(2);
        batch.push(0, 2, [70], false);
        batch.set_states(accesses()[..1].iter());
        batch.set_coordinates([]);
        assert!(batch.states_at.is_some() && batch.coordinates_at.is_some());
        batch.push(64, 1, [80, 81], true);
        assert_eq!((batch.states_at, batch.coordinates_at), (None, None));
    }
}
