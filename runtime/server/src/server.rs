//! [`Server`], the builder that configures the routes.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::request::Parts;
use derive_setters::Setters;
use laneway_core::Tokens;
use laneway_text::TextEngine;

use crate::keys::Key;
use crate::operator::{self, Origins, Scope, Tally};
use crate::reply::unix_time;
use crate::{ApiError, Caller, Metrics, Origin, cross_site, limits, routes};

type Identify = dyn Fn(&Parts) -> Result<Caller, ApiError> + Send + Sync;

/// OpenAI's and Anthropic's routes over one engine.
///
/// | Route | Needs the key |
/// |---|---|
/// | `POST /v1/chat/completions`, `POST /v1/completions` | Yes |
/// | `POST /v1/responses` | Yes |
/// | `POST /v1/messages`, `POST /v1/messages/count_tokens` | Yes |
/// | `POST /tokenize`, `POST /detokenize` | Yes |
/// | `GET /v1/models`, `GET /v1/models/{name}` | Yes |
/// | `GET /health`, `GET /metrics` | No |
#[derive(derive_more::Debug, Setters)]
#[setters(generate = false)]
#[debug("Server {{ model: {model:?}, .. }}")]
#[must_use]
pub struct Server {
    pub(crate) engine: TextEngine,
    pub(crate) model: Arc<str>,
    pub(crate) created: u64,
    /// A recorder whose contents are added to `/metrics`, which otherwise has only three load
    /// gauges.
    #[setters(generate, strip_option)]
    pub(crate) metrics: Option<Metrics>,
    /// The largest request body, in bytes. The default is 64 MiB. axum's `DefaultBodyLimit` does
    /// not apply.
    #[setters(generate)]
    pub(crate) body_limit: usize,
    /// How long a request may stay stalled, with its buffer of tokens full because the client is
    /// taking none. After that the request fails, which frees its place in the queue. The default
    /// is 60 s.
    #[setters(generate)]
    pub(crate) stall_timeout: Duration,
    /// The largest reply that is not streamed, and so must be held in memory. The default is
    /// 128 MiB.
    ///
    /// A reply's size is its text plus 100 bytes per log-probability. A request whose reply grows
    /// past the limit gets a 400.
    #[setters(generate)]
    pub(crate) reply_limit: usize,
    pub(crate) keep_alive: Duration,
    pub(crate) origins: Origins,
    api_key: Option<Key>,
    identify: Box<Identify>,
}

impl Server {
    /// Serves `engine` under the name `model`, with no authentication. You must poll the engine's
    /// driver yourself.
    pub fn new(engine: TextEngine, model: impl Into<Arc<str>>) -> Self {
        Self {
            engine,
            model: model.into(),
            created: unix_time(),
            metrics: None,
            body_limit: limits::BODY,
            stall_timeout: limits::STALL,
            reply_limit: limits::REPLY,
            keep_alive: Duration::from_secs(15),
            origins: Origins::default(),
            api_key: None,
            identify: Box::new(|_| Ok(Caller::trusted())),
        }
    }

    /// Requires `Authorization: Bearer KEY` or `x-api-key: KEY` on the routes that need a key. Anyone with
    /// this key chooses their own tenant and priority. To assign each caller a tenant and a highest
    /// priority instead, use [`Keys`](crate::Keys).
    pub fn api_key(self, key: impl Into<String>) -> Self {
        Self { api_key: Some(Key::new(key.into().as_bytes())), ..self }
    }

    /// Sets a hook that runs for each request to a route that needs the key. It either rejects the caller, or
    /// says how the caller's request is scheduled.
    ///
    /// The hook runs after the API key is checked and before the body is read, and must not block.
    /// If your authentication is async, do it in a tower layer, and have the hook read the
    /// extension that the layer inserts.
    ///
    /// ```
    /// use laneway_server::{ApiError, Caller, Server};
    ///
    /// #[derive(Clone)]
    /// struct Account {
    ///     name: String,
    ///     pays: bool,
    /// }
    ///
    /// fn by_account(server: Server) -> Server {
    ///     server.identify(|request| match request.extensions.get::<Account>() {
    ///         Some(it) => Ok(Caller::new().tenant(&*it.name).priority(it.pays.into())),
    ///         None => Err(ApiError::unauthorized("sign in first")),
    ///     })
    /// }
    /// ```
    pub fn identify(
        self,
        hook: impl Fn(&Parts) -> Result<Caller, ApiError> + Send + Sync + 'static,
    ) -> Self {
        Self { identify: Box::new(hook), ..self }
    }

    /// Sets how long a streamed reply may be silent before a keep-alive comment is sent. The
    /// default is 15 s.
    ///
    /// A streamed reply's HTTP status is also held back until the first token, for at most this
    /// long. An error that comes after the status is sent as a server-sent event.
    pub fn keep_alive(self, interval: Duration) -> Self {
        let day = Duration::from_secs(24 * 60 * 60);
        Self { keep_alive: interval.clamp(Duration::from_millis(1), day), ..self }
    }

    /// Lets web pages at these origins call the routes from a browser, by CORS. By default no page
    /// at another origin may. An allowed page still needs the API key, if there is one.
    pub fn allow_origins(self, origins: impl IntoIterator<Item = Origin>) -> Self {
        Self { origins: Origins(origins.into_iter().collect()), ..self }
    }

    /// Builds the router, to serve as it is or to `merge` or `nest` in your app.
    ///
    /// Each request for one of its routes gets an id in `x-request-id`, and ends with one `tracing`
    /// event whose target is `laneway::http`.
    pub fn router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        let this = Arc::new(self);
        operator::surround(routes::router().with_state(this.clone()), &this, Scope::Routes)
    }

    /// Builds a whole app. `extend` may add routes, layers and a fallback to the server's routes.
    /// Unlike what is added after [`router`](Self::router), their replies get request ids, log
    /// lines, counts and CORS headers too.
    pub fn app(self, extend: impl FnOnce(Router) -> Router) -> Router {
        let this = Arc::new(self);
        let app = extend(routes::router().with_state(this.clone()));
        operator::surround(app, &this, Scope::Everything)
    }

    /// The most tokens that a prompt and its answer can have together.
    pub(crate) fn longest_request(&self) -> Tokens {
        let capabilities = self.engine.engine().capabilities();
        capabilities.context.min(capabilities.pool())
    }

    pub(crate) fn authorize(&self, request: &Parts) -> Result<Caller, ApiError> {
        if !self.origins.sent(&request.headers) {
            cross_site::refuse(request)?;
        }
        if let Some(key) = self.api_key {
            key.check(&request.headers)?;
        }
        let caller = (self.identify)(request)?;
        Tally::of(request).name_tenant(caller.tenant.clone());
        Ok(caller)
    }
}
