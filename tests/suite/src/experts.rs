//! One layer of random experts in any dtypes, and rows that go to the experts that a test chooses.

use laneway_device::slots::ExpertSource;
use laneway_device::{
    Batch, Bytes, Device, Dtype, ExpertShape, HiddenId, Op, OperandId, Program, ProgramBuilder,
    Queue, Result, RowBuffer, RowBuffers, Rows, Tensor, Tokens, Weights, Workspace,
};

/// A seeded generator of pseudo-random numbers.
pub(crate) struct Noise(pub(crate) u64);

impl Noise {
    pub(crate) fn next(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 32) as u32
    }

    /// Returns `count` random weights, stored as `dtype`. Each quantised block is made of random
    /// bits, and is used only if its numbers are about as large as real weights.
    fn numbers(&mut self, dtype: Dtype, count: usize) -> Vec<u8> {
        let suits = |block: &Vec<u8>| {
            let numbers = tensor(dtype, 1, dtype.block(), block).to_f32();
            numbers.iter().all(|it| it.abs() < 0.1) && numbers.iter().any(|it| it.abs() > 0.002)
        };
        let random = || (0..dtype.size()).map(|_| self.next() as u8).collect();
        let kinds = (1 << 14) / dtype.block().max(4);
        let blocks: Vec<_> = std::iter::repeat_with(random).filter(suits).take(kinds).collect();
        let mut bytes = Vec::new();
        for _ in 0..count / dtype.block() {
            bytes.extend_from_slice(&blocks[self.next() as usize % kinds]);
        }
        bytes
    }
}

fn tensor(dtype: Dtype, rows: usize, columns: usize, bytes: &[u8]) -> Tensor<'_> {
    Tensor::new(dtype, rows, columns, bytes).expect("the bytes were made for this size")
}

/// The weights of one layer's experts.
pub struct Layer {
    /// The number and size of the experts.
    pub shape: ExpertShape,
    /// One tall matrix each for gate, up and down. The experts' matrices overlap in it: expert
    /// `n`'s starts at row `n`.
    matrices: [(Dtype, Vec<u8>); 3],
}

impl Layer {
    /// Makes random experts whose gate, up and down matrices are in `dtypes`. `shape.count` must be
    /// at most `shape.width`.
    pub fn new(shape: ExpertShape, dtypes: [Dtype; 3]) -> Self {
        let (mut noise, sizes, count) = (Noise(1), sizes(&shape), shape.count);
        let matrices = [0, 1, 2]
            .map(|at| (dtypes[at], noise.numbers(dtypes[at], (sizes[at].0 + count) * sizes[at].1)));
        Self { shape, matrices }
    }

    /// Returns the same experts, converted to bf16 on the host.
    #[must_use]
    pub fn widened(&self) -> Self {
        let matrices = [0, 1, 2].map(|at| {
            let numbers = self.tall(at).to_f32().into_iter().map(half::bf16::from_f32);
            (Dtype::Bf16, numbers.flat_map(|it| it.to_le_bytes()).collect())
        });
        Self { shape: self.shape, matrices }
    }

    /// Each expert's matrices.
    pub fn tensors(&self) -> Vec<[Tensor<'_>; 3]> {
        let sizes = sizes(&self.shape);
        let expert = |id| [0, 1, 2].map(|at| self.tall(at).slice(id..id + sizes[at].0));
        (0..self.shape.count).map(expert).collect()
    }

    fn tall(&self, at: usize) -> Tensor<'_> {
        let ((dtype, bytes), (rows, columns)) = (&self.matrices[at], sizes(&self.shape)[at]);
        tensor(*dtype, rows + self.shape.count, columns, bytes)
    }
}

impl ExpertSource for Layer {
    fn count(&self) -> usize {
        self.shape.count
    }

    fn dtypes(&self, _: usize) -> [Dtype; 3] {
        self.matrices.each_ref().map(|(dtype, _)| *dtype)
    }

    fn read<'a>(&'a self, expert: usize, _: &'a mut Vec<u8>) -> Result<[Tensor<'a>; 3]> {
        Ok(self.tensors()[expert])
    }
}

fn sizes(&ExpertShape { width, inner, .. }: &ExpertShape) -> [(usize, usize); 3] {
    [(inner, width), (inner, width), (width, inner)]
}

/// The workspace that a queue needs for a step of `rows` rows of one request.
pub fn workspace(rows: usize) -> Workspace {
    Workspace { rows: Rows::of(rows), spans: 1, context: Tokens::of(rows), table_words: 99 + rows }
}

/// The sections of a [`Loaded`] layer's program.
#[derive(Clone, Copy)]
pub enum Section {
    /// Normalises the rows. [`Loaded::inputs`] runs this section, so a test need not.
    Norm,
    /// Only routes the rows, and leaves running the experts to an expert cache.
    Route,
    /// Routes the rows, runs their experts, and adds the results to `Loaded::sum`.
    Experts,
    /// Multiplies the rows by a dense matrix, made of the first expert's gate and up matrices.
    Dense,
}

/// A layer on a device. Its router scores expert `n` by a row's `n`th number, so a test can choose
/// each row's experts.
pub struct Loaded<D: Device> {
    /// The layer's program, which is needed to open a queue.
    pub program: Program,
    /// The normed rows, which are the experts' input.
    pub x: OperandId,
    /// The rows before their norm, to which the experts' results are added.
    pub sum: HiddenId,
    /// An exact copy of the results of [`Section::Dense`].
    pub products: HiddenId,
    shape: ExpertShape,
    weights: Weights<D>,
}

/// The rows of one step.
pub struct Inputs<D: Device> {
    /// The buffers that hold the rows.
    pub buffers: RowBuffers<D>,
    batch: Batch,
    slot: D::Pinned,
}

/// An f32 matrix with ones on its diagonal.
fn diagonal(rows: usize, columns: usize) -> Vec<u8> {
    (0..rows * columns)
        .flat_map(|at| f32::from(at / columns == at % columns).to_le_bytes())
        .collect()
}

impl<D: Device> Loaded<D> {
    /// Prepares `device` and loads `layer`. [`Section::Experts`] runs the experts `repeats` times.
    pub fn new(device: &mut D, layer: &Layer, repeats: usize) -> Result<Self> {
        let shape @ ExpertShape { count, width, inner, .. } = layer.shape;
        let (mut it, both) = (ProgramBuilder::default(), 2 * inner);
        let (sum, products) = (it.hidden(width), it.hidden(both));
        let (x, out, gains) = (it.operand(width), it.operand(both), it.vector(width));
        let sizes = [(count, width), (both, width), (both, both)];
        let ([router, dense, identity], experts) =
            (sizes.map(|size| it.matrix(size)), it.experts(shape));
        let route = Op::Route { x, router, shape, renormalise: true };
        for ops in [
            vec![Op::Norm { x: sum, gains, epsilon: 1e-5, out: x }],
            vec![route],
            [vec![route], vec![Op::Experts { x, experts, scale: 16.0, sum }; repeats]].concat(),
            vec![
                Op::Matmul { x, weights: dense, out },
                Op::MatmulAdd { x: out, weights: identity, scale: 1.0, sum: products },
            ],
        ] {
            ops.into_iter().for_each(|op| it.push(op));
            it.end_section();
        }
        let program = it.build()?;
        device.prepare(&program)?;

        let (device, mut weights) = (&*device, Weights::<D>::new(&program));
        weights.load_vector(device, gains, &vec![1.0; width])?;
        weights.load_experts(device, experts, &layer.tensors())?;
        weights.load_matrix(device, dense, &layer.tensors()[0][..2])?;
        for (id, (rows, columns)) in [(router, sizes[0]), (identity, sizes[2])] {
            let bytes = diagonal(rows, columns);
            weights.load_matrix(device, id, &[tensor(Dtype::F32, rows, columns, &bytes)])?;
        }
        Ok(Self { program, x, sum, products, shape, weights })
    }

    /// Makes and norms random rows. `routes` lists the experts of each row, one row after another.
    pub fn inputs(&self, device: &D, queue: &mut D::Queue, routes: &[u8]) -> Result<Inputs<D>> {
        let ExpertShape { per_row, width, inner, .. } = self.shape;
        let (rows, mut noise) = (routes.len() / per_row, Noise(2));
        let noise: Vec<_> = (0..width + 997).map(|_| noise.next() as i32 as f32 / 2e9).collect();
        let mut numbers = Vec::new();
        for (row, chosen) in routes.chunks(per_row).enumerate() {
            numbers.extend_from_slice(&noise[row % 997..][..width]);
            chosen.iter().for_each(|&expert| numbers[row * width + usize::from(expert)] += 3.0);
        }

        let mut inputs = Inputs {
            buffers: self.program.buffers(device, Rows::of(rows))?,
            batch: Batch::default(),
            slot: device.pinned(Bytes::of(4 * rows * width.max(2 * inner)))?,
        };
        let pages = rows.div_ceil(device.info().page_size.get());
        inputs.batch.reset(1);
        inputs.batch.push(0, rows as u32, 0..pages as u32, false);
        inputs.begin(queue)?;
        queue.upload_rows(&mut inputs.slot, &numbers, &mut inputs.buffers[self.sum], 0)?;
        self.run(queue, Section::Norm, &mut inputs)?;
        queue.finish()?;
        Ok(inputs)
    }

    /// Runs one section on `inputs`, in a step that has begun.
    pub fn run(
        &self,
        queue: &mut D::Queue,
        section: Section,
        inputs: &mut Inputs<D>,
    ) -> Result<()> {
        let sections = section as usize..section as usize + 1;
        queue.run(&self.program, sections, &self.weights, &mut inputs.buffers, None)
    }
}

impl<D: Device> Inputs<D> {
    /// Begins a step of these rows.
    pub fn begin(&self, queue: &mut D::Queue) -> Result<()> {
        queue.begin(&self.batch, false)
    }

    /// Downloads all the numbers of the buffer `id`. Call it after the step has finished.
    pub fn read(&mut self, queue: &mut D::Queue, id: HiddenId) -> Result<Vec<f32>> {
        let (rows, width) = self.buffers[id].size();
        let mut values = vec![0.0; rows * width];
        queue.download_rows(&mut self.slot, &self.buffers[id], 0, &mut values).map(|()| values)
    }
}
