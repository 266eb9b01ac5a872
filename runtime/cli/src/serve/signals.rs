//! What signals do to a server: one reloads its policy and keys, and two others end it.

use std::io;
use std::time::Duration;

use anyhow::{Result, bail};
use laneway::{Engine, Health, Shutdown, policies};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::access::Access;
use crate::bars;

/// How long the streams of an aborted engine get to send their errors.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Loads `policy` and the keys again at each hang-up. A mistake in one doesn't hold the other back.
pub async fn reload(mut hangups: Signal, policy: String, engine: Engine, access: Access) {
    while hangups.recv().await.is_some() {
        match policies::load(&policy) {
            Ok(rules) => {
                engine.set_policy(rules);
                bars::note(format_args!("Reloaded the policy {policy}"));
            }
            Err(error) => bars::note(format_args!("warning: the old policy stays: {error}")),
        }
        access.reload();
    }
}

/// The signals that end the server.
pub struct Stops([Signal; 2]);

impl Stops {
    pub fn new() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    /// Waits for one, drains `engine` within `patience`, and has `close` end the connections.
    ///
    /// The port stays open while the engine drains, so that `/health` can say so.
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
        let _ = timeout(LAST_WORDS, drained).await;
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
