//! Remarks on a file, one of each kind however many lines deserve it.

/// Each remark, with its first line and how many more there are.
#[derive(Default)]
pub(super) struct Notes(Vec<(&'static str, usize, usize)>);

impl Notes {
    pub(super) fn add(&mut self, line: usize, remark: &'static str) {
        match self.0.iter_mut().find(|(made, ..)| *made == remark) {
            Some((.., more)) => *more += 1,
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
