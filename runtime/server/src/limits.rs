//! How much a request may hold. `docs/serving.md` states the same figures.

use std::time::Duration;

use laneway_core::Bytes;

use crate::ApiError;

/// Bytes in a body, unless the host says otherwise. A 100-megapixel JPEG fits, in base64.
pub(crate) const BODY: usize = 64 << 20;
/// What each request is charged for its head, its futures and its connection's buffers.
pub(crate) const EXCHANGE: Bytes = Bytes(80 << 10);
/// Bytes in a reply that is not streamed, unless the host says otherwise.
pub(crate) const REPLY: usize = 128 << 20;
/// About how many bytes of a reply one log-probability takes.
pub(crate) const LOGPROB: usize = 100;
/// The longest silence within a body.
pub(crate) const SILENCE: Duration = Duration::from_secs(60);
/// The bytes that a body must bring each second, on average, once its first [`SILENCE`] is over.
pub(crate) const SLOWEST_BODY: usize = 16 << 10;
/// How long a stalled stream may go unread, unless the host says otherwise.
pub(crate) const STALL: Duration = Duration::from_secs(60);

pub(crate) const NESTING: Limit = Limit(64, "levels of nesting");
/// A prompt of two million token ids fits.
pub(crate) const VALUES: Limit = Limit(2_097_152, "JSON values");
/// These take far more memory than the two bytes that spell one.
pub(crate) const CONTAINERS: Limit = Limit(131_072, "JSON arrays and objects");
pub(crate) const MESSAGES: Limit = Limit(16_384, "messages");
pub(crate) const CHOICES: Limit = Limit(128, "choices");
pub(crate) const STOPS: Limit = Limit(64, "stop strings");
pub(crate) const STOP_TOKENS: Limit = Limit(256, "stop tokens");
pub(crate) const BIASES: Limit = Limit(4_096, "biases");
pub(crate) const LABELS: Limit = Limit(64, "labels");
/// For a stop string, a tenant, a label's name or value, and the like.
pub(crate) const SHORT_TEXT: Limit = Limit(1_024, "bytes");

/// The most of something, and what that is called.
#[derive(Clone, Copy)]
pub(crate) struct Limit(usize, &'static str);

impl Limit {
    /// `count`, or the most that is allowed if that is less.
    pub fn cap(self, count: usize) -> usize {
        count.min(self.0)
    }

    /// Why `count` is too many, if it is.
    pub fn excess(self, count: usize) -> Option<String> {
        let Self(most, things) = self;
        (count > most).then(|| format!("is past the limit of {most} {things}"))
    }

    /// Refuses the field `param` if `count` is too many.
    pub fn check(self, param: &str, count: usize) -> Result<(), ApiError> {
        self.excess(count).map_or(Ok(()), |excess| Err(ApiError::field(param, excess)))
    }
}
