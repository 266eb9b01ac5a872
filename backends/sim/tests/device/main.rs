//! The simulated back end, under the real engine.

mod bugs;
mod calibration;
mod contract;
mod mishaps;
mod profiles;
mod rig;
mod states;
mod timing;
