//! Asks single rules their questions directly, for answers that a run's order would not reveal.

use std::sync::mpsc;

use laneway_core::Purpose::{Evict, Serve};
use laneway_core::{
    Admit, Displace, Event, Job, Occasion, Pause, Phase, Policy, SlotId, Time, Tokens, View,
};
use laneway_policies::{
    batch_by, fair_share, give_way, overdue_first, priority, shortest_first, tenant_limit,
};
use laneway_testkit::{Call, Trial};

use crate::{device, ms, sim};

/// Runs the calls on one slot, and collects what `hear` returns for the events.
fn heard<T: Send + 'static>(
    calls: &[Call],
    mut hear: impl FnMut(&View, &Event<'_>) -> Option<T> + Send + 'static,
) -> Vec<T> {
    let (sender, receiver) = mpsc::channel();
    let observer = move |view: &View, event: &Event<'_>| {
        if let Some(made) = hear(view, event) {
            sender.send(made).unwrap();
        }
    };
    Trial::new(sim(device(1))).observer(observer).run(calls.to_vec()).assert_sound();
    receiver.try_iter().collect()
}

/// Calls `check` with a prompt of 100 tokens that has just arrived, 50 ms into a run.
fn on_arrival(check: fn(&View, Job)) {
    let call = Call::sized(100, 1).with(|request| request.tenant("a")).at(ms(50));
    let checks = heard(&[call], move |view, event| {
        let Event::Arrived(job) = *event else { return None };
        check(view, job.clone());
        Some(())
    });
    assert_eq!(checks.len(), 1);
}

#[test]
fn batch_by_orders_only_the_turns_of_streams() {
    on_arrival(|view, mut job| {
        let rule = batch_by("adapter");
        (job.phase, job.last_token) = (Phase::Decoding, Some(Time(7)));
        assert_eq!([Serve, Evict].map(|it| rule.rank(view, &job, it)), [Some(7.0), None]);
        job.phase = Phase::Parked;
        assert_eq!(rule.rank(view, &job, Serve), None);
    });
}

#[test]
fn priority_evicts_the_lowest_and_has_no_opinion_between_equals() {
    on_arrival(|view, low| {
        let (rule, mut high): (&dyn Policy, _) = (&priority(), low.clone());
        high.priority = 2;
        assert_eq!([Serve, Evict].map(|it| rule.rank(view, &high, it)), [Some(-2.0), Some(2.0)]);
        assert_eq!(rule.displace(view, &high, &low), Some(Displace::Evict));
        assert_eq!(rule.displace(view, &low, &high), Some(Displace::No));
        assert_eq!(rule.displace(view, &low, &low), None);
    });
}

#[test]
fn an_overdue_request_keeps_its_slot_and_the_read_lane() {
    on_arrival(|view, other| {
        let answers = |passed_over| {
            let (rule, mut job) = (overdue_first(3), other.clone());
            job.passed_over = passed_over;
            let pause = rule.pause(view, &job, Occasion::Waiting(&other));
            (rule.displace(view, &other, &job), pause, rule.rank(view, &job, Evict))
        };
        assert_eq!(answers(2), (None, None, Some(0.0)));
        assert_eq!(answers(3), (Some(Displace::No), Some(Pause::Hold), Some(1.0)));
    });
}

#[test]
fn give_way_uses_its_ratio() {
    on_arrival(|view, read| {
        let pause = |prompt| {
            let mut other = read.clone();
            other.prompt = Tokens(prompt);
            give_way().ratio(4.0).pause(view, &read, Occasion::Waiting(&other))
        };
        assert_eq!([pause(25), pause(26)], [Some(Pause::GiveWay), None]);
    });
}

#[test]
fn shortest_first_takes_idle_time_off_the_time_to_read() {
    on_arrival(|view, mut job| {
        let mut rule = shortest_first().ageing(0.5);
        rule.observe(view, &Event::Arrived(&job));
        (job.prompt, job.service) = (Tokens(1024), ms(10));
        job.arrived = Time(view.now().0 - 30_000_000);
        // The read would take 112.4 ms. The request has spent 20 of its 30 ms in no step, and an
        // ageing of 0.5 takes half of those 20 ms off.
        let key = rule.rank(view, &job, Serve).unwrap();
        assert!((key - 102.4e6).abs() < 1e3, "{key}");
        assert_eq!(rule.rank(view, &job, Evict), None);
    });
}

#[test]
fn fair_share_charges_a_prompt_once_and_evicts_the_most_served() {
    on_arrival(|view, job| {
        for (weight, served) in [(2.0, 50.0), (0.0, 100.0), (-1.0, 100.0), (f64::NAN, 100.0)] {
            let mut rule = fair_share().weight(move |_, _| weight);
            for event in [Event::Arrived(&job), Event::Admitted(&job), Event::Admitted(&job)] {
                rule.observe(view, &event);
            }
            let keys = [Serve, Evict].map(|it| rule.rank(view, &job, it));
            assert_eq!(keys, [Some(served), Some(-served)], "at a weight of {weight}");
        }
    });
}

#[test]
fn fair_share_forgets_an_idle_tenant_once_the_others_are_level() {
    let of = |tenant, call: Call| call.with(|request| request.tenant(tenant));
    let calls = [
        of("a", Call::sized(100, 1)),
        of("b", Call::sized(10, 50)),
        of("b", Call::sized(10, 1)),
        of("c", Call::sized(10, 1)).after(0, ms(1)),
        of("d", Call::sized(10, 1)).at(ms(5000)),
    ];
    let (mut rule, mut jobs) = (fair_share(), Vec::new());
    let served = heard(&calls, move |view, event| {
        rule.observe(view, event);
        let Event::Arrived(job) = *event else { return None };
        jobs.push(job.clone());
        Some(jobs.iter().map(|job| rule.rank(view, job, Serve)).collect::<Vec<_>>())
    });
    assert_eq!(served[3], [102.0, 10.0, 10.0, 10.0].map(Some));
    assert_eq!(served[4], [None, None, None, None, Some(122.0)]);
}

#[test]
fn tenant_limit_counts_only_those_that_have_a_slot_and_use_it() {
    on_arrival(|view, next| {
        let admit = |slot, stalled| {
            let (mut rule, mut job) = (tenant_limit(1), next.clone());
            (job.slot, job.stalled) = (slot, stalled);
            let event = if stalled { Event::Admitted(&job) } else { Event::Unstalled(&job) };
            rule.observe(view, &event);
            rule.admit(view, &next)
        };
        assert_eq!(admit(Some(SlotId(0)), false), Some(Admit::defer()));
        assert_eq!([admit(Some(SlotId(0)), true), admit(None, false)], [None, None]);
    });
}
