//! Reads and checks the part of a step's table that says which recurrent states its spans use.

use laneway_core::plan::uploads::{SNAPSHOT_WORDS, STATE_WORDS};

use crate::{NO_STATE, Result, Span, check};

/// One span's [`StateAccess`](laneway_core::StateAccess), as the table holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpanStates<'a> {
    /// The state before the span's first row, or `None` for zeros.
    pub from: Option<u32>,
    /// Where the state after its last row goes.
    pub to: u32,
    /// The position and the state of each snapshot, in order of position.
    pub snapshots: &'a [[u32; SNAPSHOT_WORDS]],
}

impl<'a> SpanStates<'a> {
    /// The states of span number `span`, in a `table` whose states start at `states_at`.
    pub fn read(table: &'a [u32], states_at: usize, span: usize) -> Self {
        let [from, to, first, count] = table[states_at..].as_chunks::<STATE_WORDS>().0[span];
        let snapshots = &table[first as usize..].as_chunks().0[..count as usize];
        Self { from: (from != NO_STATE).then_some(from), to, snapshots }
    }

    /// Every state that the span writes.
    pub fn written(&self) -> impl Iterator<Item = u32> + use<'a> {
        self.snapshots.iter().map(|&[_, state]| state).chain([self.to])
    }
}

/// Checks that the spans can run in any order, and that each snapshot lies within its span. Returns
/// the highest state in use. `written` is scratch memory.
pub(crate) fn check_states(
    spans: &[Span],
    table: &[u32],
    states_at: usize,
    written: &mut Vec<u32>,
) -> Result<usize> {
    let each = (0..spans.len()).map(|span| SpanStates::read(table, states_at, span));
    written.clear();
    written.extend(each.clone().flat_map(|it| it.written()));
    written.sort_unstable();
    check::that(written.is_sorted_by(|a, b| a < b), || "a step writes a state twice".into())?;
    for (span, SpanStates { from, to, snapshots }) in spans.iter().zip(each.clone()) {
        let is_shared = from.is_some_and(|from| from != to && written.binary_search(&from).is_ok());
        check::that(!is_shared, || format!("a step both reads and overwrites state {from:?}"))?;
        let ends = [span.position].into_iter().chain(snapshots.iter().map(|&[at, _]| at));
        let past_the_end = span.position.saturating_add(span.rows).saturating_add(1);
        check::that(ends.chain([past_the_end]).is_sorted_by(|a, b| a < b), || {
            format!("the snapshots {snapshots:?} are not in order within {span:?}")
        })?;
    }
    let read = each.filter_map(|it| it.from);
    Ok(read.chain(written.last().copied()).max().unwrap_or(0) as usize)
}
