//! Limits on the size of a request and its reply. `docs/requests.md` states the same figures.

use std::time::Duration;

use laneway_core::Bytes;
use laneway_text::Chat;

use crate::ApiError;

/// The default limit on a body, in bytes. A 100-megapixel JPEG fits, in base64.
pub(crate) const BODY: usize = 64 << 20;
/// The fixed charge to the memory budget for each HTTP request. It covers the request's headers,
/// its futures and its connection's buffers.
pub(crate) const PER_REQUEST: Bytes = Bytes(80 << 10);
/// The default limit on a reply that is not streamed, in bytes.
pub(crate) const REPLY: usize = 128 << 20;
/// About how many bytes of a reply one log-probability takes.
pub(crate) const LOGPROB: usize = 100;
/// About how many bytes of a reply one tool call takes, besides its name and its arguments.
pub(crate) const CALL: usize = 512;
/// The most faults of one body that an error names.
pub(crate) const FAULTS: usize = 32;
/// The longest time that a client may send nothing in the middle of a body.
pub(crate) const SILENCE: Duration = Duration::from_secs(60);
/// The slowest average upload allowed, in bytes per second, after an initial grace period of
/// [`SILENCE`].
pub(crate) const SLOWEST_BODY: usize = 16 << 10;
/// The default limit on how long a request may stay stalled because its client takes no tokens.
pub(crate) const STALL: Duration = Duration::from_secs(60);

pub(crate) const NESTING: Limit = Limit(64, "levels of nesting");
/// The limit on the JSON values in a body. It is large enough for a prompt of two million token
/// ids.
pub(crate) const VALUES: Limit = Limit(2_097_152, "JSON values");
/// Arrays and objects have their own limit, because `[]` takes far more memory than its two bytes.
pub(crate) const CONTAINERS: Limit = Limit(131_072, "JSON arrays and objects");
pub(crate) const MESSAGES: Limit = Limit(16_384, "messages");
pub(crate) const TOOLS: Limit = Limit(Chat::MOST_TOOLS, "tools");
pub(crate) const CHOICES: Limit = Limit(128, "choices");
pub(crate) const STOPS: Limit = Limit(64, "stop strings");
pub(crate) const STOP_TOKENS: Limit = Limit(256, "stop tokens");
pub(crate) const BIASES: Limit = Limit(4_096, "biases");
pub(crate) const LABELS: Limit = Limit(64, "labels");
/// The limit on a short string, such as a stop string, a tenant, or a label's name or value.
pub(crate) const SHORT_TEXT: Limit = Limit(1_024, "bytes");

/// A maximum count, and the name of what is counted, for error messages.
#[derive(Clone, Copy)]
pub(crate) struct Limit(usize, &'static str);

impl Limit {
    /// The smaller of `count` and the limit.
    pub fn cap(self, count: usize) -> usize {
        count.min(self.0)
    }

    /// If `count` is over the limit, returns words that say so, to follow a subject in an error
    /// message.
    pub fn excess(self, count: usize) -> Option<String> {
        let Self(most, things) = self;
        (count > most).then(|| format!("is past the limit of {most} {things}"))
    }

    /// Fails with a 400 that names the field `param` if `count` is over the limit.
    pub fn check(self, param: &str, count: usize) -> Result<(), ApiError> {
        self.excess(count).map_or(Ok(()), |excess| Err(ApiError::field(param, excess)))
    }
}
