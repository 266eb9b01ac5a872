//! Which of the back end's hidden buffers are free. A hidden buffer keeps a chunk's hidden states
//! between two steps that each run only some layers.

use crate::free_list::FreeList;
use crate::{Capabilities, Rows};

#[derive(Debug)]
pub(super) struct HiddenBuffers {
    ordinary: FreeList,
    ordinary_rows: Rows,
    /// The number of the one long buffer, which is for a whole prompt that is read by layers.
    long: u32,
    long_rows: Rows,
    is_long_free: bool,
}

impl HiddenBuffers {
    pub(super) fn new(capabilities: &Capabilities) -> Self {
        Self {
            ordinary: FreeList::below(capabilities.hidden_buffers),
            ordinary_rows: capabilities.max_rows,
            long: capabilities.hidden_buffers,
            long_rows: capabilities.long_hidden_buffer,
            is_long_free: true,
        }
    }

    pub(super) fn has_ordinary(&self) -> bool {
        self.ordinary.left() > 0
    }

    /// How many rows the tallest free buffer holds.
    pub(super) fn tallest(&self) -> Rows {
        let ordinary = self.has_ordinary().then_some(self.ordinary_rows);
        ordinary.max(self.is_long_free.then_some(self.long_rows)).unwrap_or_default()
    }

    /// Takes a hidden buffer for `rows` rows. The one long buffer, which is meant for a read by
    /// layers, is taken only if no ordinary one will do.
    pub(super) fn take(&mut self, rows: Rows) -> Option<u32> {
        let ordinary = (rows <= self.ordinary_rows).then(|| self.ordinary.take()).flatten();
        ordinary.or_else(|| {
            (rows <= self.long_rows && std::mem::take(&mut self.is_long_free)).then_some(self.long)
        })
    }

    pub(super) fn put(&mut self, buffer: u32) {
        match buffer == self.long {
            true => self.is_long_free = true,
            false => self.ordinary.put(buffer),
        }
    }
}
