//! The CUDA device with a fault planted in it, so that a check can be seen to fail.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use laneway_cuda::Cuda;
use laneway_device::{
    Activation, Batch, Bytes, Device, Info, Lane, Pages, Queue, Result, Rows, Shape, Target,
    Tensor, Tokens, Workspace,
};
use laneway_gpu::{Cache, Experts, Gated, GpuQueue, Hidden, Matrix, Operand, Pinned, Vector};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Every frequency is zero, so nothing turns.
    NoRope,
    /// The first two experts of the first layer change places, and the router isn't told.
    SwappedExperts,
    /// One entry of a page list names its neighbour's page. Whoever makes the list plants it.
    WrongPage,
}

pub struct Faulty {
    pub gpu: Cuda,
    pub fault: Fault,
    /// How many frequencies rope has. No norm has so few gains.
    pub frequencies: usize,
    /// Set once any experts have been loaded.
    pub past_first_layer: AtomicBool,
}

/// Implements methods of `Device` by calling the GPU's.
macro_rules! as_the_gpu {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(fn $name(&self, $($argument: $type),*) -> $result {
            self.gpu.$name($($argument),*)
        })*
    };
}

impl Device for Faulty {
    type Matrix = Matrix;
    type Gated = Gated;
    type Experts = Experts;
    type Stored = ();
    type Slab = ();
    type Vector = Vector;
    type Cache = Cache;
    type Hidden = Hidden;
    type Operand = Operand;
    type Pinned = Pinned;
    type Queue = GpuQueue;

    fn prepare(&mut self, shape: &Shape) -> Result<()> {
        self.gpu.prepare(shape)
    }

    fn experts(&self, experts: &[[Tensor<'_>; 3]]) -> Result<Experts> {
        let mut experts = experts.to_vec();
        if self.fault == Fault::SwappedExperts && !self.past_first_layer.swap(true, Relaxed) {
            experts.swap(0, 1);
        }
        self.gpu.experts(&experts)
    }

    fn vector(&self, values: &[f32]) -> Result<Vector> {
        if self.fault == Fault::NoRope && values.len() == self.frequencies {
            return self.gpu.vector(&vec![0.0; values.len()]);
        }
        self.gpu.vector(values)
    }

    as_the_gpu! {
        fn info() -> Info;
        fn matrix(parts: &[Tensor<'_>]) -> Result<Matrix>;
        fn gated(gate: Tensor<'_>, up: Tensor<'_>) -> Result<Gated>;
        fn cache(shape: &Shape, pages: Pages) -> Result<Cache>;
        fn hidden(rows: Rows, width: usize) -> Result<Hidden>;
        fn operand(rows: Rows, width: usize) -> Result<Operand>;
        fn pinned(size: Bytes) -> Result<Pinned>;
        fn queue(lane: Lane, shape: &Shape, workspace: &Workspace) -> Result<GpuQueue>;
        fn allocations() -> u64;
    }
}

/// Implements methods of `Queue` by calling the GPU's.
macro_rules! as_its_queue {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(fn $name(&mut self, $($argument: $type),*) -> Result<$result> {
            Queue::<Cuda>::$name(self, $($argument),*)
        })*
    };
}

impl Queue<Faulty> for GpuQueue {
    as_its_queue! {
        fn begin(batch: &Batch, beside: bool) -> ();
        fn upload(slot: &mut Pinned, words: &[u32], target: Target, at: usize) -> ();
        fn upload_rows(slot: &mut Pinned, values: &[f32], to: &mut Hidden, at: usize) -> ();
        fn download_rows(slot: &mut Pinned, from: &Hidden, at: usize, values: &mut [f32]) -> ();
        fn upload_pixels(slot: &mut Pinned, bytes: &[u8], out: &mut Operand) -> ();
        fn embed(table: &Matrix, scale: f32, out: &mut Hidden) -> ();
        fn copy(from: &Hidden, rows: Range<usize>, to: &mut Hidden, at: usize) -> ();
        fn norm(x: &Hidden, gains: &Vector, epsilon: f32, out: &mut Operand) -> ();
        fn layer_norm(x: &Hidden, gains: &Vector, bias: &Vector, epsilon: f32, out: &mut Operand) -> ();
        fn norm_heads(qkv: &mut Operand, query: &Vector, key: &Vector, epsilon: f32) -> ();
        fn bias(x: &mut Operand, bias: &Vector, activation: Activation) -> ();
        fn bias_add(bias: &Vector, sum: &mut Hidden) -> ();
        fn matmul(x: &Operand, weights: &Matrix, out: &mut Operand) -> ();
        fn matmul_add(x: &Operand, weights: &Matrix, scale: f32, sum: &mut Hidden) -> ();
        fn gated(x: &Operand, weights: &Gated, out: &mut Operand) -> ();
        fn rope_and_cache(qkv: &mut Operand, turns: &Vector, cache: &Cache, layer: usize) -> ();
        fn attention(x: &Operand, cache: &Cache, layer: usize, scale: f32, out: &mut Operand) -> ();
        fn full_attention(x: &Operand, cache: &Cache, layer: usize, scale: f32, length: Tokens, out: &mut Operand) -> ();
        fn route(x: &Operand, router: &Matrix) -> ();
        fn experts(x: &Operand, experts: &Experts, scale: f32, sum: &mut Hidden) -> ();
        fn logits(x: &Hidden, gains: &Vector, epsilon: f32, head: &Matrix, scale: f32) -> ();
        fn finish() -> &[f32];
        fn write(x: &mut Hidden, values: &[f32]) -> ();
        fn read(x: &Hidden) -> Vec<f32>;
        fn read_operand(x: &Operand) -> Vec<f32>;
    }
}
