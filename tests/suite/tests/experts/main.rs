//! The expert cache changes no bit of any answer, and its counters show which paths ran.

mod faults;
mod files;
mod granite;
mod interruptions;
mod matrix;
mod memory;
mod refusals;
mod rig;
mod simulated;
mod traffic;
