//! Compiles the kernels with hiprtc, which needs no GPU. hip-runtime-sys doesn't bind it.

use std::ffi::{c_char, c_int, c_void};

use laneway_device::{DeviceError, Result};
use laneway_gpu::driver::Rtc;

use crate::status::unavailable;

const OPTIONS: [&str; 3] = ["-std=c++17", "-O3", "-ffp-contract=off"];

#[link(name = "hiprtc")]
unsafe extern "C" {
    fn hiprtcCreateProgram(
        program: *mut *mut c_void,
        source: *const c_char,
        name: *const c_char,
        header_count: c_int,
        headers: *const *const c_char,
        header_names: *const *const c_char,
    ) -> c_int;
    fn hiprtcCompileProgram(
        program: *mut c_void,
        option_count: c_int,
        options: *const *const c_char,
    ) -> c_int;
    fn hiprtcGetProgramLogSize(program: *mut c_void, size: *mut usize) -> c_int;
    fn hiprtcGetProgramLog(program: *mut c_void, log: *mut c_char) -> c_int;
    fn hiprtcGetCodeSize(program: *mut c_void, size: *mut usize) -> c_int;
    fn hiprtcGetCode(program: *mut c_void, code: *mut c_char) -> c_int;
    fn hiprtcDestroyProgram(program: *mut *mut c_void) -> c_int;
}

// SAFETY: each closure becomes an unsafe function, and only passes its arguments on.
const HIPRTC: Rtc<c_void, c_int> = unsafe {
    Rtc {
        success: 0,
        create: |it, source, name, count, headers, names| {
            hiprtcCreateProgram(it, source, name, count, headers, names)
        },
        compile: |it, count, options| hiprtcCompileProgram(it, count, options),
        log: (|it, size| hiprtcGetProgramLogSize(it, size), |it, log| hiprtcGetProgramLog(it, log)),
        code: (|it, size| hiprtcGetCodeSize(it, size), |it, code| hiprtcGetCode(it, code)),
        destroy: |it| hiprtcDestroyProgram(it),
    }
};

/// hiprtc's name, version and options. The `version` is the HIP runtime's, which hiprtc ships with.
pub fn describe(version: c_int) -> String {
    format!("hiprtc of HIP {version} {OPTIONS:?}")
}

/// The machine code of `source`, for an `architecture` such as `gfx942:sramecc+:xnack-`.
pub fn compile(source: &str, architecture: &str) -> Result<Vec<u8>> {
    let target = format!("--offload-arch={architecture}");
    let explain = |status, log: Option<String>| match log.as_deref().map(str::trim_end) {
        Some(log) => unavailable(format!("its kernels didn't compile for {architecture}: {log}")),
        None => DeviceError::Failed(format!("hiprtc's error {status} when compiling kernels")),
    };
    // SAFETY: hiprtc is linked.
    unsafe { HIPRTC.build(source, &[&OPTIONS[..], &[&target]].concat(), explain) }
}

#[cfg(test)]
mod tests {
    use laneway_device::Dtype;
    use laneway_kernels::{Dialect, HEAD_SIZES, Kernel, Packing, source};

    use super::*;

    /// A few packings (pairs of dtypes) that together cover every quantised dtype.
    fn packings() -> Vec<Packing> {
        let all: Vec<_> = Dtype::ALL.iter().copied().filter(|it| it.is_quantised()).collect();
        all.chunks(2).map(|pair| Packing::new(pair[0], pair[pair.len() - 1]).unwrap()).collect()
    }

    fn every_kernel_compiles(architecture: &str, wave: u8) {
        for head_size in HEAD_SIZES {
            let code = compile(&source(Dialect::Portable, head_size), architecture);
            let code = code.unwrap_or_else(|error| panic!("{error}"));
            let count = |parts: [&[u8]; 2]| {
                let wanted = parts.concat();
                code.windows(wanted.len()).filter(|&bytes| bytes == wanted).count()
            };
            for kernel in Kernel::main(Dialect::Portable) {
                let descriptors = count([kernel.name().to_bytes(), b".kd\0"]);
                assert!(descriptors > 0, "no {kernel:?} for heads of {head_size}");
            }
            assert_eq!(count([b".wavefront_size", &[wave]]), Kernel::main(Dialect::Portable).len());
        }
    }

    #[test]
    fn every_kernel_compiles_for_gfx942() {
        every_kernel_compiles("gfx942:sramecc+:xnack-", 64);
    }

    #[test]
    fn every_kernel_compiles_for_gfx1100() {
        every_kernel_compiles("gfx1100", 32);
    }

    #[test]
    fn every_quantised_dtype_compiles() {
        for (packing, target) in packings().into_iter().zip(["gfx942", "gfx1100"].repeat(9)) {
            let code = compile(&packing.source(Dialect::Portable), target);
            code.unwrap_or_else(|error| panic!("{packing:?}: {error}"));
        }
    }

    #[test]
    fn a_failure_carries_the_compilers_words() {
        let error = compile("int number = unheard_of;", "gfx1100").unwrap_err().to_string();
        assert!(error.contains("gfx1100") && error.contains("'unheard_of'"), "{error}");
    }
}
