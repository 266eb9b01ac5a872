//! An engine's metrics, as Prometheus would scrape them.

use futures::FutureExt;
use futures::future::{join_all, select};
use laneway_core::plan::lending::Lending;
use laneway_core::{Bytes, Cut, Job, LinearCosts, Policy, Recurrence, Rows, Stage, StepId, View};
use laneway_engine::{Builder, Engine, Shutdown};
use laneway_policies::parse;
use laneway_sim::{Mishap, Sim};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use crate::{answer, drive, ms, request, small};

struct Scraper(PrometheusHandle);

impl Scraper {
    fn of(sim: &Sim) -> (Self, Builder) {
        let recorder = PrometheusBuilder::new().build_recorder();
        (Self(recorder.handle()), Engine::builder(sim.clone()).name("tiny").recorder(recorder))
    }

    /// The value of the one series of this name whose labels contain `label`.
    #[track_caller]
    fn get(&self, name: &str, label: &str) -> f64 {
        let (text, start) = (self.0.render(), format!("laneway_{name}{{engine=\"tiny\""));
        let mut lines = text.lines().filter(|it| it.starts_with(&start) && it.contains(label));
        let (Some(line), None) = (lines.next(), lines.next()) else { panic!("{name}: {text}") };
        line.rsplit(' ').next().unwrap().parse().unwrap()
    }

    fn load(&self) -> [f64; 3] {
        ["requests_waiting", "requests_running", "kv_usage_ratio"].map(|name| self.get(name, ""))
    }

    fn endings(&self) -> [f64; 6] {
        let endings = ["finished", "cancelled", "refused", "timed_out", "aborted", "failed"];
        endings.map(|ending| self.get("requests_total", ending))
    }
}

/// Makes every step of `sim` take 10 ms.
fn steady(sim: Sim) -> Sim {
    sim.with_costs(LinearCosts::default().step(0.01).layer(0.0).row(0.0))
}

#[test]
fn gauges_follow_the_load_and_fall_when_the_driver_goes() {
    let sim = steady(Sim::new(small()));
    let (scraper, builder) = Scraper::of(&sim);
    let (engine, mut driver) = builder.build().unwrap();
    assert_eq!((scraper.load(), scraper.get("slots", "")), ([0.0; 3], 3.0));

    let _reads = [0, 1, 2, 3, 4].map(|text| engine.submit(request(text, 14, 9)).unwrap());
    sim.block_on(select(sim.sleep(ms(5)).boxed(), &mut driver)).unwrap();
    assert_eq!((scraper.load(), engine.report().kv_usage()), ([2.0, 3.0, 0.5], 0.5));
    assert_eq!(["free", "cached", "held"].map(|it| scraper.get("kv_pages", it)), [12.0, 0.0, 12.0]);

    let _unseen = engine.submit(request(5, 4, 4)).unwrap();
    drop(driver);
    let report = engine.report();
    assert_eq!((report.waiting, report.running, report.kv_usage()), (0, 0, 0.0));
    assert_eq!((scraper.load(), scraper.endings()), ([0.0; 3], [0.0, 0.0, 0.0, 0.0, 0.0, 6.0]));
}

#[test]
fn states_and_snapshots_are_counted_only_for_a_model_that_has_them() {
    let sim = steady(Sim::new(small().slots(2).recurrence(Recurrence::new(4, Bytes(64)))));
    let (scraper, builder) = Scraper::of(&sim);
    let (engine, mut driver) = builder.build().unwrap();
    let states = || ["free", "snapshot", "held", "unfinished"].map(|it| scraper.get("states", it));
    let counts = || ["taken", "dropped", "hit"].map(|it| scraper.get("snapshots_total", it));
    let mut wait = |time| drop(sim.block_on(select(sim.sleep(ms(time)).boxed(), &mut driver)));
    assert_eq!(states(), [4.0, 0.0, 0.0, 0.0]);

    let _first = engine.submit(request(0, 9, 1)).unwrap();
    wait(5);
    assert_eq!((states(), counts()), ([1.0, 0.0, 1.0, 2.0], [0.0; 3]));
    wait(10);
    assert_eq!((states(), counts()), ([2.0, 2.0, 0.0, 0.0], [2.0, 0.0, 0.0]));

    // The second prompt starts from one snapshot, and the third evicts the other for its own.
    let _later = [request(0, 5, 9), request(1, 5, 9)].map(|it| engine.submit(it).unwrap());
    wait(15);
    assert_eq!((states(), counts()), ([0.0, 2.0, 2.0, 0.0], [3.0, 1.0, 1.0]));
    let report = engine.report().states.unwrap();
    assert_eq!((report.held, report.snapshots, report.hits), (2, 2, 1));

    drop(driver);
    let report = engine.report().states.unwrap();
    assert_eq!((states(), report.held, report.hits), ([0.0; 4], 0, 1));

    let (scraper, builder) = Scraper::of(&Sim::new(small()));
    assert_eq!(builder.build().unwrap().0.report().states, None);
    assert!(!scraper.0.render().contains("laneway_states"));
}

#[test]
fn each_token_of_a_run_is_counted_and_only_its_first_has_a_pause() {
    let sim = steady(Sim::new(small().max_guesses(3)));
    let (scraper, builder) = Scraper::of(&sim);
    drive(&sim, builder.guesser(crate::guesses::oracle), async |engine| {
        answer(engine.submit(request(0, 6, 9)).unwrap()).await.unwrap();
    });
    assert_eq!(scraper.get("tokens_total", "generated"), 9.0);
    for name in ["pause_seconds", "gap_seconds"] {
        let [count, sum] = ["count", "sum"].map(|it| scraper.get(&format!("{name}_{it}"), ""));
        assert_eq!((count, sum), (8.0, 0.02), "{name}");
    }
}

#[test]
fn times_and_tokens_are_those_of_the_run() {
    let sim = steady(Sim::new(small().slots(1)));
    let (scraper, builder) = Scraper::of(&sim);
    drive(&sim, builder, async |engine| {
        join_all([10, 11].map(|it| answer(engine.submit(request(0, it, 3)).unwrap()))).await;
    });
    let tokens = ["cached", "read", "generated"].map(|kind| scraper.get("tokens_total", kind));
    assert_eq!(tokens, [8.0, 13.0, 6.0]);
    let times = [
        ("queue", "", 2.0, 30.0),
        ("first_token", "", 2.0, 10.0 + 40.0),
        ("pause", "", 4.0, 40.0),
        ("gap", "", 4.0, 40.0),
        ("step", "read", 2.0, 20.0),
        ("step", "decode", 4.0, 40.0),
    ];
    for (name, lane, count, millis) in times {
        let get = |part| scraper.get(&format!("{name}_seconds_{part}"), lane);
        assert_eq!((get("count"), (1e3 * get("sum")).round()), (count, millis), "{name}");
    }
}

#[test]
fn every_request_is_counted_under_one_ending() {
    let sim = Sim::new(small()).with_mishaps([Mishap::FailedStep(StepId(0))]);
    let (scraper, builder) = Scraper::of(&sim);
    drive(&sim, builder, async |engine| {
        let ask = async |request| answer(engine.submit(request)?).await;
        ask(request(0, 4, 2)).await.unwrap_err();
        ask(request(0, 4, 2)).await.unwrap();
        ask(request(0, 0, 2)).await.unwrap_err();
        ask(request(0, 4, 80).timeout(ms(1))).await.unwrap_err();
        drop(engine.submit(request(0, 4, 2)));
        let aborted = engine.submit(request(0, 4, 2)).unwrap();
        engine.shutdown(Shutdown::Abort);
        answer(aborted).await.unwrap_err();
    });
    assert_eq!((scraper.endings(), scraper.get("failed_steps_total", "")), ([1.0; 6], 1.0));
}

#[test]
fn a_read_shows_what_it_borrows_from_the_expert_cache() {
    let lending = Lending::new(500, Bytes(1000), Bytes(500));
    let sim = steady(Sim::new(small().stages([Stage::new(4).lending(lending)])));
    let (scraper, builder) = Scraper::of(&sim);
    drive(&sim, builder, async |engine| {
        let read = engine.submit(request(0, 40, 2)).unwrap();
        sim.sleep(ms(5)).await;
        let slots = || ["expert_slots", "expert_slots_lent"].map(|it| scraper.get(it, "stage"));
        assert_eq!(slots(), [500.0, 20.0]);
        answer(read).await.unwrap();
        assert_eq!(slots(), [500.0, 0.0]);
    });
}

#[test]
fn preemptions_and_broken_expectations_are_counted() {
    let sim = Sim::new(small());
    let (scraper, builder) = Scraper::of(&sim);
    let policy = parse("expect first_token <= 1ms\nblocking").unwrap();
    let report = drive(&sim, builder.policy(policy), async |engine| {
        join_all([0, 1, 2].map(|text| answer(engine.submit(request(text, 20, 40)).unwrap()))).await;
        engine.report()
    });
    assert!(report.preemptions > 0);
    assert_eq!(scraper.get("preemptions_total", ""), report.preemptions as f64);
    // All three first tokens come in one step, so the broken promise is counted once.
    assert_eq!(scraper.get("broken_expectations_total", "first_token <= 1ms"), 1.0);
}

#[test]
fn the_guards_work_is_counted_and_reloads_make_a_bounded_number_of_series() {
    struct Cuts(Rows);
    impl Policy for Cuts {
        fn split(&self, _: &View, _: &Job, _: Rows) -> Option<Cut> {
            Some(Cut::rows(self.0))
        }
    }
    let sim = Sim::new(small().max_rows(Rows(8)));
    let (scraper, builder) = Scraper::of(&sim);
    drive(&sim, builder.policy(Cuts(Rows(9))), async |engine| {
        answer(engine.submit(request(0, 12, 1)).unwrap()).await.unwrap();
        let corrections = engine.report().corrections.into_values().sum::<u64>() as f64;
        assert!(corrections > 0.0);
        assert_eq!(scraper.get("corrections_total", "chunks_cover_prompt"), corrections);

        engine.set_policy(Cuts(Rows(0)));
        answer(engine.submit(request(1, 12, 1)).unwrap()).await.unwrap();
        assert_eq!(scraper.get("ejections_total", ""), 1.0);

        for bound in 1..=100 {
            engine.set_policy(parse(&format!("expect first_token <= {bound}ns")).unwrap());
            answer(engine.submit(request(2, 4, 1)).unwrap()).await.unwrap();
        }
    });
    assert_eq!(scraper.get("broken_expectations_total", "other"), 100.0 - 63.0);
}
