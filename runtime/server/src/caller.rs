//! Who is asking: the API key, and what the host's own authentication says.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use laneway_engine::Request;
use subtle::ConstantTimeEq;

use crate::ApiError;

/// The terms on which a caller is scheduled. See [`Server::identify`](crate::Server::identify).
///
/// They take the place of the body's `user`, `priority`, `labels`, targets and timeout, even where
/// they are left unset. A policy may rank by any of those, so each is a way to jump the queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Caller {
    terms: Terms,
    is_trusted: bool,
}

/// What policies read about a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Terms {
    pub tenant: Option<Arc<str>>,
    pub priority: Option<i32>,
    pub labels: BTreeMap<Arc<str>, Arc<str>>,
    pub first_token_target: Option<Duration>,
    pub per_token_target: Option<Duration>,
    pub timeout: Option<Duration>,
}

impl Caller {
    /// A caller with no tenant, at priority 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// A caller whose body sets whatever you leave unset, as all do on a server without a hook.
    pub fn trusted() -> Self {
        Self { is_trusted: true, ..Self::default() }
    }

    /// Sets whom it is served for. Tenants that are set here share no cached pages.
    pub fn tenant(mut self, tenant: impl Into<Arc<str>>) -> Self {
        self.terms.tenant = Some(tenant.into());
        self
    }

    /// Sets how urgent it is. Higher goes first.
    pub fn priority(mut self, priority: i32) -> Self {
        self.terms.priority = Some(priority);
        self
    }

    /// Sets one label.
    pub fn label(mut self, name: impl Into<Arc<str>>, value: impl Into<Arc<str>>) -> Self {
        self.terms.labels.insert(name.into(), value.into());
        self
    }

    /// Sets how soon after arrival it should get its first token.
    pub fn first_token_target(mut self, target: Duration) -> Self {
        self.terms.first_token_target = Some(target);
        self
    }

    /// Sets how soon after each token it should get the next.
    pub fn per_token_target(mut self, target: Duration) -> Self {
        self.terms.per_token_target = Some(target);
        self
    }

    /// Fails its request if that has not ended this long after arrival.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.terms.timeout = Some(timeout);
        self
    }

    /// Puts its terms on `request`, and those that it has `asked` for if it is trusted.
    pub(crate) fn apply(&self, asked: Terms, request: &mut Request) {
        let (given, asked) = (&self.terms, if self.is_trusted { asked } else { Terms::default() });
        request.tenant = given.tenant.clone().or(asked.tenant);
        request.priority = given.priority.or(asked.priority).unwrap_or_default();
        request.labels = asked.labels.into_iter().chain(given.labels.clone()).collect();
        request.first_token_target = given.first_token_target.or(asked.first_token_target);
        request.per_token_target = given.per_token_target.or(asked.per_token_target);
        request.timeout = given.timeout.or(asked.timeout);
    }

    /// Makes the body's name for a conversation into one that no other tenant can give.
    pub(crate) fn scope(&self, name: &str) -> Arc<str> {
        match &self.terms.tenant {
            Some(tenant) => format!("{}:{tenant}:{name}", tenant.len()).into(),
            None if self.is_trusted => name.into(),
            None => format!(":{name}").into(),
        }
    }

    /// Likewise for a cache salt, which a tenant has even if it asks for none. Otherwise
    /// `cached_tokens` would tell it what others have sent.
    pub(crate) fn salt(&self, asked: Option<&str>) -> Option<Arc<str>> {
        asked.or(self.terms.tenant.as_ref().map(|_| "")).map(|salt| self.scope(salt))
    }
}

pub(crate) fn check_key(key: &str, headers: &HeaderMap) -> Result<(), ApiError> {
    let header = headers.get(AUTHORIZATION).map(|header| header.as_bytes());
    let given = header.and_then(|header| header.split_at_checked("Bearer ".len()));
    match given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer ")) {
        Some((_, given)) if given.trim_ascii().ct_eq(key.as_bytes()).into() => Ok(()),
        Some(_) => Err(ApiError::unauthorized("the API key is wrong")),
        None => Err(ApiError::unauthorized("send the API key as `Authorization: Bearer KEY`")),
    }
}
