//! What an accelerator implements to run Laneway's models.
//!
//! A model is a [`Program`]: a list of [operations](Op) over numbered buffers and weights, whose
//! shapes are checked once, when it is built. A [`Device`] holds the memory, and a [`Queue`] runs
//! the program for one lane, with one `match` over [`Op`]. So a new device gets every model whose
//! operations it has kernels for, and refuses the others by the name of the missing operation.
//!
//! # The same answer
//!
//! A device whose [`Info::same_answer`] is set promises that each row's results depend, to the bit,
//! only on that row's own inputs and its request's cached keys, values and state: not on the other rows,
//! their number, the lane, the number of threads, or which pages hold the cache.

mod batch;
mod batching;
mod buffers;
pub mod check;
#[cfg(feature = "conformance")]
pub mod conformance;
mod counts;
mod device;
mod dtype;
mod error;
pub mod groups;
mod guards;
pub mod host;
mod op;
mod program;
pub mod quantised;
mod queue;
mod shape;
pub mod slots;
mod states;
mod step;
mod tensor;
mod weights;

pub use batch::{Batch, NO_STATE, Span};
pub use batching::Batching;
pub use buffers::{Buffers, RowBuffer, RowBuffers};
pub use counts::{Counts, Tally};
pub use device::{Device, Info, KvCache};
pub use dtype::Dtype;
pub use error::{DeviceError, Result};
pub use guards::Guards;
pub use laneway_core::plan::uploads::{COORDINATE_WORDS, PIECE_WORDS, SNAPSHOT_WORDS, STATE_WORDS};
pub use laneway_core::{
    Bytes, Draw, Drawn, Lane, Lanes, NoToken, Pages, Rows, Sampling, Snapshot, StateAccess,
    StateId, Token, Tokens,
};
pub use op::{Activation, Columns, Gate, Op};
pub use program::{
    ExpertsId, GatedId, HiddenId, MatrixId, OperandId, Program, ProgramBuilder, StatePartId,
    VectorId,
};
pub use queue::{Queue, Target};
pub use shape::{Axes, CacheSize, DeltaHeads, ExpertShape, Heads, Indexer, KvShape, Workspace};
pub use states::SpanStates;
pub use step::{Sizes, Step};
pub use tensor::Tensor;
pub use weights::{WeightTables, Weights};
