//! Whether an engine takes requests, and how it is told to stop.

use laneway_core::Fault;

/// Whether an engine takes requests. An engine that has stopped serving never serves again.
#[derive(Clone, Debug, derive_more::Display, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// The engine takes requests, though its queue may be full.
    #[display("serving")]
    Serving,
    /// The engine has been told to shut down, and has not stopped yet.
    #[display("draining")]
    Draining,
    /// The back end is lost, and every request fails with this fault.
    Lost(Fault),
    /// The driver has finished, or was dropped.
    #[display("the engine's driver has stopped")]
    Stopped,
}

impl Health {
    /// Whether a load balancer should send the engine requests.
    pub fn is_serving(&self) -> bool {
        *self == Self::Serving
    }
}

/// What a [shutdown](crate::Engine::shutdown) does with the requests that are live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Shutdown {
    /// Runs each request to its end. A caller that has stopped taking tokens holds the drain up, so
    /// follow a drain that takes too long with an abort.
    Drain,
    /// Fails each request with [`Failure::Aborted`](laneway_core::Failure::Aborted).
    Abort,
}
