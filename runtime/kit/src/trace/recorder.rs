//! Records an engine's traffic as a trace that can be replayed.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use laneway_core::{Ending, Event, Job, Observer, Request, RequestId, Time, Tokens, View};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::lines::VERSION;

/// A recorded trace has one hash for each block of this many prompt tokens. A replay therefore
/// reproduces shared prefixes to within this many tokens.
const BLOCK: Tokens = Tokens(64);

/// An observer that writes one JSON line for each request, when the request ends.
///
/// A line has the request's time, lengths, `max_tokens`, picture positions, priority, targets,
/// tenant, conversation, variant and labels, and the name of any tool that its answer calls. Instead
/// of the prompt it has a hash of each 64 tokens, made with a secret key that is never written. So a
/// recording shows which prompts share a prefix, but not what they say.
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
    arrivals: u32,
}

struct Live {
    request: Arc<Request>,
    arrived: Time,
    /// The request's position in the order of arrival, to order requests that have the same time.
    arrival: u32,
    generated: u32,
}

impl Recorder {
    /// A recorder of one engine, which writes to `out`.
    pub fn new(out: impl Write + Send + 'static) -> Self {
        let (error, key, live, arrivals) = Default::default();
        let mut tape = Tape { out: Some(Box::new(out)), error, key, live, arrivals };
        tape.write(&json!({ "laneway_trace": VERSION, "block": BLOCK.0 }));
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
            self.write(&self.line(&live, live.generated.max(1)));
        }
        let flushed = self.out.take().map_or(Ok(()), |mut out| out.flush());
        self.error.take().map_or(flushed, Err)
    }

    fn end(&mut self, job: &Job, ending: &Ending, now: Time) {
        let Some(live) = self.live.remove(&job.id) else { return };
        let answer = match ending {
            Ending::Finished(_) => live.generated.max(1),
            // The request was cut short, so its natural length is unknown. Use its limit if it has
            // one, and otherwise one token more than it got.
            _ if job.request.max_tokens.is_some() => job.most_allowed.0,
            _ => live.generated + 1,
        };
        let mut line = self.line(&live, answer);
        match (ending, live.generated) {
            (Ending::Cancelled, 0) => line["cancel_after_ms"] = ms(now - job.arrived).into(),
            (Ending::Cancelled, tokens) => line["cancel_after_tokens"] = tokens.into(),
            _ => {}
        }
        if let Some(tool) = job.tool.as_deref() {
            line["tool"] = tool.into();
        }
        self.write(&line);
    }

    fn line(&self, live: &Live, answer: u32) -> Value {
        let request = &live.request;
        let labels: BTreeMap<_, _> = request.labels.iter().map(|(k, v)| (&**k, &**v)).collect();
        let pictures: Vec<_> = request.pictures.iter().map(|it| [it.at.0, it.rows.0]).collect();
        let mut line = json!({
            "timestamp": ms(live.arrived.since_start()),
            "arrival": live.arrival,
            "input_length": request.prompt.len(),
            "output_length": answer,
            "max_tokens": request.max_tokens.map(|most| most.0.max(request.only_scores().into())),
            "score_from": request.scoring.map(|scoring| scoring.from.0),
            "hash_ids": self.hashes(request),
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

    /// A chained hash for each whole `BLOCK` of the prompt's tokens. It also covers the variant,
    /// the salt and the pictures, because the prefix cache tells prompts apart by those too.
    fn hashes(&self, request: &Request) -> Vec<u64> {
        let mut before = self.key.hash_one((&request.variant, &request.cache_salt));
        let name = |(index, ids)| {
            let block = Tokens::of(index * BLOCK.get())..Tokens::of((index + 1) * BLOCK.get());
            let pictures = request.pictures.iter().filter(|picture| block.contains(&picture.at));
            let pictures: Vec<_> = pictures.map(|it| (it.positions(), it.hash)).collect();
            before = self.key.hash_one((before, pictures, ids));
            // Keep 48 bits of the hash, because many JSON tools round integers of over 53 bits.
            before >> 16
        };
        request.prompt.chunks_exact(BLOCK.get()).enumerate().map(name).collect()
    }

    fn write(&mut self, line: &Value) {
        let written =
            |out: &mut Box<dyn Write + Send>| out.write_all(format!("{line}\n").as_bytes());
        if let Some(Err(error)) = self.out.as_mut().map(written) {
            (self.out, self.error) = (None, Some(error));
        }
    }
}

fn ms(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

impl Observer for Recorder {
    fn observe(&mut self, view: &View, event: &Event<'_>) {
        let tape = &mut *self.0.lock();
        match *event {
            Event::Arrived(job) if tape.out.is_some() => {
                let (request, arrived, arrival) = (job.request.clone(), job.arrived, tape.arrivals);
                tape.live.insert(job.id, Live { request, arrived, arrival, generated: 0 });
                tape.arrivals = arrival.wrapping_add(1);
            }
            Event::Stepped { step, .. } => {
                for job in step.sampled().filter_map(|piece| view.job(piece.id)) {
                    tape.live.entry(job.id).and_modify(|live| live.generated = job.generated.0);
                }
            }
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
