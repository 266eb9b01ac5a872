//! An allocator of small numbers, used for slots, pages and hidden buffers.

/// Hands out the numbers below a bound. The number that was put back most recently is reused first,
/// so that memory which has never been touched stays untouched.
#[derive(Debug)]
pub(crate) struct FreeList {
    returned: Vec<u32>,
    untouched: std::ops::Range<u32>,
}

impl FreeList {
    pub(crate) fn below(bound: u32) -> Self {
        Self { returned: Vec::new(), untouched: 0..bound }
    }

    pub(crate) fn left(&self) -> u32 {
        (self.returned.len() + self.untouched.len()) as u32
    }

    pub(crate) fn take(&mut self) -> Option<u32> {
        self.returned.pop().or_else(|| self.untouched.next())
    }

    pub(crate) fn put(&mut self, number: u32) {
        self.returned.push(number);
    }
}
