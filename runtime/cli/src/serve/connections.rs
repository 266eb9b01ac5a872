//! Accepts connections, up to a limit, and closes those that send no request.

use std::num::NonZeroU32;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

#[derive(Clone, Copy, clap::Args)]
pub struct ConnectionArgs {
    /// How many connections may be open. More wait to be accepted
    #[arg(long, value_name = "N", default_value = "4096")]
    connections: NonZeroU32,
    /// Close a connection that takes this long to send its next request's headers
    #[arg(long, value_name = "SECONDS", default_value = "75")]
    idle_timeout: NonZeroU32,
}

impl ConnectionArgs {
    /// Serves until the sender of `closing` is dropped, and then until each reply is complete.
    pub async fn serve(
        self,
        mut listener: TcpListener,
        app: Router,
        mut closing: watch::Receiver<()>,
    ) {
        let mut open = JoinSet::new();
        loop {
            let has_room = open.len() < self.connections.get() as usize;
            tokio::select! {
                // This `accept` waits a lack of file descriptors out.
                (stream, _) = Listener::accept(&mut listener), if has_room => {
                    open.spawn(self.converse(stream, app.clone(), closing.clone()));
                }
                Some(_) = open.join_next() => {}
                _ = closing.changed() => break,
            }
        }
        drop(listener);
        while open.join_next().await.is_some() {}
    }

    /// How a connection ends is its client's affair, so errors are dropped.
    async fn converse(self, stream: TcpStream, app: Router, mut closing: watch::Receiver<()>) {
        // Each token is a small write, which must not wait for the one before to be acknowledged.
        let _ = stream.set_nodelay(true);
        let mut connection = std::pin::pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(Duration::from_secs(self.idle_timeout.get().into()))
                .serve_connection(TokioIo::new(stream), TowerToHyperService::new(app))
        );
        tokio::select! {
            _ = connection.as_mut() => return,
            _ = closing.changed() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }
}
