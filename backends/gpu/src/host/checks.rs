//! The checks on each operation's arguments, which end in the addresses for its kernel.

use std::ops::Range;

use laneway_device::{Bytes, Result, Shape, Tokens, check};

use super::{Cache, Grid, Hidden, Matrix, Memory, Operand, Sizes, Step, Vector};
use crate::require;

/// What a queue knows that its operations' arguments must fit.
///
/// Each method is named after the [`Queue`](laneway_device::Queue)'s that it checks, and returns
/// addresses in the order of its own arguments. They are on this device, and hold all that the
/// operation touches.
#[derive(Debug)]
pub struct Checks<'a, M: Memory> {
    /// The queue's device.
    pub context: &'a M::Context,
    /// Its step under way.
    pub step: &'a Step,
    /// Its model.
    pub shape: &'a Shape,
}

/// The arguments of an operation that goes row by row.
#[derive(Debug)]
pub struct RowWise<M: Memory, const N: usize> {
    /// The step's height.
    pub rows: usize,
    /// The numbers in a row.
    pub width: usize,
    /// Its buffers and weights.
    pub at: [M::Address; N],
}

/// The arguments of an operation that follows the step's table, all of which the device has.
#[derive(Debug)]
pub struct Attending<M: Memory> {
    /// The step's sizes.
    pub sizes: Sizes,
    /// The queries, keys and values.
    pub qkv: M::Address,
    /// The layer's cache, which holds every page that is reached.
    pub cache: M::Address,
    /// Rope's frequencies, or attention's result.
    pub other: M::Address,
}

impl<M: Memory> Checks<'_, M> {
    /// The address of `grid`, if it holds the step's rows at this `width`.
    pub fn rows_of<const SIZE: usize>(
        &self,
        grid: &Grid<SIZE, M>,
        width: usize,
    ) -> Result<M::Address> {
        grid.holding(self.context, self.step.sizes()?.rows, width)
    }

    fn row_wise<const N: usize>(&self, width: usize, at: [M::Address; N]) -> Result<RowWise<M, N>> {
        Ok(RowWise { rows: self.step.sizes()?.rows, width, at })
    }

    /// For `upload_rows` and `download_rows`, through a `slot` of that size. The address is that of
    /// row `at`.
    pub fn moved_rows(
        &self,
        slot: Bytes,
        values: &[f32],
        hidden: &Hidden<M>,
        at: usize,
    ) -> Result<M::Address> {
        check::upload_rows(values, slot, hidden.size(), at)?;
        hidden.row(self.context, at)
    }

    /// For `upload_pixels`, through a `slot` of that size.
    pub fn pixels(&self, slot: Bytes, bytes: &[u8], out: &Operand<M>) -> Result<RowWise<M, 1>> {
        check::upload_pixels(bytes, slot, self.step.sizes()?.rows, out.size())?;
        self.row_wise(out.width, [self.rows_of(out, out.width)?])
    }

    /// For `embed`. The device has an id for each row, and the table a row for each id.
    pub fn embed(&self, table: &Matrix<M>, out: &Hidden<M>) -> Result<RowWise<M, 2>> {
        self.step.with_ids(table.outputs)?;
        self.row_wise(table.inputs, [table.on(self.context)?, self.rows_of(out, table.inputs)?])
    }

    /// For `copy`: its source, its target and how many numbers lie in those rows, padding included.
    pub fn copy(
        &self,
        from: &Hidden<M>,
        rows: Range<usize>,
        to: &Hidden<M>,
        at: usize,
    ) -> Result<(M::Address, M::Address, usize)> {
        check::copy(from.size(), &rows, to.size(), at)?;
        let count = rows.len() * M::stride(from.width);
        Ok((from.row(self.context, rows.start)?, to.row(self.context, at)?, count))
    }

    /// For `norm`, and for all of `layer_norm` but its [biases](Self::biases).
    pub fn norm(
        &self,
        x: &Hidden<M>,
        gains: &Vector<M>,
        out: &Operand<M>,
    ) -> Result<RowWise<M, 3>> {
        let (width, gains) = (x.width, gains.holding(self.context, "gains", x.width)?);
        self.row_wise(width, [self.rows_of(x, width)?, gains, self.rows_of(out, width)?])
    }

    /// The address of one bias for each of `width` columns.
    pub fn biases(&self, bias: &Vector<M>, width: usize) -> Result<M::Address> {
        bias.holding(self.context, "biases", width)
    }

    /// For `norm_heads`.
    pub fn norm_heads(
        &self,
        qkv: &Operand<M>,
        query_gains: &Vector<M>,
        key_gains: &Vector<M>,
    ) -> Result<RowWise<M, 3>> {
        let (size, width) = (self.shape.heads.size, self.shape.heads.qkv_width());
        let queries = query_gains.holding(self.context, "gains for queries", size)?;
        let keys = key_gains.holding(self.context, "gains for keys", size)?;
        self.row_wise(width, [self.rows_of(qkv, width)?, queries, keys])
    }

    /// For `bias` and `bias_add`.
    pub fn bias<const SIZE: usize>(
        &self,
        x: &Grid<SIZE, M>,
        bias: &Vector<M>,
    ) -> Result<RowWise<M, 2>> {
        self.row_wise(x.width, [self.rows_of(x, x.width)?, self.biases(bias, x.width)?])
    }

    /// For `rope_and_cache`.
    pub fn rope(
        &self,
        qkv: &Operand<M>,
        frequencies: &Vector<M>,
        cache: &Cache<M>,
        layer: usize,
    ) -> Result<Attending<M>> {
        let half = self.shape.heads.size / 2;
        self.paged(qkv, cache, layer, frequencies.holding(self.context, "frequencies", half)?)
    }

    /// For `attention`, and with a `length` for `full_attention`.
    pub fn attention(
        &self,
        qkv: &Operand<M>,
        (cache, layer): (&Cache<M>, usize),
        scale: f32,
        length: Option<Tokens>,
        out: &Operand<M>,
    ) -> Result<Attending<M>> {
        require!(scale > 0.0, "attention's scale is {scale}, and must be positive");
        length.map_or(Ok(()), |length| self.step.reach(length, cache.pages))?;
        self.paged(qkv, cache, layer, self.rows_of(out, self.shape.heads.query_width())?)
    }

    fn paged(
        &self,
        qkv: &Operand<M>,
        cache: &Cache<M>,
        layer: usize,
        other: M::Address,
    ) -> Result<Attending<M>> {
        let (sizes, heads) = (self.step.with_table()?, self.shape.heads);
        let cache = cache.layer(self.context, layer, heads, sizes.last_page)?;
        Ok(Attending { sizes, qkv: self.rows_of(qkv, heads.qkv_width())?, cache, other })
    }

    /// For `logits`: the step's sizes, `x` and `gains`. The device has the whole table.
    pub fn logits(
        &self,
        x: &Hidden<M>,
        gains: &Vector<M>,
        head: &Matrix<M>,
    ) -> Result<(Sizes, M::Address, M::Address)> {
        let (sizes, Shape { width, vocabulary, .. }) = (self.step.with_table()?, *self.shape);
        check::matrix("the head", head.size(), (vocabulary, width))?;
        Ok((sizes, self.rows_of(x, width)?, gains.holding(self.context, "gains", width)?))
    }
}
