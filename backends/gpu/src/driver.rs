//! The calls that a vendor's runtime must provide for a [`Gpu`](crate::Gpu).
//!
//! A stream here is always a GPU stream: a sequence of work that the GPU does in order.

use std::ffi::{CStr, c_void};
use std::fmt::Debug;

use laneway_device::{Bytes, DeviceError, Result};
use laneway_kernels::ArgumentBytes;
pub use laneway_kernels::Dialect;

pub use crate::blas::{Blas, Strided};

/// The driver's handle to a GPU stream, an event, a module or a function.
pub type Handle = *mut c_void;

/// What a GPU says about itself.
#[derive(Clone, Debug)]
pub struct Card {
    /// The name of its driver's [interface](Driver::interface).
    pub interface: &'static str,
    /// The GPU's index among the GPUs of that interface.
    pub ordinal: usize,
    /// The GPU's name, for display.
    pub name: String,
    /// What its kernels are compiled for, such as `sm_90` or `gfx942`.
    pub architecture: String,
    /// The instructions that its kernels use.
    pub dialect: Dialect,
    /// How many multiprocessors it has.
    pub multiprocessors: usize,
    /// How many multiprocessors a [confined](StreamKind::Confined) GPU stream gets, or `None` if
    /// the GPU can't be divided.
    pub confined: Option<usize>,
    /// Roughly how many floating-point operations our matmuls get from it in a second.
    pub flops: f64,
    /// The bytes that its memory can deliver in a second.
    pub bandwidth: f64,
}

/// Where memory lies. The host and the GPU share one address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// On the GPU.
    Device,
    /// In pinned host memory, which the GPU's copies and kernels can reach. It is not
    /// write-combined.
    Pinned,
}

/// How a GPU stream shares the GPU with others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    /// Its kernels may use every multiprocessor.
    Whole,
    /// Its kernels may use every multiprocessor, and their blocks start before other GPU streams'.
    Urgent,
    /// Its kernels stay on [some](Card::confined) of the multiprocessors.
    Confined,
}

/// Something that a driver made and must free.
#[derive(Clone, Copy, Debug)]
pub enum Resource {
    /// From [`Driver::allocate`].
    Memory(Location, u64),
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
    /// The kernel's struct of arguments.
    pub arguments: ArgumentBytes,
}

/// A chain of kernels that one call starts, and that run one after another: a CUDA graph.
///
/// # Safety
///
/// Implementers and callers have the same duties as with [`Driver`].
#[expect(clippy::missing_safety_doc, reason = "one contract, above, holds for every method")]
pub unsafe trait Graph: Debug + Send {
    /// Replaces kernel number `index`, for the runs that start from now on.
    unsafe fn set(&mut self, index: usize, launch: &Launch) -> Result<()>;

    /// Starts the chain on `stream`.
    unsafe fn start(&mut self, stream: Handle) -> Result<()>;
}

/// One GPU, through its vendor's runtime. Any thread may make any call, and a call leaves that
/// thread's current device and context unchanged.
///
/// # Safety
///
/// An implementation must do what each method says, including the waits, because callers reuse and
/// free memory once a wait has returned. A caller of an unsafe method must pass only live handles
/// and allocated ranges of this GPU, and must not touch a range while a GPU stream uses it.
#[expect(clippy::missing_safety_doc, reason = "one contract, above, holds for every method")]
pub unsafe trait Driver: Debug + Send + Sync + 'static {
    /// The name of the vendor's interface, such as `CUDA`.
    fn interface() -> &'static str
    where
        Self: Sized;

    /// How many GPUs there are. If there are none, it fails with the cause.
    fn count() -> Result<usize>
    where
        Self: Sized;

    /// Opens GPU number `ordinal`.
    fn open(ordinal: usize) -> Result<Self>
    where
        Self: Sized;

    /// Describes the GPU.
    fn card(&self) -> &Card;

    /// How much of the GPU's memory is free.
    fn free_memory(&self) -> Result<Bytes>;

    /// Allocates `size` bytes, aligned to 256. Returns `None` if the memory is full.
    fn allocate(&self, location: Location, size: usize) -> Result<Option<u64>>;

    /// Pins whole pages of ordinary memory, so that they can be [copied](Self::copy) from. Returns
    /// `false` if no more memory can be pinned.
    unsafe fn pin(&self, at: u64, size: usize) -> Result<bool>;

    /// Sets `size` bytes of GPU memory to `byte`. It waits until that is done, but doesn't wait for
    /// any GPU stream.
    unsafe fn fill(&self, at: u64, byte: u8, size: usize) -> Result<()>;

    /// Copies ordinary memory to the GPU. It waits for the copy, but not for any GPU stream.
    unsafe fn write(&self, from: *const c_void, to: u64, size: usize) -> Result<()>;

    /// Copies from the GPU to the host. It waits for the copy, but not for any GPU stream.
    unsafe fn read(&self, from: u64, to: &mut [u8]) -> Result<()>;

    /// The compiler's name, version and options. With the architecture and a source, they decide
    /// what [`compile`](Self::compile) gives.
    fn compiler(&self) -> Result<String>;

    /// Compiles `source` for this GPU, without contracting `a * b + c`.
    fn compile(&self, source: &str) -> Result<Vec<u8>>;

    /// Loads what [`compile`](Self::compile) gave for this architecture.
    unsafe fn load(&self, code: &[u8]) -> Result<Handle>;

    /// Finds a kernel, and allows it to be launched with `shared_bytes` of shared memory.
    unsafe fn function(&self, module: Handle, name: &CStr, shared_bytes: u32) -> Result<Handle>;

    /// Opens the vendor's library of matmuls. By default there is none.
    fn blas(&self) -> Result<Box<dyn Blas>> {
        let interface = self.card().interface;
        Err(DeviceError::Unsupported(format!("no library of matmuls is used on {interface}")))
    }

    /// Opens a GPU stream.
    fn stream(&self, kind: StreamKind) -> Result<Handle>;

    /// Starts a kernel on `stream`. The arguments have been copied when this returns.
    unsafe fn launch(&self, stream: Handle, launch: &Launch) -> Result<()>;

    /// Builds a graph for `stream` that holds `length` copies of `launch`. Returns `None` if the
    /// driver has no graphs.
    unsafe fn graph(
        &self,
        _stream: Handle,
        _launch: &Launch,
        _length: usize,
    ) -> Result<Option<Box<dyn Graph>>> {
        Ok(None)
    }

    /// Starts a copy. Each end may be in pinned memory or in the GPU's memory.
    unsafe fn copy(&self, stream: Handle, from: u64, to: u64, size: usize) -> Result<()>;

    /// Starts to write zeros on the GPU.
    unsafe fn clear(&self, stream: Handle, at: u64, size: usize) -> Result<()>;

    /// Makes an event. If `sleeps` is set, a thread that waits for the event sleeps. Otherwise it
    /// spins, and so wakes sooner.
    fn event(&self, sleeps: bool) -> Result<Handle>;

    /// Records `event` after all of a GPU stream's work so far.
    unsafe fn record(&self, stream: Handle, event: Handle) -> Result<()>;

    /// Makes a GPU stream's later work wait for the latest recording of `event`. The host doesn't
    /// wait.
    unsafe fn hold(&self, stream: Handle, event: Handle) -> Result<()>;

    /// Waits for the work that `event` was last recorded after, if any.
    unsafe fn wait_for_event(&self, event: Handle) -> Result<()>;

    /// Waits for all of a GPU stream's work.
    unsafe fn wait_for_stream(&self, stream: Handle) -> Result<()>;

    /// Waits for every GPU stream, including confined ones.
    fn wait_for_all(&self) -> Result<()>;

    /// Frees a resource that no GPU stream is using.
    unsafe fn free(&self, resource: Resource) -> Result<()>;
}
