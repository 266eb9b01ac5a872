//! Whether an engine takes requests, and how it is told to stop.

use std::fmt;

use laneway_core::Fault;

/// Whether an engine takes requests. One that has stopped serving never serves again.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// It does, though its queue may be full.
    Serving,
    /// It has been told to shut down, and has not stopped yet.
    Draining,
    /// Its back end is lost, and every request fails with this fault.
    Lost(Fault),
    /// Its driver has finished, or was dropped.
    Stopped,
}

impl Health {
    /// Whether a load balancer should send it requests.
    pub fn is_serving(&self) -> bool {
        *self == Self::Serving
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Serving => write!(f, "serving"),
            Self::Draining => write!(f, "draining"),
            Self::Lost(fault) => fault.fmt(f),
            Self::Stopped => write!(f, "the engine's driver has stopped"),
        }
    }
}

/// What a [shutdown](crate::Engine::shutdown) does with the requests that are live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Shutdown {
    /// Runs each to its end. A caller that has stopped reading holds this up, so follow it with an
    /// abort when your patience ends.
    Drain,
    /// Fails each with [`Failure::Aborted`](crate::Failure).
    Abort,
}
