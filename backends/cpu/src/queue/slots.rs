//! A queue's operations on the expert cache.
//!
//! The CPU has no separate link for copies: a fetch reads an expert from its checkpoint and packs
//! it into its slot, on the thread pool, before it returns.

use std::ops::Range;

use laneway_device::slots::{Placed, RowRoom, SlotQueue};
use laneway_device::{
    Batching, Buffers, Bytes, DeviceError, ExpertShape, Program, Result, RowBuffer, RowBuffers,
    Rows, check,
};

use super::CpuQueue;
use super::ops::{lacks, no_routes};
use crate::Cpu;
use crate::arena::ALIGNMENT;
use crate::grid::{Grid, Hidden, Operand};
use crate::ops::Routes;
use crate::slab::{Slab, Stored};

/// The extra state that a queue needs to run experts from the expert cache.
pub(crate) struct ExpertCacheState {
    shape: ExpertShape,
    /// The widths of the program's row buffers, which a read borrows from the cache.
    widths: Buffers<usize, usize>,
    batching: Batching,
    /// Holds an expert's bytes on their way from the checkpoint to a slot.
    buffer: Vec<u8>,
    /// For each expert layer, how many rows went to each expert.
    tallies: Vec<u32>,
    /// For each expert, whether it has rows in the current layer and has not run yet.
    pending: Vec<bool>,
}

impl ExpertCacheState {
    pub(crate) fn new(program: &Program, batching: &Batching) -> Result<Self> {
        let shape = program.experts().ok_or_else(no_routes)?;
        let tallies = vec![0; program.expert_layers() * shape.count];
        let (widths, batching) = (program.widths().clone(), batching.clone());
        Ok(Self { shape, widths, batching, buffer: Vec::new(), tallies, pending: Vec::new() })
    }

    /// Sorts the routes of all the step's `rows` by expert, and notes which experts must run.
    pub(super) fn expect(&mut self, routes: &mut Routes, rows: usize) {
        routes.list(0..rows);
        self.pending.clear();
        self.pending.extend(routes.counts().map(|rows| rows > 0));
    }
}

impl CpuQueue {
    /// The memory that [`borrow`](SlotQueue::borrow) needs in the borrowed expert slots.
    pub(crate) fn row_room(program: &Program, batching: &Batching) -> RowRoom {
        let Buffers { hidden, operands } = program.widths();
        let sizes = hidden.iter().copied().map(Grid::row_size);
        let per_row = sizes.chain(operands.iter().copied().map(Operand::row_size)).sum();
        // A `Grid` takes whole cache lines, so it needs no padding. Each operand also has scratch
        // memory for its rows rounded to integers, and that is padded to the next cache line.
        let fixed = operands.len() * ALIGNMENT;
        let mut room = RowRoom { per_row: Bytes::of(per_row), fixed: Bytes::of(fixed) };
        if let Some(routes) = program.experts().map(|shape| Routes::room(shape, batching)) {
            room.per_row += routes.per_row;
            room.fixed += routes.fixed;
        }
        room
    }

    pub(super) fn expert_cache(&mut self) -> Result<&mut ExpertCacheState> {
        self.expert_cache.as_mut().ok_or_else(no_expert_cache)
    }

    /// The step's height and routes. Fails unless its rows have been routed.
    fn routed(&mut self) -> Result<(usize, &mut Routes, &mut ExpertCacheState)> {
        let (rows, routes) = (self.step.routed_rows()?, self.routes.as_mut());
        let state = self.expert_cache.as_mut().ok_or_else(no_expert_cache)?;
        Ok((rows, routes.ok_or_else(no_routes)?, state))
    }
}

fn no_expert_cache() -> DeviceError {
    lacks("expert cache: it was not opened for one")
}

impl SlotQueue<Cpu> for CpuQueue {
    fn borrow(&mut self, slab: &Slab, slots: Range<u32>, rows: Rows) -> Result<RowBuffers<Cpu>> {
        self.repay();
        let (rows, heap) = (rows.get(), slab.vacate(slots)?);
        let ExpertCacheState { shape, widths, batching, .. } = self.expert_cache()?;
        let hidden = |&width| Grid::new(&heap, "hidden states", rows, width);
        let operand = |&width| Operand::new(&heap, "operands", rows, width);
        let buffers = Buffers {
            hidden: widths.hidden.iter().map(hidden).collect::<Result<_>>()?,
            operands: widths.operands.iter().map(operand).collect::<Result<_>>()?,
        };
        self.routes = Some(Routes::new(&heap, *shape, batching, rows, rows)?);
        Ok(buffers)
    }

    fn repay(&mut self) {
        (self.routes, self.step.routed) = (None, false);
    }

    fn fetch(&mut self, stored: &Stored, slab: &Slab, placed: Placed) -> Result<()> {
        let buffer = &mut self.expert_cache.as_mut().ok_or_else(no_expert_cache)?.buffer;
        slab.fetch(stored, placed, &self.machine.pool, buffer)
    }

    fn relocate(&mut self, slab: &Slab, from: u32, to: u32) -> Result<()> {
        slab.relocate(from, to)
    }

    fn settle(&mut self) -> Result<()> {
        Ok(())
    }

    fn tally(&mut self, layer: usize) -> Result<()> {
        let (_, routes, state) = self.routed()?;
        check::index("expert layer", layer, state.tallies.len() / state.shape.count)?;
        let tallies = state.tallies[layer * state.shape.count..].iter_mut();
        tallies.zip(routes.counts()).for_each(|(tally, rows)| *tally = rows as u32);
        Ok(())
    }

    fn tallies(&mut self) -> Result<&[u32]> {
        Ok(&self.expert_cache()?.tallies)
    }

    fn run(&mut self, x: &Operand, stored: &Stored, slab: &Slab, window: &[Placed]) -> Result<()> {
        let machine = self.machine.clone();
        let (rows, routes, state) = self.routed()?;
        let ExpertShape { count, width, inner, .. } = state.shape;
        check::buffer("the experts' input", x.size(), (rows, width))?;
        check::equal("the number of experts", stored.count(), count)?;
        let held = window.iter().map(|&it| slab.get(stored, it)).collect::<Result<Vec<_>>>()?;
        for held in &held {
            check::matrix("an expert's gate matrix", held.packed.gated.size, (inner, width))?;
        }
        let members = window.iter().zip(&held).map(|(it, held)| (it.expert, &held.packed, 0));
        let once = members.filter(|&(id, ..)| std::mem::take(&mut state.pending[id as usize]));
        machine.window(x, once, routes);
        Ok(())
    }

    fn combine(&mut self, scale: f32, sum: &mut Hidden) -> Result<()> {
        let machine = self.machine.clone();
        let (rows, routes, state) = self.routed()?;
        check::buffer("the experts' output", sum.size(), (rows, state.shape.width))?;
        if let Some(expert) = state.pending.iter().position(|&pending| pending) {
            return Err(DeviceError::BadArguments(format!("expert {expert} has not run")));
        }
        machine.combine(routes, scale, sum);
        Ok(())
    }
}
