//! The server's signals: SIGHUP reloads the policy and the keys, and SIGTERM and SIGINT shut it
//! down.

use std::io;
use std::time::Duration;

use anyhow::{Result, bail};
use laneway::policies::Registry;
use laneway::{Engine, Health, Shutdown};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::access::Access;
use crate::bars;

/// After an abort, how long the streaming HTTP replies get to send their error events.
const ABORT_GRACE: Duration = Duration::from_secs(2);

/// Reloads `policy` and the keys on each SIGHUP. If one of them has an error, the other is still
/// reloaded.
pub async fn reload(
    mut hangups: Signal,
    policy: String,
    registry: Registry,
    engine: Engine,
    access: Access,
) {
    while hangups.recv().await.is_some() {
        match registry.load(&policy) {
            Ok(rules) => {
                engine.set_policy(rules);
                bars::note(format_args!("Reloaded the policy {policy}"));
            }
            Err(error) => bars::note(format_args!("warning: the old policy stays: {error}")),
        }
        access.reload();
    }
}

/// Listens for the signals that stop the server: SIGTERM and SIGINT.
pub struct Stops([Signal; 2]);

impl Stops {
    pub fn new() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    /// Waits for a stop signal, lets the requests of `engine` finish, and then awaits `close` to
    /// end the connections. Aborts the requests after `patience`, or on a second signal.
    ///
    /// The port stays open while the engine drains, so that `/health` can report the drain.
    pub async fn drain(
        mut self,
        engine: &Engine,
        patience: Duration,
        close: impl Future,
    ) -> Result<()> {
        self.next().await;
        engine.shutdown(Shutdown::Drain);
        bars::note("Draining. Another signal aborts.");
        let mut drained = std::pin::pin!(async {
            engine.stopped().await;
            close.await;
        });
        let why = tokio::select! {
            () = &mut drained => {
                return match engine.health() {
                    Health::Lost(fault) => Err(fault.into()),
                    _ => Ok(()),
                };
            }
            () = self.next() => "a second signal came",
            () = sleep(patience) => "it outlasted --drain-timeout",
        };
        engine.shutdown(Shutdown::Abort);
        let _ = timeout(ABORT_GRACE, drained).await;
        bail!("the drain was cut short: {why}")
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
