//! Reads and streams that share a cache, on lanes that really run side by side.

use laneway_core::{Bytes, Lanes, Rows};
use laneway_models::{Checkpoint, Limits, Model};
use laneway_rigged::Rigged;

use crate::rig::{self, CHUNKS, cpu, run};

#[test]
fn reads_that_borrow_beside_streams_leave_every_answer_as_it_was() {
    let (checkpoint, mut rng) = (rig::checkpoint(), fastrand::Rng::with_seed(6));
    let resident = Model::load(cpu(), &checkpoint, drop).unwrap();
    let device = Rigged::new(cpu()).describe(|info| info.lanes = Lanes::Parallel);
    let cached =
        Model::load_with(device, &checkpoint, Some(rig::share(&checkpoint, 2)), drop).unwrap();
    let (least, mut relocations) = (rig::least(&checkpoint).0, 0);
    for round in 0..12 {
        let mut request = |seed| rig::request(rig::prompt(seed, rng.u32(1..90)), rng.u32(1..20));
        let requests: Vec<_> = (0..5).map(&mut request).collect();
        let limits = Limits::default().slots(3).max_rows(Rows(rng.u32(4..40)));
        let wanted = run(resident.backend(limits).unwrap(), CHUNKS, &requests).0;

        let memory = Bytes(rng.u64(least..=rig::share(&checkpoint, 1).0));
        let limits = limits.expert_memory(memory).stream_all_from(Rows(rng.u32(1..20)));
        let policy = [
            "read_beside(pause: 4 steps)\ninterruptible(every: 1ms)",
            "shortest_first\nread_by_layers\nread_beside(pause: 4 steps)\n\
             interruptible(every: 1ms)\ngive_way(ratio: 2)",
            "mixed_batch(budget: 24)\nslice_layers(5)",
        ][round % 3];
        let (answers, reports) = run(cached.backend(limits).unwrap(), policy, &requests);
        assert!(answers == wanted, "{limits:?} under {policy}");
        relocations += reports[0].relocations;
    }
    assert!(relocations > 0, "no hot expert was ever in a lent slot");
}

#[test]
fn the_cache_learns_the_experts_that_a_stream_uses() {
    let checkpoint = Checkpoint::zipf(rig::config(2), 5);
    let model =
        Model::load_with(cpu(), &checkpoint, Some(rig::share(&checkpoint, 3)), drop).unwrap();
    let requests = [rig::request(rig::prompt(1, 8), 200)];
    let mut report = run(model.backend(Limits::default()).unwrap(), CHUNKS, &requests).1.remove(0);
    report.uses.sort_unstable_by(|a, b| b.cmp(a));
    let best: u64 = report.uses[..report.slots as usize].iter().sum();
    let (best, rate) =
        (best as f64 / (report.hits + report.misses) as f64, report.hit_rate().unwrap());
    // A cache that learnt nothing would have a hit rate near the fraction of experts that it holds.
    assert!(best > 0.5 && rate > best - 0.1, "{rate} against {best} for the best fixed set");
}
