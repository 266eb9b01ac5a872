//! The calls that every vendor's runtime has, as data, and the status that a call returns.

use std::ffi::{CStr, c_uint};

use laneway_device::DeviceError;

use crate::driver::{Handle, Location, StreamKind};

/// One call of a vendor's runtime, which a [`Driver`](crate::Driver) makes with one `match`.
#[derive(Debug)]
#[allow(missing_docs, reason = "each variant's description explains its fields")]
pub enum Call<'a> {
    /// Writes how many bytes of the GPU's memory are free.
    MeasureMemory(&'a mut usize),
    /// Makes an allocation of this many bytes, aligned to 256. Its handle is its address.
    Allocate(Location, usize),
    /// Pins whole pages of ordinary memory, so that they can be [copied](Self::Copy) from.
    Pin { at: Handle, size: usize },
    /// Sets GPU memory to `byte`. It waits until that is done, but doesn't wait for any GPU stream.
    Fill { at: u64, byte: u8, size: usize },
    /// Copies ordinary memory to the GPU. It waits for the copy, but not for any GPU stream.
    Write { from: &'a [u8], to: u64 },
    /// Copies from the GPU to the host. It waits for the copy, but not for any GPU stream.
    Read { from: u64, to: &'a mut [u8] },
    /// Makes a module from the code that [`compile`](crate::Driver::compile) gave.
    Load(&'a [u8]),
    /// Makes a handle to a kernel, and allows it `shared_bytes` of shared memory at launch.
    FindKernel { module: Handle, name: &'a CStr, shared_bytes: u32 },
    /// Makes a GPU stream.
    OpenStream(StreamKind),
    /// Starts a copy. Each end may be in pinned memory or in the GPU's memory.
    Copy { stream: Handle, from: u64, to: u64, size: usize },
    /// Starts to write zeros on the GPU.
    Clear { stream: Handle, at: u64, size: usize },
    /// Makes an event. If `sleeps` is set, a thread that waits for the event sleeps. Otherwise it
    /// spins, and so wakes sooner.
    MakeEvent { sleeps: bool },
    /// Records `event` after all of a GPU stream's work so far.
    Record { stream: Handle, event: Handle },
    /// Makes a GPU stream's later work wait for the latest recording of `event`. The host doesn't
    /// wait.
    Hold { stream: Handle, event: Handle },
    /// Waits for the work that an event was last recorded after, if any.
    WaitForEvent(Handle),
    /// Waits for all of a GPU stream's work.
    WaitForStream(Handle),
    /// Waits for every GPU stream, including those that are confined to some of the
    /// multiprocessors.
    WaitForAll,
    /// Frees a resource that no GPU stream is using.
    Free(Resource, Handle),
}

impl Call<'_> {
    /// What the call tries to do, in the words of an error message.
    pub(crate) fn what(&self) -> &'static str {
        match self {
            Self::MeasureMemory(_) => "measure memory",
            Self::Allocate(..) => "allocate memory",
            Self::Pin { .. } => "pin memory",
            Self::Fill { .. } => "fill memory",
            Self::Write { .. } => "copy to the GPU",
            Self::Read { .. } => "copy from the GPU",
            Self::Load(_) => "load the kernels",
            Self::FindKernel { .. } => "load a kernel",
            Self::OpenStream(StreamKind::Confined) => "open a confined stream",
            Self::OpenStream(_) => "open a stream",
            Self::Copy { .. } => "copy",
            Self::Clear { .. } => "clear",
            Self::MakeEvent { .. } => "make a fence",
            Self::Record { .. } => "set a fence",
            Self::Hold { .. } => "order two streams",
            Self::WaitForEvent(_) => "wait at a fence",
            Self::WaitForStream(_) => "finish a step",
            Self::WaitForAll => "finish all work",
            Self::Free(..) => "free",
        }
    }
}

/// A kind of thing that a driver makes, and must later free.
#[derive(Clone, Copy, Debug)]
pub enum Resource {
    /// From [`Call::Allocate`].
    Memory(Location),
    /// From [`Call::Pin`]. Its handle is the address of the pinned memory.
    Pin,
    /// From [`Call::Load`].
    Module,
    /// From [`Call::OpenStream`].
    Stream,
    /// From [`Call::MakeEvent`].
    Event,
}

/// What a call of a runtime returns. It may be a number that only a newer runtime knows.
///
/// The statuses that are named here have the same numbers in CUDA and in HIP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(pub c_uint);

impl Status {
    /// The call worked.
    pub const SUCCESS: Self = Self(0);
    /// The call doesn't accept one of its arguments.
    pub const INVALID_VALUE: Self = Self(1);
    /// No more memory can be allocated or pinned.
    pub const OUT_OF_MEMORY: Self = Self(2);
    /// The machine has no GPU of this vendor.
    pub const NO_DEVICE: Self = Self(100);

    /// Makes the `next` call if this one worked, and returns the status of the last that was made.
    pub fn and_then(self, next: impl FnOnce() -> Self) -> Self {
        if self == Self::SUCCESS { next() } else { self }
    }

    /// The error for an attempt to do `what` that failed with this status. `name` is the runtime's
    /// name for the status, and a fatal status means that the GPU is lost.
    pub fn error(self, what: &str, name: &CStr, is_fatal: bool) -> DeviceError {
        let cause = format!("status {} ({}) when trying to {what}", self.0, name.to_string_lossy());
        if is_fatal { DeviceError::Lost(cause) } else { DeviceError::Failed(cause) }
    }
}
