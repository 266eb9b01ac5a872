//! The GPU as a [`Device`]: what it can run, and its allocations.

use std::sync::Arc;

use laneway_device::{
    Bytes, Device, DeviceError, Info, Lane, Lanes, Pages, Result, Rows, Shape, Tensor, Tokens,
    Workspace, check,
};
use laneway_kernels::{HEAD_SIZES, MOST_EXPERTS, MOST_ROUTES, PAGE};

use crate::buffers::Grid;
use crate::driver::{Compiler, Context, Module, Partition};
use crate::{Cache, CudaQueue, Experts, Gated, Hidden, Matrix, Operand, Pinned, Vector, require};

/// One NVIDIA GPU.
#[derive(Debug)]
pub struct Cuda {
    pub(crate) context: Arc<Context>,
    pub(crate) exact: bool,
    /// Absent if the GPU can't be divided. Then the lanes take turns.
    pub(crate) partition: Option<Arc<Partition>>,
    compiler: Compiler,
    modules: Vec<Arc<Module>>,
}

impl Cuda {
    /// Opens the GPU that the driver numbers `ordinal`.
    ///
    /// With `exact`, it gives [the same answer](laneway_device#the-same-answer) to the bit, however
    /// a request is cut or batched, and attention is a little slower.
    ///
    /// # Errors
    ///
    /// [`DeviceError::Unavailable`], with the cause, unless this machine has that GPU with compute
    /// capability 8.0 or later, a driver for CUDA 12.5 or later, and an NVRTC that suits both.
    pub fn new(ordinal: usize, exact: bool) -> Result<Self> {
        let context = Arc::new(Context::open(ordinal)?);
        let compiler = Compiler::find(context.card.architecture, context.card.driver)?;
        let partition = Partition::new(&context).ok().map(Arc::new);
        Ok(Self { context, exact, partition, compiler, modules: Vec::new() })
    }

    fn module(&self, shape: &Shape) -> Option<&Arc<Module>> {
        self.modules.iter().find(|module| module.head_size == shape.heads.size)
    }
}

impl Device for Cuda {
    type Matrix = Matrix;
    type Gated = Gated;
    type Experts = Experts;
    type Vector = Vector;
    type Cache = Cache;
    type Hidden = Hidden;
    type Operand = Operand;
    type Pinned = Pinned;
    type Queue = CudaQueue;

    fn info(&self) -> Info {
        let card = &self.context.card;
        let mode = if self.exact { ", exact" } else { "" };
        // What our matmuls get from a multiprocessor in a cycle. Consumer chips have half the rate.
        let per_cycle = if matches!(card.architecture, 80 | 90 | 100..110) { 1200 } else { 600 };
        Info {
            name: format!("{} (sm_{}{mode})", card.name, card.architecture),
            lanes: if self.partition.is_some() { Lanes::Parallel } else { Lanes::Shared },
            same_answer: self.exact,
            page_size: Tokens::of(PAGE),
            best_rows: Rows(8192),
            free_memory: Some(self.context.free_memory().unwrap_or(Bytes::ZERO)),
            flops: (card.multiprocessors * per_cycle) as f64 * card.clock,
            bandwidth: card.bandwidth,
        }
    }

    fn prepare(&mut self, shape: &Shape) -> Result<()> {
        check_shape(shape)?;
        if self.module(shape).is_none() {
            let module = Module::load(&self.context, &self.compiler, shape.heads.size)?;
            self.modules.push(Arc::new(module));
        }
        Ok(())
    }

    fn matrix(&self, parts: &[Tensor<'_>]) -> Result<Matrix> {
        Matrix::new(&self.context, parts)
    }

    fn gated(&self, gate: Tensor<'_>, up: Tensor<'_>) -> Result<Gated> {
        Gated::new(&self.context, gate, up)
    }

    fn experts(&self, experts: &[[Tensor<'_>; 3]]) -> Result<Experts> {
        Experts::new(&self.context, experts)
    }

    fn vector(&self, values: &[f32]) -> Result<Vector> {
        Vector::new(&self.context, values)
    }

    fn cache(&self, shape: &Shape, pages: Pages) -> Result<Cache> {
        Cache::new(&self.context, shape, pages)
    }

    fn hidden(&self, rows: Rows, width: usize) -> Result<Hidden> {
        Grid::new(&self.context, "hidden states", rows.get(), width).map(Hidden)
    }

    fn operand(&self, rows: Rows, width: usize) -> Result<Operand> {
        Grid::new(&self.context, "operands", rows.get(), width).map(Operand)
    }

    fn pinned(&self, size: Bytes) -> Result<Pinned> {
        Pinned::new(&self.context, size)
    }

    fn queue(&self, lane: Lane, shape: &Shape, workspace: &Workspace) -> Result<CudaQueue> {
        check_shape(shape)?;
        let Some(module) = self.module(shape) else {
            return Err(DeviceError::BadArguments("the shape has not been prepared".into()));
        };
        // The kernels count positions, routes and a step's queries in 32 bits.
        let per_row = shape.heads.query.max(MOST_ROUTES);
        let counts =
            [workspace.rows.get() * per_row, workspace.context.get(), workspace.table_words];
        require!(counts.iter().all(|&count| count < 1 << 30), "{workspace:?} is too large");
        CudaQueue::new(self, module.clone(), lane, shape, workspace)
    }

    fn allocations(&self) -> u64 {
        self.context.allocations()
    }
}

/// Refuses, by name, what the kernels can't run.
fn check_shape(shape: &Shape) -> Result<()> {
    check::shape(shape)?;
    let size = shape.heads.size;
    let (count, per_row) = shape.experts.map_or((0, 0), |experts| (experts.count, experts.per_row));
    let cause = if !HEAD_SIZES.contains(&size) {
        format!("its head size is {size}, and CUDA has kernels for {HEAD_SIZES:?}")
    } else if count > MOST_EXPERTS {
        format!("it has {count} experts in a layer, and CUDA takes at most {MOST_EXPERTS}")
    } else if per_row > MOST_ROUTES {
        format!("it routes a row to {per_row} experts, and CUDA to at most {MOST_ROUTES}")
    } else {
        return Ok(());
    };
    Err(DeviceError::Unsupported(cause))
}

#[cfg(test)]
mod tests {
    use laneway_device::{ExpertShape, Heads};

    use super::*;

    #[test]
    fn shapes_without_kernels_are_refused_by_name() {
        let heads = Heads { query: 9, kv: 3, size: 64 };
        let fine = Shape { layers: 1, width: 37, inner: 5, heads, experts: None, vocabulary: 11 };
        assert_eq!(check_shape(&fine), Ok(()));
        let routed =
            |count, per_row| Shape { experts: Some(ExpertShape { count, per_row }), ..fine };
        for (shape, cause) in [
            (Shape { heads: Heads { size: 80, ..heads }, ..fine }, "head size is 80"),
            (routed(2048, 8), "2048 experts"),
            (routed(64, 33), "33 experts"),
        ] {
            let refusal = check_shape(&shape).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
