//! What every check starts from: a device, seeded inputs for it, and a judge of its outputs.
//!
//! A check declares seeded buffers and weights, [loads](Harness::load) a program over them, runs
//! it, and has the harness compare a buffer with the float64 reference.

use std::collections::HashMap;
use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use super::Shape;
use super::case::{Case, Load, Loaded, SLOT_WORDS, SpanSpec};
use super::outcome::{Fault, Verdict, require};
use super::reference::{self, Table};
use super::seeded::{Matrix, Rng};
use crate::{
    Axes, Buffers, Bytes, COORDINATE_WORDS, Device, Dtype, ExpertShape, ExpertsId, GatedId,
    HiddenId, Lane, MatrixId, Op, OperandId, PIECE_WORDS, Pages, ProgramBuilder, Queue, RowBuffer,
    Rows, SNAPSHOT_WORDS, STATE_WORDS, Tokens, VectorId, Weights, Workspace,
};

/// The most rows in a step. Buffers have one more, which no operation may touch.
pub const ROWS: usize = 300;
/// The most spans in a step.
pub const SPANS: usize = 8;
/// The most positions in a request.
pub const CONTEXT: usize = 320;
/// How many recurrent states a cache has, if its program uses any.
pub const STATES: usize = 12;
/// The error that is allowed for one rounding to bf16. It is relative to the size of the wanted
/// number plus the root mean square of its row.
const ROUNDING: f64 = 1.0 / 256.0;
/// The error that is allowed for results that stay in f32, as a share of [`ROUNDING`], the error
/// allowed for one rounding to bf16.
pub const F32: f64 = 0.01;

/// The id of a row buffer of either kind.
#[derive(derive_more::From)]
pub enum BufferId {
    Hidden(HiddenId),
    Operand(OperandId),
}

pub struct Harness<'a, D: Device> {
    pub device: &'a mut D,
    pub shape: Shape,
    /// Whether the device has already accepted the shape's sizes, so that it may only refuse operations.
    pub sizes_are_taken: bool,
    pub page_size: usize,
    pub workspace: Workspace,
    pub rng: Rng,
    /// The dtypes that randomly generated weight matrices may have.
    pub dtypes: Vec<Dtype>,
    /// The extra error that every result is allowed beyond its operation's own allowance, counted
    /// in roundings to bf16.
    pub slack: f64,
    /// An absolute error below this is always accepted.
    pub negligible: f64,
    /// The program that is being built. [`load`](Self::load) takes it, together with `contents` and
    /// `loads`.
    pub builder: ProgramBuilder,
    /// The initial contents of the buffers of the program that is being built.
    pub contents: Buffers<Table, Table>,
    loads: Vec<Load<D>>,
    /// The [copier](Self::copy_operand) for each width of operand that has been used.
    copiers: HashMap<usize, Case<D>>,
}

/// These methods add random buffers and weights to the program that the harness is building, and
/// return their ids and numbers.
impl<D: Device> Harness<'_, D> {
    pub fn hidden(&mut self, width: usize) -> (HiddenId, Table) {
        let numbers = reference::table(&self.rng.numbers((ROWS + 1) * width, 1.0), width);
        self.contents.hidden.push(numbers.clone());
        (self.builder.hidden(width), numbers)
    }

    /// Declares an operand, and returns its first `rows` rows, which are the inputs of a step.
    pub fn operand(&mut self, rows: usize, width: usize) -> (OperandId, Table) {
        let numbers = self.operand_rows(width);
        self.contents.operands.push(numbers.clone());
        (self.builder.operand(width), numbers[..rows].to_vec())
    }

    /// Numbers that bf16 holds exactly, for every row of an operand.
    pub fn operand_rows(&mut self, width: usize) -> Table {
        let numbers = self.rng.numbers((ROWS + 1) * width, 1.0);
        reference::table(&numbers, width).iter().map(|row| reference::rounded(row)).collect()
    }

    pub fn vector(&mut self, len: usize, spread: f32) -> (VectorId, Vec<f32>) {
        let numbers = self.rng.numbers(len, spread);
        (self.vector_of(numbers.clone()), numbers)
    }

    pub fn vector_of(&mut self, numbers: Vec<f32>) -> VectorId {
        let id = self.builder.vector(numbers.len());
        self.loads.push(Box::new(move |device, all| all.load_vector(device, id, &numbers)));
        id
    }

    pub fn matrix(&mut self, rows: usize, columns: usize) -> (MatrixId, Rc<Matrix>) {
        let matrix = self.seeded(rows, columns);
        (self.matrix_of(vec![matrix.clone()]), matrix)
    }

    /// The matrix whose rows are those of `stack`, one after another.
    pub fn matrix_of(&mut self, stack: Vec<Rc<Matrix>>) -> MatrixId {
        let size = (stack.iter().map(|it| it.size.0).sum(), stack[0].size.1);
        let id = self.builder.matrix(size);
        self.loads.push(Box::new(move |device, all| {
            all.load_matrix(device, id, &stack.iter().map(|it| it.tensor()).collect::<Vec<_>>())
        }));
        id
    }

    pub fn gated(&mut self, inner: usize, width: usize) -> (GatedId, [Rc<Matrix>; 2]) {
        let pair = [(); 2].map(|()| self.seeded(inner, width));
        let (id, [gate, up]) = (self.builder.gated((inner, width)), pair.clone());
        self.loads
            .push(Box::new(move |it, all| all.load_gated(it, id, gate.tensor(), up.tensor())));
        (id, pair)
    }

    pub fn experts(&mut self, shape: ExpertShape) -> (ExpertsId, Vec<[Rc<Matrix>; 3]>) {
        let ExpertShape { count, width, inner, .. } = shape;
        let sizes = [(inner, width), (inner, width), (width, inner)];
        let all: Vec<_> = (0..count).map(|_| sizes.map(|it| self.seeded(it.0, it.1))).collect();
        let (id, copy) = (self.builder.experts(shape), all.clone());
        self.loads.push(Box::new(move |device, weights| {
            let tensors = copy.iter().map(|expert| expert.each_ref().map(|it| it.tensor()));
            weights.load_experts(device, id, &tensors.collect::<Vec<_>>())
        }));
        (id, all)
    }

    /// A matrix in one of the harness's dtypes, which is not part of any program yet.
    pub fn seeded(&mut self, rows: usize, columns: usize) -> Rc<Matrix> {
        let dtype = self.dtypes[self.rng.below(self.dtypes.len())];
        Rc::new(Matrix::seeded(&mut self.rng, dtype, (rows, columns), !self.device.rounds(dtype)))
    }

    /// Random token ids.
    pub fn ids(&mut self, count: usize) -> Vec<u32> {
        (0..count).map(|_| self.rng.below(self.shape.vocabulary) as u32).collect()
    }
}

/// These methods load the program that has been built so far on the device, and run it.
impl<'a, D: Device> Harness<'a, D> {
    pub fn new(device: &'a mut D, shape: &Shape) -> Self {
        let page_size = device.info().page_size.get();
        let span_words = PIECE_WORDS + STATE_WORDS + SNAPSHOT_WORDS + CONTEXT.div_ceil(page_size);
        let workspace = Workspace {
            rows: Rows::of(ROWS),
            spans: SPANS,
            context: Tokens::of(CONTEXT),
            table_words: SPANS * span_words + ROWS * COORDINATE_WORDS,
        };
        Self {
            device,
            shape: *shape,
            sizes_are_taken: true,
            page_size,
            workspace,
            rng: Rng(1),
            dtypes: vec![Dtype::Bf16, Dtype::F16, Dtype::F32],
            slack: 0.0,
            negligible: 0.0,
            builder: ProgramBuilder::default(),
            contents: Buffers::default(),
            loads: Vec::new(),
            copiers: HashMap::new(),
        }
    }

    /// Runs `check` in steps of many heights.
    pub fn each_height(&mut self, check: fn(&mut Self, usize) -> Verdict) -> Verdict {
        [1, 2, 3, 4, 5, 6, 7, 17, 65, ROWS].into_iter().try_for_each(|rows| check(self, rows))
    }

    /// Loads the program that has been built in `builder`, and opens it for the read lane. If the
    /// device refuses the program, the check is skipped.
    pub fn load(&mut self) -> Verdict<Case<D>> {
        self.load_for(1)
    }

    /// Like [`load`](Self::load), with pages in the KV cache for so many `requests`.
    pub fn load_for(&mut self, requests: usize) -> Verdict<Case<D>> {
        let loaded = self.load_draft(requests)?;
        self.open(&loaded, Lane::Read)
    }

    /// Adds `op` as the only operation of the program that is being built, loads that program, and
    /// runs it in a step of `rows` rows.
    pub fn run(&mut self, rows: usize, op: Op) -> Verdict<Case<D>> {
        let (section, mut case) = (self.builder.section([op]), self.load()?);
        let logits = case.step(&[self.span(rows)], section)?;
        require(logits.is_empty(), || "`finish` gave logits that nobody asked for".into())?;
        Ok(case)
    }

    /// Opens a queue for `lane`, with row buffers of its own that are filled from
    /// `loaded.contents`.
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

    /// Overwrites the first rows of `to` with `rows`, whose numbers bf16 must hold exactly.
    pub fn write_operand(&mut self, to: &mut D::Operand, rows: &Table) -> Verdict {
        self.copy_operand(to, rows, 0).map(drop)
    }

    /// Fills one of a case's operands with new numbers, and returns them.
    pub fn reseed(&mut self, case: &mut Case<D>, id: OperandId) -> Verdict<Table> {
        let numbers = self.operand_rows(case.loaded.program.widths()[id]);
        self.write_operand(&mut case.buffers[id], &numbers).map(|()| numbers)
    }

    /// Downloads a whole operand. Call it between steps.
    pub fn read_operand(&mut self, from: &mut D::Operand) -> Verdict<Table> {
        let (rows, width) = from.size();
        Ok(self.copy_operand(from, &vec![vec![0.0; width]; rows], 1)?.read(HiddenId(0))?)
    }

    /// A span of `rows` at the start of a request.
    pub fn span(&self, rows: usize) -> SpanSpec {
        SpanSpec::new(0, rows, &Vec::from_iter(0..self.pages_each() as u32))
    }

    /// Gives `span` random coordinates, if rope has `axes`.
    pub fn placed(&mut self, span: SpanSpec, axes: Option<Axes>) -> SpanSpec {
        let row = |_| [(); 3].map(|()| self.rng.below(CONTEXT) as u32);
        SpanSpec { coordinates: axes.map(|_| (0..span.rows).map(row).collect()), ..span }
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

    fn load_draft(&mut self, requests: usize) -> Verdict<Arc<Loaded<D>>> {
        let (program, contents) =
            (mem::take(&mut self.builder).build()?, mem::take(&mut self.contents));
        let (mut weights, loads) = (Weights::<D>::new(&program), mem::take(&mut self.loads));
        let may_refuse = |error: &_| !self.sizes_are_taken || program.is_refused_by(error);
        self.device.prepare(&program).map_err(|error| match may_refuse(&error) {
            true => Fault::skip_if_unsupported(error),
            false => error.into(),
        })?;
        loads.into_iter().try_for_each(|load| load(self.device, &mut weights))?;
        let pages = program.kv().map_or(Pages(0), |_| Pages::of(requests * self.pages_each()));
        let size = program.cache_size(pages, if program.state_numbers() > 0 { STATES } else { 0 });
        let cache =
            (size.kv.layers > 0 || size.states > 0).then(|| self.device.cache(size)).transpose()?;
        Ok(Arc::new(Loaded { program, weights, cache, contents }))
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
            beside: false,
        })
    }

    /// A queue can't upload or download an operand, so a small program, the copier, moves its
    /// numbers exactly to or from a buffer of hidden states. Section 0 copies the hidden states to
    /// the operand, with a norm whose huge epsilon and gains cancel out. Section 1 adds the operand
    /// to the hidden states, by multiplying it by the identity matrix. That is slow for a wide
    /// operand, which uses [`Op::Add`] instead if the device has it.
    ///
    /// This method fills the hidden states with `rows`, runs `section`, and returns the copier. It
    /// may load the copier through the draft, so the draft must be empty.
    fn copy_operand(
        &mut self,
        operand: &mut D::Operand,
        rows: &Table,
        section: usize,
    ) -> Verdict<&mut Case<D>> {
        let (width, span) = (operand.size().1, self.span(rows.len()));
        if !self.copiers.contains_key(&width) {
            let quick = (width > 512).then(|| self.load_copier(width, true).ok()).flatten();
            let loaded = quick.map_or_else(|| self.load_copier(width, false), Ok)?;
            let rows = Rows::of(ROWS + 1);
            let case = self.case(&loaded, Lane::Read, Workspace { rows, ..self.workspace })?;
            self.copiers.insert(width, case);
        }
        let case = self.copiers.get_mut(&width).expect("it was just inserted");
        case.write(HiddenId(0), rows)?;
        mem::swap(operand, &mut case.buffers[OperandId(0)]);
        let ran = case.step(&[span], section);
        mem::swap(operand, &mut case.buffers[OperandId(0)]);
        Ok(ran.map(|_| case)?)
    }

    fn load_copier(&mut self, width: usize, with_add: bool) -> Verdict<Arc<Loaded<D>>> {
        let (sum, x, gain) =
            (self.builder.hidden(width), self.builder.operand(width), (1 << 30) as f32);
        let gains = self.vector_of(vec![gain; width]);
        self.builder.section([Op::Norm { x: sum, gains, epsilon: gain * gain, out: x }]);
        let add = if with_add {
            Op::Add { x, sum }
        } else {
            let weights = self.matrix_of(vec![Rc::new(Matrix::identity(width))]);
            Op::MatmulAdd { x, weights, scale: 1.0, sum }
        };
        self.builder.section([add]);
        self.load_draft(0)
    }
}

/// These methods compare a device's results with the reference. `what` names the operation in a
/// fault's message.
impl<D: Device> Harness<'_, D> {
    /// Checks that the first rows of `found` match `wanted`. The error allowed is that of
    /// `roundings` roundings to bf16, plus the harness's `slack`.
    pub fn judge(&self, what: &str, found: &Table, wanted: &Table, roundings: f64) -> Verdict {
        let rows = wanted.len();
        require(found.len() >= rows, || format!("{what} gave {} rows, not {rows}", found.len()))?;
        let share = (roundings + self.slack) * ROUNDING;
        match reference::first_error(found, wanted, share, self.negligible) {
            None => Ok(()),
            Some((row, column)) => Err(Fault::Wrong(format!(
                "{what} gave {}, not {}, in column {column} of row {row} of {rows}",
                found[row][column], wanted[row][column],
            ))),
        }
    }

    /// [Judges](Self::judge) whether the rows that a step wrote are close enough to those `wanted`,
    /// and checks that the buffer's later rows are as they were `before`.
    pub fn judge_step(&self, what: &str, tables: [&Table; 3], roundings: f64) -> Verdict {
        let [before, found, wanted] = tables;
        self.judge(what, found, wanted, roundings)?;
        require(!reference::differ_from(wanted.len(), before, found), || {
            format!("{what} wrote past {} rows", wanted.len())
        })
    }

    /// Checks a buffer against `wanted` after a case's first step, as
    /// [`judge_step`](Self::judge_step) does.
    pub fn judge_buffer(
        &mut self,
        what: &str,
        (mut case, id): (Case<D>, impl Into<BufferId>),
        wanted: impl IntoIterator<Item = Vec<f64>>,
        roundings: f64,
    ) -> Verdict {
        let (found, before) = match id.into() {
            BufferId::Hidden(id) => (case.read(id)?, &case.loaded.contents[id]),
            BufferId::Operand(id) => {
                (self.read_operand(&mut case.buffers[id])?, &case.loaded.contents[id])
            }
        };
        self.judge_step(what, [before, &found, &wanted.into_iter().collect()], roundings)
    }

    /// Like [`judge_buffer`](Self::judge_buffer), for an operand in which some rows are far larger than
    /// others. Each row's allowance depends on that row alone.
    pub fn judge_rows_apart(
        &mut self,
        what: &str,
        (mut case, id): (Case<D>, OperandId),
        wanted: Table,
        roundings: f64,
    ) -> Verdict {
        let found = self.read_operand(&mut case.buffers[id])?;
        for (row, (found, wanted)) in found.iter().zip(&wanted).enumerate() {
            self.judge(
                &format!("{what}, in row {row},"),
                &vec![found.clone()],
                &vec![wanted.clone()],
                roundings,
            )?;
        }
        self.judge_step(what, [&case.loaded.contents[id], &found, &wanted], roundings)
    }
}
