//! Sends one HTTP request to the hub, follows its redirects, and classifies any failure.
//!
//! Its calls block, but on reqwest's async client, because a wait in the blocking client can't be
//! cancelled.

use std::error::Error;
use std::iter;
use std::ops::Deref;
use std::pin::pin;
use std::time::{Duration, Instant};

use reqwest::header::{self, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url, redirect};
use scopeguard::ScopeGuard;
use tokio::runtime::{self, Runtime};
use tokio::time::timeout;

use super::Failure;
use super::settings::Settings;
use crate::watcher::Watcher;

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

    pub fn permanent(cause: impl ToString) -> Self {
        Self::Permanent(cause.to_string())
    }

    fn of_connection(error: &(dyn Error + 'static)) -> Self {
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

pub(super) struct Http<'a> {
    client: reqwest::Client,
    /// The guard ends the runtime without waiting for it, since a DNS look-up may hang.
    runtime: ScopeGuard<Runtime, fn(Runtime)>,
    watcher: &'a Watcher,
    endpoint: Url,
    authorization: Option<HeaderValue>,
}

impl<'a> Http<'a> {
    pub fn new(settings: &Settings, watcher: &'a Watcher) -> Result<Self, String> {
        let endpoint = Url::parse(&settings.endpoint).ok();
        let endpoint = endpoint.filter(|url| ["http", "https"].contains(&url.scheme()));
        let bearer = |token| HeaderValue::try_from(format!("Bearer {token}"));
        let mut authorization = (settings.token.as_ref().map(bearer).transpose())
            .map_err(|_| "the Hugging Face token has a line break or control character in it")?;
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));
        let client = reqwest::Client::builder()
            .user_agent(concat!("laneway/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .build();
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(|error| format!("the HTTP client did not start: {error}"))?;
        Ok(Self {
            runtime: scopeguard::guard(runtime, Runtime::shutdown_background),
            watcher,
            client: client.map_err(|error| Fault::of_connection(&error).cause())?,
            endpoint: endpoint.ok_or("HF_ENDPOINT is not an http:// or https:// URL")?,
            authorization,
        })
    }

    /// Sends a request, and follows redirects until there is a final response or `is_enough`
    /// accepts a redirect. The token is sent only to the hub's own origin, never to a host that it
    /// redirects to. Each response must begin within `patience`.
    pub fn send(
        &self,
        method: Method,
        mut url: Url,
        patience: Duration,
        prepare: impl Fn(RequestBuilder) -> RequestBuilder,
        mut is_enough: impl FnMut(&Response) -> bool,
    ) -> Result<Response, Fault> {
        for _ in 0..=MOST_REDIRECTS {
            let request = self.client.request(method.clone(), url.clone());
            let mut request = prepare(request).header(header::ACCEPT_ENCODING, "identity");
            if let Some(token) = self.authorization.as_ref().filter(|_| self.is_hub(&url)) {
                request = request.header(header::AUTHORIZATION, token);
            }
            let response = self.wait(Instant::now() + patience, async { request.send().await })?;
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

    /// The next bytes of a response's body, or none at its end.
    pub fn read(
        &self,
        response: &mut Response,
        deadline: Instant,
    ) -> Result<impl Deref<Target = [u8]> + use<>, Fault> {
        loop {
            match self.wait(deadline, response.chunk())? {
                Some(bytes) if bytes.is_empty() => {}
                bytes => return Ok(bytes.unwrap_or_default()),
            }
        }
    }

    /// Blocks until `work` is done, `deadline` passes or the load is cancelled.
    fn wait<T>(
        &self,
        deadline: Instant,
        work: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Fault> {
        let mut work = pin!(work);
        loop {
            self.watcher.check().map_err(Fault::permanent)?;
            match self.runtime.block_on(async { timeout(Watcher::TICK, &mut work).await }) {
                Ok(done) => return done.map_err(|error| Fault::of_connection(&error)),
                Err(_) if Instant::now() < deadline => {}
                Err(_) => return Err(Fault::transient("the connection to the hub timed out")),
            }
        }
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
