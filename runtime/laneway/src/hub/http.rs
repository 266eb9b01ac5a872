//! Sends one HTTP request to the hub, follows its redirects, and classifies any failure.

use std::error::Error;
use std::iter;
use std::time::Duration;

use reqwest::blocking::{RequestBuilder, Response};
use reqwest::header::{self, HeaderValue};
use reqwest::{Method, StatusCode, Url, redirect};

use super::Failure;
use super::settings::Settings;

/// The longest `Retry-After` that is obeyed. Longer ones are cut to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const MOST_REDIRECTS: usize = 10;

/// Why one attempt failed.
pub(super) enum Fault {
    /// The hub refused the request with this status, and a retry would get the same.
    Refused(StatusCode),
    /// A failure that a retry may fix, with its cause and the least time to wait first.
    Transient(String, Duration),
    /// A failure that a retry can't fix.
    Permanent(String),
}

impl Fault {
    pub fn transient(cause: impl Into<String>) -> Self {
        Self::Transient(cause.into(), Duration::ZERO)
    }

    pub fn of_connection(error: &(dyn Error + 'static)) -> Self {
        // Report only the root cause. The outer errors include the URL, which may hold a password
        // or a signature.
        let root = iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
        Self::transient(format!("the connection to the hub failed: {root}"))
    }

    fn of_status(response: &Response) -> Self {
        let status = response.status();
        if !status.is_server_error() && ![408, 429].contains(&status.as_u16()) {
            return Self::Refused(status);
        }
        let asked =
            Duration::from_secs(number(response, header::RETRY_AFTER.as_str()).unwrap_or(0));
        Self::Transient(Self::Refused(status).cause(), asked.min(LONGEST_PAUSE))
    }

    pub fn cause(self) -> String {
        match self {
            Self::Refused(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                "access is denied: accept the model's terms on the hub, and set HF_TOKEN".to_owned()
            }
            Self::Refused(status) => format!("the hub answered {status}"),
            Self::Transient(cause, _) | Self::Permanent(cause) => cause,
        }
    }

    pub fn of_file(self, file: &str) -> Failure {
        format!("{file}: {}", self.cause()).into()
    }
}

pub(super) struct Http {
    client: reqwest::blocking::Client,
    endpoint: Url,
    authorization: Option<HeaderValue>,
}

impl Http {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let endpoint = Url::parse(&settings.endpoint).ok();
        let endpoint = endpoint.filter(|url| ["http", "https"].contains(&url.scheme()));
        let bearer = |token| HeaderValue::try_from(format!("Bearer {token}"));
        let mut authorization = (settings.token.as_ref().map(bearer).transpose())
            .map_err(|_| "the Hugging Face token has a line break or control character in it")?;
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));
        let client = reqwest::blocking::Client::builder()
            .user_agent(concat!("laneway/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            // In the blocking client this limits each wait for bytes, and not the whole download.
            .timeout(settings.download_timeout)
            .build();
        Ok(Self {
            client: client.map_err(|error| Fault::of_connection(&error).cause())?,
            endpoint: endpoint.ok_or("HF_ENDPOINT is not an http:// or https:// URL")?,
            authorization,
        })
    }

    /// Sends a request, and follows redirects until there is a final response or `is_enough`
    /// accepts a redirect. The token is sent only to the hub's own origin, never to a host that it
    /// redirects to.
    pub fn send(
        &self,
        method: Method,
        mut url: Url,
        prepare: impl Fn(RequestBuilder) -> RequestBuilder,
        mut is_enough: impl FnMut(&Response) -> bool,
    ) -> Result<Response, Fault> {
        for _ in 0..=MOST_REDIRECTS {
            let request = self.client.request(method.clone(), url.clone());
            let mut request = prepare(request).header(header::ACCEPT_ENCODING, "identity");
            if let Some(token) = self.authorization.as_ref().filter(|_| self.is_hub(&url)) {
                request = request.header(header::AUTHORIZATION, token);
            }
            let response = request.send().map_err(|error| Fault::of_connection(&error))?;
            let location =
                text(&response, "location").filter(|_| response.status().is_redirection());
            let next = location.and_then(|location| url.join(location).ok());
            if next.is_none() && ![200, 206].contains(&response.status().as_u16()) {
                return Err(Fault::of_status(&response));
            }
            match (is_enough(&response), next) {
                (false, Some(next)) => url = next,
                _ => return Ok(response),
            }
        }
        Err(Fault::Permanent(format!("the hub redirected more than {MOST_REDIRECTS} times")))
    }

    pub fn is_hub(&self, url: &Url) -> bool {
        url.origin() == self.endpoint.origin()
    }

    pub fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.endpoint.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(segments);
        url
    }
}

pub(super) fn text<'r>(response: &'r Response, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

pub(super) fn number(response: &Response, name: &str) -> Option<u64> {
    text(response, name)?.parse().ok()
}
