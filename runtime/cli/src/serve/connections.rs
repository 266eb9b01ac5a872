//! Accepts connections, and keeps room for the next one however many are open.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::Router;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{connection, descriptors};

/// How many more connections may be open than may carry a request to the API. They let probes
/// through to a full server, and let other requests in to be told that it is full.
const SPARE: usize = 16;

#[derive(Clone, Copy, clap::Args)]
pub struct ConnectionArgs {
    /// How many connections may carry a request at once. More get 503, and idle ones make way
    #[arg(long, value_name = "N", default_value = "4096")]
    connections: NonZeroU32,
    /// Close a connection that takes this long to send its next request's headers
    #[arg(long, value_name = "SECONDS", default_value = "75")]
    idle_timeout: NonZeroU32,
    /// Give up on a client that reads none of its reply for this long
    #[arg(long, value_name = "SECONDS", default_value = "60")]
    stall_timeout: NonZeroU32,
}

/// The limits that all of a server's connections share.
pub struct Connections {
    pub idle_timeout: Duration,
    pub stall_timeout: Duration,
    most_requests: usize,
    requests: Arc<Semaphore>,
    /// Idle connections wait on this in the order that they fell idle, and close when it is their turn.
    crowded: Notify,
    refusals: Warning,
}

impl ConnectionArgs {
    /// Fits the limits to the file descriptors that are left. Call it once the model is loaded.
    pub fn fit(self) -> Result<Connections> {
        let asked = self.connections.get() as usize;
        let most_requests = descriptors::make_room(asked + SPARE).saturating_sub(SPARE);
        let remedy = "raise the hard limit on open files (`ulimit -Hn`)";
        ensure!(most_requests > 0, "no file descriptors are left for connections: {remedy}");
        if most_requests < asked {
            tracing::warn!("--connections is {most_requests} and not {asked}: {remedy}");
        }
        Ok(Connections {
            idle_timeout: Duration::from_secs(self.idle_timeout.get().into()),
            stall_timeout: Duration::from_secs(self.stall_timeout.get().into()),
            most_requests,
            requests: Arc::new(Semaphore::new(most_requests)),
            crowded: Notify::new(),
            refusals: Warning::default(),
        })
    }
}

impl Connections {
    /// Serves until the sender of `closing` is dropped, and then until each reply is complete.
    pub async fn serve(self, listener: TcpListener, app: Router, mut closing: watch::Receiver<()>) {
        let (most_open, this) = (self.most_requests + SPARE, Arc::new(self));
        let (mut open, crowding, failures) =
            (JoinSet::new(), Warning::default(), Warning::default());
        loop {
            let accepted = tokio::select! {
                biased;
                _ = closing.changed() => break,
                Some(_) = open.join_next() => continue,
                accepted = listener.accept(), if open.len() < most_open => accepted,
            };
            match accepted {
                Ok((stream, _)) => {
                    open.spawn(connection::serve(
                        stream,
                        app.clone(),
                        this.clone(),
                        closing.clone(),
                    ));
                }
                Err(error) => {
                    failures.log(format_args!("can't accept a connection: {error}"));
                    // Trying again at once would spin until, say, a descriptor came free.
                    sleep(Duration::from_millis(100)).await;
                }
            }
            if open.len() == most_open {
                this.crowded.notify_one();
                crowding.log(format_args!(
                    "{most_open} connections are open, so idle ones are being closed: raise --connections"
                ));
            }
        }
        drop(listener);
        while open.join_next().await.is_some() {}
    }

    /// Counts one more connection as carrying a request, unless the most already do.
    pub fn begin_request(&self) -> Option<OwnedSemaphorePermit> {
        let (permit, most) = (self.requests.clone().try_acquire_owned().ok(), self.most_requests);
        if permit.is_none() {
            self.refusals.log(format_args!(
                "{most} connections carry requests, so others get 503: raise --connections"
            ));
        }
        permit
    }

    /// Resolves when the idle connection that awaits it must close to make room for a new one.
    pub async fn eviction(&self) {
        // A client that has just connected gets time to send its request.
        sleep(Duration::from_millis(500)).await;
        self.crowded.notified().await;
    }
}

/// A warning that is logged at most once a minute, so that a flood of connections can't flood the log.
#[derive(Default)]
struct Warning(Mutex<Option<Instant>>);

impl Warning {
    fn log(&self, message: std::fmt::Arguments<'_>) {
        let mut last = self.0.lock();
        if last.is_none_or(|last| last.elapsed() >= Duration::from_secs(60)) {
            *last = Some(Instant::now());
            tracing::warn!("{message}");
        }
    }
}
