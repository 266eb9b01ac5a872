//! A real device that describes itself as a test wishes, and fails when the test says so.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use laneway_device::slots::{ExpertSource, Placed, RowBuffers, RowRoom, SlotDevice, SlotQueue};
use laneway_device::{
    Activation, Batch, Bytes, Device, DeviceError, Dtype, Guards, Info, Lane, Pages, Queue, Result,
    Rows, Shape, Target, Tensor, Tokens, Workspace,
};

type Hook = Arc<dyn Fn(&'static str) -> Result<()> + Send + Sync>;

/// The positions in a page of each of Laneway's devices.
const PAGE: usize = 64;

fn in_bf16(tensors: &[Tensor<'_>]) -> usize {
    tensors.iter().map(|tensor| 2 * tensor.rows() * tensor.columns()).sum()
}

/// Wraps a device or its queue.
pub struct Rigged<T> {
    inner: T,
    info: Info,
    hook: Hook,
    has_slots: bool,
    /// The memory that is left, if allocations take from it.
    left: Option<Arc<Mutex<Bytes>>>,
}

impl<D: Device> Rigged<D> {
    /// Behaves as `inner` does.
    pub fn new(inner: D) -> Self {
        Self { info: inner.info(), inner, hook: Arc::new(|_| Ok(())), has_slots: true, left: None }
    }

    /// Changes what it says about itself.
    pub fn describe(mut self, change: impl FnOnce(&mut Info)) -> Self {
        change(&mut self.info);
        self
    }

    /// Makes it a card from whose `free` memory weights, rows, the pool and a slab are taken for good.
    pub fn spending(self, free: Bytes) -> Self {
        let card = self.describe(|info| info.free_memory = Some(free));
        Self { left: Some(Arc::new(Mutex::new(free))), ..card }
    }

    fn spend(&self, purpose: &'static str, size: usize) -> Result<()> {
        let Some(mut left) = self.left.as_ref().map(|it| it.lock().unwrap()) else { return Ok(()) };
        let size = Bytes::of(size);
        *left =
            Bytes(left.0.checked_sub(size.0).ok_or(DeviceError::OutOfMemory { purpose, size })?);
        Ok(())
    }

    /// Makes it a device that can have no expert cache.
    pub fn without_slots(self) -> Self {
        Self { has_slots: false, ..self }
    }

    /// Calls `hook` with each method's name before running it. An error takes the method's place.
    pub fn before(self, hook: impl Fn(&'static str) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { hook: Arc::new(hook), ..self }
    }

    fn wrap(&self, inner: D::Queue) -> Rigged<D::Queue> {
        let (info, hook) = (self.info(), self.hook.clone());
        Rigged { inner, info, hook, has_slots: self.has_slots, left: None }
    }

    fn inner_slots(&self) -> &dyn SlotDevice<D> {
        self.inner.slots().expect("it offers slots only if the inner device does")
    }
}

/// Defines methods that call the hook and then the wrapped value, or the `part` of it. One that
/// allocates says how many bytes.
macro_rules! pass_on {
    ($this:ty: $($([$part:ident])? $name:ident($($argument:ident: $type:ty),*) -> $result:ty $(= $size:expr)?;)*) => {$(
        fn $name(self: $this, $($argument: $type),*) -> Result<$result> {
            (self.hook)(stringify!($name))?;
            $(self.spend(stringify!($name), $size)?;)?
            self.inner$(.$part()?)?.$name($($argument),*)
        }
    )*};
}

impl<D: Device> Device for Rigged<D> {
    type Matrix = D::Matrix;
    type Gated = D::Gated;
    type Experts = D::Experts;
    type Stored = D::Stored;
    type Slab = D::Slab;
    type Vector = D::Vector;
    type Cache = D::Cache;
    type Hidden = D::Hidden;
    type Operand = D::Operand;
    type Pinned = D::Pinned;
    type Queue = Rigged<D::Queue>;

    fn info(&self) -> Info {
        let mut info = self.info.clone();
        info.free_memory = self.left.as_ref().map(|it| *it.lock().unwrap()).or(info.free_memory);
        info
    }

    fn queue(&self, lane: Lane, shape: &Shape, workspace: &Workspace) -> Result<Self::Queue> {
        self.inner.queue(lane, shape, workspace).map(|queue| self.wrap(queue))
    }

    fn slots(&self) -> Option<&dyn SlotDevice<Self>> {
        self.inner.slots().filter(|_| self.has_slots).and(Some(self))
    }

    /// Described as a card, it counts as one that widens quantised weights.
    fn room_for(&self, dtype: Dtype, numbers: u64) -> Bytes {
        self.inner.room_for(self.info.free_memory.map_or(dtype, |_| Dtype::Bf16), numbers)
    }

    fn most_pages(&self, shape: &Shape) -> Pages {
        self.inner.most_pages(shape)
    }

    fn most_rows(&self, shape: &Shape) -> Rows {
        self.inner.most_rows(shape)
    }

    fn guard(&mut self, guards: Guards) {
        self.inner.guard(guards);
    }

    fn allocations(&self) -> u64 {
        self.inner.allocations()
    }

    pass_on! { &mut Self: prepare(shape: &Shape) -> (); }

    pass_on! { &Self:
        matrix(parts: &[Tensor<'_>]) -> D::Matrix = in_bf16(parts);
        gated(gate: Tensor<'_>, up: Tensor<'_>) -> D::Gated = in_bf16(&[gate, up]);
        experts(experts: &[[Tensor<'_>; 3]]) -> D::Experts = in_bf16(experts.as_flattened());
        vector(values: &[f32]) -> D::Vector;
        cache(shape: &Shape, pages: Pages) -> D::Cache = 4 * shape.layers * shape.heads.kv_width() * pages.get() * PAGE;
        hidden(rows: Rows, width: usize) -> D::Hidden = 4 * rows.get() * width;
        operand(rows: Rows, width: usize) -> D::Operand = 2 * rows.get() * width;
        pinned(size: Bytes) -> D::Pinned;
    }
}

impl<D: Device> Queue<Rigged<D>> for Rigged<D::Queue> {
    fn slots(&mut self) -> Result<&mut dyn SlotQueue<Rigged<D>>> {
        Ok(self)
    }

    pass_on! { &mut Self:
        begin(batch: &Batch, beside: bool) -> ();
        upload(slot: &mut D::Pinned, words: &[u32], target: Target, at: usize) -> ();
        upload_rows(slot: &mut D::Pinned, values: &[f32], to: &mut D::Hidden, at: usize) -> ();
        download_rows(slot: &mut D::Pinned, from: &D::Hidden, at: usize, values: &mut [f32]) -> ();
        upload_pixels(slot: &mut D::Pinned, bytes: &[u8], out: &mut D::Operand) -> ();
        embed(table: &D::Matrix, scale: f32, out: &mut D::Hidden) -> ();
        copy(from: &D::Hidden, rows: Range<usize>, to: &mut D::Hidden, at: usize) -> ();
        norm(x: &D::Hidden, gains: &D::Vector, epsilon: f32, out: &mut D::Operand) -> ();
        layer_norm(x: &D::Hidden, gains: &D::Vector, bias: &D::Vector, epsilon: f32, out: &mut D::Operand) -> ();
        norm_heads(qkv: &mut D::Operand, query: &D::Vector, key: &D::Vector, epsilon: f32) -> ();
        bias(x: &mut D::Operand, bias: &D::Vector, activation: Activation) -> ();
        bias_add(bias: &D::Vector, sum: &mut D::Hidden) -> ();
        matmul(x: &D::Operand, weights: &D::Matrix, out: &mut D::Operand) -> ();
        matmul_add(x: &D::Operand, weights: &D::Matrix, scale: f32, sum: &mut D::Hidden) -> ();
        gated(x: &D::Operand, weights: &D::Gated, out: &mut D::Operand) -> ();
        rope_and_cache(qkv: &mut D::Operand, turns: &D::Vector, cache: &D::Cache, layer: usize) -> ();
        attention(qkv: &D::Operand, cache: &D::Cache, layer: usize, scale: f32, out: &mut D::Operand) -> ();
        full_attention(qkv: &D::Operand, cache: &D::Cache, layer: usize, scale: f32, length: Tokens, out: &mut D::Operand) -> ();
        route(x: &D::Operand, router: &D::Matrix) -> ();
        experts(x: &D::Operand, experts: &D::Experts, scale: f32, sum: &mut D::Hidden) -> ();
        logits(x: &D::Hidden, gains: &D::Vector, epsilon: f32, head: &D::Matrix, scale: f32) -> ();
        finish() -> &[f32];
        write(x: &mut D::Hidden, values: &[f32]) -> ();
        read(x: &D::Hidden) -> Vec<f32>;
        read_operand(x: &D::Operand) -> Vec<f32>;
    }
}

impl<D: Device> SlotDevice<Self> for Rigged<D> {
    fn slot_size(&self, shape: &Shape, dtypes: [Dtype; 3]) -> Bytes {
        self.inner_slots().slot_size(shape, dtypes)
    }

    /// Described as a card, it counts as cards do, which keep a copy in host memory.
    fn stored_size(&self, slot_size: Bytes) -> Bytes {
        self.info.free_memory.map_or(self.inner_slots().stored_size(slot_size), |_| slot_size)
    }

    fn link_rate(&self) -> f64 {
        self.inner_slots().link_rate()
    }

    fn row_room(&self, shape: &Shape) -> RowRoom {
        self.inner_slots().row_room(shape)
    }

    fn store(&self, shape: &Shape, source: Arc<dyn ExpertSource>) -> Result<D::Stored> {
        self.inner_slots().store(shape, source)
    }

    fn slab(&self, slots: u32, slot_size: Bytes) -> Result<D::Slab> {
        self.spend("slab", slots as usize * slot_size.get())?;
        self.inner_slots().slab(slots, slot_size)
    }

    fn slot_queue(&self, lane: Lane, shape: &Shape, work: &Workspace) -> Result<Rigged<D::Queue>> {
        self.inner_slots().slot_queue(lane, shape, work).map(|queue| self.wrap(queue))
    }
}

impl<D: Device> SlotQueue<Rigged<D>> for Rigged<D::Queue> {
    fn borrow(
        &mut self,
        slab: &D::Slab,
        slots: Range<u32>,
        rows: Rows,
    ) -> Result<RowBuffers<Rigged<D>>> {
        (self.hook)("borrow")?;
        let RowBuffers { hidden, normed, qkv, attended } =
            self.inner.slots()?.borrow(slab, slots, rows)?;
        Ok(RowBuffers { hidden, normed, qkv, attended })
    }

    fn repay(&mut self) {
        self.inner.slots().into_iter().for_each(SlotQueue::repay);
    }

    pass_on! { &mut Self:
        [slots] fetch(stored: &D::Stored, slab: &D::Slab, placed: Placed) -> ();
        [slots] relocate(slab: &D::Slab, from: u32, to: u32) -> ();
        [slots] settle() -> ();
        [slots] tally(layer: usize) -> ();
        [slots] tallies() -> &[u32];
        [slots] run(x: &D::Operand, stored: &D::Stored, slab: &D::Slab, window: &[Placed]) -> ();
        [slots] combine(scale: f32, sum: &mut D::Hidden) -> ();
    }
}
