//! A device with its queues, seeded inputs for it, and the judge of its outputs.

use super::outcome::{Fault, Verdict, require};
use super::reference::{self, Table};
use super::weights::{Dice, Weights};
use crate::{
    Batch, Bytes, Device, Dtype, Lane, PIECE_WORDS, Queue, Result, Rows, Shape, Target, Tokens,
    Workspace,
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
/// Results that stay in f32 are allowed this share of a rounding.
pub const F32: f64 = 0.01;

/// One span of a step.
#[derive(Clone)]
pub struct Part {
    pub position: usize,
    pub rows: usize,
    pub pages: Vec<u32>,
    pub output: bool,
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
    pub dice: Dice,
    /// What weights are drawn from.
    pub dtypes: Vec<Dtype>,
    /// The roundings that every result is allowed beyond its own.
    pub slack: f64,
}

impl<'a, D: Device> Rig<'a, D> {
    pub fn new(device: &'a D, shape: &Shape) -> Verdict<Self> {
        let page_size = device.info().page_size.get();
        let workspace = Workspace {
            rows: Rows::of(ROWS),
            spans: SPANS,
            context: Tokens::of(CONTEXT),
            table_words: SPANS * (PIECE_WORDS + CONTEXT.div_ceil(page_size)),
        };
        Ok(Self {
            device,
            shape: *shape,
            page_size,
            workspace,
            queue: device.queue(Lane::Read, shape, &workspace)?,
            other_queue: device.queue(Lane::Decode, shape, &workspace)?,
            slot: device.pinned(Bytes::of(4 * SLOT_WORDS))?,
            dice: Dice(1),
            dtypes: vec![Dtype::Bf16, Dtype::F16, Dtype::F32],
            slack: 0.0,
        })
    }

    /// Runs `check` in steps of many heights.
    pub fn each_height(&mut self, check: fn(&mut Self, usize) -> Verdict) -> Verdict {
        [1, 2, 3, 4, 5, 6, 7, 17, 65, ROWS].into_iter().try_for_each(|rows| self.step(rows, check))
    }

    /// Runs `check` in a step of one span of `rows`.
    pub fn step(&mut self, rows: usize, check: fn(&mut Self, usize) -> Verdict) -> Verdict {
        self.begin(&[self.part(rows)])?;
        check(self, rows)?;
        let logits = self.queue.finish()?;
        require(logits.is_empty(), || "`finish` gave logits that nobody asked for".into())
    }

    /// Whether the device says that it multiplies by the codes of `dtype`.
    pub fn keeps(&self, dtype: Dtype) -> bool {
        !self.device.rounds(dtype)
    }

    /// Weights that keep the spread of their input.
    pub fn weights(&mut self, rows: usize, columns: usize) -> Weights {
        let dtype = self.dtypes[self.dice.below(self.dtypes.len())];
        let exact = self.keeps(dtype);
        Weights::seeded(&mut self.dice, dtype, (rows, columns), exact)
    }

    /// A seeded vector, and its numbers.
    pub fn vector(&mut self, len: usize, spread: f32) -> Result<(D::Vector, Vec<f32>)> {
        let numbers = self.dice.numbers(len, spread);
        Ok((self.device.vector(&numbers)?, numbers))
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
        (1..pages.len()).for_each(|last| pages.swap(last, self.dice.below(last + 1)));
        pages.chunks(self.pages_each()).map(<[u32]>::to_vec).collect()
    }

    /// A span of `rows` at the start of a request.
    pub fn part(&self, rows: usize) -> Part {
        Part { position: 0, rows, pages: (0..).take(self.pages_each()).collect(), output: true }
    }

    /// Begins a step and uploads its table.
    pub fn begin(&mut self, parts: &[Part]) -> Result<()> {
        begin::<D>(&mut self.queue, &mut self.slot, parts, false)
    }

    pub fn upload(&mut self, words: &[u32], target: Target) -> Result<()> {
        upload::<D>(&mut self.queue, &mut self.slot, words, target)
    }

    /// Seeded hidden states, and their numbers.
    pub fn hidden(&mut self, width: usize) -> Result<(D::Hidden, Table)> {
        let numbers = self.dice.numbers((ROWS + 1) * width, 1.0);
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
    pub fn judge(&self, what: &str, found: &Table, wanted: &Table, roundings: f64) -> Verdict {
        let rows = wanted.len();
        require(found.len() >= rows, || format!("{what} gave {} rows, not {rows}", found.len()))?;
        match reference::first_error(found, wanted, (roundings + self.slack) * ROUNDING) {
            None => Ok(()),
            Some((row, column)) => Err(Fault::Wrong(format!(
                "{what} gave {}, not {}, in column {column} of row {row} of {rows}",
                found[row][column], wanted[row][column],
            ))),
        }
    }

    /// As [`judge`](Self::judge), and checks that the other rows are as they were `before`.
    pub fn judge_step(&self, what: &str, tables: [&Table; 3], roundings: f64) -> Verdict {
        let [before, found, wanted] = tables;
        self.judge(what, found, wanted, roundings)?;
        require(!reference::differ_from(wanted.len(), before, found), || {
            format!("{what} wrote past {} rows", wanted.len())
        })
    }
}

/// Begins a step on `queue` and uploads its table.
pub fn begin<D: Device>(
    queue: &mut D::Queue,
    slot: &mut D::Pinned,
    parts: &[Part],
    beside: bool,
) -> Result<()> {
    let mut batch = Batch::default();
    batch.reset(parts.len());
    for Part { position, rows, pages, output } in parts {
        batch.push(*position as u32, *rows as u32, pages.iter().copied(), *output);
    }
    queue.begin(&batch, beside)?;
    upload::<D>(queue, slot, batch.table(), Target::Table)
}

/// Uploads `words` in runs of [`SLOT_WORDS`].
pub fn upload<D: Device>(
    queue: &mut D::Queue,
    slot: &mut D::Pinned,
    words: &[u32],
    target: Target,
) -> Result<()> {
    let mut runs = words.chunks(SLOT_WORDS).zip((0..).step_by(SLOT_WORDS));
    runs.try_for_each(|(run, at)| queue.upload(slot, run, target, at))
}
