//! What a vendor's runtime must do for a [`Gpu`](crate::Gpu).

use std::ffi::{CStr, c_void};
use std::fmt::Debug;

use laneway_device::{Bytes, DeviceError, Result};
pub use laneway_kernels::Dialect;

pub use crate::blas::{Blas, Strided};

/// A driver's own name for a stream, an event, a module or a function.
pub type Handle = *mut c_void;

/// What a GPU says about itself.
#[derive(Clone, Debug)]
pub struct Card {
    /// Its driver's [interface](Driver::interface).
    pub interface: &'static str,
    /// Its number among that interface's GPUs.
    pub ordinal: usize,
    /// Its name, for people.
    pub name: String,
    /// What its kernels are compiled for, such as `sm_90` or `gfx942`.
    pub architecture: String,
    /// The instructions that they use.
    pub dialect: Dialect,
    /// How many multiprocessors it has.
    pub multiprocessors: usize,
    /// How many of those a [confined](StreamKind::Confined) stream has, if it can be divided.
    pub confined: Option<usize>,
    /// Roughly how many floating-point operations our matmuls get from it in a second.
    pub flops: f64,
    /// The bytes that its memory can deliver in a second.
    pub bandwidth: f64,
}

/// Where memory lies. Host and GPU share one address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// On the GPU.
    Device,
    /// On the host, where the GPU's copies and kernels reach it. It is not write-combined.
    Pinned,
}

/// How a stream shares the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    /// It has all of it.
    Whole,
    /// It has all of it, and its blocks start before any other's.
    Urgent,
    /// Its kernels stay on [some](Card::confined) of the multiprocessors.
    Confined,
}

/// Something that a driver made and must free.
#[derive(Clone, Copy, Debug)]
pub enum Resource {
    /// From [`Driver::allocate`].
    Memory(Place, u64),
    /// From [`Driver::pin`].
    Pin(u64),
    /// From [`Driver::load`].
    Module(Handle),
    /// From [`Driver::stream`].
    Stream(Handle),
    /// From [`Driver::event`].
    Event(Handle),
}

/// A kernel, and the size of its blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    /// From [`Driver::function`].
    pub handle: Handle,
    /// The threads in a block.
    pub threads: u32,
    /// The shared memory that a block is given at launch.
    pub shared_bytes: u32,
}

/// A kernel, with its grid and its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    /// The kernel.
    pub function: Function,
    /// How many blocks it runs.
    pub blocks: u32,
    /// Each in the low bytes of a word. A driver reads only those that the kernel takes.
    pub arguments: [u64; Self::MOST_ARGUMENTS],
}

impl Launch {
    /// The most arguments of any kernel.
    pub const MOST_ARGUMENTS: usize = 20;

    /// Points at each argument, for a driver to read.
    pub fn pointers(&self) -> [*mut c_void; Self::MOST_ARGUMENTS] {
        self.arguments.each_ref().map(|word| (&raw const *word).cast_mut().cast())
    }

    /// # Safety
    ///
    /// As for [`Driver::launch`].
    pub(crate) unsafe fn start(&self, driver: &dyn Driver, stream: Handle) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { driver.launch(stream, self.function, self.blocks, &mut self.pointers()) }
    }
}

/// Kernels that run one after another, and that one call starts.
///
/// # Safety
///
/// As for [`Driver`].
#[expect(clippy::missing_safety_doc, reason = "one contract, above, holds for every method")]
pub unsafe trait Graph: Debug + Send {
    /// Replaces kernel number `index`, for the runs that start from now on.
    unsafe fn set(&mut self, index: usize, launch: &Launch) -> Result<()>;

    /// Starts them all.
    unsafe fn start(&mut self, stream: Handle) -> Result<()>;
}

/// One GPU, through its vendor's runtime. Any thread may make any call, and is left as it was.
///
/// # Safety
///
/// An implementation must do what each method says, waits included: memory is reused and freed on
/// their word. A caller of an unsafe method must pass only live handles and allocated ranges of
/// this GPU, and leave a range alone while a stream uses it.
#[expect(clippy::missing_safety_doc, reason = "one contract, above, holds for every method")]
pub unsafe trait Driver: Debug + Send + Sync + 'static {
    /// The name of its interface, such as `CUDA`.
    fn interface() -> &'static str
    where
        Self: Sized;

    /// How many GPUs there are. If none, it fails with the cause.
    fn count() -> Result<usize>
    where
        Self: Sized;

    /// Opens GPU number `ordinal`.
    fn open(ordinal: usize) -> Result<Self>
    where
        Self: Sized;

    /// Describes the GPU.
    fn card(&self) -> &Card;

    /// How much of its memory is free.
    fn free_memory(&self) -> Result<Bytes>;

    /// The address of `size` new bytes, aligned to 256, or `None` if there is no room.
    fn allocate(&self, place: Place, size: usize) -> Result<Option<u64>>;

    /// Pins whole pages of ordinary memory, so that they can be [copied](Self::copy) from. Returns
    /// whether there was room.
    unsafe fn pin(&self, at: u64, size: usize) -> Result<bool>;

    /// Sets bytes on the GPU, and waits for that but for no stream.
    unsafe fn fill(&self, at: u64, byte: u8, size: usize) -> Result<()>;

    /// Copies ordinary memory to the GPU, and waits for that but for no stream.
    unsafe fn write(&self, from: *const c_void, to: u64, size: usize) -> Result<()>;

    /// Copies from the GPU, and waits for that but for no stream.
    unsafe fn read(&self, from: u64, to: &mut [u8]) -> Result<()>;

    /// The compiler's name, version and options. With the architecture and a source, they decide
    /// what [`compile`](Self::compile) gives.
    fn compiler(&self) -> Result<String>;

    /// Compiles `source` for this GPU, without contracting `a * b + c`.
    fn compile(&self, source: &str) -> Result<Vec<u8>>;

    /// Loads what [`compile`](Self::compile) gave for this architecture.
    unsafe fn load(&self, code: &[u8]) -> Result<Handle>;

    /// Finds a kernel, and readies it for launches with so much shared memory.
    unsafe fn function(&self, module: Handle, name: &CStr, shared_bytes: u32) -> Result<Handle>;

    /// Opens the vendor's library of matmuls. By default there is none.
    fn blas(&self) -> Result<Box<dyn Blas>> {
        let interface = self.card().interface;
        Err(DeviceError::Unsupported(format!("no library of matmuls is used on {interface}")))
    }

    /// Opens a stream: work that the GPU does in order.
    fn stream(&self, kind: StreamKind) -> Result<Handle>;

    /// Starts `blocks` blocks of a kernel. It has copied the `arguments` when it returns.
    unsafe fn launch(
        &self,
        stream: Handle,
        function: Function,
        blocks: u32,
        arguments: &mut [*mut c_void],
    ) -> Result<()>;

    /// Readies a graph for `stream` that holds `launch` so many times, if the driver has graphs.
    unsafe fn graph(
        &self,
        _stream: Handle,
        _launch: &Launch,
        _length: usize,
    ) -> Result<Option<Box<dyn Graph>>> {
        Ok(None)
    }

    /// Starts to copy between any two of pinned and device memory.
    unsafe fn copy(&self, stream: Handle, from: u64, to: u64, size: usize) -> Result<()>;

    /// Starts to write zeros on the GPU.
    unsafe fn clear(&self, stream: Handle, at: u64, size: usize) -> Result<()>;

    /// Makes an event. A thread that waits for it either `sleeps`, or spins and so learns sooner.
    fn event(&self, sleeps: bool) -> Result<Handle>;

    /// Makes `event` stand for all of a stream's work so far.
    unsafe fn record(&self, stream: Handle, event: Handle) -> Result<()>;

    /// Makes a stream's later work wait for what `event` stands for now. The host doesn't wait.
    unsafe fn hold(&self, stream: Handle, event: Handle) -> Result<()>;

    /// Waits for the work that `event` was last recorded after, if any.
    unsafe fn wait_for_event(&self, event: Handle) -> Result<()>;

    /// Waits for all of a stream's work.
    unsafe fn wait_for_stream(&self, stream: Handle) -> Result<()>;

    /// Waits for every stream, confined ones too.
    fn wait_for_all(&self) -> Result<()>;

    /// Frees something that no stream uses.
    unsafe fn free(&self, resource: Resource) -> Result<()>;
}
