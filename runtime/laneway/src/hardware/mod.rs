//! The devices that this build has: naming one, opening it, and finding which are there.

mod choice;
mod open;
mod placement;
mod split;
mod survey;

pub use choice::{DeviceChoice, UnknownDevice};
pub(crate) use placement::Placement;
pub use split::{BadLayerSplit, LayerSplit};
pub use survey::{DeviceKind, FoundDevice, devices};
