//! Collects notes to the user about a trace file, and merges repeats of the same note.

use std::borrow::Cow;

/// Once there are this many different notes, new ones whose text is built at run time are dropped.
/// They can quote the file, so their number would be unbounded.
const KINDS: usize = 16;

/// Each note, with the first line that it applies to and the number of further lines.
#[derive(Default)]
pub(super) struct Notes(Vec<(Cow<'static, str>, usize, usize)>);

impl Notes {
    pub(super) fn add(&mut self, line: usize, remark: impl Into<Cow<'static, str>>) {
        let remark = remark.into();
        let is_full = self.0.len() >= KINDS && matches!(remark, Cow::Owned(_));
        match self.0.iter_mut().find(|(made, ..)| *made == remark) {
            Some((.., more)) => *more += 1,
            None if is_full => {}
            None => self.0.push((remark, line, 0)),
        }
    }

    pub(super) fn into_lines(self) -> Vec<String> {
        let line = |(remark, first, more)| match more {
            0 => format!("line {first}: {remark}"),
            _ => format!("line {first} and {more} more: {remark}"),
        };
        self.0.into_iter().map(line).collect()
    }
}
