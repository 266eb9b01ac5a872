//! The web pages that may call the routes from a browser, and the CORS headers that say so.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::header::{ORIGIN, RETRY_AFTER};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use super::request_id;

/// How long a browser may remember a preflight's answer.
const MAX_AGE: Duration = Duration::from_secs(10 * 60);

/// Where a web page comes from: a scheme, a host and perhaps a port. `*` stands for every origin.
/// See [`Server::allow_origins`](crate::Server::allow_origins).
///
/// ```
/// use laneway_server::Origin;
///
/// let origin: Origin = "https://App.Example:443/".parse()?;
/// assert_eq!(origin.to_string(), "https://app.example");
/// assert!("app.example".parse::<Origin>().is_err());
/// # Ok::<(), laneway_server::BadOrigin>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub struct Origin(String);

/// Why a text is not an [`Origin`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}: write an origin as in https://app.example or http://localhost:3000, or * for all")]
pub struct BadOrigin(&'static str);

impl Origin {
    /// Whether this is `*`.
    pub fn is_any(&self) -> bool {
        self.0 == "*"
    }

    /// Whether a request with these headers comes from a page at this origin.
    pub fn sent(&self, headers: &HeaderMap) -> bool {
        headers.get(ORIGIN).is_some_and(|origin| self.matches(origin))
    }

    fn matches(&self, origin: &HeaderValue) -> bool {
        self.is_any() || *origin == self.0
    }
}

impl FromStr for Origin {
    type Err = BadOrigin;

    /// Spells the origin as browsers do: in lower case, with no default port and no final slash.
    fn from_str(text: &str) -> Result<Self, BadOrigin> {
        let text = text.trim().to_ascii_lowercase();
        let refuse_if = |is_bad, fault| if is_bad { Err(BadOrigin(fault)) } else { Ok(()) };
        if text == "*" {
            return Ok(Self(text));
        }
        refuse_if(text == "null", "any site can make a page whose origin is null")?;
        refuse_if(text.contains('*'), "a wildcard can't stand for a part of an origin")?;
        refuse_if(text.contains(','), "give each origin by itself")?;
        refuse_if(!text.is_ascii(), "a host must be in ASCII, as Punycode if need be")?;
        refuse_if(!text.contains("://"), "it has no scheme")?;
        let uri = text.parse::<Uri>().map(Uri::into_parts).unwrap_or_default();
        let (scheme, authority) = uri.scheme.zip(uri.authority).ok_or(BadOrigin("it is no URL"))?;
        let (host, port) = (authority.host(), authority.port_u16());
        let whole =
            port.map_or(format!("{scheme}://{host}"), |it| format!("{scheme}://{host}:{it}"));
        refuse_if(host.is_empty(), "it has no host")?;
        refuse_if(text.trim_end_matches('/') != whole, "only a port may follow the host")?;
        Ok(Self(match (scheme.as_str(), port) {
            ("http", Some(80)) | ("https", Some(443)) => format!("{scheme}://{host}"),
            _ => whole,
        }))
    }
}

/// The origins that a server allows.
#[derive(Clone, Default)]
pub(crate) struct Origins(pub Arc<[Origin]>);

impl Origins {
    /// Whether a request with these headers comes from an allowed page.
    pub fn sent(&self, headers: &HeaderMap) -> bool {
        self.0.iter().any(|origin| origin.sent(headers))
    }

    /// The layer that answers preflights and marks replies, or `None` if no origin is allowed.
    pub(super) fn layer(&self) -> Option<CorsLayer> {
        let allowed = self.0.clone();
        let allows = move |origin: &HeaderValue, _: &_| allowed.iter().any(|it| it.matches(origin));
        let retries = [RETRY_AFTER, HeaderName::from_static("x-should-retry")];
        let layer = CorsLayer::new()
            .allow_origin(AllowOrigin::predicate(allows))
            .allow_methods([Method::GET, Method::POST])
            // Clients add headers of their own, and a wildcard would not cover `Authorization`.
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers([request_id::HEADERS, retries].concat())
            .max_age(MAX_AGE);
        (!self.0.is_empty()).then_some(layer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_spelt_as_browsers_send_it() {
        for (typed, sent) in [
            (" HTTP://Localhost:3000/ ", "http://localhost:3000"),
            ("http://app.example:80", "http://app.example"),
            ("http://app.example:443", "http://app.example:443"),
            ("http://[::1]:8080", "http://[::1]:8080"),
            ("chrome-extension://abcdef", "chrome-extension://abcdef"),
        ] {
            assert_eq!(typed.parse(), Ok(Origin(sent.into())));
        }
    }

    #[test]
    fn what_no_browser_would_send_is_refused_with_the_cause() {
        for (typed, cause) in [
            ("", "no scheme"),
            ("localhost:3000", "no scheme"),
            ("null", "any site"),
            ("https://*.example", "wildcard"),
            ("https://a.example,https://b.example", "by itself"),
            ("https://bücher.example", "Punycode"),
            ("https://app.example/chat", "only a port"),
            ("https://app.example#top", "only a port"),
            ("https://app.example:99999", "only a port"),
            ("https://me@app.example", "only a port"),
            ("https://a b", "no URL"),
            ("https://:80", "no host"),
        ] {
            let error = typed.parse::<Origin>().unwrap_err().to_string();
            assert!(error.contains(cause), "{typed}: {error}");
        }
    }
}
