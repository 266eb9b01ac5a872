//! The CPU as [`HostCores`]: it multiplies rows by experts that another device has stored in host
//! memory, without copying the experts.

use std::ops::Range;

use half::bf16;
use laneway_device::host::{HostCores, HostExperts, Projection, Route};

use crate::Cpu;
use crate::kernels::Dots;
use crate::memory::Disjoint;

/// About how many weights one task reads: enough to read memory at full speed, and few enough to
/// share one expert among all cores.
const TASK: usize = 1 << 16;

/// The number of a matrix's outputs that one thread's task computes is a multiple of this, so that
/// two tasks seldom write to one cache line.
const OUTPUTS: usize = 16;

impl HostCores for Cpu {
    fn multiply(
        &self,
        experts: &dyn HostExperts,
        routes: &[Route],
        stride: usize,
        x: &[bf16],
        results: &mut [bf16],
    ) {
        let (kernels, (inner, width)) = (&self.machine.kernels, experts.size());
        let row = |route: &Route| &x[route.row as usize * stride..][..width];
        let x: Vec<_> = routes.iter().flat_map(row).map(|number| number.to_f32()).collect();
        let mut gated = vec![0.0; routes.len() * inner];

        let out = Disjoint::new(&mut gated, inner);
        self.share_out(routes, inner, 2 * width, |dots, expert, own, output| {
            let x = &x[own.start * width..own.end * width];
            let [gates, ups] =
                [Projection::Gate, Projection::Up].map(|it| experts.row(expert, it, output));
            for (route, [gate, up]) in own.zip(dots.of(kernels, [gates, ups], x, width)) {
                // SAFETY: only one task writes this output of this route.
                let place = unsafe { out.part(route, output..output + 1) };
                place[0] = gate / (1.0 + (-gate).exp()) * up;
            }
        });

        let out = Disjoint::new(results, stride);
        self.share_out(routes, width, inner, |dots, expert, own, output| {
            let gated = &gated[own.start * inner..own.end * inner];
            let weights = experts.row(expert, Projection::Down, output);
            for (route, [sum]) in own.zip(dots.of(kernels, [weights], gated, inner)) {
                // SAFETY: only one task writes this output of this route.
                let place = unsafe { out.part(route, output..output + 1) };
                place[0] = bf16::from_f32(sum);
            }
        });
    }
}

impl Cpu {
    /// Calls `compute(dots, expert, range, output)` on the thread pool, for each expert in `routes`
    /// and each output below `outputs`. `range` is the expert's part of `routes`. `weights` is the
    /// number of weights behind one output, which decides how many outputs make a task.
    fn share_out(
        &self,
        routes: &[Route],
        outputs: usize,
        weights: usize,
        compute: impl Fn(&mut Dots, u32, Range<usize>, usize) + Sync,
    ) {
        let places = |next: &mut usize, own: &[Route]| {
            *next += own.len();
            Some((own[0].expert, *next - own.len()..*next))
        };
        let by_expert = routes.chunk_by(|one, next| one.expert == next.expert);
        let experts: Vec<_> = by_expert.scan(0, places).collect();
        let each = TASK.div_ceil(weights.max(1)).next_multiple_of(OUTPUTS);
        let tasks = outputs.div_ceil(each);
        self.machine.pool.run(experts.len() * tasks, |task, _| {
            let ((expert, own), first) = (&experts[task / tasks], task % tasks * each);
            let mut dots = Dots::default();
            for output in first..outputs.min(first + each) {
                compute(&mut dots, *expert, own.clone(), output);
            }
        });
    }
}
