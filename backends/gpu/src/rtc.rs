//! Compiles kernels at run time, with NVIDIA's NVRTC or with AMD's hiprtc, which copies NVRTC's
//! interface.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{null, null_mut};

use laneway_device::{DeviceError, Result};

type Text = *const c_char;

/// The functions that give the size of one of a program's outputs, and then copy it.
type Output<P, S> = (unsafe fn(*mut P, *mut usize) -> S, unsafe fn(*mut P, *mut c_char) -> S);

/// The functions of a run-time compiler, whose programs have the type `P` and whose statuses `S`.
#[derive(Debug)]
pub struct Rtc<P, S> {
    /// The status of a call that worked.
    pub success: S,
    /// Makes a program from its source, its name and a list of headers.
    pub create: unsafe fn(*mut *mut P, Text, Text, c_int, *const Text, *const Text) -> S,
    /// Compiles a program with a list of options.
    pub compile: unsafe fn(*mut P, c_int, *const Text) -> S,
    /// The compiler's messages.
    pub log: Output<P, S>,
    /// The machine code.
    pub code: Output<P, S>,
    /// Frees a program.
    pub destroy: unsafe fn(*mut *mut P) -> S,
}

impl<P, S: PartialEq> Rtc<P, S> {
    /// The machine code of `source`. If the compiler gives none, `explain` makes the error from its
    /// status, and from its messages if it refused the source itself.
    ///
    /// # Safety
    ///
    /// The functions must be one compiler's, and its library must be loaded.
    pub unsafe fn build(
        &self,
        source: &str,
        options: &[&str],
        explain: impl Fn(S, Option<String>) -> DeviceError,
    ) -> Result<Vec<u8>> {
        let check =
            |status| if status == self.success { Ok(()) } else { Err(explain(status, None)) };
        let c_string =
            |text: &str| CString::new(text).map_err(|it| DeviceError::BadArguments(it.to_string()));
        let (source, name, mut program) = (c_string(source)?, c"laneway.cu", null_mut());
        let options = options.iter().copied().map(c_string).collect::<Result<Vec<_>>>()?;
        let pointers: Vec<Text> = options.iter().map(|option| option.as_ptr()).collect();
        // SAFETY: there are no headers, and the compiler copies both strings.
        check(unsafe {
            (self.create)(&mut program, source.as_ptr(), name.as_ptr(), 0, null(), null())
        })?;

        let output = |(measure, fetch): Output<P, S>, spare: usize| {
            let mut size = 0;
            // SAFETY: the program is live, and this writes one size.
            check(unsafe { measure(program, &mut size) })?;
            let mut bytes = vec![0; size + spare];
            // SAFETY: `fetch` writes at most the `size` bytes that `measure` reported.
            check(unsafe { fetch(program, bytes.as_mut_ptr().cast()) }).map(|()| bytes)
        };
        // SAFETY: the program is live, and the options' strings outlive the call.
        let status = unsafe { (self.compile)(program, pointers.len() as _, pointers.as_ptr()) };
        let code = if status == self.success {
            output(self.code, 0)
        } else {
            // hiprtc doesn't promise that the size counts a log's NUL.
            output(self.log, 1).and_then(|log| {
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
                Err(explain(status, Some(log.to_string_lossy().into_owned())))
            })
        };
        // SAFETY: the program is ours, and is not used again.
        unsafe { (self.destroy)(&mut program) };
        code
    }
}
