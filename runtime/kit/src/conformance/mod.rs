//! Tests whether a [`Backend`] does what the engine relies on.
//!
//! The real engine runs a few requests on the back end one at a time, and then batched, cut,
//! cached, parked and preempted, as far as its [`Capabilities`](laneway_core::Capabilities) allow.
//! A logits hook forces each request's answer and records every row of logits, which must be the
//! same each time. It must sample as the [`Sampler`] does, under a request's constraint too. A back
//! end that declares both `max_guesses` and `same_answer` is also run with guesses. One that
//! declares recurrence gets states that other requests have used, and must take and restore
//! snapshots. Pictures are not covered.
//!
//! ```
//! use laneway_core::{TokenId, Tokens};
//! use laneway_engine::Adapter;
//! use laneway_testkit::conformance::Suite;
//!
//! let forward = |sum: &mut u32, ids: &[TokenId]| {
//!     *sum += ids.iter().sum::<u32>();
//!     Ok((0..10).map(|digit| f32::from(digit == *sum % 10)).collect())
//! };
//! let passed = Suite::new(|| Adapter::new(10, Tokens(256)).spawn(forward).unwrap()).run()?;
//! assert!(passed.contains(&"preempted"));
//! # Ok::<(), laneway_testkit::conformance::Nonconformity>(())
//! ```

mod arrangement;
mod constraint;
mod harness;
mod probe;
mod snapshots;

use std::time::Duration;

use derive_setters::Setters;
use futures::future::try_join_all;
use laneway_core::{Event, Request, Rows, Rules, Sampling, Tokens};
use laneway_engine::{Backend, Engine, Sampler};

use self::arrangement::ARRANGEMENTS;
use self::constraint::Sieve;
use self::harness::Harness;
use self::probe::{Logits, Probes, answer};

/// The longest context that the check `full` fills. A longer one would take a real model too long.
const LONGEST_FILLED: Tokens = Tokens(4096);

/// The conformance suite, for one kind of back end.
#[derive(derive_more::Debug, Setters)]
#[must_use]
pub struct Suite<'a> {
    #[debug(skip)]
    #[setters(skip)]
    make: Box<dyn Fn() -> Box<dyn Backend> + 'a>,
    /// Sets how far a logit may move, as a share of its row's range. The default is 0.05. A back
    /// end that declares `same_answer` is allowed none.
    tolerance: f32,
    /// Sets how long a check may take before it counts as hung. The default is two minutes.
    patience: Duration,
}

/// The first check that a back end failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the back end fails the check `{check}`: {cause}")]
#[non_exhaustive]
pub struct Nonconformity {
    /// The check's name.
    pub check: &'static str,
    /// What went wrong.
    pub cause: String,
}

/// Why a check failed.
type Cause = Box<dyn std::error::Error>;

impl<'a> Suite<'a> {
    /// `make` gives a new back end for each check, always of the same model. The back end must run
    /// in real time, not on a virtual clock.
    pub fn new<B: Backend>(make: impl Fn() -> B + 'a) -> Self {
        let make = Box::new(move || Box::new(make()) as Box<dyn Backend>);
        Self { make, tolerance: 0.05, patience: Duration::from_secs(120) }
    }

    /// Runs each check that the back end's capabilities allow, and returns their names.
    pub fn run(&self) -> Result<Vec<&'static str>, Nonconformity> {
        let named = |check| move |cause: Cause| Nonconformity { check, cause: cause.to_string() };
        let capabilities = (self.make)().capabilities();
        let probes = Probes::new(&capabilities, self.tolerance).map_err(named("alone"))?;
        let alone = self.alone(&probes).map_err(named("alone"))?;
        self.sampling(&probes, capabilities.same_answer).map_err(named("sampling"))?;
        let mut passed = vec!["alone", "sampling"];

        for it in ARRANGEMENTS.iter().filter(|it| it.suits(&capabilities, &probes)) {
            let logits = it.run(self.harness(), &probes);
            logits.and_then(|logits| probes.compare(&logits, &alone)).map_err(named(it.name))?;
            passed.push(it.name);
        }
        if snapshots::suits(&capabilities, &probes) {
            snapshots::check(|| self.harness(), &probes).map_err(named("snapshots"))?;
            passed.push("snapshots");
        }
        constraint::check(self.harness(), &probes).map_err(named("constrained"))?;
        passed.push("constrained");
        // A step reserves one row for each slot, so guesses are possible only if it has more rows.
        let has_rows = capabilities.decode_rows() > Rows(capabilities.slots);
        if has_rows && capabilities.same_answer && capabilities.recurrence.is_none() {
            self.guessed(&probes, capabilities.vocabulary).map_err(named("guessed"))?;
            passed.push("guessed");
        }
        let longest = capabilities.context.min(capabilities.pool());
        if longest <= LONGEST_FILLED {
            self.full(&probes, longest).map_err(named("full"))?;
            passed.push("full");
        }
        Ok(passed)
    }

    fn harness(&self) -> Harness {
        Harness::new((self.make)(), self.patience)
    }

    /// Records the reference logits, by running each probe (a test request with a forced answer)
    /// alone. Each gets a new back end, so that no other request's state can affect it.
    fn alone(&self, probes: &Probes) -> Result<Vec<Logits>, Cause> {
        let run = |index| {
            self.harness().run(Rules::default(), async |engine| {
                probes.start(engine, probes.request(index))?.finish().await
            })
        };
        let alone = (0..Probes::COUNT).map(run).collect::<Result<Vec<_>, _>>()?;
        if alone.iter().all(|logits| probes.difference(logits, &alone[0]).is_none()) {
            return Err("its logits are alike for all prompts, so no check could fail".into());
        }
        Ok(alone)
    }

    /// Checks that the back end's tokens are what the [`Sampler`] makes of the logits, with or
    /// without a hook.
    fn sampling(&self, probes: &Probes, is_exact: bool) -> Result<(), Cause> {
        let warm = Sampling::greedy().temperature(1.5).seed(7).top_logprobs(3);
        let sampling = warm.top_p(0.95).frequency_penalty(0.5);
        let request = probes.request(0).sampling(sampling.clone());
        self.harness().run(Rules::default(), async |engine| {
            let (tokens, logits) = Probes::watch(engine, request.clone())?.tokens().await?;
            let mut ids = Vec::new();
            for (token, row) in tokens.iter().zip(&logits) {
                let wanted = Sampler::default().sample(row, &sampling, &request.prompt, &ids)?;
                if *token != wanted {
                    return Err(format!("it gave {token:?}, and the sampler {wanted:?}").into());
                }
                ids.push(token.id);
            }
            let plain = answer(engine.submit(request.clone())?).await?;
            if is_exact && plain.iter().map(|token| token.id).ne(ids) {
                return Err("a hook that does nothing changed the answer".into());
            }
            Ok(())
        })
    }

    /// Checks that guesses, of which some are wrong, change no token and no log-probability.
    fn guessed(&self, probes: &Probes, vocabulary: u32) -> Result<(), Cause> {
        let warm = Sampling::greedy().temperature(1.5).seed(7);
        let penalised = warm.clone().frequency_penalty(0.5).repetition_penalty(1.3).top_logprobs(3);
        let samplings = [Sampling::greedy(), warm.clone(), penalised].into_iter().zip(0..);
        let requests = samplings.map(|(it, at)| probes.request(at).sampling(it));
        let constrained = probes.request(3).sampling(warm).constraint(Sieve::new(vocabulary));
        let requests: Vec<_> = requests.chain([constrained]).collect();
        let client = async |engine: &Engine| {
            let answers = requests.iter().map(async |it| answer(engine.submit(it.clone())?).await);
            Ok(try_join_all(answers).await?)
        };
        let plain = self.harness().run(Rules::default(), client)?;
        let mut harness = self.harness();
        let ids = plain.iter().map(|tokens| tokens.iter().map(|token| token.id).collect());
        harness.answers = requests.iter().cloned().zip(ids).collect();
        harness.situation = |event| matches!(event, Event::Launched { step, .. } if step.sampled().any(|it| it.sampled_rows() > 1));
        let guessed = harness.run(Rules::default(), client)?;
        match guessed.iter().flatten().zip(plain.iter().flatten()).find(|(it, plain)| it != plain) {
            Some((it, plain)) => {
                Err(format!("it gave {it:?} with guesses, and {plain:?} without").into())
            }
            None => Ok(()),
        }
    }

    /// Runs the shortest possible request, and the longest, which reaches the last position and the
    /// last page.
    fn full(&self, probes: &Probes, longest: Tokens) -> Result<(), Cause> {
        self.harness().run(Rules::default(), async |engine| {
            let requests = [1, longest.0 - 2].map(|length| {
                let request = Request::new(probes.ids(length.into(), Tokens(length)));
                async { probes.start(engine, request.max_tokens(Tokens(2)))?.finish().await }
            });
            try_join_all(requests).await.map(drop)
        })
    }
}
