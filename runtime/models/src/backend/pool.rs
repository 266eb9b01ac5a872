//! How large the KV pool is: what was asked for if that fits, or else a share of the free memory.

use laneway_core::{Bytes, Capabilities, Pages, Rows, Tokens};
use laneway_device::Shape;

use super::{Limits, StageMemory};
use crate::error::{ModelError, Result};
use crate::split::Part;

/// The default pool in host memory, of which only the pages that have been written are resident.
const HOST_POOL: Bytes = Bytes(4 << 30);

/// No expert cache may take a card's memory for so many positions. The default pool gets most of it.
pub(super) const LEAST_POOL: Tokens = Tokens(4096);

/// The default pool takes more than its usual share from an expert cache to hold so many positions.
const LONG_REQUEST: Tokens = Tokens(32 << 10);

/// Sizes the pool of a back end whose stages are `parts`.
pub(super) struct Sizer<'a> {
    limits: Limits,
    parts: &'a [Box<dyn Part>],
    /// The host memory that the weights and the expert caches of all stages leave.
    host: Bytes,
    /// What each stage had free beside its weights and, in host memory, its expert cache.
    at_first: Vec<Option<Bytes>>,
}

/// The memory that one stage has for its part of the pool.
#[derive(Clone, Copy, Debug)]
enum Space {
    /// In host memory, which requests and other programs need too.
    Host(Bytes),
    /// On a card, where nothing else would use it.
    Card(Bytes),
    /// On a card, where an expert cache takes what the pool leaves, and needs at least `least`.
    Shared { free: Bytes, least: Bytes },
}

impl<'a> Sizer<'a> {
    /// For a process that can have so much `host` memory, and steps of up to `max_rows`.
    pub(super) fn new(
        limits: Limits,
        parts: &'a [Box<dyn Part>],
        host: Bytes,
        max_rows: Rows,
    ) -> Result<Self> {
        let is_known = host < Bytes::MAX;
        let mut host = host - parts.iter().map(|part| part.allotment().pinned).sum();
        host -= in_host(parts).map(|part| part.allotment().weights).sum();
        for (part, budget) in in_host(parts).filter_map(|part| Some((part, part.budget()?))) {
            let size = limits.expert_memory.or(budget.memory).unwrap_or_default();
            let given = budget.taken(size, max_rows);
            if given > host {
                let (least, device) = (budget.least(), part.info().name);
                return Err(ModelError::ExpertMemory { given, least, most: host, device });
            }
            host -= given;
        }
        let free = parts.iter().map(|part| {
            part.info().free_memory.or(is_known.then(|| share_of(host, &**part, parts)))
        });
        Ok(Self { limits, parts, host, at_first: free.collect() })
    }

    /// The pool that the stages from the `first` on can have, with the memory that is free now.
    pub(super) fn pages(&self, capabilities: &Capabilities, first: usize) -> Result<Pages> {
        let mut each = self.parts.iter().enumerate().skip(first);
        each.try_fold(Pages::MAX, |fewest, (index, part)| {
            let pages = match self.limits.pool {
                Some(pool) => self.check(&**part, capabilities, pool),
                None => Ok(self.choose(&**part, capabilities)),
            };
            let blame = ModelError::on_stage(index, part.layers(), self.parts.len());
            Ok(fewest.min(pages.map_err(blame)?))
        })
    }

    /// The host memory that is left once the stages in it have their pools.
    pub(super) fn spare(&self, capabilities: &Capabilities) -> Bytes {
        let page: Bytes = in_host(self.parts).map(|part| page_size(&**part, capabilities)).sum();
        self.host - Bytes(page.0.saturating_mul(capabilities.pages.0.into()))
    }

    /// How each stage's memory is divided, once it has its pool and an expert cache of this size.
    pub(super) fn report(
        &self,
        capabilities: &Capabilities,
        caches: impl Iterator<Item = Bytes>,
    ) -> Vec<StageMemory> {
        let stages = self.parts.iter().zip(&self.at_first).zip(caches);
        let each = stages.map(|((part, at_first), expert_cache)| {
            let (info, page) = (part.info(), page_size(&**part, capabilities));
            let kv_pool = Bytes(page.0.saturating_mul(capabilities.pages.0.into()));
            let taken = kv_pool + info.free_memory.map_or(Bytes::ZERO, |_| expert_cache);
            StageMemory {
                device: info.name,
                weights: part.allotment().weights,
                expert_cache,
                kv_pool,
                kv_tokens: capabilities.pool(),
                rest: at_first.map(|free| free - taken),
                pinned_experts: part.allotment().pinned,
            }
        });
        each.collect()
    }

    fn check(&self, part: &dyn Part, capabilities: &Capabilities, pool: Tokens) -> Result<Pages> {
        let (pages, info) = (capabilities.pages_for(pool), part.info());
        let page = page_size(part, capabilities);
        let least_cache = part.budget().map_or(Bytes::ZERO, |budget| budget.least());
        let room = info
            .free_memory
            .map_or(share_of(self.host, part, self.parts), |free| free - least_cache);
        let most = Pages::of(Bytes(room.0 / page.0).get()).min(part.most_pages());
        if pages <= most {
            return Ok(pages);
        }
        let size = |pages: Pages| Bytes(page.0.saturating_mul(pages.0.into()));
        Err(ModelError::PoolTooLarge {
            pool,
            size: size(pages),
            room: size(most),
            most: Tokens(most.0.saturating_mul(capabilities.page_size.0)),
            device: info.name,
        })
    }

    fn choose(&self, part: &dyn Part, capabilities: &Capabilities) -> Pages {
        let space = match (part.info().free_memory, part.budget()) {
            (None, _) => Space::Host(share_of(self.host, part, self.parts)),
            (Some(free), None) => Space::Card(free),
            (Some(free), Some(budget)) => match self.limits.expert_memory.or(budget.memory) {
                Some(size) => Space::Card(free - budget.taken(size, capabilities.max_rows)),
                None => Space::Shared { free, least: budget.least() },
            },
        };
        let page = page_size(part, capabilities);
        space.pool(capabilities, page, self.limits.job).min(part.most_pages()).max(Pages(1))
    }
}

impl Space {
    /// The default pool, in pages of this size, for a `job` of so many positions if that is known.
    fn pool(self, capabilities: &Capabilities, page: Bytes, job: Option<Tokens>) -> Pages {
        let holding = |tokens| u64::from(capabilities.pages_for(tokens).0);
        let within = |size: Bytes| size.0 / page.0;
        let context = holding(capabilities.context);
        let (usual, room) = match self {
            Self::Host(left) => (within(HOST_POOL).min(within(left) / 2), left),
            Self::Card(free) => (context.max(within(free) / 2), free),
            Self::Shared { free, least } => {
                let share = holding(LONG_REQUEST).clamp(within(free) / 8, within(free) / 4);
                (share.max(holding(LEAST_POOL)), free - least)
            }
        };
        let countable = u64::from(u32::MAX / capabilities.page_size.0);
        let useful = (context * u64::from(capabilities.slots)).min(countable);
        let affordable = within(room).saturating_mul(9) / 10;
        Pages(job.map_or(usual, holding).min(affordable).min(useful) as u32)
    }
}

/// One stage's share of `host` memory, which the stages on the CPU divide by their layers.
fn share_of(host: Bytes, part: &dyn Part, parts: &[Box<dyn Part>]) -> Bytes {
    let layers: usize = in_host(parts).map(|part| part.layers().len()).sum();
    Bytes((host.0 / layers.max(1) as u64).saturating_mul(part.layers().len() as u64))
}

fn in_host(parts: &[Box<dyn Part>]) -> impl Iterator<Item = &Box<dyn Part>> {
    parts.iter().filter(|part| part.info().free_memory.is_none())
}

/// The bytes of a key and a value in bf16, in each layer.
pub(super) fn position_size(shape: &Shape) -> u64 {
    2 * 2 * (shape.heads.kv_width() * shape.layers) as u64
}

/// What one page of the pool takes on a stage.
fn page_size(part: &dyn Part, capabilities: &Capabilities) -> Bytes {
    let shape = Shape { layers: part.layers().len(), ..part.config().shape() };
    Bytes(u64::from(capabilities.page_size.0) * position_size(&shape))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The MiB of the pool for Qwen3-30B-A3B, whose positions take 96 KiB, with a context of 262,144.
    fn mib(space: Space, job: Option<u32>) -> u32 {
        let capabilities = Capabilities::new(1, Tokens(262_144)).page_size(Tokens(64)).slots(64);
        6 * space.pool(&capabilities, Bytes(6 << 20), job.map(Tokens)).0
    }

    #[test]
    fn an_expert_cache_keeps_most_of_a_card() {
        let card = |gib: u64| Space::Shared { free: Bytes(gib << 30), least: Bytes(100 << 20) };
        assert_eq!([1, 6, 21, 72].map(|gib| mib(card(gib), None)), [384, 1536, 3072, 9216]);
        assert_eq!(mib(card(21), Some(200)), 24);
        assert_eq!(mib(card(21), Some(128_000)), 12_000, "a long job gets what it needs");
        assert_eq!(mib(card(21), Some(u32::MAX)), 19_260, "or all that can be spared");
    }

    #[test]
    fn a_small_host_keeps_half_of_what_the_weights_leave() {
        let host = |mib: u64| Space::Host(Bytes(mib << 20));
        assert_eq!([600, 6000, 60_000].map(|left| mib(host(left), None)), [300, 3000, 4092]);
        assert_eq!(mib(host(600), Some(u32::MAX)), 540);
    }
}
