//! Tests of the suite itself: a CPU device with one flaw must fail the check for that flaw.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use laneway_core::{NoToken, Sampler};
use laneway_cpu::{Cpu, Isa};
use laneway_device::conformance::{self, Check, Outcome};
use laneway_device::{
    Activation, Axes, DeviceError, Draw, Drawn, Dtype, Gate, Guards, Op, Program, Result, Rows,
    Tensor, Tokens,
};
use laneway_rigged::{Arguments, Rigged};
use parking_lot::Mutex;

#[derive(Clone, Copy, Debug)]
enum Flaw {
    None,
    NoEpsilon,
    NoGelu,
    SwappedGains,
    OnePositionShort,
    AlwaysRenormalises,
    RowsDependOnHeight,
    CopyNeverRefuses,
    SlotRefilledEarly,
    LanesShareState,
    PanicsOnHugeSizes,
    Q4KReadAsIq4Nl,
    StoresPastABuffer,
    NoGuards,
    /// The named operation does nothing, when it is a program's only one.
    Skips(&'static str),
    /// The function changes every operation, given the step's height.
    Changes(fn(&mut Op, usize)),
    /// The function changes the state that every span starts from, given its position and its `to`.
    StartsFrom(fn(u32, Option<u32>, u32) -> Option<u32>),
    /// The device refuses the named operation. That must fail no check, and the report must show
    /// the checks that were skipped.
    Refuses(&'static str),
}

/// The operations that only hybrid models use.
const HYBRID: &str = "gate_each silu round add cache_index convolve delta_rule gated_norm spread \
                      norm_streams mix_streams inject_streams gate_ngrams bare_logits";

/// Plants a flaw in a device's calls, and keeps the state that the flaw needs. Both queues share
/// it.
struct Saboteur {
    flaw: Flaw,
    guards: Mutex<Guards>,
    /// The height of the step in which either queue last ran a norm.
    normed_rows: AtomicUsize,
    /// The row that the last upload of rows went to.
    uploaded_at: AtomicUsize,
}

impl Saboteur {
    fn tamper(&self, arguments: Arguments<'_, '_>) -> Result<()> {
        match (self.flaw, arguments) {
            (_, Arguments::Prepare(program)) => self.prepare(program)?,
            (_, Arguments::Op { op, rows }) => self.change(op, rows),
            (Flaw::Skips(name), Arguments::Sections { program, sections }) => {
                if matches!(program.all_ops(), [op] if op.name() == name) {
                    sections.end = sections.start;
                }
            }
            (Flaw::StartsFrom(change), Arguments::State { position, from, to }) => {
                *from = change(position, *from, to);
            }
            (Flaw::NoGuards, Arguments::Guard(guards)) => *guards = None,
            (_, Arguments::Guard(Some(guards))) => *self.guards.lock() = guards.clone(),
            (Flaw::Q4KReadAsIq4Nl, Arguments::Matrix([it])) if it.dtype() == Dtype::Q4K => {
                *it = Tensor::new(Dtype::Iq4Nl, it.rows(), it.columns(), it.bytes())?;
            }
            (Flaw::PanicsOnHugeSizes, Arguments::Hidden { rows }) => {
                assert!(rows < Rows::MAX, "capacity overflow");
            }
            (Flaw::CopyNeverRefuses, Arguments::Copy { rows, capacity }) => {
                rows.end = rows.end.min(rows.start + capacity);
            }
            // Imitates a ring slot that is refilled before its previous copy has run: this upload's
            // values land in the previous upload's row.
            (Flaw::SlotRefilledEarly, Arguments::UploadRows { at }) => {
                *at -= usize::from(
                    self.uploaded_at.swap(*at, SeqCst).wrapping_add(1) == *at && *at > 1,
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn prepare(&self, program: &Program) -> Result<()> {
        // To keep the test quick, the device refuses all but one small shape. The flaw in Q4_K also
        // needs the shape of the quantised check, which is the only one of width 512.
        let is_quantised =
            matches!(self.flaw, Flaw::Q4KReadAsIq4Nl) && program.head() == Some((83, 512));
        let other_heads = program.heads().is_some_and(|it| it != conformance::shapes()[1].heads);
        if other_heads && !is_quantised {
            return Err(DeviceError::Unsupported("another shape".into()));
        }
        // Likewise, only the flaws that are meant for the hybrid checks get those checks.
        if !matches!(self.flaw, Flaw::Skips(_) | Flaw::Changes(_) | Flaw::StartsFrom(_)) {
            program.require(|op| !HYBRID.split(' ').any(|name| name == op.name()))?;
        }
        program.require(|op| !matches!(self.flaw, Flaw::Refuses(name) if name == op.name()))
    }

    fn change(&self, op: &mut Op, rows: usize) {
        match (self.flaw, op) {
            (Flaw::Changes(change), op) => change(op, rows),
            // The suite itself fills operands with a norm whose epsilon is huge, so the flaw leaves
            // that norm alone.
            (Flaw::NoEpsilon, Op::Norm { epsilon, .. }) if *epsilon < 1.0 => *epsilon = 1e-9,
            (Flaw::NoGelu, Op::Bias { activation, .. }) => *activation = Activation::Identity,
            (Flaw::SwappedGains, Op::NormHeads { query_gains, key_gains, .. }) => {
                std::mem::swap(query_gains, key_gains);
            }
            (Flaw::OnePositionShort, Op::Attention { length: Some(it @ Tokens(257)), .. }) => {
                *it = Tokens(256);
            }
            (Flaw::AlwaysRenormalises, Op::Route { renormalise, .. }) => *renormalise = true,
            (Flaw::RowsDependOnHeight, Op::MatmulAdd { scale, .. }) if rows == 1 => {
                *scale = scale.next_up();
            }
            (Flaw::LanesShareState, Op::Norm { .. }) => self.normed_rows.store(rows, SeqCst),
            (Flaw::LanesShareState, Op::Experts { scale: scale @ ..1.0, .. }) => {
                *scale *= f32::from(self.normed_rows.load(SeqCst) == rows);
            }
            (Flaw::StoresPastABuffer, Op::BiasAdd { .. }) => {
                let [before, mut after] = [[Guards::BYTE; Guards::SIZE]; 2];
                after[0] = 0;
                self.guards.lock().inspect("hidden states", &before, &after);
            }
            _ => {}
        }
    }
}

fn with_flaw(flaw: Flaw) -> Rigged<Cpu> {
    let (guards, normed_rows, uploaded_at) = Default::default();
    let saboteur = Saboteur { flaw, guards, normed_rows, uploaded_at };
    Rigged::new(super::cpu(Isa::available()[0], 1)).tamper(move |it| saboteur.tamper(it))
}

/// Each failed check, as "name: fault".
fn faults(checks: &[Check]) -> Vec<String> {
    let fault = |check: &Check| match &check.outcome {
        Outcome::Failed(fault) => Some(format!("{}: {fault}", check.name)),
        Outcome::Passed | Outcome::Skipped(_) => None,
    };
    checks.iter().filter_map(fault).collect()
}

fn outcome<'a>(checks: &'a [Check], name: &str) -> &'a Outcome {
    &checks.iter().find(|check| check.name == name).unwrap().outcome
}

#[test]
fn each_flaw_fails_its_own_check_and_no_other() {
    let faults = |flaw| faults(&conformance::report(|| Ok(with_flaw(flaw))));
    assert_eq!(faults(Flaw::None), [""; 0]);
    for (flaw, start) in [
        (Flaw::NoEpsilon, "norm: `norm` gave"),
        (Flaw::NoGelu, "bias: `bias` with Gelu gave"),
        (Flaw::SwappedGains, "norm_heads: `norm_heads` gave"),
        (Flaw::OnePositionShort, "full_attention: `full_attention` over 257 gave"),
        (Flaw::AlwaysRenormalises, "route_unnormalised: `experts` gave"),
        (Flaw::RowsDependOnHeight, "same answer: position 6 differs"),
        (Flaw::CopyNeverRefuses, "bad arguments: `copy` on 1 row of width 33 was accepted"),
        (Flaw::SlotRefilledEarly, "fences: uploads through one slot gave"),
        (Flaw::LanesShareState, "both lanes: a lane, alternating, gave"),
        (Flaw::PanicsOnHugeSizes, "failed allocations: it panicked: capacity overflow"),
        (Flaw::Q4KReadAsIq4Nl, "quantised weights: in Q4_K, `embed` gave"),
        (Flaw::StoresPastABuffer, "guard bytes: byte 1 after the end of hidden states"),
        (Flaw::Skips("spread"), "spread: `spread` gave"),
        (Flaw::NoGuards, "guard bytes: the device keeps no guards"),
    ] {
        let faults = faults(flaw);
        assert!(
            matches!(&faults[..], [fault] if fault.starts_with(start)),
            "{flaw:?}: {faults:#?}"
        );
    }
}

/// Whether the hybrid check called `name` fails, on the one hybrid shape that a flawed device takes.
fn fails(flaw: Flaw, name: &str) -> bool {
    let shape = conformance::hybrid_shapes()[1];
    let run = || conformance::hybrid(&mut with_flaw(flaw), &shape, |check| check == name);
    std::panic::catch_unwind(run).map_or_else(
        |panic| panic.downcast_ref::<String>().unwrap().starts_with(&format!("{name} failed on")),
        |skipped| {
            assert_eq!(skipped, [], "{flaw:?}");
            false
        },
    )
}

/// A flaw that runs `$change` on each operation that matches `$op`, in a step of `$rows`.
macro_rules! changes {
    ($op:pat $(, $rows:literal)? => $change:expr) => {
        Flaw::Changes(|op, _rows| {
            if let ($op, true) = (op, true $(&& _rows == $rows)?) {
                $change;
            }
        })
    };
}

#[test]
fn each_hybrid_check_fails_for_its_flaws() {
    let drops_state = Flaw::StartsFrom(|_, _, _| None);
    let ignores_from = Flaw::StartsFrom(|_, from, to| from.and(Some(to)));
    let trusts_a_new_state = Flaw::StartsFrom(|_, from, to| from.or(Some(to)));
    let loses_a_snapshot = Flaw::StartsFrom(|position, from, _| from.filter(|_| position != 72));
    let state_flaws = [drops_state, ignores_from, trusts_a_new_state, loses_a_snapshot];
    let no_axes = changes!(Op::RopeAndCache { axes, .. } => *axes = None);
    let sees_everything = Flaw::Changes(|op, _| {
        if let Op::SparseAttention { qkv, heads, kv_layer, scale, out, .. } = *op {
            *op = Op::Attention { qkv, heads, kv_layer, scale, length: None, out };
        }
    });
    let checks: [(&str, &[Flaw]); _] = [
        ("gate_each", &[changes!(Op::GateEach { gates, out } => std::mem::swap(gates, out))]),
        ("silu", &[changes!(Op::Silu { scale, .. } => *scale = 1.0)]),
        ("round", &[Flaw::Skips("round")]),
        ("add", &[Flaw::Skips("add")]),
        ("spread", &[Flaw::Skips("spread")]),
        ("norm_streams", &[changes!(Op::NormStreams { streams, .. } => *streams = 1)]),
        ("mix_streams", &[changes!(Op::MixStreams { x, gates, .. } => std::mem::swap(x, gates))]),
        ("inject_streams", &[changes!(Op::InjectStreams { gates, .. } => gates.at = 0)]),
        ("bare_logits", &[changes!(Op::BareLogits { scale, .. } => *scale = 1.0)]),
        (
            "gated_norm",
            &[
                changes!(Op::GatedNorm { gate, .. } => *gate = Gate::Silu),
                changes!(Op::GatedNorm { gates, .. } => gates.at = 0),
                changes!(Op::GatedNorm { epsilon, .. } => *epsilon = 1e-9),
            ],
        ),
        (
            "gate_ngrams",
            &[
                changes!(Op::GateNgrams { key_gains, query_gains, .. } => *key_gains = *query_gains),
                changes!(Op::GateNgrams { out_gains, query_gains, .. } => *out_gains = *query_gains),
            ],
        ),
        (
            "partial rope, axes, attention",
            &[
                no_axes,
                changes!(Op::RopeAndCache { axes: Some(Axes { height, width }), .. } => std::mem::swap(height, width)),
            ],
        ),
        (
            "cache_index, sparse_attention",
            &[
                sees_everything,
                changes!(Op::CacheIndex { axes, .. } => *axes = None),
                changes!(Op::CacheIndex { key_gains, query_gains, .. } => *key_gains = *query_gains),
                changes!(Op::CacheIndex { kv_layer, .. } => *kv_layer = 0),
            ],
        ),
        ("convolve", &state_flaws),
        ("delta_rule", &state_flaws),
        (
            "delta_rule",
            &[
                changes!(Op::DeltaRule { heads, .. } => heads.rotates = false),
                changes!(Op::DeltaRule { bias, decay, .. } => *bias = *decay),
            ],
        ),
        ("bad states", &[drops_state]),
        ("bad coordinates", &[no_axes]),
        (
            "same answer with state",
            &[ignores_from, changes!(Op::GatedNorm { epsilon, .. }, 1 => *epsilon *= 1.5)],
        ),
        (
            "same answer with sparse attention",
            &[changes!(Op::SparseAttention { scale, .. }, 1 => *scale *= 1.001)],
        ),
    ];
    for (name, flaws) in checks {
        assert!(!fails(Flaw::Changes(|_, _| {}), name), "{name}");
        for (number, &flaw) in flaws.iter().enumerate() {
            assert!(fails(flaw, name), "{name} passed with its flaw {number}");
        }
    }
}

#[test]
fn a_broken_sampler_fails_the_check_of_sampling() {
    /// A change to a draw before it is carried out, and one to its result.
    type Bug = (fn(&mut Draw), fn(&mut Drawn));
    let report = |(before, after): Bug| {
        let sampler = move |row: &[f32], draw: &Draw| {
            let mut draw = draw.clone();
            before(&mut draw);
            let mut drawn = Sampler::default().draw(row, &draw);
            after(&mut drawn);
            drawn
        };
        conformance::report(|| Ok(with_flaw(Flaw::None).sampler(sampler)))
    };
    assert_eq!(outcome(&report((|_| {}, |_| {})), "sample"), &Outcome::Passed);
    let bugs: [Bug; _] = [
        (|it| it.rng_state = 7, |_| {}),
        (|it| it.sampling.temperature = it.sampling.temperature.ceil(), |_| {}),
        (|it| it.sampling.top_k = None, |_| {}),
        (|it| it.sampling.top_p = 1.0, |_| {}),
        (|it| it.sampling.min_p = 0.0, |_| {}),
        (|it| it.allowed = None, |_| {}),
        (|it| it.sampling.repetition_penalty = 1.0, |_| {}),
        (|it| it.sampling.presence_penalty = 0.0, |_| {}),
        (|it| it.penalised.iter_mut().for_each(|token| token.1 = token.1.min(1)), |_| {}),
        (|it| it.sampling.top_logprobs = it.sampling.top_logprobs.min(63), |_| {}),
        (|_| {}, |it| it.iter_mut().for_each(|token| token.logprob = token.logprob.next_down())),
        (|_| {}, |it| *it = it.clone().or(Err(NoToken::BadLogits))),
    ];
    for (number, bug) in bugs.into_iter().enumerate() {
        let faults = faults(&report(bug));
        let is_caught = matches!(&faults[..], [it] if it.starts_with("sample: `sample` gave"));
        assert!(is_caught, "bug {number}: {faults:#?}");
    }
}

#[test]
fn a_refused_operation_is_skipped_by_name_and_the_rest_are_checked() {
    let open = || with_flaw(Flaw::Refuses("norm_heads"));
    let checks = conformance::report(|| Ok(open()));
    assert_eq!(faults(&checks), [""; 0]);
    let refusal = Outcome::Skipped("it has no kernel for the operation `norm_heads`".into());
    assert_eq!(["norm_heads", "same answer"].map(|it| outcome(&checks, it)), [&refusal; 2]);
    assert_eq!(outcome(&checks, "rope_and_cache, attention"), &Outcome::Passed);
    assert!(matches!(outcome(&checks, "sample"), Outcome::Skipped(_)));

    assert_eq!(conformance::operations(&mut open(), &conformance::shapes()[1]), ["norm_heads"]);
    let panic = std::panic::catch_unwind(|| conformance::run(open)).unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().starts_with("norm_heads skipped"));
}

#[test]
fn a_device_that_does_not_open_passes_nothing() {
    let checks = conformance::report::<Rigged<Cpu>>(|| Err(DeviceError::Lost("unplugged".into())));
    let (first, rest) = checks.split_first().unwrap();
    assert!(matches!(&first.outcome, Outcome::Failed(fault) if fault.contains("unplugged")));
    assert!(
        rest.len() > 20 && rest.iter().all(|check| matches!(check.outcome, Outcome::Skipped(_)))
    );
}
