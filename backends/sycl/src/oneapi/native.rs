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

#![allow(clippy::missing_safety_doc)]

pub use self::ffi::*;

/// The positions in a page of the KV cache. [`laneway_gpu::storage`] assumes the same number.
pub const PAGE: usize = 64;

/// The largest head for which attention's scratch stays within 32 KiB of local memory.
pub const LARGEST_HEAD: usize = 448;

#[cxx::bridge(namespace = "laneway")]
mod ffi {
    #[namespace = "sycl_shims"]
    extern "C++" {
        type Device = sycl_rs_sys::types::ffi::Device;
        type Queue = sycl_rs_sys::types::ffi::Queue;
    }

    unsafe extern "C++" {
        include!("laneway-sycl/native/blas.cpp");
        include!("laneway-sycl/native/experts.cpp");
        include!("laneway-sycl/native/runtime.cpp");

        type Bf16Rows = crate::oneapi::shared::Bf16Rows;
        type F32Rows = crate::oneapi::shared::F32Rows;
        type Facts = crate::oneapi::shared::Facts;
        type Product = crate::oneapi::shared::Product;
        type Routes = crate::oneapi::shared::Routes;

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
        unsafe fn scatter(queue: &Queue, routes: Routes, x: Bf16Rows, out: *mut u16) -> Result<()>;

        /// Copies the matrices of `experts` side by side. In both `all` and `out`, matrices lie
        /// `apart` numbers apart, which must be a multiple of 8, and both addresses must be aligned
        /// to 16 bytes.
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
            sum: F32Rows,
        ) -> Result<()>;
    }
}
