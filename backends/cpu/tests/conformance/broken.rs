//! The suite itself is tested here: a CPU device with one flaw must fail the check for that flaw.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use laneway_cpu::{Cpu, Isa};
use laneway_device::conformance::{self, Outcome};
use laneway_device::{
    Activation, Batch, Bytes, Device, DeviceError, Dtype, Guards, Info, Lane, Pages, Queue, Result,
    Rows, Shape, Target, Tensor, Tokens, Workspace,
};

type Matrix = <Cpu as Device>::Matrix;
type Gated = <Cpu as Device>::Gated;
type Experts = <Cpu as Device>::Experts;
type Cache = <Cpu as Device>::Cache;
type Hidden = <Cpu as Device>::Hidden;
type Operand = <Cpu as Device>::Operand;
type Pinned = <Cpu as Device>::Pinned;
type Vector = Vec<f32>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    None,
    NoEpsilon,
    NoGelu,
    SwappedGains,
    OnePositionShort,
    RowsDependOnHeight,
    CopyNeverRefuses,
    SlotRefilledEarly,
    LanesShareRoutes,
    PanicsOnHugeSizes,
    Q4KReadAsIq4Nl,
    StoresPastABuffer,
    NoGuards,
}

/// A device or its queue.
struct Broken<T> {
    inner: T,
    flaw: Flaw,
    guards: Guards,
    /// The height of the step that either queue routed last, and of this queue's step.
    routed: Arc<AtomicUsize>,
    rows: usize,
    /// Where this step's last upload of rows went.
    uploaded_at: Option<usize>,
}

impl<T> Broken<T> {
    fn new(inner: T, flaw: Flaw, guards: Guards, routed: Arc<AtomicUsize>) -> Self {
        Self { inner, flaw, guards, routed, rows: 0, uploaded_at: None }
    }

    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == flaw
    }
}

/// Defines methods that run their block, if they have one, and then the wrapped value's method.
macro_rules! pass_on {
    ($self:ident: $this:ty: $($name:ident($($argument:ident: $type:ty),*) -> $result:ty
        $({$($first:tt)*})?;)*) => {$(
        fn $name($self: $this, $($argument: $type),*) -> $result {
            $($($first)*)?
            $self.inner.$name($($argument),*)
        }
    )*};
}

impl Device for Broken<Cpu> {
    type Matrix = Matrix;
    type Gated = Gated;
    type Experts = Experts;
    type Stored = ();
    type Slab = ();
    type Vector = Vector;
    type Cache = Cache;
    type Hidden = Hidden;
    type Operand = Operand;
    type Pinned = Pinned;
    type Queue = Broken<<Cpu as Device>::Queue>;

    fn queue(&self, lane: Lane, shape: &Shape, workspace: &Workspace) -> Result<Self::Queue> {
        let queue = self.inner.queue(lane, shape, workspace)?;
        Ok(Broken::new(queue, self.flaw, self.guards.clone(), self.routed.clone()))
    }

    pass_on! { self: &mut Self:
        guard(guards: Guards) -> () {
            if self.has(Flaw::NoGuards) {
                return;
            }
            self.guards = guards.clone();
        };
        prepare(shape: &Shape) -> Result<()> {
            // One small shape is enough, and quick.
            let quantised = self.has(Flaw::Q4KReadAsIq4Nl) && shape.width.is_multiple_of(256);
            if *shape != conformance::shapes()[1] && !quantised {
                return Err(DeviceError::Unsupported("another shape".into()));
            }
        };
    }

    pass_on! { self: &Self:
        info() -> Info;
        allocations() -> u64;
        room_for(dtype: Dtype, numbers: u64) -> Bytes;
        matrix(parts: &[Tensor<'_>]) -> Result<Matrix> {
            if let [part] = parts && part.dtype() == Dtype::Q4K && self.has(Flaw::Q4KReadAsIq4Nl) {
                let misread = Tensor::new(Dtype::Iq4Nl, part.rows(), part.columns(), part.bytes());
                return self.inner.matrix(&[misread?]);
            }
        };
        gated(gate: Tensor<'_>, up: Tensor<'_>) -> Result<Gated>;
        experts(experts: &[[Tensor<'_>; 3]]) -> Result<Experts>;
        vector(values: &[f32]) -> Result<Vector>;
        cache(shape: &Shape, pages: Pages) -> Result<Cache>;
        hidden(rows: Rows, width: usize) -> Result<Hidden> {
            assert!(rows < Rows::MAX || !self.has(Flaw::PanicsOnHugeSizes), "capacity overflow");
        };
        operand(rows: Rows, width: usize) -> Result<Operand>;
        pinned(size: Bytes) -> Result<Pinned>;
    }
}

impl Queue<Broken<Cpu>> for Broken<<Cpu as Device>::Queue> {
    pass_on! { self: &mut Self:
        begin(batch: &Batch, beside: bool) -> Result<()> {
            (self.rows, self.uploaded_at) = (batch.rows(), None);
        };
        upload(slot: &mut Pinned, words: &[u32], target: Target, at: usize) -> Result<()>;
        upload_rows(slot: &mut Pinned, values: &[f32], to: &mut Hidden, at: usize) -> Result<()> {
            if let Some(last) = self.uploaded_at.replace(at) && self.has(Flaw::SlotRefilledEarly) {
                // The last copy is still to come, and finds these values in the slot.
                _ = self.inner.upload_rows(slot, values, to, last);
            }
        };
        download_rows(slot: &mut Pinned, from: &Hidden, at: usize, values: &mut [f32])
            -> Result<()>;
        upload_pixels(slot: &mut Pinned, bytes: &[u8], out: &mut Operand) -> Result<()>;
        embed(table: &Matrix, scale: f32, out: &mut Hidden) -> Result<()>;
        copy(from: &Hidden, rows: Range<usize>, to: &mut Hidden, at: usize) -> Result<()> {
            if self.has(Flaw::CopyNeverRefuses) {
                return self.inner.copy(from, rows, to, at).or(Ok(()));
            }
        };
        norm(x: &Hidden, gains: &Vector, epsilon: f32, out: &mut Operand) -> Result<()> {
            let epsilon = if self.has(Flaw::NoEpsilon) { 1e-9 } else { epsilon };
        };
        layer_norm(x: &Hidden, gains: &Vector, bias: &Vector, epsilon: f32, out: &mut Operand)
            -> Result<()>;
        norm_heads(qkv: &mut Operand, query: &Vector, key: &Vector, epsilon: f32) -> Result<()> {
            let (query, key) = if self.has(Flaw::SwappedGains) { (key, query) } else { (query, key) };
        };
        matmul(x: &Operand, weights: &Matrix, out: &mut Operand) -> Result<()>;
        matmul_add(x: &Operand, weights: &Matrix, scale: f32, sum: &mut Hidden) -> Result<()> {
            let odd_one = self.has(Flaw::RowsDependOnHeight) && self.rows == 1;
            let scale = if odd_one { scale.next_up() } else { scale };
        };
        bias(x: &mut Operand, bias: &Vector, last: Activation) -> Result<()> {
            let last = if self.has(Flaw::NoGelu) { Activation::Identity } else { last };
        };
        bias_add(bias: &Vector, sum: &mut Hidden) -> Result<()> {
            if self.has(Flaw::StoresPastABuffer) {
                let [before, mut after] = [[Guards::BYTE; Guards::SIZE]; 2];
                after[0] = 0;
                self.guards.inspect("hidden states", &before, &after);
            }
        };
        gated(x: &Operand, weights: &Gated, out: &mut Operand) -> Result<()>;
        rope_and_cache(qkv: &mut Operand, turns: &Vector, cache: &Cache, layer: usize) -> Result<()>;
        attention(qkv: &Operand, cache: &Cache, layer: usize, scale: f32, out: &mut Operand)
            -> Result<()>;
        full_attention(
            qkv: &Operand, cache: &Cache, layer: usize, scale: f32, length: Tokens, out: &mut Operand
        ) -> Result<()> {
            let short = self.has(Flaw::OnePositionShort) && length == Tokens(257);
            let length = if short { Tokens(256) } else { length };
        };
        route(x: &Operand, router: &Matrix) -> Result<()> {
            self.routed.store(self.rows, SeqCst);
        };
        experts(x: &Operand, experts: &Experts, scale: f32, sum: &mut Hidden) -> Result<()> {
            let lost = self.has(Flaw::LanesShareRoutes) && self.routed.load(SeqCst) != self.rows;
            let scale = if lost { 0.0 } else { scale };
        };
        logits(x: &Hidden, gains: &Vector, epsilon: f32, head: &Matrix, scale: f32) -> Result<()>;
        finish() -> Result<&[f32]>;
        write(x: &mut Hidden, values: &[f32]) -> Result<()>;
        read(x: &Hidden) -> Result<Vec<f32>>;
        read_operand(x: &Operand) -> Result<Vec<f32>>;
    }
}

/// Each failed check, as "name: fault".
fn faults(open: impl Fn() -> Result<Broken<Cpu>>) -> Vec<String> {
    let checks = conformance::report(open).into_iter();
    let fault = |check: conformance::Check| match check.outcome {
        Outcome::Failed(fault) => Some(format!("{}: {fault}", check.name)),
        Outcome::Passed | Outcome::Skipped(_) => None,
    };
    checks.filter_map(fault).collect()
}

#[test]
fn each_flaw_fails_its_own_check_and_no_other() {
    let open = |flaw| {
        Ok(Broken::new(super::cpu(Isa::available()[0], 1), flaw, Guards::default(), Arc::default()))
    };
    assert_eq!(faults(|| open(Flaw::None)), [""; 0]);
    for (flaw, start) in [
        (Flaw::NoEpsilon, "norm: `norm` gave"),
        (Flaw::NoGelu, "bias: `bias` with Gelu gave"),
        (Flaw::SwappedGains, "norm_heads: `norm_heads` gave"),
        (Flaw::OnePositionShort, "full_attention: `full_attention` over 257 gave"),
        (Flaw::RowsDependOnHeight, "same answer: position 0 differs"),
        (Flaw::CopyNeverRefuses, "bad arguments: `copy` on 1 row of width 33 was accepted"),
        (Flaw::SlotRefilledEarly, "fences: uploads through one slot gave"),
        (Flaw::LanesShareRoutes, "both lanes: a lane, in turns, gave"),
        (Flaw::PanicsOnHugeSizes, "failed allocations: it panicked: capacity overflow"),
        (Flaw::Q4KReadAsIq4Nl, "quantised weights: in Q4_K, `embed` gave"),
        (Flaw::StoresPastABuffer, "guard bytes: byte 1 after the end of hidden states"),
        (Flaw::NoGuards, "guard bytes: the device keeps no guards"),
    ] {
        let faults = faults(|| open(flaw));
        assert!(
            matches!(&faults[..], [fault] if fault.starts_with(start)),
            "{flaw:?}: {faults:#?}"
        );
    }
}

#[test]
fn a_device_that_does_not_open_passes_nothing() {
    let checks = conformance::report::<Broken<Cpu>>(|| Err(DeviceError::Lost("unplugged".into())));
    let (first, rest) = checks.split_first().unwrap();
    assert!(matches!(&first.outcome, Outcome::Failed(fault) if fault.contains("unplugged")));
    assert!(
        rest.len() > 20 && rest.iter().all(|check| matches!(check.outcome, Outcome::Skipped(_)))
    );
}
