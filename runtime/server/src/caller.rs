//! Who sent a request, and which of its scheduling fields the request's body may set.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use derive_setters::Setters;
use laneway_core::{Request, Settings};

/// How one caller's requests are scheduled: its tenant, priority, labels, targets and timeout. See
/// [`Server::identify`](crate::Server::identify).
///
/// These override the body's `user`, `priority`, `labels`, targets and timeout. Unless the caller
/// is trusted, the body's values don't affect scheduling even for fields left unset here, because a
/// policy may rank by any of them, and so each would be a way to jump the queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Setters)]
#[setters(strip_option)]
#[must_use]
pub struct Caller {
    /// The caller's tenant. If it is set, the body's `user` only separates cached prompts within
    /// this tenant.
    #[setters(into)]
    pub(crate) tenant: Option<Arc<str>>,
    /// The priority of the caller's requests. Higher goes first.
    priority: Option<i32>,
    /// If this is set, the body may set `priority`, but any higher priority is lowered to this one.
    highest_priority: Option<i32>,
    /// The target for the time from a request's arrival to its first token.
    first_token_target: Option<Duration>,
    /// The target for the time between two tokens.
    per_token_target: Option<Duration>,
    /// How long after its arrival a request fails, if it has not ended by then.
    timeout: Option<Duration>,
    #[setters(skip)]
    labels: BTreeMap<Arc<str>, Arc<str>>,
    #[setters(skip)]
    is_trusted: bool,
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

    /// Adds a label that policies can read.
    pub fn label(mut self, name: impl Into<Arc<str>>, value: impl Into<Arc<str>>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }

    /// Returns a request that has no prompt yet, and whose scheduling fields come from this caller.
    /// Where the caller may choose, a field left unset comes from what the body `asked` for.
    pub(crate) fn schedule(&self, asked: Request, settings: Settings) -> Request {
        let mut request = Request::default();
        request.conversation = asked.conversation.clone();
        request.cache_salt = asked.cache_salt.clone();
        let user_is_tenant = self.is_trusted && self.tenant.is_none();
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
        let priority = self.priority.unwrap_or(if may_set_priority { asked.priority } else { 0 });
        request.priority = priority.min(self.highest_priority.unwrap_or(i32::MAX));

        let asked = if self.is_trusted { asked } else { Request::default() };
        request.tenant = self.tenant.clone().or(asked.tenant);
        request.labels = asked.labels.into_iter().chain(self.labels.clone()).collect();
        request.first_token_target = self.first_token_target.or(asked.first_token_target);
        request.per_token_target = self.per_token_target.or(asked.per_token_target);
        request.timeout = self.timeout.or(asked.timeout);
        request
    }
}
