//! Generates synthetic traffic: bursts of chats, some with several turns, and a few long documents.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use laneway_core::{Request, Tokens};

use super::entry::Entry;
use super::{Format, Trace};

const BLOCK: Tokens = Tokens(256);
const TENANTS: u32 = 4;

/// The share of requests that arrive at the same time as the previous one.
const BURSTS: f64 = 0.25;

/// The share of requests that continue the conversation of one of the latest [`OPEN`] requests.
const FOLLOW_UPS: f64 = 0.3;
const OPEN: usize = 64;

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
}

impl Generator {
    /// A generator of five requests a second, with prompts of about 512 tokens and answers of about
    /// 128. One prompt in fifty is a document of about 32,768 tokens.
    pub fn new(seed: u64) -> Self {
        let (prompt, answer, documents) = (Tokens(512), Tokens(128), (0.02, Tokens(32_768)));
        Self { seed, per_second: 5.0, prompt, answer, documents }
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

    /// Generates a trace of `requests` requests. A shorter trace is a prefix of a longer one.
    pub fn trace(&self, requests: usize) -> Trace {
        let (mut rng, mut at) = (Rng::with_seed(self.seed), Duration::ZERO);
        let mut entries: Vec<Entry> = Vec::new();
        for index in 0..requests {
            let (share, document) = self.documents;
            let median = if rng.f64() < share { document } else { self.prompt };
            let mut entry = Entry::new(at, near(median, &mut rng), near(self.answer, &mut rng));
            let earlier = (index > 0 && rng.f64() < FOLLOW_UPS)
                .then(|| &entries[rng.usize(index.saturating_sub(OPEN)..index)]);
            match earlier {
                Some(earlier) => {
                    entry.prompt += earlier.prompt + earlier.answer;
                    entry.blocks.clone_from(&earlier.blocks);
                    entry.template.clone_from(&earlier.template);
                }
                None => {
                    // The minimum of two draws makes lower-numbered tenants busier.
                    let tenant = rng.u32(..TENANTS).min(rng.u32(..TENANTS));
                    let request = Request::default().tenant(format!("tenant {tenant}"));
                    entry.template = Some(Arc::new(request.conversation(index.to_string())));
                }
            }
            entry.blocks.resize_with(entry.prompt.get() / BLOCK.get(), || rng.u64(..));
            entries.push(entry);
            if rng.f64() >= BURSTS {
                let gap = -(1.0 - rng.f64()).ln() / (self.per_second * (1.0 - BURSTS));
                at += Duration::from_micros((gap * 1e6) as u64);
            }
        }
        Trace::new(Format::Generated, entries, BLOCK)
    }
}

/// A random length with a roughly log-normal distribution around `median`.
fn near(median: Tokens, rng: &mut Rng) -> Tokens {
    let doublings = (0..4).map(|_| rng.f64() - 0.5).sum::<f64>();
    Tokens((f64::from(median.0) * doublings.exp2()).round().max(1.0) as u32)
}
