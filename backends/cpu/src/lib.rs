//! Laneway's CPU device: kernels for packed bf16 and quantised weights, on a thread pool.
//!
//! ```
//! use laneway_cpu::Cpu;
//! use laneway_device::Device;
//!
//! let cpu = Cpu::new(None)?;
//! assert!(cpu.info().same_answer);
//! # Ok::<(), laneway_device::DeviceError>(())
//! ```
//!
//! Weights, keys and values share one layout, so one kernel does every product. Each of its vector
//! lanes holds one output and adds that output's terms first to last. No sum crosses lanes, tiles
//! or threads, and that is why a row gets [the same answer](laneway_device#the-same-answer) in any
//! company. Quantised weights stay so, and have a second kernel that keeps the same rule.

#![allow(unsafe_code, reason = "vector instructions, and threads that fill parts of one buffer")]

mod arena;
mod cache;
mod device;
mod grid;
mod host;
mod isa;
mod kernels;
mod memory;
mod ops;
mod pool;
mod queue;
mod slab;
mod weights;

pub use device::Cpu;
pub use isa::{Isa, UnknownIsa};
