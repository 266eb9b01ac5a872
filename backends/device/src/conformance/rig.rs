//! A device with its queues, seeded inputs for it, and the judge of its outputs.

use half::{bf16, f16};

use super::reference::{self, Table};
use crate::{
    Batch, Bytes, Device, Dtype, Lane, PIECE_WORDS, Queue, Result, Rows, Shape, Target, Tensor,
    Tokens, Workspace,
};

/// The most rows in a step. Buffers have one more, which no operation may touch.
pub const ROWS: usize = 300;
/// The most spans in a step.
pub const SPANS: usize = 8;
/// The longest request.
pub const CONTEXT: usize = 320;
/// The words in the upload slot: few, so that most uploads come in parts.
pub const SLOT_WORDS: usize = 61;
/// The error allowed for one rounding to bf16, as a share of a number plus its row's typical one.
pub const ROUNDING: f64 = 1.0 / 256.0;

/// One span of a step.
#[derive(Clone)]
pub struct Part {
    pub position: usize,
    pub rows: usize,
    pub pages: Vec<u32>,
    pub output: bool,
}

/// Seeded weights: as stored, and as a device must round them.
pub struct Weights {
    dtype: Dtype,
    bytes: Vec<u8>,
    pub table: Table,
}

impl Weights {
    pub fn new(dtype: Dtype, numbers: &[f32], width: usize) -> Self {
        // The first byte is padding, so that the numbers are misaligned.
        let mut bytes = vec![0];
        for &number in numbers {
            match dtype {
                Dtype::Bf16 => bytes.extend(bf16::from_f32(number).to_le_bytes()),
                Dtype::F16 => bytes.extend(f16::from_f32(number).to_le_bytes()),
                _ => bytes.extend(number.to_le_bytes()),
            }
        }
        let mut weights = Self { dtype, bytes, table: reference::table(numbers, width) };
        let stored = weights.tensor().to_f32().into_iter();
        let rounded: Vec<f32> = stored.map(|number| bf16::from_f32(number).to_f32()).collect();
        weights.table = reference::table(&rounded, width);
        weights
    }

    pub fn tensor(&self) -> Tensor<'_> {
        Tensor::new(self.dtype, self.table.len(), self.table[0].len(), &self.bytes[1..])
            .expect("the bytes were made for this size")
    }
}

pub struct Rig<'a, D: Device> {
    pub device: &'a D,
    pub shape: Shape,
    pub page_size: usize,
    pub workspace: Workspace,
    pub queue: D::Queue,
    /// The other lane's queue.
    pub other_queue: D::Queue,
    pub slot: D::Pinned,
    seed: u64,
}

impl<'a, D: Device> Rig<'a, D> {
    pub fn new(device: &'a D, shape: &Shape) -> Self {
        let page_size = device.info().page_size.get();
        let workspace = Workspace {
            rows: Rows::of(ROWS),
            spans: SPANS,
            context: Tokens::of(CONTEXT),
            table_words: SPANS * (PIECE_WORDS + CONTEXT.div_ceil(page_size)),
        };
        let [queue, other_queue] = [Lane::Read, Lane::Decode]
            .map(|lane| device.queue(lane, shape, &workspace).expect("a queue opens"));
        let slot = device.pinned(Bytes::of(4 * SLOT_WORDS)).expect("a small slot is allocated");
        Self { device, shape: *shape, page_size, workspace, queue, other_queue, slot, seed: 1 }
    }

    /// A seeded number below `bound`.
    pub fn below(&mut self, bound: usize) -> usize {
        self.seed = self.seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (((self.seed >> 32) * bound as u64) >> 32) as usize
    }

    /// Seeded numbers with a mean of 0 and a standard deviation of `spread`.
    pub fn numbers(&mut self, count: usize, spread: f32) -> Vec<f32> {
        let mut unit = || self.below(1 << 24) as f32 / (1 << 23) as f32 - 1.0;
        (0..count).map(|_| unit() * spread * 3_f32.sqrt()).collect()
    }

    /// Weights, in any of the dtypes, that keep the spread of their input.
    pub fn weights(&mut self, rows: usize, columns: usize) -> Weights {
        let dtype = [Dtype::Bf16, Dtype::F16, Dtype::F32][self.below(3)];
        Weights::new(dtype, &self.numbers(rows * columns, (columns as f32).sqrt().recip()), columns)
    }

    pub fn matrix(&mut self, rows: usize, columns: usize) -> Result<D::Matrix> {
        self.device.matrix(&[self.weights(rows, columns).tensor()])
    }

    /// The gate, up and down weights of `count` experts.
    pub fn experts(&mut self, count: usize) -> Result<(D::Experts, Vec<[Weights; 3]>)> {
        let Shape { width, inner, .. } = self.shape;
        let sizes = [(inner, width), (inner, width), (width, inner)];
        let weights: Vec<_> =
            (0..count).map(|_| sizes.map(|(rows, columns)| self.weights(rows, columns))).collect();
        let tensors: Vec<_> = weights.iter().map(|w| w.each_ref().map(Weights::tensor)).collect();
        Ok((self.device.experts(&tensors)?, weights))
    }

    pub fn frequencies(&self) -> Vec<f32> {
        let half = self.shape.heads.size / 2;
        (0..half).map(|i| 10_000_f32.powf(-(i as f32) / half as f32)).collect()
    }

    /// How many pages hold the longest request.
    pub fn pages_each(&self) -> usize {
        CONTEXT.div_ceil(self.page_size)
    }

    /// Deals a cache's pages out to `requests`, shuffled.
    pub fn deal_pages(&mut self, requests: usize) -> Vec<Vec<u32>> {
        let mut pages: Vec<u32> = (0..).take(requests * self.pages_each()).collect();
        (1..pages.len()).for_each(|last| pages.swap(last, self.below(last + 1)));
        pages.chunks(self.pages_each()).map(<[u32]>::to_vec).collect()
    }

    /// A span of `rows` at the start of a request.
    pub fn part(&self, rows: usize) -> Part {
        Part { position: 0, rows, pages: (0..).take(self.pages_each()).collect(), output: true }
    }

    /// Begins a step and uploads its table.
    pub fn begin(&mut self, parts: &[Part]) -> Result<()> {
        let mut batch = Batch::default();
        batch.reset(parts.len());
        for Part { position, rows, pages, output } in parts {
            batch.push(*position as u32, *rows as u32, pages.iter().copied(), *output);
        }
        self.queue.begin(&batch, false)?;
        self.upload(batch.table(), Target::Table)
    }

    pub fn upload(&mut self, words: &[u32], target: Target) -> Result<()> {
        let mut runs = words.chunks(SLOT_WORDS).zip((0..).step_by(SLOT_WORDS));
        runs.try_for_each(|(run, at)| self.queue.upload(&mut self.slot, run, target, at))
    }

    /// Seeded hidden states, and their numbers.
    pub fn hidden(&mut self, width: usize) -> Result<(D::Hidden, Table)> {
        let numbers = self.numbers((ROWS + 1) * width, 1.0);
        let mut hidden = self.device.hidden(Rows::of(ROWS + 1), width)?;
        self.queue.write(&mut hidden, &numbers)?;
        Ok((hidden, reference::table(&numbers, width)))
    }

    pub fn blank_operand(&self, width: usize) -> Result<D::Operand> {
        self.device.operand(Rows::of(ROWS + 1), width)
    }

    /// An operand that is seeded for the rows of the current step, and its numbers.
    pub fn operand(&mut self, width: usize) -> Result<(D::Operand, Table)> {
        let (hidden, mut operand) = (self.hidden(width)?.0, self.blank_operand(width)?);
        self.queue.norm(&hidden, &self.device.vector(&vec![1.0; width])?, 1e-5, &mut operand)?;
        let numbers = self.read_operand(&operand, width)?;
        Ok((operand, numbers))
    }

    pub fn read(&mut self, x: &D::Hidden, width: usize) -> Result<Table> {
        Ok(reference::table(&self.queue.read(x)?, width))
    }

    pub fn read_operand(&mut self, x: &D::Operand, width: usize) -> Result<Table> {
        Ok(reference::table(&self.queue.read_operand(x)?, width))
    }

    /// Checks that the first rows of `found` are within so many `roundings` of `wanted`.
    pub fn judge(&self, what: &str, found: &Table, wanted: &Table, roundings: f64) {
        let (shape, rows) = (self.shape, wanted.len());
        assert!(found.len() >= rows, "{what} gave {} rows, not {rows}, on {shape:?}", found.len());
        // A short row can be small by chance, while the terms that were rounded were not.
        let typical = wanted.iter().map(|row| reference::rms(row)).sum::<f64>() / rows as f64;
        for (row, (found, wanted)) in found.iter().zip(wanted).enumerate() {
            let floor = reference::rms(wanted).max(typical);
            for (column, (found, wanted)) in found.iter().zip(wanted).enumerate() {
                assert!(
                    (found - wanted).abs() <= roundings * ROUNDING * (wanted.abs() + floor),
                    "{what} gave {found}, not {wanted}, in column {column} of row {row} of \
                     {rows}, on {shape:?}",
                );
            }
        }
    }

    /// Checks that no row from `rows` on has changed.
    pub fn untouched(&self, what: &str, before: &Table, after: &Table, rows: usize) {
        let bits = |table: &Table| table[rows..].concat().into_iter().map(f64::to_bits);
        assert!(bits(before).eq(bits(after)), "{what} wrote past {rows} rows on {:?}", self.shape);
    }
}
