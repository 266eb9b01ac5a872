//! A device and its memory: weights, buffers and the KV cache.

use crate::groups::{ExpertMatmul, Slack};
use crate::slots::SlotDevice;
use crate::{
    Bytes, CacheSize, Counts, DeviceError, Dtype, Guards, KvShape, Lane, Lanes, Pages, Program,
    Queue, Result, RowBuffer, Rows, Tensor, Tokens, Workspace,
};

/// A device's name, abilities and rough speed.
#[derive(Clone, Debug, PartialEq)]
pub struct Info {
    /// A name for people to read: the processor or card, and the kernels in use.
    pub name: String,
    /// Whether the read queue and the decode queue can run at the same time.
    pub lanes: Lanes,
    /// Whether the device guarantees [the same answer](crate#the-same-answer), that is, batch
    /// invariance.
    pub same_answer: bool,
    /// How many positions one page of the KV cache holds.
    pub page_size: Tokens,
    /// The number of rows beyond which a taller step is no faster per row.
    pub best_rows: Rows,
    /// The memory that is free now, if the device [is a card](Self::is_card).
    pub free_memory: Option<Bytes>,
    /// Roughly how many floating-point operations its matmuls do in a second.
    pub flops: f64,
    /// Roughly how many bytes of memory the device reads in a second.
    pub bandwidth: f64,
}

impl Info {
    /// Whether the device has memory of its own. Any other device allocates in host memory, where
    /// a page of the KV cache or of a buffer costs nothing until it is first written.
    pub fn is_card(&self) -> bool {
        self.free_memory.is_some()
    }
}

/// A device's memory for what requests keep between steps: keys and values, and recurrent states.
pub trait KvCache: Send + Sync {
    /// The size that it was allocated with.
    fn size(&self) -> CacheSize;
}

/// A processor that runs models.
///
/// All memory is allocated through this trait, before the first step; a [`Queue`] allocates
/// nothing. Dropping any of the associated types is safe at any moment, because the drop waits for
/// the operations that use the memory.
pub trait Device: Sized + Send + Sync + 'static {
    /// Weights for `x · Wᵀ`, in the device's own layout. They are rounded to bf16, except that
    /// quantised weights may stay quantised. The tensors of one matrix may differ in dtype.
    type Matrix: Send + Sync;
    /// One layer's experts, each a gated matrix and a down matrix.
    type Experts: Send + Sync;
    /// One layer's experts in host memory, or `()` on a device without an [expert
    /// cache](Self::slots).
    type Stored: Send + Sync;
    /// The memory of an expert cache, or `()` on a device without [one](Self::slots).
    type Slab: Send + Sync;
    /// A short list of f32 weights, such as a norm's gains or rope's frequencies.
    type Vector: Send + Sync;
    /// The keys and values of every attention layer, in pages, rounded to bf16; and recurrent
    /// states, in f32.
    type Cache: KvCache;
    /// Rows of hidden states, in f32.
    type Hidden: RowBuffer;
    /// Rows that pass from one operation to the next, in bf16 or better.
    type Operand: RowBuffer;
    /// One slot of the upload ring: host memory that the device can copy from by itself.
    type Pinned: Send;
    /// The handle that runs one lane's steps.
    type Queue: Queue<Self>;

    /// Describes the device.
    fn info(&self) -> Info;

    /// The memory that `numbers` weights of `dtype` take on the device, not counting padding. By
    /// default all weights are converted to bf16.
    fn room_for(&self, _dtype: Dtype, numbers: u64) -> Bytes {
        Bytes(numbers.saturating_mul(2))
    }

    /// Whether the device rounds weights of `dtype` to bf16 before it multiplies, instead of
    /// multiplying by the quantised values. The default is true, unless the weights take less
    /// [room](Self::room_for) on the device than bf16 would.
    fn rounds(&self, dtype: Dtype) -> bool {
        self.room_for(dtype, 256) >= Bytes(2 * 256)
    }

    /// The most pages that a KV cache can have. Some drivers limit the size of one allocation.
    fn most_pages(&self, _shape: KvShape) -> Pages {
        Pages::MAX
    }

    /// The most recurrent states that a cache for `program` can have, for the same reason.
    fn most_states(&self, _program: &Program) -> u32 {
        u32::MAX
    }

    /// The most rows that a step of `program` can have, if the driver limits an allocation's size.
    fn most_rows(&self, _program: &Program) -> Rows {
        Rows::MAX
    }

    /// Puts [`Guards`] around every later allocation, so that the conformance suite can find stray
    /// writes. A device that ignores this call fails the suite's check of guard bytes.
    fn guard(&mut self, _guards: Guards) {}

    /// Sets how the experts' matmuls are issued, and how much memory their padding may take. Call
    /// it before [`prepare`](Self::prepare). By default a device refuses all but `Auto`.
    fn group_experts(&mut self, matmul: ExpertMatmul, _slack: Slack) -> Result<()> {
        if matmul == ExpertMatmul::Auto {
            return Ok(());
        }
        let name = self.info().name;
        Err(DeviceError::Unsupported(format!("{name} can't be told to run experts {matmul}")))
    }

    /// Counts how the experts' matmuls have been issued, on a device that [groups](crate::groups)
    /// them.
    fn counts(&self) -> Counts {
        Counts::default()
    }

    /// The methods that allocate an expert cache, or `None` if the device doesn't support one.
    fn slots(&self) -> Option<&dyn SlotDevice<Self>> {
        None
    }

    /// Readies the kernels for `program`. Call this before loading its weights or opening its
    /// queues.
    ///
    /// # Errors
    ///
    /// [`DeviceError::Unsupported`], which names the operation or size that the device can't run.
    fn prepare(&mut self, program: &Program) -> Result<()>;

    /// Loads the matrix whose rows are the rows of `tensors`, one tensor after another.
    fn matrix(&self, tensors: &[Tensor<'_>]) -> Result<Self::Matrix>;

    /// Loads a gate matrix and an up matrix of the same size, as one matrix that only
    /// [`Op::Gated`](crate::Op::Gated) will use.
    fn gated(&self, gate: Tensor<'_>, up: Tensor<'_>) -> Result<Self::Matrix>;

    /// Loads each expert's gate, up and down matrices.
    fn experts(&self, experts: &[[Tensor<'_>; 3]]) -> Result<Self::Experts>;

    /// Loads a list of weights.
    fn vector(&self, values: &[f32]) -> Result<Self::Vector>;

    /// Allocates a cache. Kernels must not assume that a page or a state is clean: it may hold
    /// anything when a request gets it, NaN included.
    fn cache(&self, size: CacheSize) -> Result<Self::Cache>;

    /// Allocates a buffer of hidden states, filled with zeros.
    fn hidden(&self, rows: Rows, width: usize) -> Result<Self::Hidden>;

    /// Allocates a buffer of operands, filled with zeros.
    fn operand(&self, rows: Rows, width: usize) -> Result<Self::Operand>;

    /// Allocates one slot of the upload ring. This can stall every queue of the device.
    fn pinned(&self, size: Bytes) -> Result<Self::Pinned>;

    /// Opens a queue that runs `program` for `lane`, with all the scratch memory that its largest
    /// step needs.
    fn queue(&self, lane: Lane, program: &Program, workspace: &Workspace) -> Result<Self::Queue>;

    /// How many times the device has allocated pinned or device memory.
    fn allocations(&self) -> u64;
}
