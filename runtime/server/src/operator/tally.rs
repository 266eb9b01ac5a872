//! What the routes learn about a request while they answer it, kept for its line in the log.

use std::sync::Arc;

use axum::http::request::Parts;
use parking_lot::{Mutex, MutexGuard};

use crate::ApiError;
use crate::choices::Stop;
use crate::reply::Usage;

/// A handle to one request's [`Facts`]. It travels in the request's extensions.
#[derive(Clone, Default)]
pub(crate) struct Tally(Arc<Mutex<Facts>>);

#[derive(Default)]
pub(super) struct Facts {
    pub tenant: Option<Arc<str>>,
    /// `None` unless the request has reached the engine.
    pub tokens: Option<TokenCounts>,
    /// Why the answer ended, such as `stop`. With several choices, it is the last one's reason.
    pub finish: Option<&'static str>,
    /// The code of the error that the request ended with.
    pub error: Option<&'static str>,
}

/// The same counts as in a reply's usage.
#[derive(Clone, Copy)]
pub(super) struct TokenCounts {
    pub prompt: u64,
    pub cached: u64,
    pub answer: u64,
}

impl Tally {
    pub fn of(request: &Parts) -> Self {
        request.extensions.get().cloned().unwrap_or_default()
    }

    pub fn name_tenant(&self, tenant: Option<Arc<str>>) {
        self.facts().tenant = tenant;
    }

    /// Notes the reply's usage so far and, if one of its choices has just ended, the reason.
    pub fn count(&self, usage: &Usage, stop: Option<&Stop>) {
        let mut facts = self.facts();
        facts.tokens =
            Some(TokenCounts { prompt: usage.input, cached: usage.cached, answer: usage.output });
        facts.finish = stop.map(Stop::finish_reason).or(facts.finish);
    }

    pub fn fail(&self, error: &ApiError) {
        self.facts().error = Some(error.code_for_log());
    }

    pub(super) fn facts(&self) -> MutexGuard<'_, Facts> {
        self.0.lock()
    }
}
