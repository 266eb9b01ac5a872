//! The calls to oneMKL, the kernels around the experts' matmuls, and the calls that sycl-rs-sys
//! lacks. They are defined in `native/`. The other kernels are declared in `queue/ops.rs`.
//!
//! Each function returns a `Result`, so no exception crosses into Rust. A `u16` is the bits of a
//! bf16.
//!
//! # Safety
//!
//! An unsafe function queues work and returns. Its pointers must be to memory that the queue's
//! device can reach, must hold what the sizes beside them say, and must stay valid until that work
//! is done.

#![allow(clippy::missing_safety_doc, clippy::too_many_arguments)]

pub use self::ffi::*;

/// The positions in a page of the KV cache. [`laneway_gpu::storage`] assumes the same number.
pub const PAGE: usize = 64;

/// The largest head for which attention's scratch stays within 32 KiB of local memory.
pub const LARGEST_HEAD: usize = 448;

#[cxx::bridge(namespace = "laneway")]
mod ffi {
    /// The properties of a device that oneapi-rs has no query for.
    #[derive(Clone, Copy, Debug)]
    struct Facts {
        /// Whether the device supports unified shared memory, both on itself and on the host.
        has_usm: bool,
        compute_units: u32,
        megahertz: u32,
        memory: u64,
        /// The most bytes in one allocation, which may be far less than the memory.
        largest_allocation: u64,
        /// The bytes of free memory, or `u64::MAX` if the driver doesn't report them.
        free_memory: u64,
    }

    /// `x · weightsᵀ`, where `x` is `rows × inputs` and `weights` is `outputs × inputs`.
    #[derive(Clone, Copy)]
    struct Product {
        x: *const u16,
        weights: *const u16,
        rows: usize,
        outputs: usize,
        inputs: usize,
    }

    /// A step's view of one layer of the cache, which must hold every page that the step reaches.
    #[derive(Clone, Copy)]
    struct Paged {
        table: *const u32,
        cache: *mut u16,
        rows: usize,
        spans: usize,
        query_heads: usize,
        kv_heads: usize,
        size: usize,
    }

    /// The routes of `rows` rows, each of which goes to `per_row` of `count` experts.
    #[derive(Clone, Copy)]
    struct Routes {
        /// For each route: its expert.
        experts: *mut u32,
        /// For each route: how many earlier routes have the same expert.
        ranks: *mut u32,
        /// For each route: its weight in its row's sum.
        shares: *mut f32,
        /// For each expert: where its rows start in the experts' buffers.
        starts: *const u32,
        rows: usize,
        per_row: usize,
        count: usize,
    }

    #[namespace = "sycl_shims"]
    extern "C++" {
        type Device = sycl_rs_sys::types::ffi::Device;
        type Event = sycl_rs_sys::types::ffi::Event;
        type Queue = sycl_rs_sys::types::ffi::Queue;
    }

    unsafe extern "C++" {
        include!("laneway-sycl/native/bridge.hpp");

        /// Loads the drivers. Once this has succeeded, listing devices doesn't throw.
        fn find_devices() -> Result<()>;

        /// Once this has succeeded, asking for the device's name, type and platform doesn't throw.
        fn facts(device: &Device) -> Result<Facts>;

        /// A queue that runs its commands in order, and keeps their failures for [`wait`].
        fn open_queue(device: &Device) -> Result<UniquePtr<Queue>>;

        /// Queues a kernel that does nothing, which makes the driver compile all the kernels.
        fn load_kernels(queue: &Queue) -> Result<()>;

        /// Waits for the queue, and returns the first failure of its commands.
        fn wait(queue: &Queue) -> Result<()>;

        /// Frees unified shared memory that nothing is using.
        unsafe fn release(queue: &Queue, memory: *mut u8) -> Result<()>;

        /// `out = product`.
        unsafe fn gemm(queue: &Queue, product: Product, out: *mut u16) -> Result<()>;

        /// `out = scale * product`, plus what `out` held if `add`.
        unsafe fn gemm_f32(
            queue: &Queue,
            product: Product,
            scale: f32,
            add: bool,
            out: *mut f32,
        ) -> Result<()>;

        /// Computes `count` products in one call. Their inputs are contiguous, and so are their
        /// results. Their weights lie `weights_apart` numbers apart. oneMKL throws if `out_width`
        /// is below `outputs`.
        unsafe fn gemm_batch(
            queue: &Queue,
            product: Product,
            count: usize,
            weights_apart: usize,
            out_width: usize,
            out: *mut f32,
        ) -> Result<()>;

        /// `out = bytes - 127.5`. The caller may reuse `bytes` once the returned event has
        /// completed.
        unsafe fn widen_pixels(
            queue: &Queue,
            bytes: *const u8,
            out: *mut u16,
            rows: usize,
            width: usize,
        ) -> Result<UniquePtr<Event>>;

        /// `out = silu(gate) * up`. A row of `pairs` is a row of gate values and then a row of up
        /// values.
        unsafe fn gate(
            queue: &Queue,
            pairs: *const f32,
            out: *mut u16,
            rows: usize,
            width: usize,
        ) -> Result<()>;

        /// Fills in all of `routes` except `starts`, and counts the routes to each expert. If
        /// `renormalise` is set, the softmax is over the chosen experts, and otherwise over all.
        unsafe fn route(
            queue: &Queue,
            scores: *const f32,
            routes: Routes,
            renormalise: bool,
            counts: *mut u32,
        ) -> Result<()>;

        /// Copies each route's row of `x` to `out`, so that each expert's rows are contiguous.
        unsafe fn scatter_rows(
            queue: &Queue,
            routes: Routes,
            x: *const u16,
            out: *mut u16,
            width: usize,
        ) -> Result<()>;

        /// Copies the matrices of `experts` side by side. In both `all` and `out`, matrices lie
        /// `apart` numbers apart, which must be a multiple of 4.
        unsafe fn gather_weights(
            queue: &Queue,
            all: *const u16,
            experts: &[u32],
            out: *mut u16,
            apart: usize,
        ) -> Result<()>;

        /// Adds to each row of `sum` the `results` of its routes, each times its share and `scale`.
        unsafe fn combine(
            queue: &Queue,
            routes: Routes,
            results: *const f32,
            scale: f32,
            sum: *mut f32,
            width: usize,
        ) -> Result<()>;
    }
}
