//! Which requests share a step.

use laneway_core::Lane;
use laneway_testkit::{Call, Run};

use crate::{device, first_token, ms, run};

/// For each read step, the indices of the calls whose prompts it reads.
fn reads(run: &Run) -> Vec<Vec<usize>> {
    let steps = run.steps.iter().filter(|step| step.lane == Lane::Read);
    steps.map(|step| step.reads.iter().map(|&(call, _)| call).collect()).collect()
}

#[test]
fn gather_waits_until_its_time_or_until_there_is_no_point() {
    let calls = [0, 2, 4].map(|at| Call::sized(10, 1).at(ms(at)));
    let first_step = |slots, policy| {
        let run = run(device(slots), policy, &calls);
        (run.steps[0].reads.len(), run.steps[0].launched - run.records[0].arrived)
    };
    assert_eq!(first_step(8, ""), (1, ms(0)));
    assert_eq!(first_step(8, "gather(wait: 5ms)"), (3, ms(5)));
    assert_eq!(first_step(8, "gather(wait: 5ms, enough: 20)"), (2, ms(2)));
    assert_eq!(first_step(2, "gather(wait: 5ms)"), (2, ms(2)));
}

#[test]
fn gather_does_not_hold_the_end_of_a_read() {
    let run = run(device(2), "chunk_limit(500)\ngather(wait: 1s)", &[Call::sized(600, 1)]);
    assert_eq!(Some(run.steps[1].launched), run.steps[0].fenced);
}

#[test]
fn kinds_share_no_step_and_alternate() {
    let labelled = |kind| Call::sized(10, 9).with(|request| request.label("adapter", kind));
    let varied = |kind| Call::sized(10, 9).with(|request| request.variant(kind));
    let kinds = ["x", "y", "x", "y"];
    for (policy, calls) in
        [("batch_by(\"adapter\")", kinds.map(labelled)), ("batch_by(variant)", kinds.map(varied))]
    {
        let run = run(device(4), policy, &calls);
        assert_eq!(reads(&run), [[0, 2], [1, 3]]);
        assert!(run.steps.iter().all(|step| matches!(step.streams[..], [] | [0, 2] | [1, 3])));
        assert!(run.assert_finished().records.iter().all(|it| it.longest_pause < ms(35)));
    }
}

#[test]
fn a_long_prompt_stays_out_of_the_step_of_short_ones() {
    let calls = [20, 5000, 200, 20].map(|prompt| Call::sized(prompt, 1));
    assert_eq!(reads(&run(device(4), "", &calls)), [[0, 1, 2, 3]]);
    let run = run(device(4), "batch_alike(ratio: 4)", &calls);
    assert_eq!(reads(&run), [vec![0, 2, 3], vec![1]]);
    assert!(first_token(&run, 0) < ms(40));
}
