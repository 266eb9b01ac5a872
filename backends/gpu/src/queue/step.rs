//! What the host knows of the step under way.
//!
//! Kernels follow the table and the ids without looking, so both are checked here first.

use laneway_device::{Batch, Pages, Result, Span, Target, Tokens, Workspace, check};
use laneway_kernels::PAGE;

use crate::require;

/// The sizes of a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    /// Its height.
    pub rows: usize,
    /// How many spans it has.
    pub spans: usize,
    /// How many of them want logits.
    pub outputs: usize,
    /// The highest page that it touches.
    pub last_page: usize,
    /// How many of its spans have one row.
    pub decodes: usize,
    /// The most pages that one of those attends to.
    pub decode_pages: usize,
}

/// Checks a queue's steps and uploads, for a cache whose pages hold 64 positions.
#[derive(Debug)]
pub struct Step {
    workspace: Workspace,
    sizes: Option<Sizes>,
    spans: Vec<Span>,
    table: Vec<u32>,
    /// Which words of the table have been uploaded, and how many have not.
    sent: Vec<bool>,
    unsent: usize,
    ids: Vec<Option<u32>>,
    /// Whether the queue holds this step's routes.
    pub(crate) routed: bool,
    /// How many logits the host has yet to take.
    pub logits: usize,
}

impl Step {
    /// Makes room for any step within `workspace`.
    pub fn new(workspace: Workspace) -> Self {
        Self {
            workspace,
            sizes: None,
            spans: Vec::with_capacity(workspace.spans),
            table: Vec::with_capacity(workspace.table_words),
            sent: Vec::with_capacity(workspace.table_words),
            unsent: 0,
            ids: Vec::with_capacity(workspace.rows.get()),
            routed: false,
            logits: 0,
        }
    }

    /// Starts a step, if it is within the workspace.
    pub fn begin(&mut self, batch: &Batch) -> Result<()> {
        self.end();
        let sizes = measure(batch, &self.workspace)?;
        self.spans.extend(batch.spans());
        self.table.extend(batch.table());
        self.sent.resize(self.table.len(), false);
        self.unsent = self.table.len();
        self.ids.resize(sizes.rows, None);
        self.sizes = Some(sizes);
        Ok(())
    }

    /// Forgets the step, and returns how many logits are left.
    pub fn end(&mut self) -> usize {
        self.spans.clear();
        self.table.clear();
        self.sent.clear();
        self.ids.clear();
        (self.sizes, self.routed) = (None, false);
        std::mem::take(&mut self.logits)
    }

    /// Calls `send` if `words` belong at `at` of `target`, and remembers that they went.
    pub fn upload(
        &mut self,
        words: &[u32],
        target: Target,
        at: usize,
        send: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let rows = self.sizes()?.rows;
        let place = at..at.saturating_add(words.len());
        if target == Target::Table {
            let same = self.table.get(place.clone()) == Some(words);
            require!(same, "the words uploaded to {place:?} are not those of the batch's table");
            send()?;
            self.unsent -= self.sent[place.clone()].iter().filter(|&&sent| !sent).count();
            self.sent[place].fill(true);
        } else {
            require!(target == Target::Ids, "a GPU has no buffer for {target:?}");
            require!(place.end <= rows, "ids {place:?} were uploaded for a step of {rows} rows");
            send()?;
            self.ids[place].iter_mut().zip(words).for_each(|(id, &word)| *id = Some(word));
        }
        Ok(())
    }

    /// Its sizes, if it has begun.
    pub fn sizes(&self) -> Result<Sizes> {
        require!(self.sizes.is_some(), "no step has begun");
        Ok(self.sizes.unwrap_or_default())
    }

    /// Its sizes, if the GPU has its whole table.
    pub fn with_table(&self) -> Result<Sizes> {
        let sizes = self.sizes()?;
        require!(self.unsent == 0, "{} words of the table have not been uploaded", self.unsent);
        Ok(sizes)
    }

    /// Has `choose` route that many rows, and remembers whether it did.
    pub fn route(&mut self, choose: impl FnOnce(usize) -> Result<()>) -> Result<()> {
        self.routed = false;
        choose(self.sizes()?.rows)?;
        self.routed = true;
        Ok(())
    }

    /// Its height, if the queue holds its routes.
    pub fn routed_rows(&self) -> Result<usize> {
        let rows = self.sizes()?.rows;
        require!(self.routed, "the step's rows have not been routed");
        Ok(rows)
    }

    /// Checks that each span lists pages as far as `length`, all among a cache's `pages`.
    pub fn reach(&self, length: Tokens, pages: Pages) -> Result<()> {
        let context = self.workspace.context;
        check::reach(&self.spans, &self.table, Tokens::of(PAGE), pages, length, context)
    }

    /// Its sizes, if the GPU has an id below `vocabulary` for each row.
    pub fn with_ids(&self, vocabulary: usize) -> Result<Sizes> {
        require!(!self.ids.contains(&None), "not every row's id has been uploaded");
        let id = self.ids.iter().flatten().max().map_or(0, |&id| id as usize);
        require!(id < vocabulary, "token id {id} is not among the {vocabulary} embeddings");
        self.sizes()
    }
}

fn measure(batch: &Batch, workspace: &Workspace) -> Result<Sizes> {
    check::batch(batch, workspace, Tokens::of(PAGE))?;
    let (rows, spans, outputs) = (batch.rows(), batch.spans().len(), batch.outputs());
    let mut sizes = Sizes { rows, spans, outputs, ..Sizes::default() };
    for span in batch.spans() {
        let needed = (span.position as usize + span.rows as usize).div_ceil(PAGE);
        let pages = &batch.table()[span.pages_at as usize..][..needed];
        sizes.last_page = pages.iter().fold(sizes.last_page, |last, &page| last.max(page as usize));
        if span.rows == 1 {
            sizes.decodes += 1;
            sizes.decode_pages = sizes.decode_pages.max(needed);
        }
    }
    Ok(sizes)
}

#[cfg(test)]
mod tests {
    use laneway_device::Rows;

    use super::*;

    /// Begins a step of spans given as position, rows and pages.
    fn begin(spans: &[(u32, u32, &[u32])]) -> Result<(Step, Batch)> {
        let mut batch = Batch::default();
        batch.reset(spans.len());
        for &(position, rows, pages) in spans {
            batch.push(position, rows, pages.iter().copied(), true);
        }
        let mut step =
            Step::new(Workspace { rows: Rows(8), spans: 2, context: Tokens(130), table_words: 16 });
        step.begin(&batch).map(|()| (step, batch))
    }

    #[test]
    fn a_mixed_step_is_measured() {
        let (step, _) = begin(&[(62, 3, &[4, 1, 99]), (128, 1, &[0, 7, 2])]).unwrap();
        let sizes =
            Sizes { rows: 4, spans: 2, outputs: 2, last_page: 7, decodes: 1, decode_pages: 3 };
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
        assert!(step.with_table().is_err() && step.with_ids(10).is_err());

        step.upload(&batch.table()[3..], Target::Table, 3, || Ok(())).unwrap();
        step.upload(&[0], Target::Ids, 1, || Ok(())).unwrap();
        assert!(step.with_table().is_ok() && step.with_ids(10).is_ok());
        assert!(step.with_ids(9).is_err());
        step.end();
        assert!(step.with_table().is_err());
    }
}
