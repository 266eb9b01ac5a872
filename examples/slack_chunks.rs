//! Chunks sized from the streams' slack and the predicted step time, after Niyama's dynamic chunking.
//!
//! A stream's tokens are due one target apart, counted from its first, so a stream that is ahead
//! has slack. Each mixed step reads the largest chunk that leaves no stream late.

use std::time::Duration;

use laneway::policies::{Registry, Source};
use laneway::{Draft, Job, Lane, Limit, Policy, Rows, Rules, Share, Tokens, View, Work};

struct SlackChunks {
    /// The target of a stream that has none of its own.
    per_token: Duration,
    /// Chunks are multiples of this. A read gets one even when there is no slack.
    grain: Tokens,
}

impl SlackChunks {
    /// How long until `stream`'s next token is due.
    fn slack(&self, view: &View, stream: &Job) -> Option<Duration> {
        let target = stream.request.per_token_target.unwrap_or(self.per_token);
        Some(stream.first_token? + target.saturating_mul(stream.generated.0) - view.now())
    }
}

impl Policy for SlackChunks {
    fn share(&self, _: &View, _: &Job) -> Option<Share> {
        Some(Share::Mixed)
    }

    fn limit(&self, view: &View, draft: &Draft<'_>) -> Option<Limit> {
        let (read, streams) = draft.jobs.split_first().filter(|_| draft.lane == Lane::Read)?;
        let slack = streams.iter().filter_map(|stream| self.slack(view, stream)).min()?;
        let riders = streams.iter().fold(Work::through(draft.work.layers), |work, stream| {
            work.with(stream.read..stream.length(), true)
        });
        let fits = |&chunk: &Tokens| {
            let work = riders.with(read.read..read.read + chunk, true);
            view.predict(Lane::Read, &work) <= slack
        };
        let most = view.capabilities().largest_chunk().0;
        let sizes = (self.grain.0..=most).step_by(self.grain.get()).map(Tokens);
        let chunk = sizes.take_while(fits).last().unwrap_or(self.grain);
        Some(Limit::rows(chunk.rows() + Rows::of(streams.len())))
    }
}

/// Reads are as fast as the streams' targets allow.
pub fn policy() -> Rules {
    let registry = Registry::default().rule("slack_chunks", |arguments| {
        let per_token = arguments.required("per_token")?;
        Ok(SlackChunks { per_token, grain: arguments.optional("grain")?.unwrap_or(Tokens(64)) })
    });
    let source = Source::new("slack.lane", "slack_chunks(per_token: 50ms)");
    registry.build(&source).expect("the policy is valid")
}

fn main() {
    laneway_testkit::check(policy);
}
