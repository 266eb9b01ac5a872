//! Reads the fields that a policy and the caches go by, which are the same in every protocol.

use laneway_core::Request;

use super::Fields;
use crate::limits;

/// Reads the scheduling fields that the body asks for.
/// [`Caller::schedule`](crate::Caller::schedule) decides which count.
pub(crate) fn take(fields: &mut Fields) -> Request {
    let labels = fields.entries("labels", limits::LABELS).into_iter();
    let mut asked = Request::default();
    asked.labels = labels.map(|(name, value)| (name.into(), value)).collect();
    asked.tenant = fields.take("user");
    asked.priority = fields.take("priority").unwrap_or(0);
    asked.first_token_target = fields.take("first_token_target_ms");
    asked.per_token_target = fields.take("per_token_target_ms");
    asked.timeout = fields.take("timeout_ms");
    asked.conversation = fields.take("conversation").or(fields.take("prompt_cache_key"));
    asked.cache_salt = fields.take("cache_salt");
    // These tell other servers how to bill, store, cache or keep a model loaded.
    fields.ignore(&[
        "cache_control",
        "keep_alive",
        "metadata",
        "num_keep",
        "prompt_cache_options",
        "prompt_cache_retention",
        "request_id",
        "safety_identifier",
        "service_tier",
        "store",
    ]);
    asked
}
