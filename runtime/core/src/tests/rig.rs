//! A scheduler with a device on which each row takes a millisecond in each layer.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::state_model::StateModel;
use crate::*;

/// A device with four slots, one layer, and `pool` positions in pages of four.
pub fn device(pool: u32) -> Capabilities {
    Capabilities::new(1000, Tokens(4096)).slots(4).page_size(Tokens(4)).pages(Pages(pool / 4))
}

pub fn deep(layers: u32, hidden_buffers: u32) -> Capabilities {
    device(256).stages([Stage::new(layers)]).hidden_buffers(hidden_buffers)
}

/// A device with a prefix cache, two layers, two hidden buffers and `states` recurrent states.
pub fn hybrid(states: u32) -> Capabilities {
    deep(2, 2).shared_pages(true).recurrence(Recurrence::new(states, Bytes(1)))
}

pub fn ask(prompt: usize, answer: u32) -> Request {
    Request::new(vec![1; prompt]).max_tokens(Tokens(answer))
}

pub fn picture(at: u32, rows: u32) -> Picture {
    Picture::new(Tokens(at), Rows(rows), [0; 32])
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn at(millis: u64) -> Time {
    Time::ZERO + ms(millis)
}

#[derive(Debug)]
pub struct Costs;

impl CostModel for Costs {
    fn predict(&self, work: &Work) -> Duration {
        ms(u64::from(work.layers * work.rows.0) + work.encoded)
    }
}

pub struct Rig {
    pub scheduler: Scheduler,
    pub flights: Vec<(Time, Arc<Step>)>,
    pub wake: Option<Time>,
    pub endings: BTreeMap<u64, Ending>,
    pub answers: BTreeMap<u64, Vec<TokenId>>,
    pub moves: Vec<(u64, Change)>,
    pub released: Vec<u64>,
    pub reservations: Vec<Vec<Bytes>>,
    /// The results of the next reservations. Once these are used up, reservations succeed.
    pub reservation_results: VecDeque<Result<(), Fault>>,
    /// How many times longer than predicted steps take.
    pub slowness: u32,
    log: Arc<Mutex<Vec<String>>>,
}

impl Rig {
    pub fn new(capabilities: Capabilities, policy: Rules) -> Self {
        Self::with(capabilities, policy, Settings::default())
    }

    pub fn plain(capabilities: Capabilities) -> Self {
        Self::new(capabilities, Rules::default())
    }

    pub fn with(capabilities: Capabilities, policy: Rules, settings: Settings) -> Self {
        let mut scheduler =
            Scheduler::new(capabilities, Arc::new(Costs), policy, settings).unwrap();
        scheduler.observe(Box::new(StateModel::default()));
        let log = Arc::new(Mutex::new(Vec::new()));
        let lines = log.clone();
        scheduler.observe(Box::new(move |_: &View, event: &Event<'_>| {
            let mut lines = lines.lock().unwrap();
            lines.extend(describe(event));
            assert!(lines.len() < 5000, "the scheduler is going round in circles");
        }));
        let (flights, wake, endings, released, reservations, reservation_results) = <_>::default();
        Self {
            scheduler,
            flights,
            wake,
            endings,
            answers: BTreeMap::new(),
            moves: Vec::new(),
            released,
            reservations,
            reservation_results,
            slowness: 1,
            log,
        }
    }

    pub fn view(&self) -> &View {
        self.scheduler.view()
    }

    pub fn job(&self, id: u64) -> &Job {
        self.view().job(RequestId(id)).unwrap()
    }

    pub fn states(&self) -> States {
        self.view().states().unwrap()
    }

    pub fn submit<const N: usize>(&mut self, requests: [Request; N]) -> &mut Self {
        for request in requests {
            self.scheduler.arrive(Arc::new(request));
        }
        self
    }

    pub fn decide(&mut self) -> &mut Self {
        self.wake = self.scheduler.decide();
        while let Some(order) = self.scheduler.order() {
            match order {
                Order::Run(step) => {
                    let due = self.view().now() + Costs.predict(&step.work) * self.slowness;
                    self.flights.push((due, step));
                }
                Order::Reserve(slot_sizes) => {
                    assert!(self.flights.is_empty() && self.reservations.len() < 10);
                    self.reservations.push(slot_sizes);
                    self.scheduler.reserved(self.reservation_results.pop_front().unwrap_or(Ok(())));
                    self.wake = self.scheduler.decide();
                }
                Order::End(id, ending) => assert_eq!(self.endings.insert(id.0, ending), None),
                Order::Release(id) => self.released.push(id.0),
                Order::Report { id, accepted, token, .. } => {
                    let run = accepted.iter().chain(&token).map(|token| token.id);
                    self.answers.entry(id.0).or_default().extend(run);
                }
                Order::Token(id, token, _) => self.answers.entry(id.0).or_default().push(token),
                Order::Moved(id, change) => self.moves.push((id.0, change)),
            }
        }
        self
    }

    /// Has the scheduler decide, and moves the clock to the next fence or timer. Each sampled
    /// token's id is its position.
    pub fn tick(&mut self) -> bool {
        self.decide();
        let Some(now) = self.flights.iter().map(|flight| flight.0).chain(self.wake).min() else {
            return false;
        };
        self.scheduler.advance(now);
        for (_, step) in self.flights.extract_if(.., |flight| flight.0 == now) {
            let drawn = step.sampled().flat_map(|piece| {
                let end = piece.positions.end.0;
                end - piece.guesses.len() as u32..=end
            });
            let tokens = drawn.map(|position| Ok(Token::new(position % 1000, 0.0)));
            let scores = step.scored().map(|row| Ok(Token::new(row.id, 0.0)));
            self.scheduler.fence(step.id, Ok(tokens.chain(scores).collect()));
        }
        true
    }

    pub fn ticks(&mut self, count: usize) -> &mut Self {
        (0..count).for_each(|_| assert!(self.tick(), "nothing is left to happen"));
        self
    }

    /// Runs until nothing is left to happen.
    pub fn settle(&mut self) -> &mut Self {
        assert!((0..3000).any(|_| !self.tick()), "it never comes to rest");
        self
    }

    /// Runs every request to its end, and checks that all memory has come back.
    pub fn drain(&mut self) -> &mut Self {
        let view = self.settle().view();
        assert_eq!(view.jobs().len(), 0);
        assert_eq!((view.free_slots(), view.memory().held), (view.capabilities().slots, Pages(0)));
        let States { held, unfinished, in_use, retained, .. } = view.states().unwrap_or_default();
        assert_eq!([held, unfinished, in_use, retained], [0; 4]);
        self
    }

    /// The steps launched since the log was last taken.
    pub fn steps(&mut self) -> String {
        self.only(&["read", "decode", "encode"])
    }

    /// Takes the log, and keeps the lines that start with one of `kinds`.
    pub fn only(&mut self, kinds: &[&str]) -> String {
        let mut lines = std::mem::take(&mut *self.log.lock().unwrap());
        lines.retain(|line| kinds.iter().any(|kind| line.starts_with(kind)));
        lines.join(", ")
    }

    pub fn forget(&mut self) -> &mut Self {
        self.only(&[]);
        self
    }
}

fn describe(event: &Event<'_>) -> Option<String> {
    let about = |what: &str, job: &Job| format!("{what} {}", job.id.0);
    Some(match *event {
        Event::Launched { step, .. } => describe_step(step),
        Event::Admitted(job) => about("admitted", job),
        Event::Started(job) => format!("started {} at {}", job.id.0, job.cached.0),
        Event::GaveWay { job, to } => format!("{} for {}", about("paused", job), to.0),
        Event::Resumed(job) => about("resumed", job),
        Event::YieldIgnored(job) => about("ignored", job),
        Event::Parked(job) => about("parked", job),
        Event::Preempted(job) => about("preempted", job),
        Event::Stalled(job) => about("stalled", job),
        Event::Unstalled(job) => about("unstalled", job),
        Event::Ended { job, .. } => about("ended", job),
        Event::StepFailed { fault, .. } => format!("failed: {fault}"),
        Event::Reserved => "reserved".to_owned(),
        Event::Advised(said) => format!("advised: {} #{} {}", said.rule, said.index, said.advice),
        Event::Corrected(correction) => format!("corrected: {correction}"),
        Event::Ejected(ejection) => format!("ejected: {ejection}"),
        Event::Broken { promise, detail } => format!("broken: {promise}: {detail}"),
        _ => return None,
    })
}

/// Describes a step. `read[0..2] 3:0..16 1` is two layers of request 3's first 16 rows, with stream
/// 1 riding along, and `decode 0+2` is stream 0 with two guesses. `@8` follows a piece that leaves
/// a snapshot at position 8.
fn describe_step(step: &Step) -> String {
    if let Some(Encoding { picture, parts, .. }) = &step.encoding {
        return format!("encode[{parts:?}] {}#{picture}", step.pieces[0].id.0);
    }
    let mut line = format!("{:?}", step.lane).to_lowercase();
    if step.hidden_buffer.is_some() {
        write!(line, "[{:?}]", step.layers).unwrap();
    }
    for piece in &step.pieces {
        write!(line, " {}", piece.id.0).unwrap();
        if !piece.guesses.is_empty() {
            write!(line, "+{}", piece.guesses.len()).unwrap();
        }
        if !piece.decodes {
            write!(line, ":{}..{}", piece.positions.start.0, piece.positions.end.0).unwrap();
        }
        for snapshot in piece.state.iter().flat_map(|access| &access.snapshots) {
            write!(line, "@{}", snapshot.at.0).unwrap();
        }
    }
    line
}
