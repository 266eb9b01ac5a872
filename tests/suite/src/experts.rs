//! One layer of random experts in any dtypes, and rows that go to the experts that a test chooses.

use laneway_device::slots::ExpertSource;
use laneway_device::{
    Batch, Device, Dtype, ExpertShape, Heads, Lane, Queue, Result, Rows, Shape, Tensor, Tokens,
    Workspace,
};

/// Seeded noise.
pub(crate) struct Noise(pub(crate) u64);

impl Noise {
    pub(crate) fn next(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 32) as u32
    }

    /// So many numbers in blocks of random bits, of which only those of a weight's size are kept.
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
    /// That of a model with this one layer.
    pub shape: Shape,
    /// For gate, up and down: one tall matrix, in which each expert starts a row below the last.
    matrices: [(Dtype, Vec<u8>); 3],
}

impl Layer {
    /// Experts whose gate, up and down matrices are in `dtypes`. There are at most `width`.
    pub fn new(width: usize, inner: usize, experts: ExpertShape, dtypes: [Dtype; 3]) -> Self {
        let (heads, count) = (Heads { query: 1, kv: 1, size: 64 }, experts.count);
        let shape = Shape { layers: 1, width, inner, heads, experts: Some(experts), vocabulary: 1 };
        let (mut noise, sizes) = (Noise(1), sizes(&shape));
        let matrices = [0, 1, 2]
            .map(|at| (dtypes[at], noise.numbers(dtypes[at], (sizes[at].0 + count) * sizes[at].1)));
        Self { shape, matrices }
    }

    /// The same experts, which the host has widened to bf16.
    #[must_use]
    pub fn widened(&self) -> Self {
        let matrices = [0, 1, 2].map(|at| {
            let mut numbers = Vec::new();
            self.tall(at).extend_bf16(&mut numbers);
            (Dtype::Bf16, numbers.into_iter().flat_map(|it| it.to_le_bytes()).collect())
        });
        Self { shape: self.shape, matrices }
    }

    /// Each expert's matrices.
    pub fn tensors(&self) -> Vec<[Tensor<'_>; 3]> {
        let sizes = sizes(&self.shape);
        let expert = |id| [0, 1, 2].map(|at| self.tall(at).slice(id..id + sizes[at].0));
        (0..experts(&self.shape).count).map(expert).collect()
    }

    fn tall(&self, at: usize) -> Tensor<'_> {
        let ((dtype, bytes), (rows, columns)) = (&self.matrices[at], sizes(&self.shape)[at]);
        tensor(*dtype, rows + experts(&self.shape).count, columns, bytes)
    }
}

impl ExpertSource for Layer {
    fn count(&self) -> usize {
        experts(&self.shape).count
    }

    fn dtypes(&self, _: usize) -> [Dtype; 3] {
        self.matrices.each_ref().map(|(dtype, _)| *dtype)
    }

    fn read<'a>(&self, expert: usize, buffer: &'a mut Vec<u8>) -> Result<[Tensor<'a>; 3]> {
        let own = self.tensors()[expert];
        *buffer = own.map(|it| it.bytes()).concat();
        let mut rest = &buffer[..];
        Ok(own.map(|it| {
            let bytes = rest.split_off(..it.bytes().len()).expect("they were put there");
            tensor(it.dtype(), it.rows(), it.columns(), bytes)
        }))
    }
}

fn sizes(&Shape { width, inner, .. }: &Shape) -> [(usize, usize); 3] {
    [(inner, width), (inner, width), (width, inner)]
}

fn experts(shape: &Shape) -> ExpertShape {
    shape.experts.expect("a layer has experts")
}

/// Room for a step of `rows` rows.
pub fn workspace(rows: usize) -> Workspace {
    Workspace { rows: Rows::of(rows), spans: 1, context: Tokens::of(rows), table_words: 99 + rows }
}

/// Random rows, and a router that sends each to the experts that its first numbers mark.
pub struct Inputs<D: Device> {
    /// The rows before their norm, and so where the experts' results are added.
    pub sum: D::Hidden,
    /// The rows after it.
    pub x: D::Operand,
    /// The router.
    pub router: D::Matrix,
    batch: Batch,
}

impl<D: Device> Inputs<D> {
    /// Opens a queue that takes a step of `rows` rows.
    pub fn queue(device: &D, lane: Lane, shape: &Shape, rows: usize) -> Result<D::Queue> {
        device.queue(lane, shape, &workspace(rows))
    }

    /// `routes` lists the experts of each row in turn.
    pub fn new(device: &D, queue: &mut D::Queue, shape: &Shape, routes: &[u8]) -> Result<Self> {
        let (width, ExpertShape { count, per_row }) = (shape.width, experts(shape));
        let (rows, mut noise) = (routes.len() / per_row, Noise(2));
        let noise: Vec<_> = (0..width + 997).map(|_| noise.next() as i32 as f32 / 2e9).collect();
        let mut numbers = Vec::new();
        for (row, chosen) in routes.chunks(per_row).enumerate() {
            numbers.extend_from_slice(&noise[row % 997..][..width]);
            chosen.iter().for_each(|&expert| numbers[row * width + usize::from(expert)] += 3.0);
        }
        let mut router = vec![[0; 4]; count * width];
        (0..count).for_each(|expert| router[expert * (width + 1)] = 1_f32.to_le_bytes());

        let mut inputs = Self {
            sum: device.hidden(Rows::of(rows), width)?,
            x: device.operand(Rows::of(rows), width)?,
            router: device.matrix(&[tensor(Dtype::F32, count, width, router.as_flattened())])?,
            batch: Batch::default(),
        };
        inputs.batch.reset(1);
        inputs.batch.push(
            0,
            rows as u32,
            0..rows.div_ceil(device.info().page_size.get()) as u32,
            false,
        );
        queue.write(&mut inputs.sum, &numbers)?;
        inputs.begin(queue)?;
        queue.norm(&inputs.sum, &device.vector(&vec![1.0; width])?, 1e-5, &mut inputs.x)?;
        queue.finish()?;
        Ok(inputs)
    }

    /// Begins a step of its rows.
    pub fn begin(&self, queue: &mut D::Queue) -> Result<()> {
        queue.begin(&self.batch, false)
    }

    /// Routes its rows, in a step that has begun.
    pub fn route(&self, queue: &mut D::Queue) -> Result<()> {
        queue.route(&self.x, &self.router)
    }

    /// Takes the routed rows through `experts`.
    pub fn follow(&mut self, queue: &mut D::Queue, experts: &D::Experts) -> Result<()> {
        queue.experts(&self.x, experts, 16.0, &mut self.sum)
    }
}
