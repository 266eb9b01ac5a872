//! One stage's expert cache: the core's plan of it, carried out, and the time that takes.

use std::ops::Range;

use laneway_core::{Lane, Lanes, Rows, Staging, Step, Time};
use laneway_offload::residency::{Expert, Residency};
use laneway_offload::ring::{Demand, Move, Walk};

use crate::findings::Findings;
use crate::judge::{self, Room};
use crate::model::mix;
use crate::setup::{Scrutiny, Setup};
use crate::speeds::seconds;
use crate::{Bug, Experts};

#[derive(Debug)]
pub(crate) struct Cache {
    experts: Experts,
    /// The stage's layers.
    layers: Range<u32>,
    plan: Residency,
    room: Room,
    /// When the link will have sent all that has been staged.
    link_free: Time,
    /// The routing of the layer at hand.
    rows: Vec<u32>,
}

/// A step's stay on a stage.
#[derive(Clone, Copy)]
pub(crate) struct Visit<'a> {
    pub(crate) setup: &'a Setup,
    pub(crate) step: &'a Step,
    pub(crate) start: Time,
    /// The seconds for which each layer computes.
    pub(crate) compute: f64,
    /// The seconds that one expert takes on the link.
    pub(crate) upload: f64,
}

impl Cache {
    pub(crate) fn new(experts: Experts, layers: Range<u32>) -> Self {
        let depth = layers.end - layers.start;
        let plan = Residency::new(depth, experts.per_layer, experts.resident * depth);
        let (room, link_free, rows) = Default::default();
        let mut cache = Self { experts, layers, plan, room, link_free, rows };
        cache.lend(0);
        cache
    }

    /// Makes the loan `slots` slots, and drops what has been staged. Refilling takes no time.
    pub(crate) fn lend(&mut self, slots: u32) {
        let all = 0..self.layers.len() as u32;
        self.room = Room::default();
        self.plan.release(Lane::Read, all.clone());
        drop(self.plan.lend(slots));
        while self.plan.refill(Lane::Read).is_some() {}
        self.plan.release(Lane::Read, all);
    }

    /// Takes a step through its layers on this stage, and returns the seconds that they take.
    pub(crate) fn run(&mut self, visit: &Visit<'_>, findings: &mut Findings) -> f64 {
        let Visit { setup, step, .. } = *visit;
        let (routing, before) = (setup.popularity.routing(step.rows()), self.plan.tally());
        let layers = step.layers.start.max(self.layers.start)..step.layers.end.min(self.layers.end);
        let run = |layer: u32| {
            // Mixed once, a counter comes out evenly spread, and steps would avoid each other's experts.
            routing.draw(layer, mix(mix(0, step.id.0), layer.into()), &mut self.rows);
            self.plan.note(step.lane, layer - self.layers.start, &self.rows);
            match step.staging {
                Some(staging) => self.run_staged(visit, layer, staging, findings),
                None => self.run_streamed(visit, layer, findings),
            }
        };
        let seconds = layers.map(run).sum();
        findings.tally.expert_hits += self.plan.tally().hits - before.hits;
        findings.tally.expert_misses += self.plan.tally().misses - before.misses;
        seconds
    }

    fn run_streamed(&mut self, visit: &Visit<'_>, layer: u32, findings: &mut Findings) -> f64 {
        let (Visit { setup, step, .. }, own) = (*visit, layer - self.layers.start);
        let walk = Walk::of(step.rows(), &setup.capabilities);
        let (plan, expert) = (&mut self.plan, |index| Expert { layer: own, index });
        let is_wanted = |rows: u32| rows > 0 || walk == Walk::StreamAll;
        let mut absent = Vec::new();
        for (index, _) in (0..).zip(&self.rows).filter(|&(_, &rows)| is_wanted(rows)) {
            if plan.pin(step.lane, expert(index)).is_none() {
                absent.push(index);
            }
        }
        // One that is admitted goes up to its own slot, and the others through the ring.
        for &index in absent.iter().filter(|&&index| self.rows[index as usize] > 0) {
            plan.admit(step.lane, expert(index));
        }
        let spot = step.layers.start + (step.id.0 % step.layers.len() as u64) as u32;
        if setup.scrutiny == Scrutiny::Thorough || layer == spot {
            let demand = |(index, &rows)| Demand {
                rows: Rows(rows),
                resident: plan.slot_of(step.lane, expert(index)).is_some(),
            };
            let demands: Vec<_> = (0..).zip(&self.rows).map(demand).collect();
            let mut moves: Vec<Move> = walk.moves(&demands, self.experts.ring);
            setup.bug.inspect(|bug| bug.spoil_walk(&mut moves));
            judge::walk(&moves, &demands, self.experts.ring, layer, findings);
        }
        plan.release(step.lane, own..own + 1);
        findings.tally.experts_streamed += absent.len() as u64;
        setup.streaming(visit.compute, absent.len() as f64 * visit.upload)
    }

    fn run_staged(
        &mut self,
        visit: &Visit<'_>,
        layer: u32,
        staging: Staging,
        findings: &mut Findings,
    ) -> f64 {
        let arrives = self.stage(visit, layer, findings);
        if visit.setup.capabilities.lanes == Lanes::Parallel && layer + 1 < self.layers.end {
            self.stage(visit, layer + 1, findings);
        }
        if staging.ends_layer {
            let own = layer - self.layers.start;
            self.room.free(layer);
            self.plan.release(Lane::Read, own..own + 1);
        }
        (arrives - visit.start).as_secs_f64() + visit.compute
    }

    /// Starts a layer's absent experts into the room, unless it has. Returns when they arrive.
    fn stage(&mut self, visit: &Visit<'_>, layer: u32, findings: &mut Findings) -> Time {
        if let Some(arrives) = self.room.find(layer) {
            return arrives;
        }
        let own = layer - self.layers.start;
        let experts = (0..self.experts.per_layer).map(|index| Expert { layer: own, index });
        let absent = experts.filter(|&it| self.plan.pin(Lane::Read, it).is_none()).count();
        self.link_free = self.link_free.max(visit.start) + seconds(absent as f64 * visit.upload);
        let half = if visit.setup.has(Bug::StagesOverItsLayer) { 0 } else { layer as usize % 2 };
        self.room.fill(half, layer, self.link_free, findings);
        findings.tally.layers_staged += 1;
        findings.tally.experts_streamed += absent as u64;
        self.link_free
    }
}
