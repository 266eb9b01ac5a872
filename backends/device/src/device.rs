//! A device's memory: weights, buffers and the KV cache.

use crate::groups::{ExpertMatmul, Slack};
use crate::slots::SlotDevice;
use crate::{
    Bytes, Counts, DeviceError, Dtype, Guards, Lane, Lanes, Pages, Queue, Result, Rows, Shape,
    Tensor, Tokens, Workspace,
};

/// What a device says about itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Info {
    /// For people: the processor or card, and the kernels in use.
    pub name: String,
    /// Whether its two queues can run at the same time.
    pub lanes: Lanes,
    /// Whether it keeps the crate's promise of [the same answer](crate#the-same-answer).
    pub same_answer: bool,
    /// The positions in one page of its KV cache.
    pub page_size: Tokens,
    /// The height beyond which a taller step gains nothing.
    pub best_rows: Rows,
    /// The memory free now, if the device has its own. Otherwise, a page of the cache or of a
    /// buffer costs nothing until it is first written.
    pub free_memory: Option<Bytes>,
    /// Roughly how many floating-point operations its matmuls do in a second.
    pub flops: f64,
    /// Roughly how many bytes it reads in a second.
    pub bandwidth: f64,
}

/// A processor that runs models.
///
/// Everything is allocated here, ahead of time; a [`Queue`] allocates nothing. Dropping any of
/// these types is safe at any moment: it waits for the operations that use it.
pub trait Device: Sized + Send + Sync + 'static {
    /// Weights for `x · Wᵀ`, in the device's own layout. They are rounded to bf16, except that
    /// quantised ones may stay as they are. The parts of a matrix may differ in dtype.
    type Matrix: Send + Sync;
    /// A gate matrix and an up matrix, for `silu(x · Gateᵀ) * (x · Upᵀ)`.
    type Gated: Send + Sync;
    /// One layer's experts, each a gated matrix and a down matrix.
    type Experts: Send + Sync;
    /// One layer's experts in host memory, or `()` without [`slots`](Self::slots).
    type Stored: Send + Sync;
    /// The slots of an expert cache, or `()` without [`slots`](Self::slots).
    type Slab: Send + Sync;
    /// A short list of f32 weights: a norm's gains, or rope's frequencies.
    type Vector: Send + Sync;
    /// The keys and values of every layer, in pages, rounded to bf16.
    type Cache: Send + Sync;
    /// Rows of the residual stream, in f32.
    type Hidden: Send;
    /// Rows between two operations, in bf16 or better.
    type Operand: Send;
    /// One slot of the upload ring: host memory that the device can copy from by itself.
    type Pinned: Send;
    /// Runs one lane's operations.
    type Queue: Queue<Self>;

    /// Describes the device.
    fn info(&self) -> Info;

    /// The memory that so many weights of `dtype` take here, padding aside. By default they are
    /// widened or rounded to bf16.
    fn room_for(&self, _dtype: Dtype, numbers: u64) -> Bytes {
        Bytes(numbers.saturating_mul(2))
    }

    /// Whether it multiplies by weights of `dtype` as rounded to bf16, rather than by their codes.
    /// By default, it does unless they take less [room](Self::room_for) than that.
    fn rounds(&self, dtype: Dtype) -> bool {
        self.room_for(dtype, 256) >= Bytes(2 * 256)
    }

    /// The largest KV cache for a model of `shape`, if its driver limits the size of one allocation.
    fn most_pages(&self, _shape: &Shape) -> Pages {
        Pages::MAX
    }

    /// The tallest step whose buffers keep within that limit.
    fn most_rows(&self, _shape: &Shape) -> Rows {
        Rows::MAX
    }

    /// For tests: puts [`Guards`] around everything that it allocates from now on. A device that
    /// doesn't fails one check of the conformance suite.
    fn guard(&mut self, _guards: Guards) {}

    /// Sets how its experts' matmuls are issued, and the room for their padding, before
    /// [`prepare`](Self::prepare). By default it has one way, and refuses to be told another.
    fn group_experts(&mut self, matmul: ExpertMatmul, _slack: Slack) -> Result<()> {
        if matmul == ExpertMatmul::Auto {
            return Ok(());
        }
        let name = self.info().name;
        Err(DeviceError::Unsupported(format!("{name} can't be told to run experts {matmul}")))
    }

    /// How it has issued its experts' matmuls, if it follows [`groups`](crate::groups).
    fn counts(&self) -> Counts {
        Counts::default()
    }

    /// Its expert cache, if it can have one.
    fn slots(&self) -> Option<&dyn SlotDevice<Self>> {
        None
    }

    /// Checks that it can run a model of this shape, and readies its kernels. Call this first.
    fn prepare(&mut self, shape: &Shape) -> Result<()>;

    /// Takes in the matrix whose rows are those of `parts`, one after another.
    fn matrix(&self, parts: &[Tensor<'_>]) -> Result<Self::Matrix>;

    /// Takes in two matrices of one shape.
    fn gated(&self, gate: Tensor<'_>, up: Tensor<'_>) -> Result<Self::Gated>;

    /// Takes in each expert's gate, up and down matrices.
    fn experts(&self, experts: &[[Tensor<'_>; 3]]) -> Result<Self::Experts>;

    /// Takes in a list of weights.
    fn vector(&self, values: &[f32]) -> Result<Self::Vector>;

    /// Allocates a KV cache. A page may hold anything when a request gets it, NaN included.
    fn cache(&self, shape: &Shape, pages: Pages) -> Result<Self::Cache>;

    /// Allocates room for hidden states.
    fn hidden(&self, rows: Rows, width: usize) -> Result<Self::Hidden>;

    /// Allocates room for operands.
    fn operand(&self, rows: Rows, width: usize) -> Result<Self::Operand>;

    /// Allocates one slot of the upload ring. This can stall every queue of the device.
    fn pinned(&self, size: Bytes) -> Result<Self::Pinned>;

    /// Opens a queue for `lane`, with all the scratch memory that its largest step needs.
    fn queue(&self, lane: Lane, shape: &Shape, workspace: &Workspace) -> Result<Self::Queue>;

    /// How many times it has allocated pinned or device memory.
    fn allocations(&self) -> u64;
}
