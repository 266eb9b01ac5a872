//! Made-up traffic: chats that come in bursts, some with more turns, and a few long documents.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use laneway_core::{Request, Tokens};

use super::entry::Entry;
use super::{Format, Trace};

const BLOCK: Tokens = Tokens(256);
const TENANTS: u32 = 4;

/// The share of requests that come together with the one before.
const BURSTS: f64 = 0.25;

/// The share of requests that go on with one of the latest [`OPEN`] conversations.
const FOLLOW_UPS: f64 = 0.3;
const OPEN: usize = 64;

/// Makes traces. The same settings always make the same one.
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
    /// Five requests a second, with prompts of about 512 tokens and answers of about 128. One in
    /// fifty is a document of about 32,768.
    pub fn new(seed: u64) -> Self {
        let (prompt, answer, documents) = (Tokens(512), Tokens(128), (0.02, Tokens(32_768)));
        Self { seed, per_second: 5.0, prompt, answer, documents }
    }

    /// Sets the mean rate of arrivals. The least is one a day.
    pub fn per_second(self, per_second: f64) -> Self {
        Self { per_second: per_second.max(1.0 / 86_400.0), ..self }
    }

    /// Sets the median lengths of a chat's message and of any answer. Lengths lie within four times
    /// their median, either way.
    pub fn lengths(self, prompt: Tokens, answer: Tokens) -> Self {
        Self { prompt, answer, ..self }
    }

    /// Sets the share of messages that are documents, and their median length.
    pub fn documents(self, share: f64, length: Tokens) -> Self {
        Self { documents: (share, length), ..self }
    }

    /// A trace of this many requests. A longer one begins with a shorter one.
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
                    // The first tenant is the busiest.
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

/// A length whose logarithm is bell-shaped around that of `median`.
fn near(median: Tokens, rng: &mut Rng) -> Tokens {
    let doublings = (0..4).map(|_| rng.f64() - 0.5).sum::<f64>();
    Tokens((f64::from(median.0) * doublings.exp2()).round().max(1.0) as u32)
}
