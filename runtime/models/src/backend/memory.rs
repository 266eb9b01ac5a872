//! A report of how a back end's memory was divided.

use std::fmt;

use laneway_core::{Bytes, Tokens};

use crate::error::roughly;

/// How one stage of a [`ModelBackend`](crate::ModelBackend) has divided its device's memory. It
/// displays as one line, for a log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StageMemory {
    /// The name of the processor or card.
    pub device: String,
    /// The size of the weights that stay on the device, which include the experts unless those have
    /// a cache.
    pub weights: Bytes,
    /// The size of the expert cache, or zero if there is none.
    pub expert_cache: Bytes,
    /// The stage's share of the KV pool. In host memory, only the pages that have been used take up
    /// RAM.
    pub kv_pool: Bytes,
    /// The positions that the pool holds.
    pub kv_tokens: Tokens,
    /// The stage's share of the recurrent states, or zero if there are none. In host memory, only
    /// the states that have been used take up RAM.
    pub state_pool: Bytes,
    /// How many recurrent states there are, for requests and snapshots together.
    pub states: u32,
    /// The stage's memory minus the weights, the expert cache and both pools. The buffers for steps
    /// come out of this. It is `None` for host memory on a system whose memory size is unknown.
    pub rest: Option<Bytes>,
    /// The pinned host memory that holds a card's experts, from which its expert cache uploads
    /// them. Zero if there is none.
    pub pinned_experts: Bytes,
}

impl fmt::Display for StageMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: weights {}", self.device, rounded(self.weights))?;
        if self.expert_cache > Bytes::ZERO {
            write!(f, ", expert cache {}", rounded(self.expert_cache))?;
        }
        write!(f, ", KV pool {} ({})", rounded(self.kv_pool), self.kv_tokens)?;
        if self.state_pool > Bytes::ZERO {
            write!(f, ", recurrent states {} ({})", rounded(self.state_pool), self.states)?;
        }
        if let Some(rest) = self.rest {
            write!(f, ", buffers and free {}", rounded(rest))?;
        }
        if self.pinned_experts > Bytes::ZERO {
            write!(f, "; experts in host memory {}", rounded(self.pinned_experts))?;
        }
        Ok(())
    }
}

fn rounded(size: Bytes) -> String {
    const MIB: u64 = 1 << 20;
    if size.0 < MIB << 10 {
        format!("{:.1} MiB", size.0 as f64 / MIB as f64)
    } else {
        roughly(size)
    }
}
