//! The targets that a replay gives to the requests that have none.

use laneway_core::Request;
use laneway_policies::Target;

#[derive(Clone, Debug, Default)]
pub(crate) struct Targets {
    pub(crate) first_token: Option<Target>,
    pub(crate) per_token: Option<Target>,
}

impl Targets {
    /// Whether any request will have a target, if the trace's rows have the fields in `templates`.
    pub(crate) fn cover_any<'a>(&self, mut templates: impl Iterator<Item = &'a Request>) -> bool {
        self.first_token.is_some()
            || self.per_token.is_some()
            || templates.any(|it| it.first_token_target.or(it.per_token_target).is_some())
    }

    /// Gives `request` each of the two targets that it lacks.
    pub(crate) fn fill(&self, mut request: Request) -> Request {
        let of = |target: &Option<Target>| target.as_ref().map(|target| target.of(&request));
        let first_token = request.first_token_target.or_else(|| of(&self.first_token));
        let per_token = request.per_token_target.or_else(|| of(&self.per_token));
        (request.first_token_target, request.per_token_target) = (first_token, per_token);
        request
    }
}
