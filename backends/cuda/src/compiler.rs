//! Compiles the kernels with NVRTC, which needs no GPU.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{null, null_mut};

use cudarc::nvrtc::sys::{self, nvrtcResult};
use laneway_device::{DeviceError, Result};
use laneway_gpu::driver::Dialect;

use crate::status::unavailable;

/// An NVRTC that has been loaded, and that supports one GPU architecture.
#[derive(Debug)]
pub struct Compiler {
    version: (c_int, c_int),
    architecture: usize,
}

impl Compiler {
    /// Loads NVRTC. Fails unless it can compile for `architecture`, and a driver of major version
    /// `driver` can load its code.
    pub fn find(architecture: usize, driver: usize) -> Result<Self> {
        let wanted = driver.min(13);
        let refuse = |problem: &str| {
            unavailable(format!(
                "{problem}; install NVRTC {wanted}, from the CUDA toolkit or from PyPI, and put \
                 its folder on the library path"
            ))
        };
        // SAFETY: loading NVIDIA's library runs only its own initialisers.
        if !unsafe { sys::is_culib_present() } {
            return Err(refuse("the kernel compiler (libnvrtc) was not found"));
        }
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: every NVRTC has this call, which writes two numbers.
        unsafe { sys::nvrtcVersion(&mut major, &mut minor) };
        if !(12..=driver).contains(&(major as usize)) {
            return Err(refuse(&format!("NVRTC {major}.{minor} doesn't suit this driver")));
        }
        // SAFETY: the first call writes how many numbers the second does.
        let known = unsafe {
            sys::nvrtcGetNumSupportedArchs(&mut count);
            let mut known = vec![0; count as usize];
            sys::nvrtcGetSupportedArchs(known.as_mut_ptr());
            known
        };
        if !known.contains(&(architecture as c_int)) {
            return Err(refuse(&format!("NVRTC {major}.{minor} doesn't know sm_{architecture}")));
        }
        Ok(Self { version: (major, minor), architecture })
    }

    /// NVRTC's name, version and options.
    pub fn describe(&self) -> String {
        let (major, minor) = self.version;
        format!("NVRTC {major}.{minor} {}", self.options().join(" "))
    }

    /// The dialect of the kernels that best suits the GPU's architecture.
    pub fn dialect(&self) -> Dialect {
        if self.architecture == 90 { Dialect::Hopper } else { Dialect::Nvidia }
    }

    fn options(&self) -> [String; 4] {
        // The suffix `a` allows Hopper's own instructions, which later chips lack.
        let suffix = if self.dialect() == Dialect::Hopper { "a" } else { "" };
        let target = format!("--gpu-architecture=sm_{}{suffix}", self.architecture);
        [&target, "--std=c++17", "--fmad=false", "--generate-line-info"].map(String::from)
    }

    /// The machine code of `source`.
    pub fn compile(&self, source: &str) -> Result<Vec<u8>> {
        let program = Program::new(source)?;
        let options = c_strings(self.options().iter().map(String::as_str));
        let options = pointers(&options);
        // SAFETY: the program is live, and the options' strings outlive the call.
        let status =
            unsafe { sys::nvrtcCompileProgram(program.0, options.len() as _, options.as_ptr()) };
        if status != nvrtcResult::NVRTC_SUCCESS {
            let log = program.output(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)?;
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            return Err(unavailable(format!("its kernels didn't compile ({status:?}): {log}")));
        }
        program.output(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)
    }
}

struct Program(sys::nvrtcProgram);

impl Program {
    fn new(source: &str) -> Result<Self> {
        let source = c_strings([source]);
        let mut program = null_mut();
        // SAFETY: there are no headers, and NVRTC copies both strings.
        check(unsafe {
            sys::nvrtcCreateProgram(
                &mut program,
                source[0].as_ptr(),
                c"laneway.cu".as_ptr(),
                0,
                null(),
                null(),
            )
        })?;
        Ok(Self(program))
    }

    fn output(
        &self,
        measure: unsafe fn(sys::nvrtcProgram, *mut usize) -> nvrtcResult,
        fetch: unsafe fn(sys::nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is live, and this writes one size.
        check(unsafe { measure(self.0, &mut size) })?;
        let mut bytes = vec![0; size];
        // SAFETY: this writes that many bytes.
        check(unsafe { fetch(self.0, bytes.as_mut_ptr().cast()) })?;
        Ok(bytes)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is ours.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

fn check(status: nvrtcResult) -> Result<()> {
    status.result().map_err(|_| DeviceError::Failed(format!("{status:?} when compiling kernels")))
}

fn c_strings<'a>(texts: impl IntoIterator<Item = &'a str>) -> Vec<CString> {
    texts.into_iter().map(|text| CString::new(text).expect("our sources hold no NUL")).collect()
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).collect()
}

#[cfg(test)]
mod tests {
    use laneway_device::Dtype;
    use laneway_kernels::{HEAD_SIZES, Kernel, Packing, source};

    use super::*;

    /// A few packings (pairs of dtypes) that together cover every quantised dtype.
    fn packings() -> Vec<Packing> {
        let all: Vec<_> = Dtype::ALL.iter().copied().filter(|it| it.is_quantised()).collect();
        all.chunks(2).map(|pair| Packing::new(pair[0], pair[pair.len() - 1]).unwrap()).collect()
    }

    const ARCHITECTURES: [usize; 3] = [80, 90, 120];

    #[test]
    #[ignore = "needs NVRTC 13 on the library path"]
    fn every_kernel_compiles() {
        for architecture in ARCHITECTURES {
            let compiler = Compiler::find(architecture, 13).unwrap();
            for head_size in HEAD_SIZES {
                let code = compiler.compile(&source(compiler.dialect(), head_size));
                let code = code.unwrap_or_else(|error| panic!("{error}"));
                for kernel in Kernel::main(compiler.dialect()) {
                    let section = [b".text.", kernel.name().to_bytes_with_nul()].concat();
                    let found = code.windows(section.len()).any(|bytes| bytes == section);
                    assert!(found, "no {kernel:?} for sm_{architecture} and heads of {head_size}");
                }
            }
        }
    }

    #[test]
    #[ignore = "needs NVRTC 13 on the library path"]
    fn every_quantised_dtype_compiles() {
        for architecture in ARCHITECTURES {
            let compiler = Compiler::find(architecture, 13).unwrap();
            for packing in packings() {
                let code = compiler.compile(&packing.source(compiler.dialect()));
                code.unwrap_or_else(|error| panic!("{packing:?} for sm_{architecture}: {error}"));
            }
        }
    }

    #[test]
    #[ignore = "needs NVRTC 13 on the library path"]
    fn a_compiler_that_does_not_suit_is_refused_by_name() {
        let refusal = |architecture, driver| Compiler::find(architecture, driver).unwrap_err();
        assert!(refusal(90, 12).to_string().contains("install NVRTC 12"));
        assert!(refusal(990, 13).to_string().contains("doesn't know sm_990"));
    }
}
