//! Records an engine's traffic as a trace that can be replayed.

use std::collections::BTreeMap;
use std::hash::RandomState;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use laneway_core::{Ending, Event, Job, Observer, RequestId, Step, Time, Token, View};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::lines::VERSION;
use super::prefixes::{BLOCK, Prefixes};
use super::steps::StepSampler;
use super::turns::{Sequel, Turns};

/// An observer that writes one JSON line for each request, when the request ends.
///
/// A line has the request's time, lengths, `max_tokens`, picture positions, priority, targets,
/// tenant, conversation, variant and labels, and the name of any tool that its answer calls.
/// Instead of the prompt it has a hash of each 64 tokens, made with a secret key that is never
/// written. So a recording shows which prompts share a prefix, but not what they say.
///
/// If a prompt extends the prompt and answer of an earlier request of the same tenant, its line
/// says that it follows that request, and after how long. To see that, the recorder keeps up to 16
/// MiB of hashes of the requests that ended last, and none of their tokens.
///
/// A line also has the sizes and times of a few of the latest steps, and the first describes the
/// back end, so that a profile can be [fitted](super::Trace::measurements) to the recording.
///
/// Lines are written from the engine's driver, so use a local file and not a slow pipe. Each line
/// is a single write, so the recording still replays if the process is killed.
///
/// ```no_run
/// # use laneway_engine::Engine;
/// # let backend = laneway_sim::Sim::from_profile(&laneway_sim::Profile::load("default")?);
/// let recorder = laneway_testkit::trace::Recorder::new(std::fs::File::create("today.jsonl")?);
/// let (engine, driver) = Engine::builder(backend).observer(recorder.clone()).build()?;
/// // Serve, and then:
/// recorder.finish()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, derive_more::Debug)]
pub struct Recorder(#[debug(skip)] Arc<Mutex<Tape>>);

struct Tape {
    /// `None` after the first write error, and once the recording is finished.
    out: Option<Box<dyn Write + Send>>,
    error: Option<io::Error>,
    key: RandomState,
    live: BTreeMap<RequestId, Live>,
    turns: Turns,
    steps: StepSampler,
    arrivals: u64,
}

struct Live {
    tokens: Prefixes,
    arrived: Time,
    /// The request's position in the order of arrival. It is the request's name, and orders
    /// requests that have the same time.
    arrival: u64,
    follows: Option<Sequel>,
}

impl Live {
    fn generated(&self) -> u32 {
        (self.tokens.length() - self.tokens.prompt()) as u32
    }
}

impl Recorder {
    /// A recorder of one engine, which writes to `out`.
    pub fn new(out: impl Write + Send + 'static) -> Self {
        let (error, key, live, turns, steps, arrivals) = Default::default();
        let mut tape = Tape { out: Some(Box::new(out)), error, key, live, turns, steps, arrivals };
        tape.write(&json!({ "laneway_trace": VERSION, "block": BLOCK }));
        Self(Arc::new(Mutex::new(tape)))
    }

    /// Writes the unfinished requests with their lengths so far, and stops recording. Returns the
    /// first write error, if there was one. Dropping the last clone does the same, but ignores
    /// errors.
    pub fn finish(&self) -> io::Result<()> {
        self.0.lock().finish()
    }
}

impl Tape {
    fn finish(&mut self) -> io::Result<()> {
        for live in std::mem::take(&mut self.live).into_values() {
            let mut line = line(&live, live.generated().max(1));
            self.steps.add_to(&mut line);
            self.write(&line);
        }
        let flushed = self.out.take().map_or(Ok(()), |mut out| out.flush());
        self.error.take().map_or(flushed, Err)
    }

    fn arrive(&mut self, job: &Job) {
        let tokens = Prefixes::new(&self.key, job.request.clone());
        let follows = self.turns.find(&tokens, job.arrived);
        self.live
            .insert(job.id, Live { tokens, arrived: job.arrived, arrival: self.arrivals, follows });
        self.arrivals += 1;
    }

    /// Adds to each answer the tokens that it keeps of a step's `draws`.
    fn extend_answers(&mut self, view: &View, step: &Step, mut draws: &[Token]) {
        for piece in step.sampled() {
            let own = draws.split_off(..piece.sampled_rows()).unwrap_or_default();
            if let Some((job, live)) = view.job(piece.id).zip(self.live.get_mut(&piece.id)) {
                live.tokens.extend(own.iter().take(job.run.get()).map(|token| token.id));
            }
        }
    }

    fn end(&mut self, job: &Job, ending: &Ending, now: Time) {
        let Some(live) = self.live.remove(&job.id) else { return };
        let answer = match ending {
            Ending::Finished(_) => live.generated().max(1),
            // The request was cut short, so its natural length is unknown. Use its limit if it has
            // one, and otherwise one token more than it got.
            _ if job.request.max_tokens.is_some() => job.most_allowed.0,
            _ => live.generated() + 1,
        };
        let mut line = line(&live, answer);
        match (ending, live.generated()) {
            (Ending::Cancelled, 0) => line["cancel_after_ms"] = ms(now - job.arrived).into(),
            (Ending::Cancelled, tokens) => line["cancel_after_tokens"] = tokens.into(),
            _ => {}
        }
        if let Some(tool) = job.tool.as_deref() {
            line["tool"] = tool.into();
        }
        self.steps.add_to(&mut line);
        self.write(&line);
        let is_finished = matches!(ending, Ending::Finished(_));
        // Only these endings leave a caller an answer to go on from. A score is no answer.
        if (is_finished || *ending == Ending::Cancelled) && !job.request.only_scores() {
            self.turns.remember(live.arrival, &live.tokens, now, is_finished, job.tool.is_some());
        }
    }

    fn write(&mut self, line: &Value) {
        let written =
            |out: &mut Box<dyn Write + Send>| out.write_all(format!("{line}\n").as_bytes());
        if let Some(Err(error)) = self.out.as_mut().map(written) {
            (self.out, self.error) = (None, Some(error));
        }
    }
}

fn line(live: &Live, answer: u32) -> Value {
    let (request, follows) = (live.tokens.request(), live.follows.as_ref());
    // Keep 48 bits of each hash, because many JSON tools round integers of over 53 bits.
    let hashes: Vec<_> = live.tokens.prompt_blocks().iter().map(|hash| hash >> 16).collect();
    let labels: BTreeMap<_, _> = request.labels.iter().map(|(k, v)| (&**k, &**v)).collect();
    let pictures: Vec<_> = request.pictures.iter().map(|it| [it.at.0, it.rows.0]).collect();
    let mut line = json!({
        "timestamp": ms(live.arrived.since_start()),
        "arrival": live.arrival as u32,
        "name": live.arrival,
        "follows": follows.map(|it| it.name),
        "after_ms": follows.map(|it| it.after.as_nanos() as f64 / 1e6),
        "kept_tokens": follows.and_then(|it| it.kept),
        "input_length": request.prompt.len(),
        "output_length": answer,
        "max_tokens": request.max_tokens.map(|most| most.0.max(request.only_scores().into())),
        "score_from": request.scoring.map(|scoring| scoring.from.0),
        "hash_ids": hashes,
        "pictures": (!pictures.is_empty()).then_some(pictures),
        "priority": (request.priority != 0).then_some(request.priority),
        "tenant": request.tenant.as_deref(),
        "conversation": request.conversation.as_deref(),
        "variant": request.variant.as_deref(),
        "labels": (!labels.is_empty()).then_some(labels),
        "first_token_target_ms": request.first_token_target.map(ms),
        "per_token_target_ms": request.per_token_target.map(ms),
        "timeout_ms": request.timeout.map(ms),
    });
    line.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null()));
    line
}

fn ms(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

impl Observer for Recorder {
    fn observe(&mut self, view: &View, event: &Event<'_>) {
        let tape = &mut *self.0.lock();
        tape.steps.hear(view, event);
        match *event {
            Event::Arrived(job) if tape.out.is_some() => tape.arrive(job),
            Event::Stepped { step, tokens, .. } => tape.extend_answers(view, step, tokens),
            Event::Ended { job, ending, .. } => tape.end(job, ending, view.now()),
            _ => {}
        }
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
