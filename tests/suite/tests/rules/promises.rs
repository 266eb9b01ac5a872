//! A promise is reported when it is broken, and only then.

use laneway_testkit::{Call, Cue, Trial};

use crate::{device, first_token, rules, run, sim, tight};

#[test]
fn each_promise_holds_within_its_bound_and_breaks_past_it() {
    let urgent = |call: Call| call.with(|request| request.priority(1)).on(0, Cue::Tokens(2));
    let read = [Call::sized(8, 20), urgent(Call::sized(900, 1))];
    let evict = [Call::sized(900, 20), urgent(Call::sized(900, 1))];
    for (calls, kept, broken) in [
        (&read, "longest_pause <= 111ms", "longest_pause <= 110ms"),
        (&read, "first_token <= 115ms", "first_token <= 99ms"),
        (&read, "first_token <= 20ms when priority == 0", "first_token <= 20ms when priority == 1"),
        (&evict, "preemptions <= 1", "preemptions <= 0"),
        (&evict, "passed_over <= 1", "passed_over <= 0"),
    ] {
        let violations = |promise| {
            let policy = rules(&format!("priority\nexpect {promise}"));
            Trial::new(sim(tight(2, 1024))).policy(policy).run(calls.clone()).violations
        };
        assert!(violations(kept).is_empty(), "{kept}: {:?}", violations(kept));
        let report = violations(broken).first().expect(broken).to_string();
        assert!(report.contains(broken.split(" when").next().unwrap()), "{report}");
    }
}

#[test]
fn a_bound_on_time_is_exact() {
    let calls = [Call::sized(8, 5)];
    let run = run(device(1), "", &calls);
    for (measure, time) in
        [("longest_pause", run.records[0].longest_pause), ("first_token", first_token(&run, 0))]
    {
        let holds = |nanos: u128| {
            let policy = rules(&format!("expect {measure} <= {nanos}ns"));
            Trial::new(sim(device(1))).policy(policy).run(calls.clone()).violations.is_empty()
        };
        assert!(holds(time.as_nanos()) && !holds(time.as_nanos() - 1), "{measure}");
    }
}
