//! Generates synthetic traffic: bursts of chats, some with several turns, agents' tool loops, and a
//! few long documents.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use laneway_core::{ReplyFormat, Request, Tokens};

use super::entry::Entry;
use super::links::Link;
use super::{Format, Trace};

const BLOCK: Tokens = Tokens(256);
const TENANTS: u32 = 4;

/// The share of chats' requests and of tool loops that start at the same time as the previous one.
const BURSTS: f64 = 0.25;

/// The share of chats' requests that continue the conversation of one of the latest [`OPEN`].
const FOLLOW_UPS: f64 = 0.3;
const OPEN: usize = 64;

/// How many requests a tool loop has. Each number is as likely.
const ROUNDS: RangeInclusive<u32> = 2..=8;

/// The tools that agents call, each as often: its name, its median time in milliseconds, and the
/// median length of its result as a multiple of a chat message's.
const TOOLS: [(&str, f64, f64); 5] = [
    ("read_file", 50.0, 1.5),
    ("edit_file", 100.0, 0.25),
    ("search", 500.0, 0.75),
    ("fetch_page", 2000.0, 2.0),
    ("run_tests", 10_000.0, 0.5),
];

/// Generates synthetic traces. The same settings always give the same trace.
///
/// ```
/// use laneway_core::Tokens;
/// use laneway_testkit::trace::Generator;
///
/// let trace = Generator::new(7).per_second(20.0).documents(0.1, Tokens(50_000)).trace(500);
/// assert_eq!(trace.requests().len(), 500);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Generator {
    seed: u64,
    per_second: f64,
    prompt: Tokens,
    answer: Tokens,
    documents: (f64, Tokens),
    agents: f64,
}

impl Generator {
    /// The share of requests that belong to agents' tool loops, unless [`agents`](Self::agents)
    /// sets another.
    pub const AGENTS: f64 = 0.2;

    /// A generator of five requests a second, with prompts of about 512 tokens and answers of about
    /// 128. One prompt in fifty is a document of about 32,768 tokens, and one request in five is an
    /// agent's.
    pub fn new(seed: u64) -> Self {
        let (prompt, answer, documents) = (Tokens(512), Tokens(128), (0.02, Tokens(32_768)));
        Self { seed, per_second: 5.0, prompt, answer, documents, agents: Self::AGENTS }
    }

    /// Sets the mean number of arrivals per second. Rates below one a day are raised to that.
    pub fn per_second(self, per_second: f64) -> Self {
        Self { per_second: per_second.max(1.0 / 86_400.0), ..self }
    }

    /// Sets the median lengths of a chat message and of an answer. Lengths range from a quarter of
    /// the median to four times it.
    pub fn lengths(self, prompt: Tokens, answer: Tokens) -> Self {
        Self { prompt, answer, ..self }
    }

    /// Sets the share of messages that are documents, and their median length.
    pub fn documents(self, share: f64, length: Tokens) -> Self {
        Self { documents: (share, length), ..self }
    }

    /// Sets the share of requests, from 0 to 1, that belong to agents' tool loops. Each request of
    /// a loop but the last calls a tool, and the next follows it by that tool's time.
    pub fn agents(self, share: f64) -> Self {
        Self { agents: if share > 0.0 { share.min(1.0) } else { 0.0 }, ..self }
    }

    /// Generates a trace of `requests` requests. A shorter trace is a prefix of a longer one.
    pub fn trace(&self, requests: usize) -> Trace {
        // A loop is several requests, so loops start less often than their share of the requests.
        let rounds = f64::from(ROUNDS.start() + ROUNDS.end()) / 2.0;
        let starts = 1.0 - self.agents + self.agents / rounds;
        let (loops, per_second) = (self.agents / rounds / starts, self.per_second * starts);

        let (mut rng, mut at) = (Rng::with_seed(self.seed), Duration::ZERO);
        let (mut entries, mut chats) = (Vec::<Entry>::new(), VecDeque::new());
        while entries.len() < requests {
            let (index, (share, document)) = (entries.len(), self.documents);
            let median = if rng.f64() < share { document } else { self.prompt };
            let mut entry = Entry::new(at, near(median, &mut rng), near(self.answer, &mut rng));
            if loops > 0.0 && rng.f64() < loops {
                self.add_loop(&mut entries, entry, &mut rng);
            } else {
                if !chats.is_empty() && rng.f64() < FOLLOW_UPS {
                    let earlier: &Entry = &entries[chats[rng.usize(..chats.len())]];
                    entry.prompt += earlier.prompt + earlier.answer;
                    entry.blocks.clone_from(&earlier.blocks);
                    entry.template.clone_from(&earlier.template);
                } else {
                    entry.template = Some(Arc::new(conversation(index, &mut rng)));
                }
                entry.blocks.resize_with(entry.prompt.get() / BLOCK.get(), || rng.u64(..));
                entries.push(entry);
                chats.push_back(index);
                chats.drain(..chats.len().saturating_sub(OPEN));
            }
            if rng.f64() >= BURSTS {
                let gap = -(1.0 - rng.f64()).ln() / (per_second * (1.0 - BURSTS));
                at += Duration::from_micros((gap * 1e6) as u64);
            }
        }
        entries.truncate(requests);
        Trace::new(Format::Generated, entries, BLOCK)
    }

    /// Adds the requests of a tool loop, of which `entry` is the first.
    fn add_loop(&self, entries: &mut Vec<Entry>, mut entry: Entry, rng: &mut Rng) {
        let agent = conversation(entries.len(), rng);
        for _ in 1..rng.u32(ROUNDS) {
            let (tool, milliseconds, result) = TOOLS[rng.usize(..TOOLS.len())];
            let result = near(Tokens((f64::from(self.prompt.0) * result) as u32), rng);
            let after = Duration::from_micros((milliseconds * 1e3 * factor(rng)) as u64);
            let name = Arc::<str>::from(entries.len().to_string());
            let prompt = entry.prompt + entry.answer + result;
            let mut next = Entry::new(entry.at, prompt, near(self.answer, rng));
            next.follows = Some(Link { name: name.clone(), after, kept: None });
            let calling = agent.clone().reply_format(ReplyFormat::calling(tool));
            entries.push(Entry { name: Some(name), template: Some(Arc::new(calling)), ..entry });
            entry = next;
        }
        entries.push(Entry { template: Some(Arc::new(agent)), ..entry });
    }
}

/// The fields of a new conversation's requests, whose first has this `index` in the trace.
fn conversation(index: usize, rng: &mut Rng) -> Request {
    // The minimum of two draws makes lower-numbered tenants busier.
    let tenant = rng.u32(..TENANTS).min(rng.u32(..TENANTS));
    Request::default().tenant(format!("tenant {tenant}")).conversation(index.to_string())
}

/// A random length around `median`.
fn near(median: Tokens, rng: &mut Rng) -> Tokens {
    Tokens((f64::from(median.0) * factor(rng)).round().max(1.0) as u32)
}

/// A random factor from a quarter to four, with a roughly log-normal distribution.
fn factor(rng: &mut Rng) -> f64 {
    (0..4).map(|_| rng.f64() - 0.5).sum::<f64>().exp2()
}
