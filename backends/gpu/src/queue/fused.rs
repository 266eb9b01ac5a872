//! Launches neighbouring operations together, where that saves time and changes no bit.

use laneway_device::{Op, Result};

use super::ops::Memory;
use super::scope::Scope;
use super::{GpuQueue, rope, streams};

impl GpuQueue {
    fn scope<'a>(&'a self, memory: Memory<'a>) -> Result<Scope<'a>> {
        Scope::new(&self.launcher, &self.step, &self.table, memory)
    }

    /// Starts `ops` on the step's rows.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch), for each operation.
    pub(super) unsafe fn launch_all(&mut self, mut ops: &[Op], memory: Memory<'_>) -> Result<()> {
        loop {
            // SAFETY: by the caller's promise.
            ops = unsafe {
                match ops {
                    [] => return Ok(()),
                    [rule @ Op::DeltaRule { .. }, norm @ Op::GatedNorm { .. }, rest @ ..] => {
                        self.delta_net(memory)?.launch_with_norm(rule, norm).map(|()| rest)
                    }
                    [norm, op, rest @ ..] if rope::fuses(norm, op) => {
                        rope::launch(self.scope(memory)?, Some(norm), op).map(|()| rest)
                    }
                    [inject, op, rest @ ..] if streams::fuses(memory.program, inject, op) => {
                        streams::launch(self.scope(memory)?, Some(inject), op).map(|()| rest)
                    }
                    [op, rest @ ..] => self.launch(op, memory).map(|()| rest),
                }
            }?;
        }
    }
}
