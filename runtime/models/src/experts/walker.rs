//! Gets one lane's experts to its rows, and its buffers from the cache.

use std::iter;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use laneway_core::{Lane, Rows, Staging};
use laneway_device::slots::{Placed, RowBuffers, SlotQueue};
use laneway_device::{Device, Result, check};
use laneway_offload::ring::Walk;

use super::ExpertCache;
use super::itinerary::Itinerary;
use super::misses::Misses;
use super::staging::Room;

/// What the cache must know of a step.
#[derive(Clone, Debug)]
pub(crate) struct Pass {
    pub(crate) rows: Rows,
    /// Counted from the stage's first.
    pub(crate) layers: Range<u32>,
    /// The slots that a read borrows, if a scheduler has said. Otherwise it takes what it needs.
    pub(crate) loan: Option<u32>,
    pub(crate) staging: Option<Staging>,
}

impl Pass {
    /// A step through all of so many `layers`, outside any engine.
    pub(crate) fn whole(rows: Rows, layers: usize) -> Self {
        Self { rows, layers: 0..layers as u32, loan: None, staging: None }
    }
}

pub(crate) struct Walker<D: Device> {
    cache: Arc<ExpertCache<D>>,
    lane: Lane,
    loan: Option<Loan>,
    way: Way,
    /// The step's layers whose tallies are to be learnt from at its fence.
    unlearnt: Vec<u32>,
    /// Set if the host's cores take a share of its absent experts.
    misses: Option<Misses>,
}

struct Loan {
    slots: Range<u32>,
    /// The height of the buffers that lie in them, before any room.
    rows: Rows,
    room: Option<Room>,
}

/// How the current step comes by its experts.
enum Way {
    Routed,
    StreamAll(Itinerary),
    /// From the room, where these layers' are to stay after the fence.
    ByLayers(Range<u32>),
}

impl<D: Device> Walker<D> {
    pub(crate) fn new(cache: Arc<ExpertCache<D>>, lane: Lane) -> Self {
        let upload = cache.budget.slot_size.0 as f64 / cache.budget.link_rate;
        let misses = (lane == Lane::Decode && cache.runs_on_host()).then(|| Misses::new(upload));
        Self { cache, lane, loan: None, way: Way::Routed, unlearnt: Vec::new(), misses }
    }

    /// Sees that a read has `buffers` for `pass`. Any that it has already and that will do, it keeps
    /// with their contents.
    pub(crate) fn borrow(
        &mut self,
        queue: &mut dyn SlotQueue<D>,
        buffers: &mut Option<RowBuffers<D>>,
        pass: &Pass,
    ) -> Result<()> {
        if self.lane == Lane::Decode {
            return Ok(());
        }
        let (cache, lending) = (self.cache.clone(), self.cache.lending());
        let room = pass.staging.map_or(0, |_| lending.room());
        let needed = lending.loan(pass.rows).saturating_add(room);
        let (slots, cap) = (pass.loan.unwrap_or(needed), lending.cap());
        check::that((needed..=cap).contains(&slots), || {
            format!("a read of {} borrows {slots} slots, not from {needed} to {cap}", pass.rows)
        })?;

        let will_do =
            |loan: &Loan| (loan.slots.len() as u32, loan.room.is_some()) == (slots, room > 0);
        if !self.loan.as_ref().is_some_and(will_do) {
            self.repay(queue, buffers)?;
        }
        let loan = match &mut self.loan {
            Some(loan) => loan,
            none => {
                let slots = cache.lend(queue, slots)?;
                let room = pass.staging.map(|_| Room::new(slots.end - room..slots.end));
                none.insert(Loan { slots, rows: Rows::ZERO, room })
            }
        };
        if loan.rows < pass.rows {
            *buffers = None;
            let slots = loan.slots.start..loan.slots.end - room;
            *buffers = Some(queue.borrow(&cache.slab, slots, pass.rows)?);
            loan.rows = pass.rows;
        }
        Ok(())
    }

    /// Chooses a step's way, and starts the uploads that need no routes.
    pub(crate) fn begin(&mut self, queue: &mut dyn SlotQueue<D>, pass: &Pass) -> Result<()> {
        let (cache, lane, first) = (&*self.cache, self.lane, pass.layers.start);
        self.way = if let Some(staging) = pass.staging {
            Way::ByLayers(first + u32::from(staging.ends_layer)..first + 2)
        } else if lane == Lane::Read && pass.rows >= cache.stream_all_from {
            let cached = pass.layers.clone().flat_map(|it| cache.pin_layer(lane, it)).collect();
            // The routes aren't known yet, and any expert may have rows.
            let mut walk =
                Itinerary::new(cache, lane, Walk::StreamAll, first, cached, iter::repeat(1));
            walk.upload(cache, queue)?;
            Way::StreamAll(walk)
        } else {
            Way::Routed
        };
        Ok(())
    }

    /// Runs the experts of `layer` on `x`, whose rows have just been routed.
    pub(crate) fn layer(
        &mut self,
        queue: &mut dyn SlotQueue<D>,
        layer: u32,
        x: &D::Operand,
    ) -> Result<()> {
        match self.misses {
            Some(_) => queue.offer(layer as usize, x)?,
            None => queue.tally(layer as usize)?,
        }
        let (cache, room) = (&*self.cache, self.loan.as_mut().and_then(|it| it.room.as_mut()));
        match (&mut self.way, room) {
            (Way::StreamAll(walk), _) => {
                walk.follow(cache, queue, layer, x)?;
                cache.report().stream_all_walks += 1;
            }
            (Way::ByLayers(_), Some(room)) => {
                let window = room.stage(cache, queue, layer)?;
                cache.run(queue, x, layer, window)?;
                if cache.layers().contains(&(layer + 1)) {
                    room.stage(cache, queue, layer + 1)?;
                }
            }
            _ => return self.routed(queue, layer, x),
        }
        self.unlearnt.push(layer);
        Ok(())
    }

    /// Moves only the experts that have rows, for which it must wait for the routes.
    fn routed(&mut self, queue: &mut dyn SlotQueue<D>, layer: u32, x: &D::Operand) -> Result<()> {
        let (cache, lane) = (&*self.cache, self.lane);
        cache.report().routed_walks += 1;
        if let Some(window) = self.whole_layer(layer) {
            self.unlearnt.push(layer);
            return cache.run(queue, x, layer, &window);
        }
        let mut rows = cache.learn(lane, layer, queue.tallies()?).to_vec();
        // That wait was also for the earlier layers.
        cache.release(lane, 0..layer);

        // All hits are pinned before any miss is admitted, lest it take the slot of one.
        let mut residency = cache.residency();
        let wanted = cache.experts_of(layer).filter(|it| rows.get(it.index as usize) > Some(&0));
        let (mut cached, mut admitted) = (vec![None; rows.len()], Vec::new());
        wanted.clone().for_each(|it| cached[it.index as usize] = residency.pin(lane, it));
        for expert in wanted {
            if let Some(slot) = residency.admit(lane, expert) {
                cached[expert.index as usize] = Some(slot);
                admitted.push(Placed { expert: expert.index, slot });
            }
        }
        drop(residency);
        let start = Instant::now();
        let divided = self.misses.and_then(|it| it.take(admitted.len(), &cached, &mut rows));
        admitted.into_iter().try_for_each(|placed| cache.fetch(queue, lane, layer, placed))?;
        let mut walk = Itinerary::new(cache, lane, Walk::Routed, layer, cached, rows.into_iter());
        walk.follow(cache, queue, layer, x)?;

        if let (Some(misses), Some((shares, hosted))) = (&mut self.misses, divided) {
            cache.run_on_host(queue, layer, &hosted)?;
            let host = start.elapsed();
            if shares.uploaded > 0 {
                queue.settle()?;
            }
            misses.learn(shares, host, start.elapsed());
        }
        Ok(())
    }

    /// Pins a layer's experts if the cache has them all, so that there is no need to know the routes.
    fn whole_layer(&self, layer: u32) -> Option<Vec<Placed>> {
        let (mut residency, experts) = (self.cache.residency(), self.cache.experts_of(layer));
        experts.clone().try_for_each(|it| residency.slot_of(self.lane, it).map(drop))?;
        experts
            .map(|it| Some(Placed { expert: it.index, slot: residency.pin(self.lane, it)? }))
            .collect()
    }

    /// Waits for the step's operations, learns from its routes, and releases its experts.
    pub(crate) fn end(&mut self, queue: &mut dyn SlotQueue<D>) -> Result<()> {
        let (cache, tallies) = (&*self.cache, queue.tallies()?);
        for layer in self.unlearnt.drain(..) {
            cache.learn(self.lane, layer, tallies);
        }
        let room = self.loan.as_mut().and_then(|loan| loan.room.as_mut());
        match (std::mem::replace(&mut self.way, Way::Routed), room) {
            (Way::ByLayers(kept), Some(room)) => room.keep(cache, kept),
            (_, Some(_)) => {}
            (_, None) => cache.release(self.lane, cache.layers()),
        }
        Ok(())
    }

    /// Between steps, gives a read's loan back. Its slots are empty, for either lane to fill.
    pub(crate) fn repay(
        &mut self,
        queue: &mut dyn SlotQueue<D>,
        buffers: &mut Option<RowBuffers<D>>,
    ) -> Result<()> {
        if self.loan.is_some() {
            // A read by layers may still have uploads on their way to its room.
            queue.settle()?;
            self.cache.release(self.lane, self.cache.layers());
            self.give_back(queue, buffers);
        }
        Ok(())
    }

    /// Between steps, fills the cache's empty slots while the lane, which must read, `is_idle`.
    pub(crate) fn refill(
        &mut self,
        queue: &mut dyn SlotQueue<D>,
        is_idle: &dyn Fn() -> bool,
    ) -> Result<()> {
        self.cache.refill(queue, is_idle)
    }

    /// Starts over after the fence of a step that failed. Nothing that it uploaded is trusted.
    pub(crate) fn abandon(
        &mut self,
        queue: &mut dyn SlotQueue<D>,
        buffers: &mut Option<RowBuffers<D>>,
    ) {
        // If even this fails, the device is lost, and runs nothing more.
        let _ = queue.settle();
        self.cache.abandon(self.lane);
        self.way = Way::Routed;
        self.unlearnt.clear();
        if self.lane == Lane::Read {
            self.give_back(queue, buffers);
        }
    }

    fn give_back(&mut self, queue: &mut dyn SlotQueue<D>, buffers: &mut Option<RowBuffers<D>>) {
        (self.loan, *buffers) = (None, None);
        queue.repay();
        self.cache.residency().lend_in_place(0);
    }
}

impl<D: Device> Drop for Walker<D> {
    /// A lane whose thread has panicked must not keep the other waiting for its pins.
    fn drop(&mut self) {
        self.cache.abandon(self.lane);
    }
}
