//! Profiles on the command line.

mod flag;

pub use self::flag::{Machine, ProfileArg, help};
