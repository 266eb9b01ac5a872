//! The devices that this build has: naming one, opening it, and finding which are there.

mod choice;
mod open;
mod placement;
mod survey;

pub use choice::{DeviceChoice, UnknownDevice};
pub(crate) use placement::Placement;
pub use survey::{DeviceKind, FoundDevice, devices};
