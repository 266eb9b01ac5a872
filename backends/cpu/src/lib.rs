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
//! Weights, keys and values share one layout, so one kernel does every product. A *panel* holds the
//! weights of 16 outputs, one output for each vector lane, and a *strip* is four panels. A *tile*
//! is the few rows that are multiplied by a strip at once.
//!
//! Each vector lane adds its output's terms from first to last, and no sum is split between vector
//! lanes, tiles or threads. That is why a row gets [the same
//! answer](laneway_device#the-same-answer) in any batch. Quantised weights stay quantised, and have
//! a second kernel that keeps the same rule.

#![allow(unsafe_code, reason = "vector instructions, and threads that fill parts of one buffer")]

mod arena;
mod cache;
mod device;
mod grid;
mod host;
mod index_keys;
mod isa;
mod kernels;
mod memory;
mod ops;
mod pool;
mod queue;
mod scratch;
mod slab;
mod weights;

pub use device::Cpu;
pub use isa::{Isa, UnknownIsa};
