//! cuBLAS, which is loaded only when experts are to run sorted or one by one.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::cublas::sys::{
    self, cublasComputeType_t, cublasGemmAlgo_t, cublasOperation_t, cublasStatus_t, cudaDataType,
};
use laneway_device::{DeviceError, Result};
use laneway_gpu::driver::{Blas, Handle, Status, Strided};

use crate::context::Context;
use crate::status::unavailable;

#[derive(Debug)]
pub struct Cublas {
    context: Arc<Context>,
    handle: sys::cublasHandle_t,
    /// The CUDA stream that the handle was last set to.
    stream: Cell<Handle>,
}

// SAFETY: a handle belongs to no thread, and without `Sync` only one uses it at a time.
unsafe impl Send for Cublas {}

impl Cublas {
    pub fn open(context: &Arc<Context>) -> Result<Self> {
        // SAFETY: loading NVIDIA's library runs only its own initialisers.
        if !unsafe { sys::is_culib_present() } {
            return Err(unavailable("cuBLAS (libcublas) is not on the library path"));
        }
        let mut handle = null_mut();
        // SAFETY: the call writes one handle.
        call(context, "start", || unsafe { sys::cublasCreate_v2(&mut handle) })?;
        Ok(Self { context: context.clone(), handle, stream: Cell::new(null_mut()) })
    }
}

impl Blas for Cublas {
    unsafe fn multiply(&self, stream: Handle, products: Strided) -> Result<()> {
        const BF16: cudaDataType = cudaDataType::CUDA_R_16BF;
        let Strided { x, weights, apart, out, out_width, rows, outputs, inputs, count, .. } =
            products;
        let int = |size: usize| {
            c_int::try_from(size)
                .map_err(|_| DeviceError::Failed(format!("cuBLAS can't count {size}")))
        };
        let (m, n, k) = (int(outputs)?, int(rows)?, int(inputs)?);
        let (width, count, (one, zero)) = (int(out_width)?, int(count)?, (1_f32, 0_f32));
        let results = if products.in_f32 { cudaDataType::CUDA_R_32F } else { BF16 };
        if self.stream.get() != stream {
            // SAFETY: both handles are live.
            let take = || unsafe { sys::cublasSetStream_v2(self.handle, stream.cast()) };
            call(&self.context, "take a stream", take)?;
            self.stream.set(stream);
        }
        // cuBLAS is column-major, so it is asked for `outᵀ = W · xᵀ`.
        // SAFETY: by the caller's promise. cuBLAS has read `one` and `zero` when it returns.
        call(&self.context, "multiply", || unsafe {
            sys::cublasGemmStridedBatchedEx(
                self.handle,
                cublasOperation_t::CUBLAS_OP_T,
                cublasOperation_t::CUBLAS_OP_N,
                m,
                n,
                k,
                (&raw const one).cast(),
                weights as Handle,
                BF16,
                k,
                apart as i64,
                x as Handle,
                BF16,
                k,
                i64::from(n) * i64::from(k),
                (&raw const zero).cast(),
                out as Handle,
                results,
                width,
                i64::from(n) * i64::from(width),
                count,
                cublasComputeType_t::CUBLAS_COMPUTE_32F,
                cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        })
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        // SAFETY: the handle is ours. cuBLAS waits for its own work.
        let _ = call(&self.context, "stop", || unsafe { sys::cublasDestroy_v2(self.handle) });
    }
}

/// Makes one of cuBLAS's calls in `context`.
fn call(context: &Context, what: &str, call: impl FnOnce() -> cublasStatus_t) -> Result<()> {
    let mut status = cublasStatus_t::CUBLAS_STATUS_SUCCESS;
    context.call("call cuBLAS", || {
        status = call();
        Status::SUCCESS
    })?;
    match status {
        cublasStatus_t::CUBLAS_STATUS_SUCCESS => Ok(()),
        _ => Err(DeviceError::Failed(format!("cuBLAS couldn't {what}: {status:?}"))),
    }
}
