//! Launches a layer's routing and its resident experts.
//!
//! A shared expert takes three small kernels. In a decode step each would add its own latency, so
//! each runs alongside one of the routed experts' kernels instead:
//!
//! | The routed experts' kernel | Alongside it |
//! |---|---|
//! | The router's matmul | The shared expert's gated matmul |
//! | Choosing the routes | Its sigmoid gate |
//! | The gated matmul | Its down matmul |

use laneway_device::{Op, Result};

use super::launcher::Order;
use super::matmuls::Norm;
use super::ops::Memory;
use super::{GpuQueue, borrowed};

/// The operations of a shared expert that takes the same rows as the routed experts after it.
#[derive(Clone, Copy)]
pub struct SharedExpert<'a> {
    gated: &'a Op,
    gate: Option<&'a Op>,
    down: &'a Op,
}

impl<'a> SharedExpert<'a> {
    /// Finds a shared expert, a routing and resident experts at the start of `ops`. It returns the
    /// first, and the operations from the routing on.
    pub fn before_experts(ops: &'a [Op]) -> Option<(Self, &'a [Op])> {
        let [gated @ Op::Gated { x, out, .. }, rest @ ..] = ops else { return None };
        let (gate, rest) = match rest {
            [gate @ Op::SigmoidGate { x: input, out: scaled, .. }, rest @ ..]
                if (input, scaled) == (x, out) =>
            {
                (Some(gate), rest)
            }
            _ => (None, rest),
        };
        let [down @ Op::MatmulAdd { x: inner, .. }, rest @ ..] = rest else { return None };
        let [Op::Route { x: scored, .. }, Op::Experts { x: routed, .. }, ..] = rest else {
            return None;
        };
        ([inner, scored, routed] == [out, x, x]).then_some((Self { gated, gate, down }, rest))
    }
}

impl GpuQueue {
    /// Starts an [`Op::Route`], and any `shared` expert up to its down matmul.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch), and a shared expert must be the one before `op`.
    pub(super) unsafe fn route(
        &mut self,
        op: &Op,
        shared: Option<SharedExpert<'_>>,
        memory: Memory<'_>,
    ) -> Result<()> {
        let Op::Route { x, router, renormalise, .. } = *op else { return Err(op.unsupported()) };
        let (rows, x, router) =
            (self.step.sizes()?.rows, &memory.buffers[x], &memory.weights[router]);
        self.step.routed = false;
        self.matmuls.forget();
        self.cached.iter_mut().for_each(|cached| cached.windows.forget());
        // SAFETY: the shared expert's kernels write only its own buffer, which routing doesn't use.
        unsafe {
            borrowed(&self.routes)?.score(&self.launcher, rows, x, router)?;
            self.alongside(shared.map(|it| it.gated), memory)?;
            borrowed(&self.routes)?.choose(&self.launcher, rows, renormalise)?;
            self.alongside(shared.and_then(|it| it.gate), memory)?;
        }
        self.step.routed = true;
        Ok(())
    }

    /// Starts an [`Op::Experts`], the down matmul of any `shared` expert, and any `norm` of the sum.
    ///
    /// # Safety
    ///
    /// As for [`route`](Self::route). With a shared expert, the matmuls must use their own kernels.
    pub(super) unsafe fn experts(
        &mut self,
        op: &Op,
        shared: Option<SharedExpert<'_>>,
        norm: Option<&Op>,
        memory: Memory<'_>,
    ) -> Result<()> {
        let Op::Experts { x, experts, scale, sum } = *op else { return Err(op.unsupported()) };
        let Memory { weights, buffers, .. } = memory;
        let (rows, x, experts) = (self.step.sizes()?.rows, &buffers[x], &weights[experts]);
        self.matmuls.forget();
        let multiply = |queue: &Self, which: usize| {
            let routes = borrowed(&queue.routes)?;
            let window = routes.whole(rows, experts);
            let (product, lists) = routes.products((x, rows), &window)[which];
            // SAFETY: by the caller's promise.
            unsafe { queue.matmuls.routed(&queue.launcher, product, lists) }
        };
        // SAFETY: by the caller's promise. The down matmul writes only hidden states, and the routed
        // experts' matmuls use none.
        unsafe {
            if let Some(SharedExpert { down, .. }) = shared {
                multiply(self, 0)?;
                self.alongside(Some(down), memory)?;
                multiply(self, 1)?;
            } else {
                let routes = borrowed(&self.routes)?;
                self.matmuls.run(&self.launcher, routes, (x, rows), routes.whole(rows, experts))?;
            }
        }
        let norm = match norm {
            Some(&Op::Norm { gains, epsilon, out, .. }) => {
                let gains = weights[gains].on(self.launcher.context())?;
                Some(Norm { gains, epsilon, out: &buffers[out] })
            }
            _ => None,
        };
        let routes = borrowed(&self.routes)?;
        self.matmuls.combine(&self.launcher, routes, rows, scale, &buffers[sum], norm)
    }

    /// # Safety
    ///
    /// As for [`launch_in`](Self::launch_in) with [`Order::Alongside`].
    unsafe fn alongside(&mut self, op: Option<&Op>, memory: Memory<'_>) -> Result<()> {
        // SAFETY: by the caller's promise.
        op.map_or(Ok(()), |op| unsafe { self.launch_in(Order::Alongside, op, memory) })
    }
}
