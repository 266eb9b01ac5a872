//! Chunks sized from the streams' slack and the predicted step time, after Niyama's dynamic chunking.
//!
//! A stream's nth token after its first is due n per-token targets after the first. Its slack is
//! the time left until its next token is due. Each step mixes the streams' rows with the largest
//! chunk that makes no stream late.

use std::time::Duration;

use laneway::policies::{Registry, Source};
use laneway::{Draft, Job, Lane, Limit, Policy, Rows, Rules, Share, Tokens, View, Work};

struct SlackChunks {
    /// The target time between tokens, for a stream whose request sets none.
    per_token: Duration,
    /// A chunk is a multiple of this many tokens, and at least this long even with no slack.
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

/// Builds a policy that reads prompts as fast as the streams' per-token targets allow.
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
