//! Launches neighbouring operations together, where that saves time and changes no bit.

use laneway_device::{Op, Result};

use super::GpuQueue;
use super::ops::Memory;

impl GpuQueue {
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
                    [op, rest @ ..] => self.launch(op, memory).map(|()| rest),
                }
            }?;
        }
    }
}
