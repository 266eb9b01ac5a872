//! An engine's own traffic, written down so that it replays.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use laneway_core::{Ending, Event, Job, Observer, Request, RequestId, Time, Tokens, View};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::lines::VERSION;

/// The tokens under each hash. A replay finds shared prefixes to within this many.
const BLOCK: Tokens = Tokens(64);

/// An observer that writes a line for each request when it ends.
///
/// A line has the request's time, lengths, `max_tokens`, pictures' places, priority, targets, tenant, conversation,
/// variant and labels. In place of its prompt it has a hash of each 64 tokens, under a key that is
/// never written: that shows which prompts share a prefix, and nothing of what they say.
///
/// It writes from the driver, so give it a local file and not a slow pipe. Each line is one write, so
/// the recording of a process that was killed still replays.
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
#[derive(Clone)]
pub struct Recorder(Arc<Mutex<Tape>>);

struct Tape {
    /// It is gone after the first error, and when the recording is finished.
    out: Option<Box<dyn Write + Send>>,
    error: Option<io::Error>,
    key: RandomState,
    live: BTreeMap<RequestId, Live>,
    arrivals: u32,
}

struct Live {
    request: Arc<Request>,
    arrived: Time,
    /// Its place in the order of arrivals, for those that came at one time.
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

    /// Writes the requests that are still live, as far as they have come, and stops recording.
    /// Returns the first error that writing met. Dropping the last clone does the same, silently.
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
            // How long it would have gone on is not known.
            _ if job.request.max_tokens.is_some() => job.most_allowed.0,
            _ => live.generated + 1,
        };
        let mut line = self.line(&live, answer);
        match (ending, live.generated) {
            (Ending::Cancelled, 0) => line["cancel_after_ms"] = ms(now - job.arrived).into(),
            (Ending::Cancelled, tokens) => line["cancel_after_tokens"] = tokens.into(),
            _ => {}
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
            "max_tokens": request.max_tokens.map(|most| most.0),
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

    /// A name for each whole block, which covers all that the prefix cache tells prompts apart by.
    fn hashes(&self, request: &Request) -> Vec<u64> {
        let mut before = self.key.hash_one((&request.variant, &request.cache_salt));
        let name = |(index, ids)| {
            let block = Tokens::of(index * BLOCK.get())..Tokens::of((index + 1) * BLOCK.get());
            let pictures = request.pictures.iter().filter(|picture| block.contains(&picture.at));
            let pictures: Vec<_> = pictures.map(|it| (it.positions(), it.hash)).collect();
            before = self.key.hash_one((before, pictures, ids));
            // Many tools that handle JSON round numbers past 53 bits.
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

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").finish_non_exhaustive()
    }
}
