//! What operators need around every route: a request id, a log line, a count and CORS.

mod cors;
mod exchange;
mod request_id;
mod tally;

use axum::Router;
use axum::middleware::from_fn_with_state;

pub(crate) use self::cors::Origins;
pub use self::cors::{BadOrigin, Origin};
pub(crate) use self::tally::Tally;
use crate::Server;

/// Which of a router's requests go through the operator's layers.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    /// Only requests for its routes. The others belong to the app that the router is mounted in.
    Routes,
    /// Requests that match no route too.
    Everything,
}

/// Puts the operator's layers around `router`. CORS is the inner one, so that the preflights that
/// it answers are logged too.
pub(crate) fn surround<S: Clone + Send + Sync + 'static>(
    router: Router<S>,
    server: &Server,
    scope: Scope,
) -> Router<S> {
    let observe = from_fn_with_state(server.metrics.clone(), exchange::observe);
    let cors = server.origins.layer().into_iter();
    match scope {
        Scope::Routes => cors.fold(router, Router::route_layer).route_layer(observe),
        Scope::Everything => cors.fold(router, Router::layer).layer(observe),
    }
}
