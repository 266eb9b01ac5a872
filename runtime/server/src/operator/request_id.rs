//! The id that ties a reply to its line in the log.

use axum::http::{HeaderMap, HeaderName, HeaderValue};

/// The header that proxies set, and that OpenAI's clients read.
const COMMON: HeaderName = HeaderName::from_static("x-request-id");
/// The header that Anthropic's clients read.
const ANTHROPIC: HeaderName = HeaderName::from_static("request-id");
pub(super) const HEADERS: [HeaderName; 2] = [COMMON, ANTHROPIC];

/// The longest id that a caller may choose, in bytes.
const LONGEST: usize = 128;

/// An id of visible ASCII characters, with no spaces.
#[derive(Clone)]
pub(super) struct RequestId(HeaderValue);

impl RequestId {
    /// Takes the caller's id if it is short and plain, and otherwise makes one. Either way the
    /// request has the id afterwards, for the `identify` hook to read.
    pub fn assign(request: &mut HeaderMap) -> Self {
        let is_plain = |id: &&HeaderValue| {
            (1..=LONGEST).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic)
        };
        let text = match request.get(COMMON).filter(is_plain) {
            // Copy the id, because a header's value keeps its connection's whole buffer alive.
            Some(id) => id.as_bytes().to_vec(),
            None => format!("req_{:032x}", fastrand::u128(..)).into_bytes(),
        };
        let id = HeaderValue::try_from(text).expect("visible ASCII is valid in a header");
        request.insert(COMMON, id.clone());
        Self(id)
    }

    pub fn add_to(&self, response: &mut HeaderMap) {
        response.extend(HEADERS.map(|name| (name, self.0.clone())));
    }

    pub fn as_str(&self) -> &str {
        self.0.to_str().unwrap_or_default()
    }
}
