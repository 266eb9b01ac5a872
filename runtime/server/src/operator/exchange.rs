//! Follows one HTTP request until its reply ends or its client leaves, and then logs and counts it.

use std::task::Poll;
use std::time::Instant;

use axum::body::{Body, HttpBody};
use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use futures::{StreamExt, stream};
use tracing::{Instrument, Level};

use super::Tally;
use super::request_id::RequestId;
use crate::{ApiError, Metrics};

/// The `tracing` target of the line for each request, by which a subscriber can filter it.
const TARGET: &str = "laneway::http";
const COUNTER: &str = "laneway_http_requests_total";
/// The status that is logged if the client left before it was sent one. The number is nginx's.
const NO_STATUS: u16 = 499;
/// The most bytes that are logged of a name that the caller chooses: its method or its tenant.
const LONGEST_NAME: usize = 128;

/// One request and its reply. Dropping it writes the line, so every way to end has one.
struct Exchange {
    id: RequestId,
    method: Method,
    route: Option<MatchedPath>,
    began: Instant,
    status: Option<StatusCode>,
    /// Whether the connection has been given the whole reply.
    is_complete: bool,
    tally: Tally,
    metrics: Option<Metrics>,
}

/// The middleware that gives each request an id and an [`Exchange`].
pub(super) async fn observe(
    State(metrics): State<Option<Metrics>>,
    mut request: Request,
    next: Next,
) -> Response {
    let mut exchange = Exchange {
        id: RequestId::assign(request.headers_mut()),
        method: request.method().clone(),
        route: request.extensions().get().cloned(),
        began: Instant::now(),
        status: None,
        is_complete: false,
        tally: Tally::default(),
        metrics,
    };
    request.extensions_mut().insert(exchange.tally.clone());
    let span = tracing::info_span!("http", id = exchange.id.as_str());
    let mut response = next.run(request).instrument(span).await;
    exchange.id.add_to(response.headers_mut());
    exchange.status = Some(response.status());
    if let Some(error) = response.extensions().get::<ApiError>() {
        exchange.tally.fail(error);
    }
    response.map(|body| exchange.follow(body))
}

impl Exchange {
    /// Keeps the exchange open for as long as `body` is being streamed.
    fn follow(mut self, body: Body) -> Body {
        if body.size_hint().exact().is_some() {
            self.is_complete = true;
            return body;
        }
        let mut open = Some(self);
        let end = stream::poll_fn(move |_| {
            open.take().iter_mut().for_each(|exchange| exchange.is_complete = true);
            Poll::Ready(None)
        });
        Body::from_stream(body.into_data_stream().chain(end))
    }

    /// The route's pattern. The path itself is never used: callers can make endless different ones.
    fn route(&self) -> &str {
        self.route.as_ref().map_or("other", MatchedPath::as_str)
    }

    fn count(&self, status: u16) {
        let count = || {
            metrics::describe_counter!(COUNTER, "HTTP requests, by route and status");
            let labels = [("route", self.route().to_owned()), ("status", status.to_string())];
            metrics::counter!(COUNTER, &labels).increment(1);
        };
        match &self.metrics {
            Some(own) => metrics::with_local_recorder(own, count),
            None => count(),
        }
    }

    fn log(&self, status: u16) {
        let facts = self.tally.facts();
        let ending = match facts.error {
            Some(code) => code,
            None if !self.is_complete => "client_left",
            None if status >= 400 => "error",
            None => facts.finish.unwrap_or("ok"),
        };
        // `tracing` needs each event's level as a constant.
        macro_rules! line_at {
            ($level:expr) => {
                tracing::event!(
                    target: TARGET,
                    $level,
                    id = self.id.as_str(),
                    method = clip(self.method.as_str()),
                    route = self.route(),
                    status,
                    ms = self.began.elapsed().as_millis() as u64,
                    tenant = facts.tenant.as_deref().map(clip),
                    prompt_tokens = facts.tokens.map(|tokens| tokens.prompt),
                    cached_tokens = facts.tokens.map(|tokens| tokens.cached),
                    answer_tokens = facts.tokens.map(|tokens| tokens.answer),
                    ending,
                )
            };
        }
        match ["/health", "/metrics"].iter().any(|probe| self.route().ends_with(probe)) {
            true => line_at!(Level::DEBUG),
            false => line_at!(Level::INFO),
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let status = self.status.map_or(NO_STATUS, |status| status.as_u16());
        self.count(status);
        self.log(status);
    }
}

fn clip(name: &str) -> &str {
    &name[..name.floor_char_boundary(LONGEST_NAME)]
}
