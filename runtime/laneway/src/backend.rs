//! Types for a [`Backend`](crate::Backend) that does more than run text on one device: it may have
//! its own clock or cost model, two lanes, several stages, a picture encoder or an expert cache.

pub use laneway_core::plan::lending::Lending;
pub use laneway_core::{
    CostModel, Draw, Drawn, Encoder, EncoderPart, EncoderTask, Encoding, ExpertCounts, Lanes,
    LogitsHook, Lookup, PageId, PictureContent, Recurrence, ScoredRow, SlotId, Snapshot, Stage,
    Staging, StateAccess, StateId, StepId, Supply, TileWork,
};
pub use laneway_engine::{Clock, SystemClock};
#[cfg(feature = "models")]
pub use laneway_models::Config;
#[cfg(feature = "text")]
pub use laneway_text::Size;
