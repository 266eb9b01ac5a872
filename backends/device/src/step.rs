//! Argument checks that depend on the current step. Every device's queue uses them.
//!
//! Kernels follow page lists, token ids and row counts without checking them. A program's shapes
//! were checked when it was built; everything else is checked here, before any kernel runs.

use std::ops::Range;

use crate::states::check_states;
use crate::{
    Batch, Buffers, CacheSize, DeviceError, KvCache, Op, Program, Result, RowBuffer, Span, Target,
    Tokens, WeightTables, Workspace, check,
};

/// The sizes of a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    /// How many rows the step has.
    pub rows: usize,
    /// How many spans the step has.
    pub spans: usize,
    /// How many of the spans want logits.
    pub outputs: usize,
    /// The highest page id in the KV cache that the step's causal attention touches.
    pub last_page: usize,
    /// How many of the spans have exactly one row.
    pub decodes: usize,
    /// The most pages that a span of one row attends to.
    pub decode_pages: usize,
    /// The most positions that a span reaches.
    pub longest: usize,
    /// Where the rows' [coordinates](Batch::set_coordinates) start in the table, if it has them.
    pub coordinates_at: Option<usize>,
    /// Where the spans' [states](Batch::set_states) start in the table, if it has them.
    pub states_at: Option<usize>,
    /// The highest id of a recurrent state that the step uses.
    pub last_state: usize,
}

/// What the host knows of a queue's current step. It allocates nothing after [`new`](Self::new).
#[derive(Debug)]
pub struct Step {
    program_id: u64,
    workspace: Workspace,
    page_size: Tokens,
    /// The sizes of the current step, or `None` between steps.
    sizes: Option<Sizes>,
    spans: Vec<Span>,
    table: Vec<u32>,
    /// Whether each word of the table has been uploaded. `unsent` counts those that have not.
    sent: Vec<bool>,
    unsent: usize,
    /// Each row's token id, once it has been uploaded.
    ids: Vec<Option<u32>>,
    /// Scratch memory for checking the step's states.
    written_states: Vec<u32>,
    /// Whether the queue holds routes for this step's rows. The queue sets it.
    pub routed: bool,
    /// How many logits are waiting for the host to take them. The queue sets it.
    pub logits: usize,
}

impl Step {
    /// Makes room for any step of `program` within `workspace`, on a device with pages of
    /// `page_size`.
    pub fn new(program: &Program, workspace: &Workspace, page_size: Tokens) -> Result<Self> {
        Ok(Self {
            program_id: program.id,
            workspace: *workspace,
            page_size,
            sizes: None,
            spans: check::reserved("a step's spans", workspace.spans)?,
            table: check::reserved("a step's table", workspace.table_words)?,
            sent: check::reserved("a step's table", workspace.table_words)?,
            unsent: 0,
            ids: check::reserved("token ids", workspace.rows.get())?,
            written_states: check::reserved("a step's states", workspace.table_words)?,
            routed: false,
            logits: 0,
        })
    }

    /// Starts a step, if it is within the workspace and each span lists enough pages.
    pub fn begin(&mut self, batch: &Batch) -> Result<()> {
        self.end();
        let mut sizes = self.measure(batch)?;
        if let Some(at) = sizes.states_at {
            let written = &mut self.written_states;
            sizes.last_state = check_states(batch.spans(), batch.table(), at, written)?;
        }
        self.spans.extend(batch.spans());
        self.table.extend(batch.table());
        self.sent.resize(self.table.len(), false);
        self.unsent = self.table.len();
        self.ids.resize(sizes.rows, None);
        self.sizes = Some(sizes);
        Ok(())
    }

    /// Forgets the step, and returns how many of its logits were waiting for the host to take them.
    pub fn end(&mut self) -> usize {
        self.spans.clear();
        self.table.clear();
        self.sent.clear();
        self.ids.clear();
        (self.sizes, self.routed) = (None, false);
        std::mem::take(&mut self.logits)
    }

    /// Checks the arguments of [`Queue::upload`](crate::Queue::upload), calls `send` to do the
    /// copy, and records that the device has those words.
    pub fn upload(
        &mut self,
        words: &[u32],
        target: Target,
        at: usize,
        send: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (rows, range) = (self.sizes()?.rows, at..at.saturating_add(words.len()));
        match target {
            Target::Table => {
                check::that(self.table.get(range.clone()) == Some(words), || {
                    format!("the words uploaded to {range:?} are not those of the batch's table")
                })?;
                send()?;
                self.unsent -= self.sent[range.clone()].iter().filter(|&&sent| !sent).count();
                self.sent[range].fill(true);
            }
            Target::Ids => {
                check::that(range.end <= rows, || {
                    format!("ids {range:?} were uploaded for a step of {rows} rows")
                })?;
                send()?;
                self.ids[range].iter_mut().zip(words).for_each(|(id, &word)| *id = Some(word));
            }
        }
        Ok(())
    }

    /// Checks the arguments of [`Queue::run`](crate::Queue::run), and returns the operations to
    /// run.
    ///
    /// After this, the operations need no further check. Every id names a loaded weight or a buffer
    /// of the right size. If an operation needs the table, the token ids or the KV cache, then the
    /// device has them, and they are in range.
    pub fn check<'p, V, M, E>(
        &self,
        program: &'p Program,
        sections: Range<usize>,
        weights: &WeightTables<V, M, E>,
        buffers: &Buffers<impl RowBuffer, impl RowBuffer>,
        cache: Option<&impl KvCache>,
    ) -> Result<&'p [Op]> {
        let (sizes, widths, ops) = (self.sizes()?, program.widths(), program.ops(sections)?);
        check::that(program.id == self.program_id, || {
            "the queue was opened for another program".into()
        })?;
        weights.check(program)?;
        hold_rows("a buffer of hidden states", &buffers.hidden, sizes.rows, &widths.hidden)?;
        hold_rows("a buffer of operands", &buffers.operands, sizes.rows, &widths.operands)?;

        let no_cache = || DeviceError::BadArguments("there is no KV cache".into());
        let cache_size = || cache.map(KvCache::size).ok_or_else(no_cache);
        for op in ops {
            match *op {
                Op::Embed { table, .. } => {
                    self.has_ids(program.declared.matrices[table.index()].0)?
                }
                Op::Logits { .. } | Op::BareLogits { .. } => self.has_table()?,
                Op::RopeAndCache { axes, kv_layer, .. } | Op::CacheIndex { axes, kv_layer, .. } => {
                    check::that(axes.is_none() || sizes.coordinates_at.is_some(), || {
                        "the batch has no coordinates".into()
                    })?;
                    self.has_pages(program, cache_size()?, kv_layer)?;
                }
                Op::Attention { kv_layer, .. } | Op::SparseAttention { kv_layer, .. } => {
                    self.has_pages(program, cache_size()?, kv_layer)?;
                    if let Op::Attention { length: Some(length), .. } = *op {
                        self.reaches(length, cache_size()?.pages.get())?;
                    }
                }
                Op::Convolve { .. } | Op::DeltaRule { .. } => {
                    let CacheSize { state_numbers, states, .. } = cache_size()?;
                    check::that(sizes.states_at.is_some(), || "the batch has no states".into())?;
                    check::equal("the size of a state", state_numbers, program.state_numbers())?;
                    check::index("state", sizes.last_state, states)?;
                    self.has_table()?;
                }
                _ => {}
            }
        }
        Ok(ops)
    }

    /// The step's sizes. Fails if no step has begun.
    pub fn sizes(&self) -> Result<Sizes> {
        self.sizes.ok_or_else(|| DeviceError::BadArguments("no step has begun".into()))
    }

    /// The step's spans.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The step's [table](Batch::table).
    pub fn table(&self) -> &[u32] {
        &self.table
    }

    /// The step's height. Fails unless its rows have been [routed](Self::routed).
    pub fn routed_rows(&self) -> Result<usize> {
        let rows = self.sizes()?.rows;
        check::that(self.routed, || "the step's rows have not been routed".into()).map(|()| rows)
    }

    fn has_table(&self) -> Result<()> {
        check::that(self.unsent == 0, || {
            format!("{} words of the table have not been uploaded", self.unsent)
        })
    }

    /// Checks that a cache of `size` suits `program`, and has `kv_layer` of the step's pages.
    fn has_pages(&self, program: &Program, size: CacheSize, kv_layer: usize) -> Result<()> {
        let found = (size.kv.heads, size.indexer);
        let wanted = (program.heads().unwrap_or_default(), program.indexer());
        check::that(found == wanted, || format!("the KV cache is for {found:?}, not {wanted:?}"))?;
        check::index("KV layer", kv_layer, size.kv.layers)?;
        check::index("page", self.sizes()?.last_page, size.pages.get())?;
        self.has_table()
    }

    fn has_ids(&self, vocabulary: usize) -> Result<()> {
        check::that(!self.ids.contains(&None), || "not every row's id has been uploaded".into())?;
        let highest = self.ids.iter().flatten().max().map_or(0, |&id| id as usize);
        check::index("token id", highest, vocabulary)
    }

    /// Checks that each span lists enough pages for `length` positions, and that those pages exist
    /// in a cache of `pages` pages.
    fn reaches(&self, length: Tokens, pages: usize) -> Result<()> {
        for (_, list) in page_lists(&self.spans, &self.table) {
            let list = self.pages_for(length.get(), list)?;
            list.iter().try_for_each(|&page| check::index("page", page as usize, pages))?;
        }
        Ok(())
    }

    /// The pages at the start of a span's `list` that hold its first `positions` positions. Fails
    /// if the list is too short, or the positions exceed the workspace's context.
    fn pages_for<'a>(&self, positions: usize, list: &'a [u32]) -> Result<&'a [u32]> {
        let (context, needed) = (self.workspace.context, positions.div_ceil(self.page_size.get()));
        check::that(positions <= context.get(), || {
            format!("a span reaches {positions} positions, past {context} of context")
        })?;
        check::that(list.len() >= needed, || {
            format!("a span lists {} pages and needs {needed}", list.len())
        })?;
        Ok(&list[..needed])
    }

    fn measure(&self, batch: &Batch) -> Result<Sizes> {
        let (rows, spans, outputs) = (batch.rows(), batch.spans().len(), batch.outputs());
        for (what, count, most) in [
            ("rows", rows, self.workspace.rows.get()),
            ("spans", spans, self.workspace.spans),
            ("words in its table", batch.table().len(), self.workspace.table_words),
        ] {
            check::that(count <= most, || {
                format!("the step has {count} {what}; the queue takes {most}")
            })?;
        }
        let Batch { coordinates_at, states_at, .. } = *batch;
        let mut sizes =
            Sizes { rows, spans, outputs, coordinates_at, states_at, ..Sizes::default() };
        for (span, list) in page_lists(batch.spans(), batch.table()) {
            check::that(span.rows > 0, || "a span has no rows".into())?;
            let positions = span.position as usize + span.rows as usize;
            let pages = self.pages_for(positions, list)?;
            sizes.longest = sizes.longest.max(positions);
            sizes.last_page = pages.iter().fold(sizes.last_page, |a, &b| a.max(b as usize));
            if span.rows == 1 {
                sizes.decodes += 1;
                sizes.decode_pages = sizes.decode_pages.max(pages.len());
            }
        }
        Ok(sizes)
    }
}

/// Each span, with its list of KV pages from `table`. Consecutive spans with the same `pages_at`
/// share a list.
fn page_lists<'a>(
    spans: &'a [Span],
    table: &'a [u32],
) -> impl Iterator<Item = (&'a Span, &'a [u32])> {
    spans.iter().enumerate().map(move |(index, span)| {
        let next = spans[index..].iter().find(|later| later.pages_at != span.pages_at);
        let end = next.map_or(table.len(), |next| next.pages_at as usize);
        (span, &table[span.pages_at as usize..end])
    })
}

/// Checks that there is one buffer for each of `widths`, and that each holds `rows` rows.
fn hold_rows(what: &str, buffers: &[impl RowBuffer], rows: usize, widths: &[usize]) -> Result<()> {
    check::equal("the number of row buffers of one kind", buffers.len(), widths.len())?;
    let mut sizes = buffers.iter().map(RowBuffer::size).zip(widths);
    sizes.try_for_each(|(size, &width)| check::buffer(what, size, (rows, width)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ProgramBuilder, Rows};

    /// Begins a step of spans given as position, rows and pages.
    fn begin(spans: &[(u32, u32, &[u32])]) -> Result<(Step, Batch)> {
        let mut batch = Batch::default();
        batch.reset(spans.len());
        for &(position, rows, pages) in spans {
            batch.push(position, rows, pages.iter().copied(), true);
        }
        let workspace =
            Workspace { rows: Rows(8), spans: 2, context: Tokens(130), table_words: 16 };
        let mut step = Step::new(&ProgramBuilder::default().build()?, &workspace, Tokens(64))?;
        step.begin(&batch).map(|()| (step, batch))
    }

    #[test]
    fn a_mixed_step_is_measured() {
        let (step, _) = begin(&[(62, 3, &[4, 1, 99]), (128, 1, &[0, 7, 2])]).unwrap();
        let sizes = Sizes {
            rows: 4,
            spans: 2,
            outputs: 2,
            last_page: 7,
            decodes: 1,
            decode_pages: 3,
            longest: 129,
            ..Sizes::default()
        };
        assert_eq!(step.sizes(), Ok(sizes));
    }

    #[test]
    fn kernels_wait_for_the_whole_table_and_for_known_ids() {
        let (mut step, batch) = begin(&[(0, 2, &[3])]).unwrap();
        let mut upload = |words, target, at| step.upload(words, target, at, || Ok(()));
        assert!(upload(&[4], Target::Table, 5).is_err());
        assert!(upload(&[1, 2, 3], Target::Ids, 0).is_err());
        for _ in 0..2 {
            upload(&batch.table()[..3], Target::Table, 0).unwrap();
            upload(&[9], Target::Ids, 0).unwrap();
        }
        assert!(step.has_table().is_err() && step.has_ids(10).is_err());

        step.upload(&batch.table()[3..], Target::Table, 3, || Ok(())).unwrap();
        step.upload(&[0], Target::Ids, 1, || Ok(())).unwrap();
        assert!(step.has_table().is_ok() && step.has_ids(10).is_ok());
        assert!(step.has_ids(9).is_err());
        step.end();
        assert!(step.sizes().is_err());
    }
}
