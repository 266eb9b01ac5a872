//! Simulated steps and uploads take the times that the profile's figures imply.

use laneway_core::{Lane, Picture, Request, Rows, Tokens, Work};
use laneway_engine::Backend;
use laneway_sim::{Bug, Profile, Sim};

use crate::rig::{Beside, ByLayers, Run, request, run};

fn sim(tables: &str) -> Sim {
    Sim::from_profile(&Profile::parse(&format!("version = 1\n{tables}")).unwrap())
}

/// The milliseconds that each step of `lane` took.
fn times(run: &Run, lane: Lane) -> Vec<u128> {
    let steps = run.steps.iter().filter(|(step, ..)| step.lane == lane);
    steps.map(|(.., took)| (took.as_micros() + 500) / 1000).collect()
}

fn read_time(sim: &Sim, request: Request) -> u128 {
    times(&run(sim, Beside(u32::MAX), &[(0, request)]), Lane::Read)[0]
}

#[test]
fn the_lanes_slow_each_other_only_while_they_share() {
    let sim = sim("device.layers = [1]\nseconds.row = 0.01\nbeside = { read = 1.5, decode = 3 }");
    let run = run(&sim, Beside(1), &[(0, request(2, 9)), (35, request(6, 1))]);
    assert_eq!(times(&run, Lane::Read), [20, 90]);
    assert_eq!(times(&run, Lane::Decode), [10, 10, 30, 30, 30, 10, 10, 10]);
}

const SHARING: &str = "device.layers = [1]\nseconds.row = 0.01\n[sharing]\nrows = [8, 64]\n\
    streams = [1, 4]\nread = [[2, 8], [1, 1], [1, 1]]\ndecode = [[2, 2], [4, 4], [1, 1]]";

#[test]
fn a_grid_slows_both_steps_for_as_long_as_they_overlap() {
    let run = run(&sim(SHARING), Beside(1), &[(0, request(2, 9)), (35, request(2, 1))]);
    assert_eq!(times(&run, Lane::Read), [20, 40]);
    // The read runs from 35 to 75 ms. The second and the fourth decode step each do half of their
    // work beside it.
    assert_eq!(times(&run, Lane::Decode), [10, 15, 20, 15, 10, 10, 10, 10]);
}

#[test]
fn how_much_the_lanes_slow_each_other_depends_on_both_sizes() {
    let last_read = |streams, prompt| {
        let streams = (0..streams).map(|index| (0, request(1 + index, 99)));
        let calls = Vec::from_iter(streams.chain([(500, request(prompt, 1))]));
        let run = run(&sim(SHARING), Beside(1), &calls);
        (
            times(&run, Lane::Read).pop().unwrap(),
            times(&run, Lane::Decode).into_iter().max().unwrap(),
        )
    };
    // Two streams are halfway between the columns, so the read takes four times as long.
    assert_eq!([1, 2, 4].map(|streams| last_read(streams, 8)), [(160, 20), (320, 40), (640, 80)]);
    assert_eq!(last_read(1, 9), (90, 40));
}

#[test]
fn steps_jitter_by_the_seed_around_their_mean_time() {
    let steps = |seed| {
        let sim = sim("device.layers = [1]\nseconds.step = 1\njitter.alone = 0.1").seeded(seed);
        times(&run(&sim, Beside(1), &[(0, request(1, 2001))]), Lane::Decode)
    };
    assert_eq!(steps(1), steps(1));
    assert_ne!(steps(1), steps(2));
    let mean = steps(1).iter().sum::<u128>() / 2000;
    let deviation =
        (steps(1).iter().map(|it| it.abs_diff(mean).pow(2)).sum::<u128>() / 2000).isqrt();
    assert!(mean.abs_diff(1000) < 8 && deviation.abs_diff(100) < 8, "{mean} and {deviation}");
}

#[test]
fn the_scheduler_is_told_the_estimate_and_each_lane_takes_its_own_time() {
    let tables = "seconds.step = 0.1\ndecode_seconds.step = 0.02\nestimate.step = 7";
    assert_eq!(sim(tables).costs().predict(&Work::through(1)).as_secs(), 7);
    let run = run(&sim(tables), Beside(32), &[(0, request(1, 2))]);
    assert_eq!([Lane::Read, Lane::Decode].map(|lane| times(&run, lane)), [[100], [20]]);
}

#[test]
fn batch_groups_gain_only_with_stages_to_fill() {
    let end = |device: &str| {
        let sim = sim(&format!("seconds.row = 0.01\n[device]\n{device}"));
        let run = run(&sim, Beside(2), &[(0, request(1, 11)), (0, request(2, 11))]);
        run.steps.last().unwrap().1.since_start().as_millis()
    };
    assert_eq!(end("layers = [1, 1]"), 60 + 400);
    assert_eq!(end("layers = [2]\nbatch_groups = 2"), 60 + 400);
    assert_eq!(end("layers = [1, 1]\nbatch_groups = 2"), 60 + 210);
}

#[test]
fn pictures_take_their_time_on_the_link() {
    let tables = "device.picture_row = 1000000\nseconds.step = 0.01\nbytes_per_second.link = 1e9";
    let picture = Picture::new(Tokens(0), Rows(50), [0; 32]);
    assert_eq!(read_time(&sim(tables), request(60, 1)), 10);
    assert_eq!(read_time(&sim(tables), request(60, 1).picture(picture)), 60);
}

#[test]
fn absent_experts_take_their_time_on_the_link() {
    let time = |keys: &str, prompt| {
        let machine = "device.layers = [1]\nseconds.layer = 0.1\nbytes_per_second.link = 1e9";
        let experts = "per_layer = 1000\nper_row = 10\nsize = 1000000\nresident = 800";
        read_time(&sim(&format!("{machine}\n[experts]\n{experts}\n{keys}")), request(prompt, 1))
    };
    assert_eq!(time("", 1), 100 + 2);
    assert_eq!(time("stream_all_from = 1", 1), 100 + 200);
    assert_eq!(time("overlap = 0.5", 1024), 100 + 150);
    // The read borrows its buffers from the cache, which evicts 512 experts.
    assert_eq!(time("buffers_per_row = 500000", 1024), 100 + 200 + 512);
}

#[test]
fn a_read_by_layers_computes_while_the_next_layers_experts_go_up() {
    let steps = |device: &str| {
        let machine = "device.layers = [4]\nseconds.layer = 0.01\nbytes_per_second.link = 1e9";
        let experts = "per_layer = 100\nper_row = 1\nsize = 1000000\nbuffers_per_row = 0";
        let sim = sim(&format!("{machine}\n{device}\n[experts]\n{experts}\nresident = 75"));
        times(&run(&sim, ByLayers, &[(0, request(800, 1))]), Lane::Read)
    };
    // The staging area takes 200 of the 300 expert slots. The other 100 hold 25 experts of each
    // layer, so 75 of each layer are absent.
    assert_eq!(steps(""), [85, 10, 65, 10, 65, 10, 65, 10]);
    // A CPU also uploads the next layer's experts in advance, but can't compute meanwhile.
    assert_eq!(steps("device.lanes = 'shared'"), [160, 10, 85, 10, 85, 10, 10, 10]);
}

#[test]
fn a_refill_takes_its_time_on_the_link_and_a_new_read_waits_for_one_batch() {
    let second_read = |arrival| {
        let machine = "device.layers = [1]\nseconds.layer = 0.1\nbytes_per_second.link = 1e9";
        let experts = "per_layer = 1000\nper_row = 10\nsize = 1000000\nresident = 1000";
        let sim = sim(&format!(
            "{machine}\n[experts]\n{experts}\nbuffers_per_row = 1000000\nstream_all_from = 1"
        ));
        let run = run(&sim, Beside(1), &[(0, request(400, 1)), (arrival, request(1, 1))]);
        times(&run, Lane::Read)[1]
    };
    // The first read ends at 500 ms, and leaves 400 expert slots empty. The second read borrows one
    // expert slot.
    assert_eq!(second_read(1000), 100 + 1);
    // The expert cache's refill uploads eight experts at a time, in 8 ms. When the second read
    // arrives, 100 ms into the refill, the thirteenth batch has 4 ms to go, and the experts of the
    // later batches are still absent.
    assert_eq!(second_read(600), 4 + 100 + (400 - 104));
}

#[test]
fn the_cache_learns_skewed_routing() {
    let hit_rate = |skew: f64| {
        let experts = "per_layer = 128\nper_row = 8\nsize = 1\nresident = 32";
        let sim = sim(&format!(
            "device.layers = [4]\nseconds.step = 1\n[experts]\n{experts}\nskew = {skew:?}"
        ));
        run(&sim, Beside(4), &[(0, request(1, 401))]);
        let tally = sim.tally();
        assert_eq!(tally.expert_hits + tally.expert_misses, 400 * 4 * 8);
        tally.expert_hits / (4 * 4 * 8)
    };
    // The best fixed choice of 32 experts in each layer would hit 25% of the time with even
    // routing, and 68% with skewed routing.
    let [even, skewed] = [0.0, 1.0].map(hit_rate);
    assert!((22..28).contains(&even) && (60..70).contains(&skewed), "{even}% and {skewed}%");
}

#[test]
fn a_pinned_allocation_stalls_the_other_lane_too() {
    // A slot of the upload ring is 64 KiB, and takes 100 ms to allocate.
    let tables = "device.layers = [1]\nseconds.row = 0.01\nbytes_per_second.pinning = 655360";
    let sound = run(&sim(tables), Beside(1), &[(0, request(2, 1))]);
    assert_eq!(sound.steps[0].1.since_start().as_millis(), 4 * 100 + 20);

    let sim = sim(tables).with_bug(Bug::AllocatesDuringRead);
    let run = run(&sim, Beside(1), &[(0, request(2, 4)), (535, request(6, 1))]);
    assert_eq!(times(&run, Lane::Decode), [10, 110, 10]);
}
