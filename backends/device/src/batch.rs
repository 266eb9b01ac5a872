//! A step's batch: which request each row belongs to, and which pages hold that request's keys and
//! values.

use crate::PIECE_WORDS;

/// One request's consecutive rows in a step. The batch's table describes a span by these five
/// fields, as 32-bit words in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The batch's row at which the span starts.
    pub first_row: u32,
    /// How many rows the span has: at least 1.
    pub rows: u32,
    /// The position of the span's first row in its request.
    pub position: u32,
    /// The index in the batch's table at which the request's page list starts.
    pub pages_at: u32,
    /// Which row of the step's logits is computed from the span's last row, or [`Span::NO_OUTPUT`].
    pub output: u32,
}

impl Span {
    /// Marks a span that wants no logits.
    pub const NO_OUTPUT: u32 = u32::MAX;
}

/// The spans of one step, and the table that describes them to a device.
///
/// The table holds each span's words, then each span's page list.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    spans: Vec<Span>,
    table: Vec<u32>,
    outputs: u32,
}

impl Batch {
    /// Empties the batch, ready for exactly `spans` calls of [`push`](Self::push). It keeps its
    /// memory.
    pub fn reset(&mut self, spans: usize) {
        self.spans.clear();
        self.table.clear();
        self.table.resize(spans * PIECE_WORDS, 0);
        self.outputs = 0;
    }

    /// Adds a span of `rows` rows from `position` on, for the request that owns `pages`. `output`
    /// says whether the span wants logits.
    ///
    /// A span with no `pages` shares the page list of the next span that has one, so several spans
    /// of one request need to list its pages only once.
    pub fn push(
        &mut self,
        position: u32,
        rows: u32,
        pages: impl IntoIterator<Item = u32>,
        output: bool,
    ) {
        let span = Span {
            first_row: self.rows() as u32,
            rows,
            position,
            pages_at: self.table.len() as u32,
            output: if output { self.outputs } else { Span::NO_OUTPUT },
        };
        let words = [span.first_row, span.rows, span.position, span.pages_at, span.output];
        self.table[self.spans.len() * PIECE_WORDS..][..PIECE_WORDS].copy_from_slice(&words);
        self.table.extend(pages);
        self.spans.push(span);
        self.outputs += u32::from(output);
    }

    /// The spans, in the order of their rows.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The table that describes the spans and their page lists, as 32-bit words. A queue must be
    /// given it by [`upload`](crate::Queue::upload).
    pub fn table(&self) -> &[u32] {
        &self.table
    }

    /// The total number of rows in all spans.
    pub fn rows(&self) -> usize {
        self.spans.last().map_or(0, |span| (span.first_row + span.rows) as usize)
    }

    /// How many spans want logits.
    pub fn outputs(&self) -> usize {
        self.outputs as usize
    }
}
