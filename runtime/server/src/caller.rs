//! Who is asking, and how much of its scheduling a request's body may set.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use laneway_core::{Request, Settings};

/// The terms on which a caller is scheduled. See [`Server::identify`](crate::Server::identify).
///
/// They take the place of the body's `user`, `priority`, `labels`, targets and timeout, even where
/// they are left unset. A policy may rank by any of those, so each is a way to jump the queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Caller {
    terms: Terms,
    highest_priority: Option<i32>,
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

    /// Sets whom it is served for. A body's `user` then only divides this tenant's cache.
    pub fn tenant(mut self, tenant: impl Into<Arc<str>>) -> Self {
        self.terms.tenant = Some(tenant.into());
        self
    }

    /// Sets how urgent it is. Higher goes first.
    pub fn priority(mut self, priority: i32) -> Self {
        self.terms.priority = Some(priority);
        self
    }

    /// Lets the body's `priority` through, but lowers any priority above `highest` to that.
    pub fn highest_priority(mut self, highest: i32) -> Self {
        self.highest_priority = Some(highest);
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

    /// Puts its terms on `request`, and as many of those that the body `asked` for as it may set.
    pub(crate) fn apply(&self, asked: Terms, settings: Settings, request: &mut Request) {
        let given = &self.terms;
        let user_is_tenant = self.is_trusted && given.tenant.is_none();
        if !user_is_tenant && !settings.share_cache {
            // An app with one key names its end users in `user`, and they too must not see each
            // other's cache hits. `Debug` quotes both parts, so no salt can stand in for a user.
            let parts = (&asked.tenant, &request.cache_salt);
            request.cache_salt = (parts != (&None, &None)).then(|| format!("{parts:?}").into());
        }
        let may_set_priority = self.is_trusted || self.highest_priority.is_some();
        let priority = given.priority.or(asked.priority.filter(|_| may_set_priority));
        request.priority = priority.unwrap_or(0).min(self.highest_priority.unwrap_or(i32::MAX));

        let asked = if self.is_trusted { asked } else { Terms::default() };
        request.tenant = given.tenant.clone().or(asked.tenant);
        request.labels = asked.labels.into_iter().chain(given.labels.clone()).collect();
        request.first_token_target = given.first_token_target.or(asked.first_token_target);
        request.per_token_target = given.per_token_target.or(asked.per_token_target);
        request.timeout = given.timeout.or(asked.timeout);
    }
}
