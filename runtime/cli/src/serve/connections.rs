//! Accepts connections, and closes idle ones when needed so that a new one can always be accepted.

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

/// How many connections may be open beyond `--connections`. They let health checks and `/metrics`
/// reach a full server, and let other requests in to be told that it is full.
const SPARE: usize = 16;

#[derive(Clone, Copy, clap::Args)]
pub struct ConnectionArgs {
    /// How many connections may have a request in progress at once. Further requests get 503, and
    /// idle connections are closed to admit new ones
    #[arg(long, value_name = "N", default_value = "4096")]
    connections: NonZeroU32,
    /// Close a connection that takes longer than this to send its next request's headers
    #[arg(long, value_name = "SECONDS", default_value = "75")]
    idle_timeout: NonZeroU32,
    /// Drop a client that reads none of its reply for this long
    #[arg(long, value_name = "SECONDS", default_value = "60")]
    stall_timeout: NonZeroU32,
}

/// The limits that all of a server's connections share.
pub struct Connections {
    pub idle_timeout: Duration,
    pub stall_timeout: Duration,
    most_requests: usize,
    requests: Arc<Semaphore>,
    /// Idle connections wait on this, longest idle first. Each notification closes one of them.
    crowded: Notify,
    refusals: Warning,
}

impl ConnectionArgs {
    /// Builds the limits, lowering `--connections` if there are too few file descriptors. Call it
    /// after loading the model, which opens files too.
    pub fn fit(self) -> Result<Connections> {
        let asked = self.connections.get() as usize;
        let most_requests = descriptors::raise_limit(asked + SPARE).saturating_sub(SPARE);
        let hint = "raise the hard limit on open files (`ulimit -Hn`)";
        ensure!(most_requests > 0, "no file descriptors are left for connections: {hint}");
        if most_requests < asked {
            tracing::warn!("--connections is {most_requests} and not {asked}: {hint}");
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
    /// Serves until the sender of `closing` is dropped, and then until every reply in progress is
    /// complete.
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
                    let (app, all, closing) = (app.clone(), this.clone(), closing.clone());
                    open.spawn(connection::serve(stream, app, all, closing));
                }
                Err(error) => {
                    failures.log(format_args!("can't accept a connection: {error}"));
                    // Wait before retrying, or the loop would spin while, say, no descriptor is
                    // free.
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

    /// Takes a permit for one request in progress. Returns `None` if the limit has been reached.
    pub fn begin_request(&self) -> Option<OwnedSemaphorePermit> {
        let (permit, most) = (self.requests.clone().try_acquire_owned().ok(), self.most_requests);
        if permit.is_none() {
            self.refusals.log(format_args!(
                "{most} connections carry requests, so others get 503: raise --connections"
            ));
        }
        permit
    }

    /// Resolves when the idle connection that awaits it must close to admit a new one.
    pub async fn eviction(&self) {
        // Wait first, so that a client that has just connected has time to send its request.
        sleep(Duration::from_millis(500)).await;
        self.crowded.notified().await;
    }
}

/// Limits a warning to once a minute, so that a flood of connections can't flood the log. It holds
/// the time at which the warning was last logged.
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
