//! Tests the replacement policy against a mock device that tracks what each expert slot holds, and
//! measures its hit rate under skewed routing.

use std::collections::BTreeSet;

use laneway_core::Lane::{self, Decode, Read};
use laneway_offload::Move;
use laneway_offload::residency::{Expert, Residency};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LAYERS: u32 = 3;
const PER_LAYER: u32 = 5;

#[derive(Clone, Debug)]
enum Call {
    /// A lane runs a layer, with this many rows routed to each expert. Each expert that has rows is
    /// pinned if it is cached, and otherwise uploaded if the cache admits it.
    Run(Lane, u32, Vec<u32>),
    Refill,
    Release(Lane, u32),
    Abandon(Lane),
    Lend(u32),
}

fn call() -> impl Strategy<Value = Call> {
    let lane = || prop_oneof![Just(Read), Just(Decode)];
    let rows = prop::collection::vec(prop_oneof![Just(0), 0..9u32], PER_LAYER as usize);
    prop_oneof![
        4 => (lane(), 0..LAYERS, rows).prop_map(|(lane, layer, rows)| Call::Run(lane, layer, rows)),
        1 => Just(Call::Refill),
        6 => (lane(), 0..LAYERS).prop_map(|(lane, layer)| Call::Release(lane, layer)),
        1 => lane().prop_map(Call::Abandon),
        1 => (0..9u32).prop_map(Call::Lend),
        1 => Just(Call::Lend(0)),
    ]
}

fn experts() -> impl Iterator<Item = Expert> {
    (0..LAYERS).flat_map(|layer| (0..PER_LAYER).map(move |index| Expert { layer, index }))
}

struct Device {
    cache: Residency,
    /// Each slot's expert, and the lane whose copy of it may not have arrived.
    slots: Vec<Option<(Expert, Option<Lane>)>>,
    /// The expert slots that queued work will touch, each with its lane and layer.
    in_use: BTreeSet<(u32, Lane, u32)>,
}

impl Device {
    fn write(&mut self, lane: Lane, expert: Expert, slot: u32) {
        assert!(self.in_use.iter().all(|it| it.0 != slot), "slot {slot} is in use");
        assert!(!self.cache.lent().contains(&slot), "slot {slot} is lent");
        self.slots[slot as usize] = Some((expert, Some(lane)));
        self.in_use.insert((slot, lane, expert.layer));
    }

    fn run(&mut self, lane: Lane, expert: Expert) {
        if let Some(slot) = self.cache.pin(lane, expert) {
            self.in_use.insert((slot, lane, expert.layer));
        } else if let Some(slot) = self.cache.admit(lane, expert) {
            self.write(lane, expert, slot);
        }
    }

    fn carry_out(&mut self, call: Call) {
        match call {
            Call::Run(lane, layer, rows) => {
                self.cache.note(lane, layer, &rows);
                let routed = (0..PER_LAYER).filter(|&index| rows[index as usize] > 0);
                routed.for_each(|index| self.run(lane, Expert { layer, index }));
            }
            Call::Refill => {
                while let Some((expert, slot)) = self.cache.refill() {
                    self.write(Read, expert, slot);
                }
            }
            Call::Release(lane, layer) => {
                self.cache.release(lane, layer..layer + 1);
                self.in_use.retain(|it| (it.1, it.2) != (lane, layer));
                for (_, by) in self.slots.iter_mut().flatten().filter(|it| it.0.layer == layer) {
                    by.take_if(|by| *by == lane);
                }
            }
            Call::Abandon(lane) => {
                self.cache.abandon(lane);
                self.in_use.retain(|it| it.1 != lane);
                self.slots.iter_mut().for_each(|slot| _ = slot.take_if(|it| it.1 == Some(lane)));
            }
            Call::Lend(slots) => {
                for moved in self.cache.lend(slots) {
                    let Move::Relocate { from, to } = moved else { panic!("{moved:?}") };
                    let (expert, arriving) = self.slots[from as usize].unwrap();
                    assert_eq!(arriving, None);
                    self.write(Read, expert, to);
                }
            }
        }
        self.cache.lent().for_each(|slot| self.slots[slot as usize] = None);
    }

    fn check(&self) {
        for (lane, expert) in experts().flat_map(|it| [(Read, it), (Decode, it)]) {
            let is_there = |slot: &Option<(Expert, Option<Lane>)>| {
                slot.is_some_and(|(held, by)| held == expert && by.is_none_or(|by| by == lane))
            };
            let slot = self.slots.iter().position(is_there).map(|slot| slot as u32);
            assert_eq!(self.cache.slot_of(lane, expert), slot);
        }
        let is_clear = self.in_use.iter().all(|it| !self.cache.lent().contains(&it.0));
        assert_eq!(self.cache.is_loan_clear(), is_clear);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_plan_and_the_device_agree_and_no_slot_is_lost(
        size in 0..18u32,
        calls in prop::collection::vec(call(), 0..80),
    ) {
        let cache = Residency::new(LAYERS, PER_LAYER, size);
        let mut device = Device { cache, slots: vec![None; size as usize], in_use: BTreeSet::new() };
        let ending = [Call::Lend(0), Call::Abandon(Read), Call::Abandon(Decode), Call::Refill];
        for call in calls.into_iter().chain(ending) {
            device.carry_out(call);
            device.check();
        }
        let held = device.slots.iter().flatten().count() as u32;
        prop_assert_eq!(held, size.min(LAYERS * PER_LAYER));
    }
}

/// Simulated traffic for an expert cache. Each layer has 128 experts, the cache holds a quarter of
/// all the experts, and each row is routed to 8 that are drawn by Zipf's law.
struct Traffic {
    cache: Residency,
    seed: u64,
    /// The id of the most popular expert.
    shift: usize,
    uploads: usize,
}

impl Traffic {
    const LAYERS: u32 = 6;
    const SLOTS: u32 = Self::LAYERS * 32;

    fn new() -> Self {
        let cache = Residency::new(Self::LAYERS, 128, Self::SLOTS);
        let mut traffic = Self { cache, seed: 1, shift: 50, uploads: 0 };
        traffic.refill();
        traffic
    }

    fn refill(&mut self) {
        while self.cache.refill().is_some() {}
        self.cache.release(Read, 0..Self::LAYERS);
    }

    fn row(&mut self) -> Vec<u32> {
        let (mut rows, mut routed) = (vec![0; 128], 0);
        while routed < 8 {
            self.seed = self.seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let rank = 129f64.powf((self.seed >> 40) as f64 / f64::from(1 << 24)) as usize - 1;
            routed += 1 - std::mem::replace(&mut rows[(rank + self.shift) % 128], 1);
        }
        rows
    }

    fn run(&mut self, lane: Lane, layer: u32, rows: &[u32]) {
        self.cache.note(lane, layer, rows);
        let routed = (0..128).filter(|&index| rows[index as usize] > 0);
        let routed = routed.map(|index| Expert { layer, index });
        let absent: Vec<_> = routed.filter(|&it| self.cache.pin(lane, it).is_none()).collect();
        self.uploads += absent.into_iter().filter_map(|it| self.cache.admit(lane, it)).count();
        self.cache.release(lane, layer..layer + 1);
    }

    /// Runs `steps` decode steps. Returns by how many percentage points their hit rate is below
    /// that of the best fixed set of experts.
    fn shortfall(&mut self, steps: u32) -> f64 {
        let (mut hits, mut uses) = (0, vec![0; Self::LAYERS as usize * 128]);
        for layer in (0..steps).flat_map(|_| 0..Self::LAYERS) {
            let rows = self.row();
            let is_cached =
                |&index: &u32| self.cache.slot_of(Decode, Expert { layer, index }).is_some();
            hits += (0..128).filter(is_cached).map(|index| rows[index as usize]).sum::<u32>();
            self.run(Decode, layer, &rows);
            uses[layer as usize * 128..].iter_mut().zip(rows).for_each(|(sum, rows)| *sum += rows);
        }
        uses.sort_unstable();
        let best: u32 = uses.iter().rev().take(Self::SLOTS as usize).sum();
        100.0 * (f64::from(best) - f64::from(hits)) / f64::from(steps * Self::LAYERS * 8)
    }

    fn held(&self) -> Vec<Expert> {
        let all =
            (0..Self::LAYERS).flat_map(|layer| (0..128).map(move |index| Expert { layer, index }));
        all.filter(|&it| self.cache.slot_of(Decode, it).is_some()).collect()
    }
}

#[test]
fn the_hit_rate_is_near_the_best_fixed_sets_and_recovers_when_the_hot_set_shifts() {
    let mut traffic = Traffic::new();
    assert!(traffic.shortfall(200) < 10.0, "from a cold start");
    assert!(traffic.shortfall(400) < 4.0, "once it has learnt");
    traffic.shift += 64;
    assert!(traffic.shortfall(10) > 20.0, "the shift must matter");
    traffic.shortfall(90);
    assert!(traffic.shortfall(50) < 10.0, "a hundred steps after the shift");
    assert!(traffic.shortfall(400) < 4.0, "once it has learnt again");
}

#[test]
fn it_goes_on_learning_after_its_heats_are_rescaled_and_seldom_swaps() {
    let mut traffic = Traffic::new();
    traffic.shortfall(1500);
    traffic.shift += 64;
    traffic.shortfall(800);
    traffic.uploads = 0;
    assert!(traffic.shortfall(400) < 4.0);
    assert!(traffic.uploads < 400, "{} swaps in 400 steps", traffic.uploads);
}

#[test]
fn a_reads_sweeps_leave_what_the_streams_need() {
    let mut traffic = Traffic::new();
    traffic.shortfall(300);
    let before = traffic.held();
    (0..16 * Traffic::LAYERS).for_each(|it| traffic.run(Read, it % Traffic::LAYERS, &[512; 128]));
    assert_eq!(traffic.held(), before);
}

#[test]
fn a_loan_takes_the_coldest_experts_and_they_come_back_with_it() {
    let mut traffic = Traffic::new();
    traffic.shortfall(300);
    let before = traffic.held();
    assert!(!traffic.cache.lend(Traffic::SLOTS * 3 / 4).is_empty());
    traffic.refill();
    let hottest = |it: &Expert| (50..53).contains(&it.index);
    assert_eq!(
        traffic.held().iter().filter(|it| hottest(it)).count(),
        3 * Traffic::LAYERS as usize
    );
    assert_eq!((traffic.held().len(), traffic.cache.lend(0)), (48, vec![]));
    traffic.refill();
    let back = traffic.held().iter().filter(|it| before.contains(it)).count();
    assert!(back * 10 >= before.len() * 9, "{back} of {} are back", before.len());
}

#[test]
fn a_cache_that_knows_nothing_is_filled_evenly() {
    let held = Traffic::new().held();
    assert!(held.len() == Traffic::SLOTS as usize && held.iter().all(|it| it.index < 32));
}

#[test]
fn an_expert_that_the_stage_lacks_is_never_in_it() {
    let mut cache = Residency::new(1, 2, 4);
    cache.note(Decode, 1, &[1, 1]);
    cache.note(Decode, 0, &[0, 1, 1]);
    assert_eq!(cache.admit(Decode, Expert { layer: 0, index: 2 }), None);
    assert_eq!(cache.admit(Decode, Expert { layer: 1, index: 0 }), None);
    assert_eq!(Residency::new(0, 0, 4).refill(), None);
}
