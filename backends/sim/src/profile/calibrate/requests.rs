//! Makes calibration's requests, and says how the engine is to cut their reads.

use std::num::NonZeroU32;
use std::ops::Range;

use laneway_core::{
    Capabilities, Cut, Draft, Job, Lane, Limit, Picture, PictureContent, Policy, Request, Rows,
    Share, SplitMix, TokenId, Tokens, View,
};
use laneway_engine::{Engine, Error, Read};

/// How many tokens of its answer a request always has room for.
const ANSWER_ROOM: u32 = 12;

/// A policy that gives every read the same cut and the same share of the device.
struct Cutting(Cut, Share);

impl Policy for Cutting {
    fn split(&self, _: &View, _: &Job, limit: Rows) -> Option<Cut> {
        let mut cut = self.0;
        cut.rows = cut.rows.min(limit);
        Some(cut)
    }

    /// A read by layers takes its slices' height from the limit, and not from its cut.
    fn limit(&self, _: &View, draft: &Draft<'_>) -> Option<Limit> {
        (self.0.by_layers && draft.lane == Lane::Read).then(|| Limit::rows(self.0.rows))
    }

    fn share(&self, _: &View, _: &Job) -> Option<Share> {
        Some(self.1)
    }
}

/// Submits requests of random tokens to an engine.
pub(super) struct Requests {
    engine: Engine,
    /// How many requests have been submitted.
    count: u64,
}

impl Requests {
    pub(super) fn new(engine: Engine) -> Self {
        Self { engine, count: 0 }
    }

    pub(super) fn capabilities(&self) -> &Capabilities {
        self.engine.capabilities()
    }

    /// The most requests that can run at once. A request can't use its slot without a recurrent
    /// state.
    pub(super) fn most_at_once(&self) -> u32 {
        let Capabilities { slots, recurrence, .. } = *self.capabilities();
        recurrence.map_or(slots, |it| it.states.min(slots))
    }

    /// The most positions that one request can have.
    pub(super) fn most_positions(&self) -> u32 {
        self.capabilities().context.min(self.capabilities().pool()).0
    }

    /// Has every read from now on cut by `cut`, and share the device as `share` says.
    pub(super) fn cut(&self, cut: Cut, share: Share) {
        self.engine.set_policy(Cutting(cut, share));
    }

    /// Submits a prompt that is new at the positions `fresh`, and ends there. Before those it has
    /// the start of the common text, which the prefix cache may supply. Both the prompt and the
    /// `answer` are shortened to fit the back end.
    pub(super) fn submit(&mut self, fresh: Range<u32>, answer: u32) -> Result<Read, Error> {
        let request = self.request(fresh, answer);
        self.engine.submit(request)
    }

    /// Submits a prompt that is one tile of `rows` rows, for the back end's encoder.
    pub(super) fn submit_tile(&mut self, rows: Rows) -> Result<Read, Error> {
        let (request, mut hash) = (self.request(0..rows.0 + 1, 1), [0; 32]);
        hash[..8].copy_from_slice(&self.count.to_le_bytes());
        let size = self.capabilities().encoder.as_ref().map_or(0, |it| it.pixels(rows).get());
        let pixels = (0..size).map(|at| SplitMix::at(at as u64) as u8).collect();
        let mut tile = Picture::new(Tokens::ZERO, rows, hash).content(PictureContent::Tile(pixels));
        tile.columns = NonZeroU32::new(1 << (rows.0.trailing_zeros() / 2));
        self.engine.submit(request.picture(tile))
    }

    fn request(&mut self, fresh: Range<u32>, answer: u32) -> Request {
        self.count += 1;
        let (most, vocabulary) = (self.most_positions(), self.capabilities().vocabulary);
        let prompt = fresh.end.min(most.saturating_sub(ANSWER_ROOM)).max(1);
        let id = |position: u32| {
            let text = if position < fresh.start { 0 } else { self.count };
            (SplitMix::at(text << 32 | u64::from(position)) % u64::from(vocabulary)) as TokenId
        };
        let mut request = Request::new(Vec::from_iter((0..prompt).map(id)));
        // A greedy answer to random tokens soon repeats itself, and so uses too few experts.
        (request.sampling.temperature, request.sampling.seed) = (1.0, Some(self.count));
        request.max_tokens(Tokens(answer.min(most - prompt)))
    }
}
