//! Serves one HTTP connection, until the client disconnects or the connection is closed to admit
//! another.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::header::CONNECTION;
use axum::http::{Request, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::{TryStreamExt, future};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use laneway::server::ApiError;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::yield_now;
use tokio::time::timeout;

use super::activity::{Activity, Socket, count, guarded};
use super::connections::Connections;

/// The size of hyper's buffer in each direction, which also limits a request's headers. The routes'
/// fixed charge per request includes both buffers.
const BUFFER: usize = 32 << 10;
/// The size of the socket's send buffer. By default the kernel would hold megabytes of a reply that
/// its client isn't reading.
const SEND_BUFFER: usize = 128 << 10;

/// Serves the requests on `stream`. Returning drops any request in progress, which cancels it.
/// Connection errors are the client's doing, so they are not logged.
pub async fn serve(
    stream: TcpStream,
    app: Router,
    all: Arc<Connections>,
    mut closing: watch::Receiver<()>,
) {
    // Turn off Nagle's algorithm, so that a token is sent without waiting for the previous one's
    // ACK.
    let _ = stream.set_nodelay(true);
    let _ = rustix::net::sockopt::set_socket_send_buffer_size(&stream, SEND_BUFFER);
    let (activity, mut changes) = watch::channel(Activity::default());
    let service = service_fn(|request| handle(request, app.clone(), &all, &activity));
    let mut connection = std::pin::pin!(
        http1::Builder::new()
            .max_buf_size(BUFFER)
            .timer(TokioTimer::new())
            .header_read_timeout(all.idle_timeout)
            .serve_connection(
                TokioIo::new(Socket::new(&stream, &activity, all.stall_timeout)),
                service
            )
    );
    let mut is_closing = false;
    loop {
        let doing = *changes.borrow_and_update();
        // hyper is polled first and may change the activity, so the later arms check it again.
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            _ = changes.changed() => {}
            _ = closing.changed(), if !is_closing => {
                is_closing = true;
                connection.as_mut().graceful_shutdown();
            }
            () = all.eviction(), if doing.is_idle() => if activity.borrow().is_idle() {
                return;
            },
            // Watch for a disconnect here, because hyper stops reading once it has buffered any
            // byte beyond the request's body, and so would not notice one.
            _ = stream.readable(), if doing.is_answering() => if activity.borrow().is_answering() {
                match stream.try_read(&mut [0; 4096]) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    Ok(0) | Err(_) => return,
                    // The discarded bytes may be a pipelined request. Close the connection after
                    // this reply, so that the client sends that request again.
                    Ok(_) => connection.as_mut().graceful_shutdown(),
                }
                yield_now().await;
            },
        }
    }
}

/// Passes one request to `app`, and keeps `activity` up to date.
async fn handle(
    mut request: Request<Incoming>,
    app: Router,
    all: &Connections,
    activity: &watch::Sender<Activity>,
) -> Result<Response, Infallible> {
    let is_probe = matches!(request.uri().path(), "/health" | "/metrics");
    let permit = if is_probe { None } else { all.begin_request() };
    if !is_probe && permit.is_none() {
        // The app refuses the request, so that the refusal has an id and a line in the log.
        request.extensions_mut().insert(Surplus);
        return TowerToHyperService::new(app).call(request).await;
    }
    let reply = count(activity.clone(), |it| &mut it.replies);
    let request = request.map(|body| guarded(body, count(activity.clone(), |it| &mut it.bodies)));
    let response = TowerToHyperService::new(app).call(request).await?;
    Ok(response.map(|body| Body::new(guarded(body, (reply, permit)))))
}

/// Marks a request that came while too many were in progress.
#[derive(Clone)]
struct Surplus;

/// The middleware that replies 503 to a [`Surplus`] request. The body is read first, since most
/// clients send all of it before reading and would otherwise report a broken pipe. The connection
/// counts as idle meanwhile, so a slow client can't keep out a health check.
pub async fn refuse_surplus(request: Request<Body>, next: Next) -> Response {
    if request.extensions().get::<Surplus>().is_none() {
        return next.run(request).await;
    }
    let discard = request.into_body().into_data_stream().try_for_each(|_| future::ok(()));
    let _ = timeout(Duration::from_secs(10), discard).await;
    let message = "too many connections carry a request at once";
    let error = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message).code("overloaded");
    ([(CONNECTION, "close")], error).into_response()
}
