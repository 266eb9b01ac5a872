//! The causes inside [`Error`](crate::Error), `LoadError` and `TextError`, and the errors of parsing
//! a setting.

pub use laneway_core::{NoToken, PictureFlaw, ZeroCapacity};
#[cfg(feature = "cpu")]
pub use laneway_cpu::UnknownIsa;
#[cfg(feature = "text")]
pub use laneway_text::{PictureError, PictureFault};
#[cfg(feature = "models")]
pub use {
    crate::hardware::{BadLayerSplit, UnknownDevice},
    laneway_device::DeviceError,
    laneway_device::groups::UnknownExpertMatmul,
    laneway_gguf::GgufError,
    laneway_models::ModelError,
};
