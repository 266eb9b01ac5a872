//! A queue's operations on the expert cache. Its link is the pool: a fetch packs an expert at once.

use std::ops::Range;

use laneway_device::slots::{Placed, RowBuffers, RowRoom, SlotQueue};
use laneway_device::{Batching, Bytes, DeviceError, Lane, Result, Rows, Shape, Workspace, check};

use super::{CpuQueue, no_experts};
use crate::Cpu;
use crate::arena::ALIGNMENT;
use crate::grid::{Grid, Hidden, Operand};
use crate::ops::Routes;
use crate::slab::{Slab, Stored};

pub(super) struct Link {
    batching: Batching,
    /// An expert on its way from the checkpoint to a slot.
    buffer: Vec<u8>,
    tallies: Vec<u32>,
    /// Whether each expert has rows that it has yet to run.
    pending: Vec<bool>,
}

impl Link {
    /// Readies the routes of a step of `rows` for windows.
    pub(super) fn expect(&mut self, routes: &mut Routes, rows: usize) {
        routes.list(0..rows);
        self.pending.clear();
        self.pending.extend(routes.counts().map(|rows| rows > 0));
    }
}

/// The widths of a step's normed rows, queries with keys and values, and attention's result.
fn operand_widths(shape: &Shape) -> [usize; 3] {
    [shape.width, shape.heads.qkv_width(), shape.heads.query_width()]
}

impl CpuQueue {
    pub(crate) fn with_link(
        cpu: &Cpu,
        lane: Lane,
        shape: &Shape,
        workspace: &Workspace,
    ) -> Result<Self> {
        let (experts, rows) = (shape.experts.ok_or_else(no_experts)?, workspace.rows.get());
        let routes = match lane {
            Lane::Read => None,
            Lane::Decode => {
                Some(Routes::new(&cpu.heap, (shape, experts), &cpu.batching, rows, rows)?)
            }
        };
        let (batching, tallies) = (cpu.batching.clone(), vec![0; shape.layers * experts.count]);
        let link = Some(Link { batching, buffer: Vec::new(), tallies, pending: Vec::new() });
        Ok(Self { routes, link, ..Self::without_routes(cpu, shape, workspace)? })
    }

    /// What [`borrow`](SlotQueue::borrow) carves.
    pub(crate) fn row_room(shape: &Shape, batching: &Batching) -> RowRoom {
        let operands: usize = operand_widths(shape).map(Operand::row_size).iter().sum();
        let mut room = RowRoom {
            per_row: Bytes::of(Grid::row_size(shape.width) + operands),
            fixed: Bytes::of(3 * ALIGNMENT),
        };
        if let Some(routes) = shape.experts.map(|it| Routes::room(shape, it, batching)) {
            room.per_row += routes.per_row;
            room.fixed += routes.fixed;
        }
        room
    }

    pub(super) fn link(&mut self) -> Result<&mut Link> {
        self.link.as_mut().ok_or_else(no_link)
    }

    fn routed(&mut self) -> Result<(&mut Routes, &mut Link)> {
        check::that(self.routed, || "this step's rows have not been routed".into())?;
        self.routes.as_mut().zip(self.link.as_mut()).ok_or_else(no_link)
    }
}

fn no_link() -> DeviceError {
    DeviceError::BadArguments("the queue was not opened for an expert cache".into())
}

impl SlotQueue<Cpu> for CpuQueue {
    fn borrow(&mut self, slab: &Slab, slots: Range<u32>, rows: Rows) -> Result<RowBuffers<Cpu>> {
        self.repay();
        let (shape, rows, heap) = (self.shape, rows.get(), slab.vacate(slots)?);
        let experts = shape.experts.ok_or_else(no_experts)?;
        let hidden = Hidden(Grid::new(&heap, "hidden states", rows, shape.width)?);
        let [normed, qkv, attended] =
            operand_widths(&shape).map(|width| Operand::new(&heap, "operands", rows, width));
        let buffers = RowBuffers { hidden, normed: normed?, qkv: qkv?, attended: attended? };
        let batching = &self.link()?.batching;
        self.routes = Some(Routes::new(&heap, (&shape, experts), batching, rows, rows)?);
        Ok(buffers)
    }

    fn repay(&mut self) {
        (self.routes, self.routed) = (None, false);
    }

    fn fetch(&mut self, stored: &Stored, slab: &Slab, placed: Placed) -> Result<()> {
        let buffer = &mut self.link.as_mut().ok_or_else(no_link)?.buffer;
        slab.fetch(stored, placed, &self.machine.pool, buffer)
    }

    fn relocate(&mut self, slab: &Slab, from: u32, to: u32) -> Result<()> {
        slab.relocate(from, to)
    }

    fn settle(&mut self) -> Result<()> {
        Ok(())
    }

    fn tally(&mut self, layer: usize) -> Result<()> {
        check::index("layer", layer, self.shape.layers)?;
        let (routes, link) = self.routed()?;
        let tallies = link.tallies[layer * routes.shape.count..].iter_mut();
        tallies.zip(routes.counts()).for_each(|(tally, rows)| *tally = rows as u32);
        Ok(())
    }

    fn tallies(&mut self) -> Result<&[u32]> {
        Ok(&self.link()?.tallies)
    }

    fn run(&mut self, x: &Operand, stored: &Stored, slab: &Slab, window: &[Placed]) -> Result<()> {
        let (Shape { width, inner, .. }, machine) = (self.shape, self.machine.clone());
        self.fits("the experts' input", &x.0, width)?;
        let (routes, link) = self.routed()?;
        check::equal("the number of experts", stored.0.count(), routes.shape.count)?;
        let held = window.iter().map(|&it| slab.get(stored, it)).collect::<Result<Vec<_>>>()?;
        for held in &held {
            check::matrix("an expert's gate matrix", held.packed.gated.0.size, (inner, width))?;
        }
        let members = window.iter().zip(&held).map(|(it, held)| (it.expert, &held.packed, 0));
        let once = members.filter(|&(id, ..)| std::mem::take(&mut link.pending[id as usize]));
        machine.window(x, once, routes);
        Ok(())
    }

    fn combine(&mut self, scale: f32, sum: &mut Hidden) -> Result<()> {
        self.fits("the experts' output", &sum.0, self.shape.width)?;
        let machine = self.machine.clone();
        let (routes, link) = self.routed()?;
        if let Some(expert) = link.pending.iter().position(|&pending| pending) {
            return Err(DeviceError::BadArguments(format!("expert {expert} has not run")));
        }
        machine.combine(routes, scale, sum);
        Ok(())
    }
}
