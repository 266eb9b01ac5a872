//! Serves one connection, until its client leaves or its place is needed.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::header::CONNECTION;
use axum::http::{Request, StatusCode};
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

use super::activity::{Activity, Count, Guarded, Socket};
use super::connections::Connections;

/// The most that hyper buffers in each direction, and so the largest head of a request. The routes
/// charge each request for both buffers.
const BUFFER: usize = 32 << 10;
/// The kernel would otherwise keep megabytes of a reply that its client doesn't read.
const SEND_BUFFER: usize = 128 << 10;

/// Returning drops the request in progress, which cancels it. How a connection ends is its client's
/// affair, so errors are not logged.
pub async fn serve(
    stream: TcpStream,
    app: Router,
    all: Arc<Connections>,
    mut closing: watch::Receiver<()>,
) {
    // Each token is a small write, which must not wait for the one before to be acknowledged.
    let _ = stream.set_nodelay(true);
    let _ = rustix::net::sockopt::set_socket_send_buffer_size(&stream, SEND_BUFFER);
    let (activity, mut changes) = watch::channel(Activity::default());
    let service = service_fn(|request| exchange(request, app.clone(), &all, &activity));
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
        // hyper goes first and may change the activity, so the later arms look at it again.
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
            // While hyper holds any byte from after the body, it reads no more, and so would not
            // notice a disconnect.
            _ = stream.readable(), if doing.is_answering() => if activity.borrow().is_answering() {
                match stream.try_read(&mut [0; 4096]) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    Ok(0) | Err(_) => return,
                    // What we drop may be a pipelined request. Its client sends it again when the
                    // connection closes after this reply.
                    Ok(_) => connection.as_mut().graceful_shutdown(),
                }
                yield_now().await;
            },
        }
    }
}

/// Has `app` answer one request, and keeps `activity` up to date.
async fn exchange(
    request: Request<Incoming>,
    app: Router,
    all: &Connections,
    activity: &watch::Sender<Activity>,
) -> Result<Response, Infallible> {
    let is_probe = matches!(request.uri().path(), "/health" | "/metrics");
    let permit = if is_probe { None } else { all.begin_request() };
    if !is_probe && permit.is_none() {
        return Ok(refuse(request.into_body()).await);
    }
    let reply = Count::reply(activity);
    let request = request.map(|body| Guarded::new(body, Count::body(activity)));
    let response = TowerToHyperService::new(app).call(request).await?;
    Ok(response.map(|body| Body::new(Guarded::new(body, (reply, permit)))))
}

/// Most clients send the whole body before they read, and would otherwise report a broken pipe. The
/// connection counts as idle meanwhile, so a slow one can't keep a probe out.
async fn refuse(body: Incoming) -> Response {
    let discard = Body::new(body).into_data_stream().try_for_each(|_| future::ok(()));
    let _ = timeout(Duration::from_secs(10), discard).await;
    let message = "too many connections carry a request at once";
    let error = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message).code("overloaded");
    ([(CONNECTION, "close")], error).into_response()
}
