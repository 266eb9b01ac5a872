//! Hybrid models: the cases that the kit generates for them, and its audit of their states.

use std::time::Duration;

use laneway_core::{
    Bytes, Capabilities, Event, Invariant, Observer, Pages, Picture, Recurrence, Rows, Rules,
    Settings, StateId, Step, Tokens, View,
};
use laneway_sim::Sim;
use laneway_testkit::{Breach, Call, Case, Check, CheckError, Cue, Invariants, Start, Trial};

fn device(states: u32) -> Capabilities {
    let device = Capabilities::new(1000, Tokens(256)).slots(2).shared_pages(true);
    device.page_size(Tokens(4)).pages(Pages(64)).recurrence(Recurrence::new(states, Bytes(1)))
}

fn states(case: &Case) -> u32 {
    case.capabilities.recurrence.map_or(0, |it| it.states)
}

#[test]
fn the_cases_of_one_check_have_every_kind_of_hybrid() {
    let cases = (0..Check::CASES).map(Case::from_seed);
    let cases: Vec<_> = cases.filter(|case| states(case) > 0).collect();
    assert!((50..100).contains(&cases.len()), "{}", cases.len());
    let kinds: [fn(&Case) -> bool; 10] = [
        |case| states(case) == 1,
        |case| states(case) < case.capabilities.slots,
        |case| states(case) > 4 * case.capabilities.slots,
        |case| case.capabilities.batch_groups > 1 && case.capabilities.hidden_buffers > 0,
        |case| case.capabilities.long_hidden_buffer > Rows::ZERO,
        |case| case.capabilities.lookups.len() == 2,
        |case| case.capabilities.max_guesses > 0,
        |case| case.calls.iter().flat_map(|it| &it.request.pictures).any(|it| it.columns.is_some()),
        |case| case.calls.iter().any(|it| it.rewrites > Some(Tokens::ZERO)),
        |case| case.calls.iter().any(|it| it.repeats > 0),
    ];
    for (kind, is) in kinds.iter().enumerate() {
        assert!(cases.iter().any(is), "no case of kind {kind}");
    }
}

#[test]
fn a_rewritten_history_leaves_out_the_answer_and_what_is_cut_before_it() {
    let pictures = [2, 18].map(|at| Picture::new(Tokens(at), Rows(4), [1; 32]));
    let first =
        Call::sized(22, 30).with(|it| pictures.iter().cloned().fold(it, |it, new| it.picture(new)));
    for (cut, prompt, cached) in [(0, 27, 20), (1, 26, 16), (99, 5, 0)] {
        let next = Call::sized(5, 3).continuing(0, Duration::ZERO).rewrites(Tokens(cut));
        let sim = Sim::new(device(8).picture_row(Bytes(8)));
        let run = Trial::new(sim).run([first.clone(), next]);
        let [first, next] = &run.assert_sound().assert_finished().records[..] else { panic!() };
        assert_eq!(first.snapshots, [12, 16, 20].map(Tokens));
        // A cut into the second picture drops it, and so changes the page that ends at 20.
        assert_eq!((next.prompt, next.cached), (Tokens(prompt), Tokens(cached)));
    }
}

#[test]
fn a_failure_that_needs_a_snapshot_shrinks_to_two_calls_on_a_plain_hybrid() {
    let check = Check::new(Rules::default).invariant("nothing is restored", || {
        |view, event| match event {
            Event::Started(job) if job.cached.0 > 0 && view.states().is_some() => {
                Err("it is".into())
            }
            _ => Ok(()),
        }
    });
    let Err(CheckError::Broken(found)) = check.run() else { panic!("nothing was restored") };
    let (device, calls) = (&found.case.capabilities, &found.case.calls);
    assert!(calls.len() == 2 && calls[0].start == Start::At(Duration::ZERO), "{found}");
    assert!(!device.coordinates && device.lookups.is_empty() && states(&found.case) > 8, "{found}");
    assert!(
        found.story.contains("recurrent states") && found.story.contains("(snapshot at"),
        "{found}"
    );
}

#[test]
fn a_tight_pool_holds_in_every_order_of_events() {
    let shared = |prompt| Call::sized(prompt, 2).sharing(0, 5);
    let calls = [shared(5).cancel(Cue::Steps(1)), shared(6), shared(9)];
    for states in 1..=3 {
        let orders = Check::new(Rules::default).explore(device(states), calls.clone()).unwrap();
        assert!(orders > 100, "{orders}");
    }
}

/// Is given each event, and a way to tell events to the audit.
type Forge = fn(Event<'_>, &mut dyn FnMut(Event<'_>));

/// What the audit of memory finds if it hears each event of a sound run as `forge` changes it.
fn audit(forge: Forge) -> String {
    let sim = Sim::new(device(8));
    let invariants = Invariants::new(&sim, Settings::default());
    let mut listener = invariants.clone();
    let observer = move |view: &View, event: &Event<'_>| {
        forge(*event, &mut |event| listener.observe(view, &event));
    };
    Trial::new(sim).observer(observer).run([Call::sized(9, 4), Call::sized(6, 9)]).assert_sound();
    let found = invariants.violations().into_iter();
    let found = found.filter(|it| it.breach == Breach::Broken(Invariant::MemoryConserved));
    found.map(|it| it.detail + "\n").collect()
}

#[test]
fn states_that_are_not_conserved_are_caught() {
    assert_eq!(audit(|event, tell| tell(event)), "");
    let stolen = audit(|event, tell| {
        let (mut forged, mut event) = (None::<Step>, event);
        if let Event::Launched { step, .. } = &mut event {
            let forged = forged.insert(Step::clone(step));
            forged.pieces[0].state.iter_mut().for_each(|it| it.to = StateId(7));
            *step = forged;
        }
        tell(event);
    });
    assert!(stolen.contains("writes state 7, which is not its own"), "{stolen}");
    let leaked = audit(|event, tell| {
        if !matches!(event, Event::Ended { .. }) {
            tell(event);
        }
    });
    assert!(leaked.contains("1 states count as held, but requests have 2"), "{leaked}");
    let kept = audit(|event, tell| {
        tell(event);
        if let Event::Admitted(job) = event {
            tell(Event::Preempted(job));
        }
    });
    assert!(kept.contains("must have a state exactly while it has pages"), "{kept}");
}
