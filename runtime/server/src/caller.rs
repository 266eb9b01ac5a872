//! Who sent a request, and which of its scheduling fields the request's body may set.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use laneway_core::{Request, Settings};

/// How one caller's requests are scheduled: its tenant, priority, labels, targets and timeout. See
/// [`Server::identify`](crate::Server::identify).
///
/// These override the body's `user`, `priority`, `labels`, targets and timeout. Unless the caller
/// is trusted, the body's values don't affect scheduling even for fields left unset here, because a
/// policy may rank by any of them, and so each would be a way to jump the queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Caller {
    scheduling: Scheduling,
    highest_priority: Option<i32>,
    is_trusted: bool,
}

/// The fields of a request that policies schedule it by.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scheduling {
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

    /// A caller whose request bodies may set every scheduling field that is left unset here.
    /// Without an `identify` hook, all callers are trusted.
    pub fn trusted() -> Self {
        Self { is_trusted: true, ..Self::default() }
    }

    /// Sets the caller's tenant. The body's `user` then only separates cached prompts within this
    /// tenant.
    pub fn tenant(mut self, tenant: impl Into<Arc<str>>) -> Self {
        self.scheduling.tenant = Some(tenant.into());
        self
    }

    /// Sets the priority of the caller's requests. Higher goes first.
    pub fn priority(mut self, priority: i32) -> Self {
        self.scheduling.priority = Some(priority);
        self
    }

    /// Lets the body set `priority`, but lowers any priority above `highest` to `highest`.
    pub fn highest_priority(mut self, highest: i32) -> Self {
        self.highest_priority = Some(highest);
        self
    }

    /// Adds a label that policies can read.
    pub fn label(mut self, name: impl Into<Arc<str>>, value: impl Into<Arc<str>>) -> Self {
        self.scheduling.labels.insert(name.into(), value.into());
        self
    }

    /// Sets the target for the time from a request's arrival to its first token.
    pub fn first_token_target(mut self, target: Duration) -> Self {
        self.scheduling.first_token_target = Some(target);
        self
    }

    /// Sets the target for the time between two tokens.
    pub fn per_token_target(mut self, target: Duration) -> Self {
        self.scheduling.per_token_target = Some(target);
        self
    }

    /// Fails any of the caller's requests that has not ended within `timeout` of its arrival.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.scheduling.timeout = Some(timeout);
        self
    }

    /// Sets the scheduling fields of `request`: first from this caller, and then from what the body
    /// `asked` for, where the caller may choose.
    pub(crate) fn apply(&self, asked: Scheduling, settings: Settings, request: &mut Request) {
        let given = &self.scheduling;
        let user_is_tenant = self.is_trusted && given.tenant.is_none();
        if !user_is_tenant && !settings.share_cache {
            // An app with one key names its end users in `user`, and they must not see each other's
            // cache hits either, so `user` becomes part of the salt. The salt also keeps their
            // conversations apart. That loses nothing, since one user could not reuse the pages
            // retained for another. `Debug` quotes both `user` and the body's salt, so no salt can
            // be crafted to match another user.
            let parts = (&asked.tenant, &request.cache_salt);
            request.cache_salt = (parts != (&None, &None)).then(|| format!("{parts:?}").into());
        }
        let may_set_priority = self.is_trusted || self.highest_priority.is_some();
        let priority = given.priority.or(asked.priority.filter(|_| may_set_priority));
        request.priority = priority.unwrap_or(0).min(self.highest_priority.unwrap_or(i32::MAX));

        let asked = if self.is_trusted { asked } else { Scheduling::default() };
        request.tenant = given.tenant.clone().or(asked.tenant);
        request.labels = asked.labels.into_iter().chain(given.labels.clone()).collect();
        request.first_token_target = given.first_token_target.or(asked.first_token_target);
        request.per_token_target = given.per_token_target.or(asked.per_token_target);
        request.timeout = given.timeout.or(asked.timeout);
    }
}
