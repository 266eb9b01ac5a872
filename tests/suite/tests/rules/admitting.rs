//! Which requests may start, which are refused, and whose pages are retained.

use laneway_core::{Ending, Refusal};
use laneway_testkit::{Call, Consumer, Run, Trial};

use crate::{device, ms, rules, run, sim, tight};

fn refused(run: &Run) -> Vec<usize> {
    let by_rule = |ending| matches!(ending, &Some(Ending::Refused(Refusal::ByRule { .. })));
    run.records.iter().filter(|record| by_rule(&record.ending)).map(|record| record.call).collect()
}

#[test]
fn a_full_queue_refuses_newcomers_only() {
    let one_by_one: Vec<_> = (0..6).map(|at| Call::sized(8, 20).at(ms(at))).collect();
    assert_eq!(refused(&run(device(1), "queue_limit(2)", &one_by_one)), [3, 4, 5]);
    assert_eq!(refused(&run(device(2), "queue_limit(0)", &one_by_one)), [2, 3, 4, 5]);
    let burst = vec![Call::sized(8, 20); 6];
    assert_eq!(refused(&run(device(3), "queue_limit(2)", &burst)), [5]);
}

#[test]
fn free_slots_do_not_lengthen_a_queue_that_waits_for_pages() {
    let calls: Vec<_> = (0..4).map(|at| Call::sized(100, 20).at(ms(at))).collect();
    assert_eq!(refused(&run(tight(8, 160), "queue_limit(1)", &calls)), [2, 3]);
}

#[test]
fn a_wait_is_refused_when_its_time_is_up() {
    let run = run(device(1), "wait_limit(300ms)", &vec![Call::sized(8, 20); 3]);
    assert_eq!(refused(&run), [2]);
    assert_eq!(run.records[2].ended.unwrap() - run.records[2].arrived, ms(300));
}

#[test]
fn a_tenant_runs_no_more_than_its_limit() {
    let of = |tenant| Call::sized(8, 20).with(|request| request.tenant(tenant));
    let anyone = || Call::sized(8, 20);
    let calls = [of("a"), of("a"), of("a"), of("b"), anyone(), anyone(), anyone()];
    let run = run(device(8), "tenant_limit(2)", &calls);
    let waited = run.assert_finished().records.iter().filter(|it| it.admitted > Some(it.arrived));
    assert_eq!(waited.map(|record| record.call).collect::<Vec<_>>(), [2]);
    assert_eq!(run.records[2].admitted, run.records[0].ended);
}

#[test]
fn a_stalled_stream_does_not_hold_its_tenant_up() {
    let call = Call::sized(8, 20).with(|request| request.tenant("a"));
    let trial = Trial::new(sim(device(2))).policy(rules("tenant_limit(1)")).buffer(4);
    let run = trial.run([call.clone().consumer(Consumer::Never), call]);
    assert!(run.assert_sound().records[1].is_finished());
}

#[test]
fn retained_pages_outlast_other_prompts_until_their_time_is_up() {
    let cached = |policy| {
        let turn = |call: Call| call.with(|request| request.conversation("agent"));
        let mut calls = vec![turn(Call::sized(256, 1))];
        calls.extend((0..6).map(|it| Call::sized(256, 1).after(it, ms(1))));
        calls.push(turn(Call::sized(16, 1)).continuing(0, ms(1000)));
        run(tight(1, 1024).shared_pages(true), policy, &calls).records[7].cached.0
    };
    assert_eq!([cached(""), cached("retain(2s)"), cached("retain(1ms)")], [0, 256, 0]);
}
