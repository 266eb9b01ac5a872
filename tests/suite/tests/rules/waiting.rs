//! The guard lets a policy wait on purpose, and never admits a request that a rule defers.

use std::time::Duration;

use laneway_core::{
    Admit, Compose, Draft, Event, Job, Lane, Pace, Policy, Rules, Settings, Time, View,
};
use laneway_testkit::{Call, Check, CheckError, Cue, Run, Trial};

use crate::{device, ms, rules, run, sim, tight};

const PATIENCE: u32 = 20;

fn of_tenant(prompt: u32, answer: u32) -> Call {
    Call::sized(prompt, answer).with(|request| request.tenant("a"))
}

/// Fails the test as soon as two of the tenant's requests hold slots.
fn one_at_a_time(view: &View, _: &Event<'_>) {
    assert!(view.running().filter(|job| job.request.tenant.is_some()).count() <= 1);
}

fn impatient(trial: Trial, policy: &str, calls: impl IntoIterator<Item = Call>) -> Run {
    let trial = trial.policy(rules(policy)).settings(Settings::default().patience(PATIENCE));
    trial.observer(one_at_a_time).run(calls)
}

#[test]
fn a_quota_holds_however_many_requests_go_ahead() {
    let mut calls = vec![of_tenant(8, 300); 3];
    calls.push(Call::sized(8, 2).repeats(2000));
    let run = impatient(Trial::new(sim(device(8))), "tenant_limit(1)\ndefault", calls);
    run.assert_sound().assert_finished();
    assert!(run.records.len() > 10 * PATIENCE as usize);
}

#[test]
fn it_holds_for_a_request_that_comes_back_after_losing_its_slot_or_its_pages() {
    for (device, lost) in [(device(2), (1, 0)), (tight(2, 720), (0, 1))] {
        // The urgent call 2 displaces call 1. Call 3, of the same tenant as call 1, then takes the
        // slot that comes free, so the tenant's limit must keep call 1 out.
        let calls = [
            Call::sized(8, 4).with(|request| request.priority(2)),
            of_tenant(400, 10),
            Call::sized(320, 8).with(|request| request.priority(2)).on(1, Cue::Tokens(1)),
            of_tenant(8, 200).with(|request| request.priority(1)).on(2, Cue::Tokens(1)),
            Call::sized(8, 2).repeats(2000).on(3, Cue::Tokens(1)),
        ];
        let run = impatient(Trial::new(sim(device)), "tenant_limit(1)\npriority", calls);
        let [_, displaced, _, next, ..] = &run.assert_sound().assert_finished().records[..] else {
            panic!()
        };
        assert_eq!((displaced.parkings, displaced.preemptions), lost);
        assert!(displaced.ended > next.ended && run.records.len() > 2 * PATIENCE as usize);
    }
}

#[test]
fn a_request_behind_a_deferred_one_is_still_saved_from_starving() {
    let urgent = Call::sized(8, 2).with(|request| request.priority(1)).repeats(2000);
    let holder = of_tenant(8, 300).with(|request| request.priority(1));
    let calls = [holder, of_tenant(8, 1), Call::sized(8, 1), urgent.clone(), urgent];
    let run = impatient(Trial::new(sim(device(2))), "tenant_limit(1)\npriority", calls);
    let records = &run.assert_finished().records;
    assert_eq!(run.corrections[0].request, records[2].id);
    assert!(records[2].ended < records[0].ended);
}

const INTERVAL: Duration = Duration::from_secs(100);

/// Starts one request in each [`INTERVAL`], by deferring admissions or by pacing reads.
struct RateLimit {
    next: Time,
    paces: bool,
}

impl Policy for RateLimit {
    fn admit(&self, _: &View, job: &Job) -> Option<Admit> {
        (!self.paces && !job.has_run).then(|| Admit::defer_until(self.next))
    }

    fn pace(&self, _: &View, draft: &Draft<'_>) -> Option<Pace> {
        (self.paces && draft.lane == Lane::Read).then_some(Pace::Until(self.next))
    }

    fn observe(&mut self, view: &View, event: &Event<'_>) {
        if matches!(event, Event::Started(_)) {
            self.next = view.now() + INTERVAL;
        }
    }
}

#[test]
fn a_rate_limit_may_leave_the_device_idle_for_minutes() {
    for paces in [false, true] {
        // The scheduler also wakes during the waits, for `wait_limit`'s reviews and for new
        // arrivals.
        let policy = rules("wait_limit(1h)").and(RateLimit { next: Time::ZERO, paces });
        let calls = [0, 1, 70, 170].map(|second| Call::sized(8, 2).at(ms(1000 * second)));
        let run = Trial::new(sim(device(1))).policy(policy).run(calls);
        let records = run.assert_sound().assert_finished().records.iter();
        let starts: Vec<_> = records.map(|record| record.started.unwrap().since_start()).collect();
        assert_eq!(starts, [0, 1, 2, 3].map(|nth| nth * INTERVAL));
    }
}

#[test]
fn gather_is_not_ejected_when_every_request_times_out_first() {
    for policy in ["gather(wait: 2s)", "gather(wait: 2s)\nshortest_first(ageing: 0)"] {
        let calls = (0..200).map(|second| {
            let call = Call::sized(220 - second, 2).at(ms(1000 * u64::from(second)));
            call.with(|request| request.timeout(ms(1500)))
        });
        assert_eq!(run(device(4), policy, &Vec::from_iter(calls)).steps, []);
    }
}

/// Defers long prompts for as long as any other request is live.
struct Starves(fn(&View) -> Admit);

impl Policy for Starves {
    fn admit(&self, view: &View, job: &Job) -> Option<Admit> {
        let is_long = |job: &Job| job.prompt.0 > 20;
        (is_long(job) && !view.jobs().all(|job| is_long(job) || job.stalled)).then(|| self.0(view))
    }
}

#[test]
fn check_passes_a_quota_and_fails_a_deferral_that_never_ends() {
    let check = |policy: &dyn Fn() -> Rules| {
        Check::new(policy).settings(Settings::default().patience(200)).run()
    };
    check(&|| rules("overdue_first(100)\ntenant_limit(1)\npriority")).unwrap();

    let deferrals: [fn(&View) -> Admit; 2] =
        [|_| Admit::defer(), |view| Admit::defer_until(view.now() + ms(1000))];
    for deferral in deferrals {
        let Err(CheckError::Broken(found)) = check(&|| Starves(deferral).into()) else {
            panic!("it passed")
        };
        assert_eq!(found.violation.name(), "no_starvation", "{found}");
        assert!(found.violation.detail.starts_with("Starves deferred"), "{found}");
    }
}
