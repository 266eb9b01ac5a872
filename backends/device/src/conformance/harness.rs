//! What every check starts from: a device, seeded inputs for it, and a judge of its outputs.
//!
//! A check declares seeded buffers and weights, [loads](Harness::load) a program over them, runs it,
//! and has the harness compare a buffer with the float64 reference.

use std::collections::HashMap;
use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use super::Shape;
use super::case::{Case, Draft, Loaded, SLOT_WORDS, SpanSpec};
use super::operands::{self, OperandCopier};
use super::outcome::{Fault, Verdict, require};
use super::reference::{self, Table};
use super::seeded::{Matrix, Rng};
use crate::{
    Bytes, Device, Dtype, ExpertShape, ExpertsId, GatedId, HiddenId, Lane, MatrixId, Op, OperandId,
    PIECE_WORDS, Queue, RowBuffer, Rows, Tokens, VectorId, Workspace,
};

/// The most rows in a step. Buffers have one more, which no operation may touch.
pub const ROWS: usize = 300;
/// The most spans in a step.
pub const SPANS: usize = 8;
/// The most positions in a request.
pub const CONTEXT: usize = 320;
/// How many rows of an operand past a step's last are checked for stray writes. Reading an operand
/// takes a matmul, so not all are.
const MARGIN: usize = 16;
/// The error allowed for one rounding to bf16, as a share of a number plus its row's typical number.
const ROUNDING: f64 = 1.0 / 256.0;
/// The share of a [`ROUNDING`] that is allowed for results that stay in f32.
pub const F32: f64 = 0.01;

/// A check of one operation in a step of so many rows.
pub type RowCheck<D> = fn(&mut Harness<'_, D>, usize) -> Verdict;

pub struct Harness<'a, D: Device> {
    pub device: &'a mut D,
    pub shape: Shape,
    pub page_size: usize,
    pub workspace: Workspace,
    pub rng: Rng,
    /// The dtypes that seeded matrices are drawn from.
    pub dtypes: Vec<Dtype>,
    /// How many roundings every result is allowed beyond its operation's own.
    pub slack: f64,
    /// What has been declared since the last [`load`](Self::load).
    pub draft: Draft,
    /// One copier for each width of operand that has been used.
    copiers: HashMap<usize, OperandCopier<D>>,
}

/// Declaring seeded buffers and weights. Each method returns the id and the numbers.
impl<D: Device> Harness<'_, D> {
    pub fn hidden(&mut self, width: usize) -> (HiddenId, Table) {
        let numbers = reference::table(&self.rng.numbers((ROWS + 1) * width, 1.0), width);
        self.draft.contents.hidden.push(numbers.clone());
        (self.draft.builder.hidden(width), numbers)
    }

    /// An operand for a step of `rows`. The table that is returned has only those rows.
    pub fn operand(&mut self, rows: usize, width: usize) -> (OperandId, Table) {
        let numbers = self.operand_rows(rows, width);
        self.draft.contents.operands.push(numbers.clone());
        (self.draft.builder.operand(width), numbers[..rows].to_vec())
    }

    /// Numbers that bf16 holds exactly, for a step of `rows` and the margin after it.
    pub fn operand_rows(&mut self, rows: usize, width: usize) -> Table {
        let numbers = self.rng.numbers((rows + MARGIN).min(ROWS + 1) * width, 1.0);
        reference::table(&numbers, width).iter().map(|row| reference::rounded(row)).collect()
    }

    pub fn vector(&mut self, len: usize, spread: f32) -> (VectorId, Vec<f32>) {
        let numbers = self.rng.numbers(len, spread);
        (self.vector_of(numbers.clone()), numbers)
    }

    pub fn vector_of(&mut self, numbers: Vec<f32>) -> VectorId {
        let id = self.draft.builder.vector(numbers.len());
        self.draft.vectors.push((id, numbers));
        id
    }

    pub fn matrix(&mut self, rows: usize, columns: usize) -> (MatrixId, Rc<Matrix>) {
        let matrix = self.seeded(rows, columns);
        (self.matrix_of(vec![matrix.clone()]), matrix)
    }

    /// The matrix whose rows are those of `stack`, one after another.
    pub fn matrix_of(&mut self, stack: Vec<Rc<Matrix>>) -> MatrixId {
        let size = (stack.iter().map(|it| it.size.0).sum(), stack[0].size.1);
        let id = self.draft.builder.matrix(size);
        self.draft.matrices.push((id, stack));
        id
    }

    pub fn gated(&mut self, inner: usize, width: usize) -> (GatedId, [Rc<Matrix>; 2]) {
        let pair = [(); 2].map(|()| self.seeded(inner, width));
        let id = self.draft.builder.gated((inner, width));
        self.draft.gated.push((id, pair.clone()));
        (id, pair)
    }

    pub fn experts(&mut self, shape: ExpertShape) -> (ExpertsId, Vec<[Rc<Matrix>; 3]>) {
        let ExpertShape { count, width, inner, .. } = shape;
        let sizes = [(inner, width), (inner, width), (width, inner)];
        let all: Vec<_> = (0..count).map(|_| sizes.map(|it| self.seeded(it.0, it.1))).collect();
        let id = self.draft.builder.experts(shape);
        self.draft.experts.push((id, all.clone()));
        (id, all)
    }

    /// A matrix in one of the harness's dtypes, which is not part of any program yet.
    pub fn seeded(&mut self, rows: usize, columns: usize) -> Rc<Matrix> {
        let dtype = self.dtypes[self.rng.below(self.dtypes.len())];
        Rc::new(Matrix::seeded(&mut self.rng, dtype, (rows, columns), !self.device.rounds(dtype)))
    }

    /// Adds a section of `ops` to the draft, and returns its number.
    pub fn section(&mut self, ops: impl IntoIterator<Item = Op>) -> usize {
        ops.into_iter().for_each(|op| self.draft.builder.push(op));
        self.draft.builder.end_section()
    }
}

/// Loading and running.
impl<'a, D: Device> Harness<'a, D> {
    pub fn new(device: &'a mut D, shape: &Shape) -> Self {
        let page_size = device.info().page_size.get();
        let workspace = Workspace {
            rows: Rows::of(ROWS),
            spans: SPANS,
            context: Tokens::of(CONTEXT),
            table_words: SPANS * (PIECE_WORDS + CONTEXT.div_ceil(page_size)),
        };
        Self {
            device,
            shape: *shape,
            page_size,
            workspace,
            rng: Rng(1),
            dtypes: vec![Dtype::Bf16, Dtype::F16, Dtype::F32],
            slack: 0.0,
            draft: Draft::default(),
            copiers: HashMap::new(),
        }
    }

    /// Runs `check` in steps of many heights.
    pub fn each_height(&mut self, check: RowCheck<D>) -> Verdict {
        [1, 2, 3, 4, 5, 6, 7, 17, 65, ROWS].into_iter().try_for_each(|rows| check(self, rows))
    }

    /// Loads the draft and opens it for the read lane. If the device refuses the program, the check
    /// is skipped.
    pub fn load(&mut self) -> Verdict<Case<D>> {
        let draft = mem::take(&mut self.draft);
        let loaded = self.load_draft(draft)?;
        self.open(&loaded, Lane::Read)
    }

    /// Loads the draft with `op` as its only operation, and runs that in a step of `rows`.
    pub fn run(&mut self, rows: usize, op: Op) -> Verdict<Case<D>> {
        let (section, mut case) = (self.section([op]), self.load()?);
        let logits = case.step(&[self.span(rows)], section, None)?;
        require(logits.is_empty(), || "`finish` gave logits that nobody asked for".into())?;
        Ok(case)
    }

    /// Opens a queue for `lane`, with row buffers of its own that hold the program's first contents.
    pub fn open(&mut self, loaded: &Arc<Loaded<D>>, lane: Lane) -> Verdict<Case<D>> {
        let mut case = self.case(loaded, lane, self.workspace)?;
        for (index, rows) in loaded.contents.hidden.iter().enumerate() {
            case.write(HiddenId(index), rows)?;
        }
        for (index, rows) in loaded.contents.operands.iter().enumerate() {
            self.write_operand(&mut case.buffers[OperandId(index)], rows)?;
        }
        // Other queues may read the buffers, so the uploads must have arrived.
        case.queue.finish()?;
        Ok(case)
    }

    pub fn write_operand(&mut self, to: &mut D::Operand, rows: &Table) -> Verdict {
        let span = self.span(rows.len());
        Ok(self.copier(to.size().1)?.write(to, rows, span)?)
    }

    /// The first `rows` of an operand. It is called between steps.
    pub fn read_operand(&mut self, from: &mut D::Operand, rows: usize) -> Verdict<Table> {
        let span = self.span(rows);
        Ok(self.copier(from.size().1)?.read(from, span)?)
    }

    /// A span of `rows` at the start of a request.
    pub fn span(&self, rows: usize) -> SpanSpec {
        SpanSpec { position: 0, rows, pages: (0..).take(self.pages_each()).collect(), output: true }
    }

    /// How many pages hold the longest request.
    pub fn pages_each(&self) -> usize {
        CONTEXT.div_ceil(self.page_size)
    }

    /// Shuffles a KV cache's pages, and deals them out to so many `requests`.
    pub fn deal_pages(&mut self, requests: usize) -> Vec<Vec<u32>> {
        let mut pages: Vec<u32> = (0..).take(requests * self.pages_each()).collect();
        (1..pages.len()).for_each(|last| pages.swap(last, self.rng.below(last + 1)));
        pages.chunks(self.pages_each()).map(<[u32]>::to_vec).collect()
    }

    fn load_draft(&mut self, draft: Draft) -> Verdict<Arc<Loaded<D>>> {
        let program = draft.build(self.device).map_err(Fault::skip_if_unsupported)?;
        draft.load(self.device, program).map_err(Fault::skip_if_unsupported)
    }

    fn case(&self, loaded: &Arc<Loaded<D>>, lane: Lane, workspace: Workspace) -> Verdict<Case<D>> {
        let (device, program) = (&*self.device, &loaded.program);
        let widest = program.widths().hidden.iter().max().unwrap_or(&1);
        Ok(Case {
            loaded: loaded.clone(),
            queue: device.queue(lane, program, &workspace)?,
            buffers: program.buffers(device, Rows::of(ROWS + 1))?,
            slot: device.pinned(Bytes::of(4 * SLOT_WORDS))?,
            rows_slot: device.pinned(Bytes::of(4 * (ROWS + 1) * widest))?,
        })
    }

    fn copier(&mut self, width: usize) -> Verdict<&mut OperandCopier<D>> {
        let copier = match self.copiers.remove(&width) {
            Some(copier) => copier,
            None => {
                let loaded = self.load_draft(operands::draft(width))?;
                let workspace = Workspace { rows: Rows::of(ROWS + 1), ..self.workspace };
                OperandCopier(self.case(&loaded, Lane::Read, workspace)?)
            }
        };
        Ok(self.copiers.entry(width).or_insert(copier))
    }
}

/// Judging. `what` names the operation in a fault.
impl<D: Device> Harness<'_, D> {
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

    /// [Judges](Self::judge) a step's rows, and checks that the later rows are as they were `before`.
    pub fn judge_step(&self, what: &str, tables: [&Table; 3], roundings: f64) -> Verdict {
        let [before, found, wanted] = tables;
        self.judge(what, found, wanted, roundings)?;
        require(!reference::differ_from(wanted.len(), before, found), || {
            format!("{what} wrote past {} rows", wanted.len())
        })
    }

    /// [Judges](Self::judge_step) a buffer of hidden states after a case's first step.
    pub fn judge_hidden(
        &self,
        what: &str,
        (case, id): (&mut Case<D>, HiddenId),
        wanted: impl IntoIterator<Item = Vec<f64>>,
        roundings: f64,
    ) -> Verdict {
        let (found, wanted) = (case.read(id)?, wanted.into_iter().collect());
        self.judge_step(what, [&case.loaded.contents[id], &found, &wanted], roundings)
    }

    /// [Judges](Self::judge_step) an operand after a case's first step.
    pub fn judge_operand(
        &mut self,
        what: &str,
        (case, id): (&mut Case<D>, OperandId),
        wanted: impl IntoIterator<Item = Vec<f64>>,
        roundings: f64,
    ) -> Verdict {
        let before = &case.loaded.contents[id];
        let found = self.read_operand(&mut case.buffers[id], before.len())?;
        self.judge_step(what, [before, &found, &wanted.into_iter().collect()], roundings)
    }
}
