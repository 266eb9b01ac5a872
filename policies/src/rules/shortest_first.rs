//! `shortest_first`: serves first the prompt that is quickest to read.

use std::ops::RangeInclusive;

use derive_setters::Setters;
use laneway_core::{
    Basis, Event, Job, Lane, Policy, Purpose, Question, Questions, Span, Term, Terms, Tokens, View,
    Work,
};

/// The cost model's prediction for a prompt of this length is used as the device's reading speed.
const REFERENCE_PROMPT: Tokens = Tokens(1024);

/// Serves first the request with the least left to read. In text: `shortest_first(ageing: 0.1)`.
///
/// What is left is measured in predicted seconds and not in tokens, so one setting of
/// [`ageing`](ShortestFirst::ageing) suits any device. A read that has begun gives way to a prompt
/// that outranks it.
///
/// Good for the median time to first token. It does badly for the longest prompts under load, and
/// ignores how long an answer will be.
pub fn shortest_first() -> ShortestFirst {
    ShortestFirst { ageing: 0.1, nanos_per_token: 1.0 }
}

/// The rule that [`shortest_first`] makes.
#[derive(Clone, Copy, Debug, Setters)]
pub struct ShortestFirst {
    /// How quickly waiting improves a request's rank: each second waited counts as `ageing` seconds
    /// less to read. At the default of 0.1, no new request outranks one that has waited ten times
    /// as long as it takes to read.
    ageing: f64,
    #[setters(skip)]
    nanos_per_token: f64,
}

impl ShortestFirst {
    fn key(&self, view: &View, Term(idle_since): Term, Term(to_read): Term) -> f64 {
        let idle = view.now().0.saturating_sub(idle_since);
        to_read as f64 * self.nanos_per_token - self.ageing * idle as f64
    }
}

/// A request's terms are its arrival, moved on by the time that it has been served, and the tokens
/// that it has left to read.
impl Terms for ShortestFirst {
    fn count(&self) -> usize {
        2
    }

    fn term(&self, _: &View, job: &Job, index: usize) -> Term {
        Term([(job.arrived + job.service).0, (job.remaining() + job.unencoded).0.into()][index])
    }

    fn bounds(&self, view: &View, spans: &[Span]) -> RangeInclusive<f64> {
        let (since, to_read) = (spans[0], spans[1]);
        let (best, worst) =
            if self.ageing < 0.0 { (since.high, since.low) } else { (since.low, since.high) };
        self.key(view, best, to_read.low)..=self.key(view, worst, to_read.high)
    }
}

impl Policy for ShortestFirst {
    fn name(&self) -> String {
        format!("shortest_first(ageing: {})", self.ageing)
    }

    fn answers(&self) -> Questions {
        [Question::Rank, Question::Observe].into()
    }

    fn rank(&self, view: &View, job: &Job, purpose: Purpose) -> Option<f64> {
        (purpose == Purpose::Serve)
            .then(|| self.key(view, self.term(view, job, 0), self.term(view, job, 1)))
    }

    fn basis(&self) -> Basis<'_> {
        Basis::Terms(self)
    }

    // The reading speed is predicted here and reused for every request. Calling the cost model in
    // `rank` would take longer than all the rest of ranking a long queue.
    fn observe(&mut self, view: &View, event: &Event<'_>) {
        if matches!(event, Event::Arrived(_) | Event::Started(_)) {
            let layers = view.capabilities().layers();
            let work = Work::through(layers).with(Tokens::ZERO..REFERENCE_PROMPT, true);
            let time = view.predict(Lane::Read, &work).as_nanos().max(1);
            self.nanos_per_token = time as f64 / f64::from(REFERENCE_PROMPT.0);
        }
    }
}
