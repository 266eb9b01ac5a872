//! For tests: a wrapper that makes a real device fail, misbehave or describe itself differently.

use std::ops::Range;
use std::sync::Arc;

use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_device::slots::{ExpertSource, Placed, RowRoom, SlotDevice, SlotQueue};
use laneway_device::{
    Batch, Bytes, CacheSize, Counts, Device, DeviceError, Draw, Drawn, Dtype, ExpertShape, Guards,
    Info, KvShape, Lane, Op, Pages, Program, Queue, Result, RowBuffer, RowBuffers, Rows, Target,
    Tensor, Weights, Workspace, check,
};
use parking_lot::Mutex;

/// The arguments of a call, which a [`tamper`](Rigged::tamper) hook may inspect or change.
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are the arguments of the call that is named")]
pub enum Arguments<'a, 't> {
    /// The argument of [`Device::guard`]. Setting it to `None` leaves the device without guard
    /// bytes.
    Guard(&'a mut Option<Guards>),
    /// The program passed to [`Device::prepare`].
    Prepare(&'a Program),
    /// The tensors passed to [`Device::matrix`].
    Matrix(&'a mut [Tensor<'t>]),
    /// The tensors passed to [`Device::experts`].
    Experts(&'a mut [[Tensor<'t>; 3]]),
    /// The weights passed to [`Device::vector`].
    Vector(&'a mut [f32]),
    /// The height passed to [`Device::hidden`].
    Hidden { rows: Rows },
    /// The states of a span that starts at `position`, in the batch of [`Queue::begin`]. Setting
    /// `from` to `None` drops the state: the span then starts from zeros.
    State { position: u32, from: &'a mut Option<u32>, to: u32 },
    /// The coordinates of the row at `position`, in the batch of [`Queue::begin`].
    Coordinates { position: u32, coordinates: &'a mut [u32; 3] },
    /// The first target row of [`Queue::upload_rows`].
    UploadRows { at: &'a mut usize },
    /// The source rows of [`Queue::copy`], whose target buffer holds `capacity` rows.
    Copy { rows: &'a mut Range<usize>, capacity: usize },
    /// The sections of [`Queue::run`].
    Sections { program: &'a Program, sections: &'a mut Range<usize> },
    /// One operation of [`Queue::run`], in a step of `rows` rows.
    Op { op: &'a mut Op, rows: usize },
    /// The expert slots passed to [`SlotQueue::borrow`].
    Borrow { slots: &'a Range<u32> },
    /// The expert and expert slot passed to [`SlotQueue::fetch`].
    Fetch(Placed),
    /// The expert slots passed to [`SlotQueue::relocate`].
    Relocate { from: u32, to: u32 },
    /// The experts passed to [`SlotQueue::run`].
    Window(&'a [Placed]),
    /// The layer passed to [`SlotQueue::tally`], and what [`tallies`](SlotQueue::tallies) returns
    /// just after that call.
    Tally { layer: usize, tallies: &'a [u32] },
}

type Before = dyn Fn(&'static str) -> Result<()> + Send + Sync;
type Tamper = dyn Fn(Arguments<'_, '_>) -> Result<()> + Send + Sync;
type Sampler = dyn Fn(&[f32], &Draw) -> Drawn + Send + Sync;

/// The hooks that a device shares with its queues.
#[derive(Clone, Default)]
struct Hooks {
    before: Option<Arc<Before>>,
    tamper: Option<Arc<Tamper>>,
    sampler: Option<Arc<Sampler>>,
}

impl Hooks {
    fn before(&self, name: &'static str) -> Result<()> {
        self.before.as_ref().map_or(Ok(()), |hook| hook(name))
    }

    fn tamper(&self, arguments: Arguments<'_, '_>) -> Result<()> {
        self.tamper.as_ref().map_or(Ok(()), |hook| hook(arguments))
    }
}

/// Wraps a device, and forwards every call to it unless a hook steps in.
pub struct Rigged<D> {
    inner: D,
    info: Info,
    hooks: Hooks,
    has_slots: bool,
    /// If the wrapper pretends to be a card, the free memory that it has left. Allocations reduce
    /// it.
    memory_left: Option<Mutex<Bytes>>,
}

/// The queue of a [`Rigged`] device.
pub struct RiggedQueue<D: Device> {
    inner: D::Queue,
    hooks: Hooks,
    /// The height of the current step.
    rows: usize,
    /// How many spans of the current step want logits.
    outputs: usize,
    /// If the `tamper` hook has changed the current step's batch, its table before and after.
    tables: Option<[Vec<u32>; 2]>,
    /// The logits that the `sampler` hook has left to the host, if it has run in the current step.
    undrawn: Option<Vec<f32>>,
}

impl<D: Device> Rigged<D> {
    /// Wraps `inner`, with no hooks.
    pub fn new(inner: D) -> Self {
        let (info, hooks) = (inner.info(), Hooks::default());
        Self { inner, info, hooks, has_slots: true, memory_left: None }
    }

    /// Changes the `Info` that the device reports. If that makes it a card, the wrapper also
    /// reports sizes as a card would: weights as bf16, and stored experts as copies in host memory.
    pub fn describe(mut self, change: impl FnOnce(&mut Info)) -> Self {
        change(&mut self.info);
        self
    }

    /// Pretends to be a card with `free` memory. Weights, row buffers, KV caches and expert caches
    /// use that memory up, and never give it back.
    pub fn spending(self, free: Bytes) -> Self {
        let card = self.describe(|info| info.free_memory = Some(free));
        Self { memory_left: Some(Mutex::new(free)), ..card }
    }

    /// Pretends to have no expert cache.
    pub fn without_slots(self) -> Self {
        Self { has_slots: false, ..self }
    }

    /// Calls `hook` with the name of each fallible method, before the method runs. For
    /// [`Queue::run`] it gets the [name](Op::name) of each operation instead, before the
    /// operation's section runs. If the hook returns an error, the call fails with that error.
    pub fn before(
        mut self,
        hook: impl Fn(&'static str) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.before = Some(Arc::new(hook));
        self
    }

    /// Lets `hook` change the arguments of some calls. If it returns an error, the call fails.
    pub fn tamper(
        mut self,
        hook: impl Fn(Arguments<'_, '_>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.tamper = Some(Arc::new(hook));
        self
    }

    /// Replaces [`Queue::sample`] with `draw`, which chooses a token from one row of logits.
    pub fn sampler(
        mut self,
        draw: impl Fn(&[f32], &Draw) -> Drawn + Send + Sync + 'static,
    ) -> Self {
        self.hooks.sampler = Some(Arc::new(draw));
        self
    }

    /// Calls the `before` hook for an allocation. If the wrapper pretends to be a card, this also
    /// takes `size` bytes from its free memory.
    fn allocate(&self, purpose: &'static str, size: usize) -> Result<()> {
        self.hooks.before(purpose)?;
        let Some(mut left) = self.memory_left.as_ref().map(Mutex::lock) else { return Ok(()) };
        let size = Bytes::of(size);
        left.0 = left.0.checked_sub(size.0).ok_or(DeviceError::OutOfMemory { purpose, size })?;
        Ok(())
    }

    fn wrap(&self, inner: D::Queue) -> RiggedQueue<D> {
        let hooks = self.hooks.clone();
        RiggedQueue { inner, hooks, rows: 0, outputs: 0, tables: None, undrawn: None }
    }

    fn inner_slots(&self) -> &dyn SlotDevice<D> {
        self.inner.slots().expect("the wrapper offers slots only if the inner device does")
    }
}

fn in_bf16(tensors: &[Tensor<'_>]) -> usize {
    tensors.iter().map(|tensor| 2 * tensor.rows() * tensor.columns()).sum()
}

fn product<const N: usize>(factors: [usize; N]) -> usize {
    factors.into_iter().fold(1, usize::saturating_mul)
}

/// Defines methods that only call the same method of `$target`.
macro_rules! forward {
    ($self:ident: $this:ty => $target:expr;
     $($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name($self: $this, $($argument: $type),*) -> $result {
            $target.$name($($argument),*)
        }
    )*};
}

/// Defines a queue's methods that call the `before` hook, show any `$shown` arguments to the
/// `tamper` hook, and then call the same method of `$target`.
macro_rules! hook_and_forward {
    ($self:ident => $target:expr;
     $($name:ident($($argument:ident: $type:ty),*) -> $ok:ty $(, $shown:expr)?;)*) => {$(
        fn $name(&mut $self, $($argument: $type),*) -> Result<$ok> {
            $self.hooks.before(stringify!($name))?;
            $($self.hooks.tamper($shown)?;)?
            $target.$name($($argument),*)
        }
    )*};
}

impl<D: Device> Device for Rigged<D> {
    type Matrix = D::Matrix;
    type Experts = D::Experts;
    type Stored = D::Stored;
    type Slab = D::Slab;
    type Vector = D::Vector;
    type Cache = D::Cache;
    type Hidden = D::Hidden;
    type Operand = D::Operand;
    type Pinned = D::Pinned;
    type Queue = RiggedQueue<D>;

    forward! { self: &Self => self.inner;
        rounds(dtype: Dtype) -> bool;
        most_pages(shape: KvShape) -> Pages;
        most_states(program: &Program) -> u32;
        most_rows(program: &Program) -> Rows;
        counts() -> Counts;
        allocations() -> u64;
    }

    forward! { self: &mut Self => self.inner;
        group_experts(matmul: ExpertMatmul, slack: Slack) -> Result<()>;
    }

    fn info(&self) -> Info {
        let left = self.memory_left.as_ref().map(|left| *left.lock());
        Info { free_memory: left.or(self.info.free_memory), ..self.info.clone() }
    }

    fn room_for(&self, dtype: Dtype, numbers: u64) -> Bytes {
        let is_pretending = self.info.is_card() && !self.inner.info().is_card();
        self.inner.room_for(if is_pretending { Dtype::Bf16 } else { dtype }, numbers)
    }

    fn guard(&mut self, guards: Guards) {
        let mut guards = Some(guards);
        if let (Ok(()), Some(guards)) = (self.hooks.tamper(Arguments::Guard(&mut guards)), guards) {
            self.inner.guard(guards);
        }
    }

    fn slots(&self) -> Option<&dyn SlotDevice<Self>> {
        self.inner.slots().filter(|_| self.has_slots).and(Some(self))
    }

    fn prepare(&mut self, program: &Program) -> Result<()> {
        self.hooks.before("prepare")?;
        self.hooks.tamper(Arguments::Prepare(program))?;
        self.inner.prepare(program)
    }

    fn matrix(&self, tensors: &[Tensor<'_>]) -> Result<D::Matrix> {
        self.allocate("matrix", in_bf16(tensors))?;
        let mut tensors = tensors.to_vec();
        self.hooks.tamper(Arguments::Matrix(&mut tensors))?;
        self.inner.matrix(&tensors)
    }

    fn gated(&self, gate: Tensor<'_>, up: Tensor<'_>) -> Result<D::Matrix> {
        self.allocate("gated", in_bf16(&[gate, up]))?;
        self.inner.gated(gate, up)
    }

    fn experts(&self, experts: &[[Tensor<'_>; 3]]) -> Result<D::Experts> {
        self.allocate("experts", in_bf16(experts.as_flattened()))?;
        let mut experts = experts.to_vec();
        self.hooks.tamper(Arguments::Experts(&mut experts))?;
        self.inner.experts(&experts)
    }

    fn vector(&self, values: &[f32]) -> Result<D::Vector> {
        self.allocate("vector", 0)?;
        let mut values = values.to_vec();
        self.hooks.tamper(Arguments::Vector(&mut values))?;
        self.inner.vector(&values)
    }

    fn cache(&self, size: CacheSize) -> Result<D::Cache> {
        let page = self.info.page_size.get();
        let index_keys = size.indexer.map_or(0, |it| (page + page / it.group) * it.size);
        let numbers = 2 * page * size.kv.heads.kv_width() + index_keys;
        let pages = product([2, numbers, size.kv.layers, size.pages.get()]);
        self.allocate(
            "cache",
            pages.saturating_add(product([4, size.state_numbers, size.states])),
        )?;
        self.inner.cache(size)
    }

    fn hidden(&self, rows: Rows, width: usize) -> Result<D::Hidden> {
        self.allocate("hidden", product([4, rows.get(), width]))?;
        self.hooks.tamper(Arguments::Hidden { rows })?;
        self.inner.hidden(rows, width)
    }

    fn operand(&self, rows: Rows, width: usize) -> Result<D::Operand> {
        self.allocate("operand", product([2, rows.get(), width]))?;
        self.inner.operand(rows, width)
    }

    fn pinned(&self, size: Bytes) -> Result<D::Pinned> {
        self.allocate("pinned", 0)?;
        self.inner.pinned(size)
    }

    fn queue(&self, lane: Lane, program: &Program, workspace: &Workspace) -> Result<Self::Queue> {
        self.inner.queue(lane, program, workspace).map(|queue| self.wrap(queue))
    }
}

impl<D: Device> Queue<Rigged<D>> for RiggedQueue<D> {
    hook_and_forward! { self => self.inner;
        download_rows(slot: &mut D::Pinned, from: &D::Hidden, at: usize, values: &mut [f32]) -> ();
        upload_pixels(slot: &mut D::Pinned, bytes: &[u8], out: &mut D::Operand) -> ();
        flush() -> ();
    }

    fn begin(&mut self, batch: &Batch, beside: bool) -> Result<()> {
        self.hooks.before("begin")?;
        (self.rows, self.outputs, self.undrawn) = (batch.rows(), batch.outputs(), None);
        let Some(hook) = &self.hooks.tamper else { return self.inner.begin(batch, beside) };
        let changed = batch.changed(
            |span, to, from| hook(Arguments::State { position: span.position, from, to }),
            |position, coordinates| hook(Arguments::Coordinates { position, coordinates }),
        )?;
        let tables = [batch.table(), changed.table()];
        self.tables = (tables[0] != tables[1]).then(|| tables.map(<[u32]>::to_vec));
        self.inner.begin(&changed, beside)
    }

    fn upload(
        &mut self,
        slot: &mut D::Pinned,
        words: &[u32],
        target: Target,
        at: usize,
    ) -> Result<()> {
        self.hooks.before("upload")?;
        let range = at..at.saturating_add(words.len());
        let words = match &self.tables {
            Some([given, changed])
                if target == Target::Table && given.get(range.clone()) == Some(words) =>
            {
                &changed[range]
            }
            _ => words,
        };
        self.inner.upload(slot, words, target, at)
    }

    fn upload_rows(
        &mut self,
        slot: &mut D::Pinned,
        values: &[f32],
        to: &mut D::Hidden,
        mut at: usize,
    ) -> Result<()> {
        self.hooks.before("upload_rows")?;
        self.hooks.tamper(Arguments::UploadRows { at: &mut at })?;
        self.inner.upload_rows(slot, values, to, at)
    }

    fn copy(
        &mut self,
        from: &D::Hidden,
        mut rows: Range<usize>,
        to: &mut D::Hidden,
        at: usize,
    ) -> Result<()> {
        self.hooks.before("copy")?;
        self.hooks.tamper(Arguments::Copy { rows: &mut rows, capacity: to.size().0 })?;
        self.inner.copy(from, rows, to, at)
    }

    fn run(
        &mut self,
        program: &Program,
        mut sections: Range<usize>,
        weights: &Weights<D>,
        buffers: &mut RowBuffers<D>,
        cache: Option<&D::Cache>,
    ) -> Result<()> {
        let Self { inner, hooks, rows, .. } = self;
        hooks.tamper(Arguments::Sections { program, sections: &mut sections })?;
        let tamper = |op: &mut Op| hooks.tamper(Arguments::Op { op, rows: *rows });
        let changed = hooks.tamper.as_ref().map(|_| program.changed(sections.clone(), tamper));
        let changed = changed.transpose()?;
        let program = changed.as_ref().unwrap_or(program);
        if hooks.before.is_none() || program.ops(sections.clone())?.is_empty() {
            return inner.run(program, sections, weights, buffers, cache);
        }
        // The sections run one at a time, so that a hook's error comes after the earlier layers
        // have run.
        sections.into_iter().try_for_each(|section| {
            program.ops(section..section + 1)?.iter().try_for_each(|op| hooks.before(op.name()))?;
            inner.run(program, section..section + 1, weights, buffers, cache)
        })
    }

    fn slots(&mut self) -> Result<&mut dyn SlotQueue<Rigged<D>>> {
        self.inner.slots()?;
        Ok(self)
    }

    fn sample(&mut self, draws: &[Option<&Draw>]) -> Result<Vec<Option<Drawn>>> {
        self.hooks.before("sample")?;
        let Some(sampler) = &self.hooks.sampler else { return self.inner.sample(draws) };
        check::equal("the number of draws", draws.len(), self.outputs)?;
        let logits = self.inner.finish()?;
        let vocabulary = (logits.len() / draws.len().max(1)).max(1);
        for mask in draws.iter().flatten().flat_map(|draw| &draw.allowed) {
            check::equal("the length of a mask", mask.len(), vocabulary.div_ceil(32))?;
        }
        let rows = logits.chunks(vocabulary).zip(draws);
        let undrawn = rows.clone().filter(|(_, draw)| draw.is_none()).flat_map(|(row, _)| row);
        self.undrawn = Some(undrawn.copied().collect());
        Ok(rows.map(|(row, draw)| draw.map(|draw| sampler(row, draw))).collect())
    }

    fn finish(&mut self) -> Result<&[f32]> {
        self.hooks.before("finish")?;
        let logits = self.inner.finish()?;
        Ok(self.undrawn.as_deref().unwrap_or(logits))
    }
}

impl<D: Device> SlotDevice<Self> for Rigged<D> {
    forward! { self: &Self => self.inner_slots();
        slot_size(shape: ExpertShape, dtypes: [Dtype; 3]) -> Bytes;
        link_rate() -> f64;
        runs_on_host() -> bool;
        row_room(program: &Program) -> RowRoom;
        store(shape: ExpertShape, source: Arc<dyn ExpertSource>) -> Result<D::Stored>;
    }

    fn stored_size(&self, slot_size: Bytes) -> Bytes {
        if self.info.is_card() { slot_size } else { self.inner_slots().stored_size(slot_size) }
    }

    fn slab(&self, slots: u32, slot_size: Bytes) -> Result<D::Slab> {
        self.allocate("slab", product([slots as usize, slot_size.get()]))?;
        self.inner_slots().slab(slots, slot_size)
    }

    fn slot_queue(
        &self,
        lane: Lane,
        program: &Program,
        work: &Workspace,
    ) -> Result<RiggedQueue<D>> {
        self.inner_slots().slot_queue(lane, program, work).map(|queue| self.wrap(queue))
    }
}

impl<D: Device> SlotQueue<Rigged<D>> for RiggedQueue<D> {
    hook_and_forward! { self => self.inner.slots()?;
        borrow(slab: &D::Slab, slots: Range<u32>, rows: Rows) -> RowBuffers<D>,
            Arguments::Borrow { slots: &slots };
        fetch(stored: &D::Stored, slab: &D::Slab, placed: Placed) -> (), Arguments::Fetch(placed);
        relocate(slab: &D::Slab, from: u32, to: u32) -> (), Arguments::Relocate { from, to };
        settle() -> ();
        tallies() -> &[u32];
        run(x: &D::Operand, stored: &D::Stored, slab: &D::Slab, window: &[Placed]) -> (),
            Arguments::Window(window);
        offer(layer: usize, x: &D::Operand) -> ();
        run_on_host(stored: &D::Stored, experts: &[u32]) -> ();
        combine(scale: f32, sum: &mut D::Hidden) -> ();
    }

    fn tally(&mut self, layer: usize) -> Result<()> {
        self.hooks.before("tally")?;
        let inner = self.inner.slots()?;
        inner.tally(layer)?;
        // Reading the tallies waits for the queue, so it is done only if there is a `tamper` hook
        // to show them to.
        let Some(hook) = &self.hooks.tamper else { return Ok(()) };
        hook(Arguments::Tally { layer, tallies: inner.tallies()? })
    }

    fn repay(&mut self) {
        self.inner.slots().into_iter().for_each(SlotQueue::repay);
    }
}
