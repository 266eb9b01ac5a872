//! Compiles the kernels with hiprtc, which needs no GPU. hip-runtime-sys doesn't bind it.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use laneway_device::{DeviceError, Result};

use crate::status::unavailable;

const OPTIONS: [&CStr; 3] = [c"-std=c++17", c"-O3", c"-ffp-contract=off"];

type Measure = unsafe extern "C" fn(*mut c_void, *mut usize) -> c_int;
type Fetch = unsafe extern "C" fn(*mut c_void, *mut c_char) -> c_int;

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

/// hiprtc's name, version and options. The version is the HIP runtime's, which hiprtc ships with.
pub fn describe() -> Result<String> {
    Ok(format!("hiprtc of HIP {} {OPTIONS:?}", crate::card::runtime_version()?))
}

/// The machine code of `source`, for an `architecture` such as `gfx942:sramecc+:xnack-`.
pub fn compile(source: &str, architecture: &str) -> Result<Vec<u8>> {
    let program = Program::new(source)?;
    let target = c_string(&format!("--offload-arch={architecture}"))?;
    let options = OPTIONS.into_iter().chain([&*target]).map(CStr::as_ptr);
    let options: Vec<_> = options.collect();
    // SAFETY: the program is live, and the options' strings outlive the call.
    let status = unsafe { hiprtcCompileProgram(program.0, options.len() as _, options.as_ptr()) };
    if status != 0 {
        let log = program.output(hiprtcGetProgramLogSize, hiprtcGetProgramLog)?;
        let log = String::from_utf8_lossy(&log);
        let log = log.trim_end_matches(['\0', '\n']);
        return Err(unavailable(format!("its kernels didn't compile for {architecture}: {log}")));
    }
    program.output(hiprtcGetCodeSize, hiprtcGetCode)
}

struct Program(*mut c_void);

impl Program {
    fn new(source: &str) -> Result<Self> {
        let (source, name, mut program) = (c_string(source)?, c"laneway.cu", null_mut());
        // SAFETY: there are no headers, and hiprtc copies both strings.
        check(unsafe {
            hiprtcCreateProgram(&mut program, source.as_ptr(), name.as_ptr(), 0, null(), null())
        })?;
        Ok(Self(program))
    }

    fn output(&self, measure: Measure, fetch: Fetch) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is live, and this writes one size.
        check(unsafe { measure(self.0, &mut size) })?;
        // hiprtc doesn't promise that the size counts a log's NUL.
        let mut bytes = vec![0; size + 1];
        // SAFETY: this writes at most that many bytes.
        check(unsafe { fetch(self.0, bytes.as_mut_ptr().cast()) })?;
        bytes.truncate(size);
        Ok(bytes)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is ours.
        unsafe { hiprtcDestroyProgram(&mut self.0) };
    }
}

fn check(status: c_int) -> Result<()> {
    let failed = || DeviceError::Failed(format!("hiprtc's error {status} when compiling kernels"));
    if status == 0 { Ok(()) } else { Err(failed()) }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| DeviceError::BadArguments(error.to_string()))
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
