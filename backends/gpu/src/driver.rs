//! The calls that a vendor's runtime must provide for a [`Gpu`](crate::Gpu).
//!
//! A stream here is always a GPU stream: a sequence of work that the GPU does in order.

use std::ffi::c_void;
use std::fmt::Debug;
use std::ptr::null_mut;

use laneway_device::Result;
use laneway_kernels::ArgumentBytes;
pub use laneway_kernels::Dialect;

pub use crate::blas::{Blas, Strided};
pub use crate::call::{Call, Resource, Status};
pub use crate::rtc::Rtc;

/// The driver's handle to an allocation, a GPU stream, an event, a module or a kernel.
pub type Handle = *mut c_void;

/// What a GPU says about itself.
#[derive(Clone, Debug)]
pub struct Card {
    /// The name of the [interface](Driver::interface) of the GPU's driver.
    pub interface: &'static str,
    /// The GPU's index among the GPUs of that interface.
    pub ordinal: usize,
    /// The GPU's name, for display.
    pub name: String,
    /// The architecture that the GPU's kernels are compiled for, such as `sm_90` or `gfx942`.
    pub architecture: String,
    /// The name, version and options of the compiler of the GPU's kernels. Together with the
    /// architecture and the source text, they decide what [`Driver::compile`] gives.
    pub compiler: String,
    /// The instructions that the GPU's kernels use.
    pub dialect: Dialect,
    /// How many multiprocessors the GPU has.
    pub multiprocessors: usize,
    /// How many multiprocessors a [confined](StreamKind::Confined) GPU stream gets, or `None` if
    /// the GPU can't be divided.
    pub confined: Option<usize>,
    /// Roughly how many floating-point operations our matmuls get from the GPU in a second.
    pub flops: f64,
    /// The bandwidth of the GPU's memory, in bytes a second.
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
    /// The GPU stream's kernels may use every multiprocessor.
    Whole,
    /// The GPU stream's kernels may use every multiprocessor, and their thread blocks start before
    /// those of other GPU streams.
    Urgent,
    /// Its kernels stay on [some](Card::confined) of the multiprocessors.
    Confined,
}

/// A kernel, and the size of its blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    /// From [`Call::FindKernel`].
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
    /// How many thread blocks the kernel runs in.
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

    /// Starts the graph's kernels on `stream`.
    unsafe fn start(&mut self, stream: Handle) -> Result<()>;
}

/// One GPU, through its vendor's runtime. Any thread may make any call, and a call leaves that
/// thread's current device and context unchanged.
///
/// # Safety
///
/// An implementation must do what each method and each [`Call`] says, including the waits, because
/// callers reuse and free memory once a wait has returned. A caller of an unsafe method must pass
/// only live handles and allocated ranges of this GPU, and must not touch a range while a GPU
/// stream uses it.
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

    /// Opens GPU number `ordinal`, and describes it.
    fn open(ordinal: usize) -> Result<(Self, Card)>
    where
        Self: Sized;

    /// Makes `call`, and returns its status. If the call makes a handle, it is written to `made`.
    unsafe fn attempt(&self, call: Call<'_>, made: &mut Handle) -> Status;

    /// Turns the status of an attempt to do `what` into a result.
    fn check(&self, what: &str, status: Status) -> Result<()>;

    /// Makes `call`, and returns the handle that it has made.
    unsafe fn make(&self, call: Call<'_>) -> Result<Handle> {
        let mut made = null_mut();
        // SAFETY: by the caller's promise.
        self.check(call.what(), unsafe { self.attempt(call, &mut made) }).map(|()| made)
    }

    /// Makes a `call` that gives no handle.
    unsafe fn call(&self, call: Call<'_>) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { self.make(call) }.map(drop)
    }

    /// Compiles `source` for this GPU, without contracting `a * b + c`.
    fn compile(&self, source: &str) -> Result<Vec<u8>>;

    /// Opens the vendor's library of matmuls, or says why there is none.
    fn blas(&self) -> Result<Box<dyn Blas>>;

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
}
