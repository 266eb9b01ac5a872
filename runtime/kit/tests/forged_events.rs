//! Forges the events of a sound run, to show that each judge (the kit's checker of one invariant)
//! catches a breach.

use std::time::Duration;

use laneway_core::{
    Capabilities, Cut, Displace, Event, Invariant, Job, Observer, Pages, Policy, Purpose,
    RequestId, Rows, Settings, SlotId, Stage, Step, Token, Tokens, View,
};
use laneway_sim::Sim;
use laneway_testkit::{Breach, Call, Cue, Invariants, Trial};

/// A rule that serves the latest arrival first, and parks others for it. It has each read step run
/// one layer.
struct LatestFirst;

impl Policy for LatestFirst {
    fn rank(&self, _: &View, job: &Job, _: Purpose) -> Option<f64> {
        Some(-(job.id.0 as f64))
    }

    fn displace(&self, _: &View, job: &Job, holder: &Job) -> Option<Displace> {
        (job.id > holder.id).then_some(Displace::Park)
    }

    fn split(&self, _: &View, _: &Job, limit: Rows) -> Option<Cut> {
        Some(Cut::rows(limit).layers(1))
    }
}

/// The long read, which gives way to the short ones.
const LONG: RequestId = RequestId(1);

type Tell<'a> = &'a mut dyn FnMut(&Event<'_>);

/// The first violation that `Invariants` finds when the events of a correct run reach it through
/// `forge`, which may tamper with them.
fn verdict(
    patience: u32,
    mut forge: impl FnMut(&Event<'_>, Tell<'_>) + Send + 'static,
) -> Option<(Breach, String)> {
    let device = Capabilities::new(1000, Tokens(256)).slots(2).max_rows(Rows(16)).hidden_buffers(2);
    let sim = Sim::new(device.stages([Stage::new(2)]).page_size(Tokens(4)).pages(Pages(64)));
    let invariants = Invariants::new(&sim, Settings::default().patience(patience));
    let mut listener = invariants.clone();
    let trial =
        Trial::new(sim).policy(LatestFirst).observer(move |view: &View, event: &Event<'_>| {
            forge(event, &mut |event| listener.observe(view, event));
        });
    let short = Call::sized(3, 2);
    trial
        .run([
            Call::sized(4, 30),
            Call::sized(64, 2).on(0, Cue::Tokens(2)),
            short.clone().on(1, Cue::Steps(3)),
            short.clone().on(2, Cue::Tokens(1)),
            short.on(3, Cue::Tokens(1)),
            Call::sized(1, 1).at(Duration::from_secs(1)),
        ])
        .assert_sound()
        .assert_finished();
    invariants.drained();
    invariants.violations().into_iter().next().map(|it| (it.breach, it.detail))
}

#[track_caller]
fn caught(
    invariant: Invariant,
    words: &str,
    forge: impl FnMut(&Event<'_>, Tell<'_>) + Send + 'static,
) {
    let (breach, detail) = verdict(1024, forge).expect("nothing was found");
    assert!(breach == Breach::Broken(invariant) && detail.contains(words), "{breach:?}: {detail}");
}

fn lose(which: fn(&Event<'_>) -> bool) -> impl FnMut(&Event<'_>, Tell<'_>) {
    move |event, tell| {
        if !which(event) {
            tell(event);
        }
    }
}

/// Returns a `forge` for `verdict` that applies `change` to the long read's `nth` step.
fn spoil(nth: usize, change: fn(&mut Step, &mut Rows)) -> impl FnMut(&Event<'_>, Tell<'_>) {
    let mut seen = 0;
    move |event, tell| {
        let mut forged;
        let mut event = *event;
        if let Event::Launched { step, limit, .. } = &mut event
            && step.pieces[0].id == LONG
        {
            forged = Step::clone(step);
            if seen == nth {
                change(&mut forged, limit);
            }
            (*step, seen) = (&forged, seen + 1);
        }
        tell(&event);
    }
}

#[test]
fn the_true_events_break_nothing() {
    assert_eq!(verdict(1024, |event, tell| tell(event)), None);
}

#[test]
fn one_ending() {
    caught(Invariant::OneEnding, "ended twice", |event, tell| {
        tell(event);
        if matches!(event, Event::Ended { .. }) {
            tell(event);
        }
    });
    caught(
        Invariant::OneEnding,
        "owed an ending",
        lose(|it| matches!(it, Event::Ended { job, .. } if job.id == RequestId(5))),
    );
    caught(
        Invariant::OneEnding,
        "ran after its end",
        spoil(0, |step, _| step.pieces[0].id = RequestId(9)),
    );
}

#[test]
fn chunks_cover_prompt() {
    let caught =
        |words, nth, change| caught(Invariant::ChunksCoverPrompt, words, spoil(nth, change));
    caught("went on at row 17", 2, |step, _| step.pieces[0].positions.start += Tokens(1));
    caught("went on at row 15", 2, |step, _| step.pieces[0].positions.start -= Tokens(1));
    caught("skipped layer 0", 0, |step, _| step.layers = 1..2);
    caught("went on at row 0 in layer 0", 1, |step, _| step.layers = 0..2);
    caught("its limit was 15 rows", 0, |_, limit| *limit = Rows(15));
    caught("sampled at its last row", 1, |step, _| step.pieces[0].samples = true);
}

#[test]
fn paused_read_resumes() {
    let caught = |words, forge| caught(Invariant::PausedReadResumes, words, forge);
    caught("ran while it was paused", lose(|it| matches!(it, Event::Resumed(_))));
    caught("had not paused", lose(|it| matches!(it, Event::GaveWay { .. })));
}

#[test]
fn paused_read_resumes_where_it_was() {
    caught(Invariant::PausedReadResumes, "began again", |event, tell| match *event {
        Event::Resumed(job) => tell(&Event::Started(job)),
        _ => tell(event),
    });
    let again = spoil(7, |step, _| step.pieces[0].positions.start = Tokens::ZERO);
    caught(Invariant::PausedReadResumes, "computed again", again);
}

#[test]
fn memory_conserved() {
    let caught_in =
        |words, nth, change| caught(Invariant::MemoryConserved, words, spoil(nth, change));
    fn steal(step: &mut Step, _: &mut Rows) {
        std::sync::Arc::make_mut(&mut step.pieces[0].pages)[0].0 = 0;
    }
    caught_in("writes shared page 0", 0, steal);
    caught_in("pages changed under it", 2, steal);
    caught_in("a slot that is not its own", 0, |step, _| step.pieces[0].slot = SlotId(0));
    caught(Invariant::MemoryConserved, "from under", lose(|it| matches!(it, Event::Parked(_))));
    caught(Invariant::MemoryConserved, "before its step's fence", {
        let mut admitted = None;
        move |event, tell| {
            tell(event);
            match *event {
                Event::Admitted(job) => admitted = Some(job.clone()),
                Event::Launched { .. } => admitted.iter().for_each(|job| tell(&Event::Parked(job))),
                _ => {}
            }
        }
    });
}

#[test]
fn no_idle_with_work() {
    let decodes =
        |it: &Event<'_>| matches!(it, Event::Launched { step, .. } if step.pieces[0].decodes);
    caught(Invariant::NoIdleWithWork, "could run", lose(decodes));
}

#[test]
fn no_starvation() {
    // The invariants are checked with a lower `patience` than the engine's guard has, so the guard
    // seems to let a request starve.
    let (breach, detail) = verdict(2, |event, tell| tell(event)).unwrap();
    assert_eq!(breach, Breach::Broken(Invariant::NoStarvation), "{detail}");
}

#[test]
fn same_answer() {
    caught(Invariant::SameAnswer, "but alone it is", |event, tell| {
        let wrong: Vec<_>;
        let mut event = *event;
        if let Event::Stepped { tokens, .. } = &mut event {
            wrong = tokens.iter().map(|token| Token::new(token.id ^ 1, 0.0)).collect();
            *tokens = &wrong;
        }
        tell(&event);
    });
}
