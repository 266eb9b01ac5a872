//! Attention at the end of contexts that are longer than the conformance suite's: over several
//! segments of the cache, and with many groups for the indexer to choose from.

use std::ops::Range;

use laneway_cpu::Cpu;
use laneway_device::conformance::{self, hybrid_shapes};
use laneway_device::{
    Batch, Bytes, Device, Heads, HiddenId, Indexer, Lane, Op, Pages, Program, ProgramBuilder,
    Queue, RowBuffers, Rows, Target, Tokens, Weights, Workspace,
};
use laneway_gpu::driver::Dialect;
use laneway_gpu::{Driver, Gpu};

use crate::open;

/// The most rows in a step.
const ROWS: usize = 512;

/// The error that rounding to bf16 may cause, as a share of the size of a row's results. A single
/// wrong group in 512 changes the results by several times as much.
const TOLERANCE: f32 = 0.015;

/// A request of `length` positions, of which only the last `attending` attend.
#[derive(Clone, Copy, Debug)]
struct Case {
    heads: Heads,
    indexer: Option<Indexer>,
    length: usize,
    attending: usize,
}

/// `indexer` is the heads, their size, the size of a group and the budget of groups.
fn case(heads: [usize; 3], indexer: Option<[usize; 4]>, length: usize, attending: usize) -> Case {
    let [query, kv, size] = heads;
    let indexer =
        indexer.map(|[heads, size, group, groups]| Indexer { heads, size, group, groups });
    Case { heads: Heads { query, kv, size }, indexer, length, attending }
}

/// A number between -1 and 1 that depends only on the arguments.
fn noise(row: usize, column: usize) -> f32 {
    let mix = |bits: u64| (bits ^ bits >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mix(mix((row as u64 + 1) << 32 | column as u64)) >> 40) as f32 / 8_388_608.0 - 1.0
}

/// One layer's attention on a device, with the cache of one request.
struct Layer<D: Device> {
    case: Case,
    program: Program,
    /// The queries, keys and values, the indexer's queries and key, and the results.
    hidden: [HiddenId; 3],
    weights: Weights<D>,
    buffers: RowBuffers<D>,
    cache: D::Cache,
    queue: D::Queue,
    slot: D::Pinned,
    pages: u32,
}

impl<D: Device> Layer<D> {
    /// Builds the layer, and caches the positions that don't attend.
    fn new(device: &mut D, case: Case) -> Self {
        let (Case { heads, indexer, length, .. }, mut it) = (case, ProgramBuilder::default());
        let widths = [heads.qkv_width(), indexer.map_or(1, |it| it.width()), heads.query_width()];
        let hidden = widths.map(|width| it.hidden(width));
        let [qkv, index, out] = widths.map(|width| it.operand(width));
        let vectors = [
            Vec::from_iter((0..heads.size).map(|at| 1.0 + noise(0, at) / 2.0)),
            Vec::from_iter((0..heads.size / 8).map(|at| 0.7_f32.powi(at as i32))),
            vec![1.0; indexer.map_or(1, |it| it.size)],
            vec![0.0],
        ];
        let ids @ [gains, frequencies, ones, still] =
            vectors.each_ref().map(|v| it.vector(v.len()));
        let (kv_layer, axes, scale) = (0, None, (heads.size as f32).sqrt().recip());

        it.section([Op::Round { x: hidden[0], out: qkv }, Op::Round { x: hidden[1], out: index }]);
        it.section([Op::NormHeads {
            qkv,
            heads,
            query_gains: gains,
            key_gains: gains,
            epsilon: 0.01,
        }]);
        it.push(Op::RopeAndCache { qkv, heads, frequencies, axes, kv_layer });
        it.section(indexer.map(|indexer| Op::CacheIndex {
            index,
            indexer,
            query_gains: ones,
            key_gains: ones,
            epsilon: 0.0,
            frequencies: still,
            axes,
            kv_layer,
        }));
        let attend = match indexer {
            Some(indexer) => {
                Op::SparseAttention { qkv, heads, index, indexer, kv_layer, scale, out }
            }
            None => Op::Attention { qkv, heads, kv_layer, scale, length: None, out },
        };
        it.section([attend, Op::Add { x: out, sum: hidden[2] }]);
        let program = it.build().unwrap();
        device.prepare(&program).unwrap();

        let mut weights = Weights::<D>::new(&program);
        for (id, values) in ids.into_iter().zip(&vectors) {
            weights.load_vector(device, id, values).unwrap();
        }
        let pages = length.div_ceil(device.info().page_size.get());
        let (context, table_words) = (Tokens::of(length), pages + 8 * ROWS);
        let workspace = Workspace { rows: Rows::of(ROWS), spans: ROWS, context, table_words };
        let largest = table_words.max(ROWS * widths[0].max(widths[1]));
        let mut layer = Self {
            case,
            hidden,
            weights,
            buffers: program.buffers(device, workspace.rows).unwrap(),
            cache: device.cache(program.cache_size(Pages::of(pages), 0)).unwrap(),
            queue: device.queue(Lane::Read, &program, &workspace).unwrap(),
            slot: device.pinned(Bytes::of(4 * largest)).unwrap(),
            pages: pages as u32,
            program,
        };
        let cached = length - case.attending;
        for first in (0..cached).step_by(ROWS) {
            layer.step(first..cached.min(first + ROWS), ROWS, &[0, 3]);
        }
        layer
    }

    /// The input to one of the `hidden` buffers. The indexer's numbers are 1 or -1, and a group's
    /// keys are equal. Its scores are then whole numbers on every device, and many of them tie.
    fn input(&self, buffer: usize, position: usize, column: usize) -> f32 {
        match (buffer, self.case.indexer) {
            (0, _) => noise(position, column),
            (1, Some(Indexer { heads, size, group, .. })) => {
                let row = if column < heads * size { position } else { position / group };
                noise(row, column + (1 << 20)).signum()
            }
            _ => 0.0,
        }
    }

    /// Runs `positions` in spans of `span` rows, with one call for the sections between each two of
    /// `cuts`. Returns the results.
    fn step(&mut self, positions: Range<usize>, span: usize, cuts: &[usize]) -> Vec<f32> {
        let (mut batch, starts) = (Batch::default(), positions.clone().step_by(span));
        batch.reset(starts.len());
        for start in starts {
            // The spans share the last one's list, which has the pages backwards.
            let rows = span.min(positions.end - start);
            let listed = if start + rows == positions.end { self.pages } else { 0 };
            batch.push(start as u32, rows as u32, (0..listed).rev(), false);
        }
        self.queue.begin(&batch, false).unwrap();
        self.queue.upload(&mut self.slot, batch.table(), Target::Table, 0).unwrap();
        for (buffer, id) in self.hidden.into_iter().enumerate() {
            let width = self.program.widths()[id];
            let cells = positions.clone().flat_map(|row| (0..width).map(move |at| (row, at)));
            let rows: Vec<_> = cells.map(|(row, at)| self.input(buffer, row, at)).collect();
            self.queue.upload_rows(&mut self.slot, &rows, &mut self.buffers[id], 0).unwrap();
        }
        for cut in cuts.windows(2) {
            let Self { program, weights, buffers, cache, queue, .. } = self;
            queue.run(program, cut[0]..cut[1], weights, buffers, Some(cache)).unwrap();
        }
        self.queue.finish().unwrap();
        let mut results = vec![0.0; positions.len() * self.case.heads.query_width()];
        let sums = &self.buffers[self.hidden[2]];
        self.queue.download_rows(&mut self.slot, sums, 0, &mut results).unwrap();
        results
    }
}

/// Checks `case` against the CPU. Then checks that its rows keep their bits as spans of one row,
/// and in steps of their own with no operations fused. Returns those bits.
fn check<D: Driver>(gpu: &mut Gpu<D>, case: Case) -> Vec<u32> {
    let (rows, width) = (case.length - case.attending..case.length, case.heads.query_width());
    let wanted = Layer::new(&mut Cpu::new(None).unwrap(), case).step(rows.clone(), ROWS, &[0, 4]);
    let mut layer = Layer::new(gpu, case);
    let read = layer.step(rows.clone(), ROWS, &[0, 4]);
    for (row, (found, wanted)) in read.chunks(width).zip(wanted.chunks(width)).enumerate() {
        let error = crate::architectures::error(found, wanted);
        assert!(error < TOLERANCE, "row {row} of {case:?} is off by {error}");
    }
    assert!(layer.step(rows.clone(), 1, &[0, 4]) == read, "spans of one row differ in {case:?}");
    for row in [0, case.attending - 1] {
        let alone = layer.step(rows.start + row..rows.start + row + 1, 1, &[0, 1, 2, 3, 4]);
        assert!(alone == read[row * width..][..width], "row {row} differs alone in {case:?}");
    }
    read.into_iter().map(f32::to_bits).collect()
}

/// Cases that are small enough for the stand-in. In the first, the rows start a third segment. In
/// the last, they pass the indexer's budget, so only some steps can use the dense kernels.
fn short_cases() -> [Case; 3] {
    [
        case([12, 1, 256], None, 1030, 17),
        case([18, 1, 256], Some([2, 32, 2, 260]), 1100, 3),
        case([2, 2, 256], Some([3, 64, 4, 15]), 66, 5),
    ]
}

/// With one multiprocessor, a block takes several tiles of queries, and all of a sparse row's
/// segments.
pub fn long_attention_agrees_with_the_cpu<D: Driver>() {
    let mut gpu = Gpu::<D>::posing(0, |card| card.multiprocessors = 1).unwrap();
    short_cases().into_iter().for_each(|case| drop(check(&mut gpu, case)));
}

/// In the last case, the scores of a step's rows don't fit in the scratch memory at once.
pub fn real_long_attention_agrees_with_the_cpu_on_any_card<D: Driver>() {
    let real = [
        case([16, 2, 256], None, 4200, 500),
        case([24, 4, 256], None, 1100, 130),
        case([24, 2, 256], Some([4, 128, 4, 512]), 9000, 300),
        case([4, 1, 128], Some([4, 128, 16, 40]), 3000, 70),
        case([2, 1, 64], Some([4, 128, 4, 512]), 262_144, 200),
    ];
    let older = |card: &mut laneway_gpu::driver::Card| {
        if card.dialect == Dialect::Hopper {
            card.dialect = Dialect::Nvidia;
        }
    };
    std::thread::scope(|scope| {
        for case in short_cases().into_iter().chain(real) {
            scope.spawn(move || {
                let bits = check(&mut Gpu::<D>::posing(0, older).unwrap(), case);
                assert!(check(&mut open::<D>(), case) == bits, "the bits differ in {case:?}");
            });
        }
    });
}

/// `conforms` passes if an operation runs at any shape. This needs these to run at all realistic
/// ones.
pub fn attention_and_streams_take_every_realistic_shape<D: Driver>() {
    let of_delta_nets = ["convolve", "delta_rule", "bad states", "same answer with state"];
    for shape in &hybrid_shapes()[2..] {
        let skipped =
            conformance::hybrid(&mut open::<D>(), shape, |name| !of_delta_nets.contains(&name));
        assert!(skipped.is_empty(), "{skipped:?} were skipped on {shape:?}");
    }
}
