//! Compiles the kernels with NVRTC, which needs no GPU.

use std::ffi::c_int;

use cudarc::nvrtc::sys::{self, nvrtcResult};
use laneway_device::{DeviceError, Result};
use laneway_gpu::driver::{Dialect, Rtc};

use crate::status::unavailable;

const NVRTC: Rtc<sys::_nvrtcProgram, nvrtcResult> = Rtc {
    success: nvrtcResult::NVRTC_SUCCESS,
    create: sys::nvrtcCreateProgram,
    compile: sys::nvrtcCompileProgram,
    log: (sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog),
    code: (sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN),
    destroy: sys::nvrtcDestroyProgram,
};

/// An NVRTC that has been loaded, and that supports one GPU architecture.
#[derive(Debug)]
pub struct Compiler {
    version: (c_int, c_int),
    /// The compute capability, as in `sm_90`.
    pub architecture: usize,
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
        let explain = |status, log: Option<String>| match log {
            Some(log) => unavailable(format!("its kernels didn't compile ({status:?}): {log}")),
            None => DeviceError::Failed(format!("{status:?} when compiling kernels")),
        };
        // SAFETY: `find` has loaded NVRTC.
        unsafe { NVRTC.build(source, &self.options().each_ref().map(String::as_str), explain) }
    }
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
