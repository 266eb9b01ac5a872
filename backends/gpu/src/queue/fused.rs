//! Launches neighbouring operations together, where that saves time and changes no bit.

use laneway_device::{Op, Result};

use super::experts::SharedExpert;
use super::launcher::Order;
use super::ops::Memory;
use super::scope::Scope;
use super::{GpuQueue, delta, rope, streams};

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
        // A shared expert that has been put off, to run alongside the routed ones.
        let mut shared = None;
        loop {
            if let Some((found, rest)) = SharedExpert::before_experts(ops)
                && self.matmuls.uses_own_kernels()
            {
                (shared, ops) = (Some(found), rest);
            }
            // SAFETY: by the caller's promise.
            ops = unsafe {
                match ops {
                    [] => return Ok(()),
                    [rule @ Op::DeltaRule { .. }, norm @ Op::GatedNorm { .. }, rest @ ..] => {
                        delta::launch_with_norm(self.scope(memory)?, rule, norm).map(|()| rest)
                    }
                    [norm, op, rest @ ..] if rope::fuses(norm, op) => {
                        rope::launch(self.scope(memory)?, Some(norm), op).map(|()| rest)
                    }
                    [inject, op, rest @ ..] if streams::fuses(memory.program, inject, op) => {
                        streams::launch(self.scope(memory)?, Some(inject), op).map(|()| rest)
                    }
                    [op @ Op::Route { .. }, rest @ ..] => {
                        self.route(op, shared, memory).map(|()| rest)
                    }
                    [op @ Op::Experts { sum, .. }, norm @ Op::Norm { x, .. }, rest @ ..]
                        if x == sum =>
                    {
                        self.experts(op, shared.take(), Some(norm), memory).map(|()| rest)
                    }
                    [op @ Op::Experts { .. }, rest @ ..] => {
                        self.experts(op, shared.take(), None, memory).map(|()| rest)
                    }
                    [
                        first @ Op::Matmul { x, out, .. },
                        second @ Op::Matmul { x: same, out: other, .. },
                        rest @ ..,
                    ] if x == same && out != other => {
                        self.launch(first, memory)?;
                        self.launch_in(Order::Alongside, second, memory).map(|()| rest)
                    }
                    [op, rest @ ..] => self.launch(op, memory).map(|()| rest),
                }
            }?;
        }
    }
}
