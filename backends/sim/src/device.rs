//! A simulated machine's changing state, and what the machine does at each call of `Backend`.

use std::sync::Arc;
use std::time::Duration;

use laneway_core::{Bytes, ExpertCounts, Fault, Invariant, Lane, RequestId, Step, Time};
use laneway_engine::{Sampled, UploadRing};
use laneway_offload::{ExpertReport, UnfinishedReads};

use crate::arrival::Arrival;
use crate::cache::Cache;
use crate::findings::Findings;
use crate::judge::{self, Claims, Lineage, Loans, Pinned};
use crate::model::Model;
use crate::pipeline::Pipeline;
use crate::setup::Setup;
use crate::speeds::seconds;
use crate::{Bug, Experts, Mishap};

#[derive(Debug)]
pub(crate) struct Device {
    pub(crate) findings: Findings,
    pub(crate) pipeline: Pipeline,
    rings: Vec<UploadRing<Pinned>>,
    reservations: u64,
    claims: Claims,
    lineage: Lineage,
    loans: Loans,
    /// An expert cache for each stage, or none if all experts are resident.
    caches: Vec<Cache>,
    reads: UnfinishedReads,
    model: Model,
    is_lost: bool,
}

impl Device {
    pub(crate) fn new(setup: &Setup) -> Self {
        let stages = setup.capabilities.stages.len();
        Self {
            findings: Findings::default(),
            pipeline: Pipeline::new(stages),
            rings: (0..stages).map(|_| UploadRing::default()).collect(),
            reservations: 0,
            claims: Claims::default(),
            lineage: Lineage::default(),
            loans: Loans::new(stages),
            caches: Vec::new(),
            reads: UnfinishedReads::default(),
            model: Model::default(),
            is_lost: false,
        }
    }

    /// Gives each stage a full cache of `experts`.
    pub(crate) fn cache(&mut self, setup: &Setup, experts: Experts) {
        let mut first = 0;
        self.caches.clear();
        for (index, stage) in setup.capabilities.stages.iter().enumerate() {
            self.caches.push(Cache::new(setup, experts, index, first));
            first += stage.layers;
        }
    }

    /// Starts `step`, and returns the time of its fence.
    pub(crate) fn launch(&mut self, setup: &Setup, step: &Arc<Step>) -> Result<Time, Fault> {
        self.answers()?;
        let (findings, others) = (&mut self.findings, self.pipeline.in_flight());
        findings.tally.steps += 1;
        findings.tally.overlaps += u64::from(others.clone().any(|it| it.lane != step.lane));
        if let Err(breach) = judge::contract(setup, step, others) {
            findings.broke(None, breach.clone());
            return Err(Fault::step(breach));
        }
        let mut sent = Vec::with_capacity(self.rings.len());
        for (stage, _) in setup.stages_of(step) {
            sent.push(judge::upload(setup, step, stage, &mut self.rings[stage], findings)?);
        }
        self.claims.take(setup, step, findings);
        self.lineage.launch(setup, step, findings);
        if step.lane == Lane::Read {
            self.loans.borrow(setup, step, findings);
            self.reads.begin(step);
            self.caches.iter_mut().for_each(|cache| cache.stop_refill(setup, findings));
        }

        let due = self.schedule(setup, step, &sent) + self.lateness(setup, step);
        self.pipeline.add(step.clone(), due);
        self.count_experts();
        if setup.has(Bug::AllocatesDuringRead) && step.lane == Lane::Read {
            allocate(setup, self.rings[0].slot_size(), &mut self.pipeline, &mut self.findings);
        }
        Ok(due)
    }

    /// Runs `step` through its stages, and returns when it leaves the last. `sent` has the bytes
    /// uploaded to each stage.
    fn schedule(&mut self, setup: &Setup, step: &Step, sent: &[Bytes]) -> Time {
        let (sharing, mut ready) = (setup.speeds.sharing.as_ref(), self.findings.now);
        for ((stage, layers), &sent) in setup.stages_of(step).zip(sent) {
            let (start, is_shared) = self.pipeline.start(stage, step.lane, ready);
            let decoding = self.pipeline.decoding(stage);
            let arrival = Arrival { step, start, layers, sent, is_shared, decoding };
            let demand = arrival.demand(setup, self.caches.get_mut(stage), &mut self.findings);
            ready = self.pipeline.pass((stage, step), start, demand, sharing);
        }
        ready
    }

    /// The expert caches' counters, if there are any caches.
    pub(crate) fn expert_counts(&self) -> Option<ExpertCounts> {
        ExpertReport::total(self.caches.iter().map(Cache::report))
    }

    /// Copies the expert caches' counters into the tally.
    fn count_experts(&mut self) {
        let sum = |count: fn(&ExpertReport) -> u64| {
            self.caches.iter().map(|cache| count(cache.report())).sum()
        };
        let tally = &mut self.findings.tally;
        tally.experts_streamed = sum(|it| it.read_uploads + it.decode_uploads);
        tally.layers_staged = sum(|it| it.staged_layers);
        (tally.expert_hits, tally.expert_misses) = (sum(|it| it.hits), sum(|it| it.misses));
    }

    fn start_refills(&mut self, setup: &Setup) {
        self.caches.iter_mut().for_each(|cache| cache.start_refill(setup, &mut self.findings));
    }

    fn lateness(&mut self, setup: &Setup, step: &Step) -> Duration {
        let mut lateness = Duration::ZERO;
        for mishap in &setup.mishaps {
            if let Mishap::LateFence(id, by) = *mishap
                && id == step.id
            {
                self.findings.tally.mishaps += 1;
                lateness = lateness.saturating_add(by);
            }
        }
        lateness
    }

    /// Finishes `step` at its fence, and returns a token for each sampled row.
    pub(crate) fn land(&mut self, setup: &Setup, step: &Step) -> Result<Vec<Sampled>, Fault> {
        self.retire(setup, step);
        self.is_lost |= self.strikes(setup, Mishap::LostDevice(step.id));
        self.answers()?;
        if self.strikes(setup, Mishap::FailedStep(step.id)) {
            self.lineage.spoil(setup, step);
            self.model.fail(setup, step);
            return Err(Fault::step("an injected fault"));
        }
        Ok(self.model.run(setup, step))
    }

    /// Frees what `step` holds, if it is in flight.
    pub(crate) fn retire(&mut self, setup: &Setup, step: &Step) {
        if self.pipeline.remove(step.id) {
            self.claims.put_back(setup, step);
            self.lineage.retire(setup, step);
            if step.lane == Lane::Read {
                self.loans.give_back(setup, step, &mut self.findings);
                self.caches.iter_mut().for_each(|cache| cache.end_read(step));
                if self.reads.end(step) {
                    self.start_refills(setup);
                }
            }
        }
    }

    /// Gives each stage's upload ring slots of the size in `slot_sizes`. Also returns how long the
    /// allocations stall the device.
    pub(crate) fn reserve(
        &mut self,
        setup: &Setup,
        slot_sizes: &[Bytes],
    ) -> (Result<(), Fault>, Duration) {
        let mut stall = Duration::ZERO;
        (self.resize(setup, slot_sizes, &mut stall), stall)
    }

    fn resize(
        &mut self,
        setup: &Setup,
        sizes: &[Bytes],
        stall: &mut Duration,
    ) -> Result<(), Fault> {
        self.answers()?;
        if sizes.len() != self.rings.len() {
            let breach = format!("{} rings for {} stages", sizes.len(), self.rings.len());
            self.findings.broke(None, breach);
        }
        if self.pipeline.in_flight().next().is_some() {
            self.findings.broke(None, "the rings are sized with a step in flight".into());
        }
        let fails = self.strikes(setup, Mishap::FailedAllocation(self.reservations));
        self.reservations += 1;
        if fails {
            return Err(Fault::step("an injected lack of pinned memory"));
        }
        for (stage, (ring, &asked)) in self.rings.iter_mut().zip(sizes).enumerate() {
            let size =
                setup.bug.map_or(asked, |it| it.spoil_slot(asked, &setup.capabilities, stage));
            ring.resize(size, |size| {
                let took = allocate(setup, size, &mut self.pipeline, &mut self.findings);
                *stall = stall.saturating_add(took);
                Ok::<_, Fault>(Pinned { size })
            })?;
        }
        Ok(())
    }

    pub(crate) fn release(&mut self, setup: &Setup, request: RequestId) {
        self.loans.recall(request);
        self.lineage.release(request);
        if self.reads.release(request) {
            self.start_refills(setup);
        }
        let mut pieces = self.pipeline.in_flight().flat_map(|step| &step.pieces);
        if pieces.any(|piece| piece.id == request) {
            let detail = format!("{request} is released before its fence");
            self.findings.broke(Invariant::MemoryConserved, detail);
        }
    }

    fn strikes(&mut self, setup: &Setup, mishap: Mishap) -> bool {
        let strikes = setup.mishaps.contains(&mishap);
        self.findings.tally.mishaps += u64::from(strikes);
        strikes
    }

    fn answers(&self) -> Result<(), Fault> {
        if self.is_lost { Err(Fault::lost("an injected fault")) } else { Ok(()) }
    }
}

/// Simulates allocating `size` bytes of pinned memory, and returns how long that stalls the device.
fn allocate(
    setup: &Setup,
    size: Bytes,
    pipeline: &mut Pipeline,
    findings: &mut Findings,
) -> Duration {
    findings.tally.allocations += 1;
    let runs_on = |lane| pipeline.in_flight().any(|step| step.lane == lane);
    if runs_on(Lane::Read) && (runs_on(Lane::Decode) || pipeline.in_flight().any(|it| it.beside)) {
        let detail = format!("{size} are pinned while a read runs beside streams");
        findings.broke(Invariant::NoAllocDuringRead, detail);
    }
    let stall = seconds(size.0 as f64 / setup.speeds.pinning);
    pipeline.stall(findings.now, stall);
    stall
}
