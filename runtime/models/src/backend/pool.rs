//! How large the KV pool is: what was asked for if that fits, or else a share of the free memory.

use laneway_core::{Bytes, Capabilities, Pages, Rows, Tokens};

use super::states::Wishes;
use super::{Limits, StageMemory};
use crate::error::{ModelError, Result};
use crate::host_memory::HostMemory;
use crate::split::PlacedStage;

/// The default size of a pool in host memory. Only the pages that have been written take up RAM.
const HOST_POOL: Bytes = Bytes(4 << 30);

/// The card memory for this many positions is set aside before an expert cache is sized, so that
/// the cache can't crowd out the KV pool. A default pool takes up to nine tenths of what is set
/// aside.
pub(super) const LEAST_POOL: Tokens = Tokens(4096);

/// On a card that also has an expert cache, the default pool grows from an eighth of the card's
/// free memory to as much as a quarter, if it needs that to hold this many positions.
const LONG_REQUEST: Tokens = Tokens(32 << 10);

/// Sizes the pool of a back end whose stages are `stages`.
pub(super) struct Sizer<'a> {
    limits: Limits,
    stages: &'a [&'a dyn PlacedStage],
    /// The host memory that the weights and the expert caches of all stages leave.
    host: HostMemory,
    /// The memory that each stage had free before its buffers and pool were allocated, if known.
    /// Its weights are already subtracted, and on the CPU so is its expert cache.
    at_first: Vec<Option<Bytes>>,
}

/// The memory that one stage has for its share of the pool.
#[derive(Clone, Copy, Debug)]
pub(super) enum Space {
    /// The pool is in host memory, which requests and other programs need too.
    Host(Bytes),
    /// The KV pool is on a card, and no expert cache competes for the memory that it can have.
    Card(Bytes),
    /// The pool is on a card whose expert cache takes whatever the pool leaves of the `free`
    /// memory. That cache needs at least `least`.
    Shared { free: Bytes, least: Bytes },
}

impl<'a> Sizer<'a> {
    /// `host` is all the memory that the process can have, and `max_rows` is the tallest step.
    pub(super) fn new(
        limits: Limits,
        stages: &'a [&'a dyn PlacedStage],
        mut host: HostMemory,
        max_rows: Rows,
    ) -> Result<Self> {
        let is_known = host.total < Bytes::MAX;
        host = host.less(stages.iter().map(|stage| stage.placement().pinned).sum());
        host = host.less(in_host(stages).map(|stage| stage.placement().weights).sum());
        for stage in in_host(stages) {
            let Some(budget) = &stage.placement().budget else { continue };
            let size = limits.expert_memory.or(budget.memory).unwrap_or_default();
            let given = budget.taken(size, max_rows);
            if given > host.total {
                let (least, device) = (budget.least(), stage.info().name);
                return Err(ModelError::ExpertMemory { given, least, most: host.total, device });
            }
            host = host.less(given);
        }
        let free = stages.iter().map(|stage| {
            stage.info().free_memory.or(is_known.then(|| share_of(host.total, *stage, stages)))
        });
        Ok(Self { limits, stages, host, at_first: free.collect() })
    }

    /// The largest pool that every stage from `first` on can have, with the memory that is free
    /// now.
    pub(super) fn pages(&self, capabilities: &Capabilities, first: usize) -> Result<Pages> {
        let mut each = self.stages.iter().enumerate().skip(first);
        each.try_fold(Pages::MAX, |fewest, (index, stage)| {
            let pages = match self.limits.pool {
                _ if stage.placement().kv_bytes() == Bytes::ZERO => Ok(Pages::MAX),
                Some(pool) => self.check(*stage, capabilities, pool),
                None => Ok(self.choose(*stage, capabilities)),
            };
            let blame =
                ModelError::on_stage(index, stage.placement().layers.clone(), self.stages.len());
            Ok(fewest.min(pages.map_err(blame)?))
        })
    }

    /// Lowers the number of recurrent states in `capabilities` to what every stage from `first` on
    /// can have with the memory that is free now. Returns that number, or 0 if there is no state.
    pub(super) fn fit_states(&self, capabilities: &mut Capabilities, first: usize) -> Result<u32> {
        let Some(mut recurrence) = capabilities.recurrence else { return Ok(0) };
        let wishes = Wishes::new(&self.limits, capabilities.slots, recurrence.size);
        for (index, stage) in self.stages.iter().enumerate().skip(first) {
            let (placement, stage) = (stage.placement(), *stage);
            let asked = self.limits.pool.map_or(Pages(0), |pool| capabilities.pages_for(pool));
            let space = self.space(stage, capabilities).less(pool_size(asked, stage, capabilities));
            let states = wishes.states(space, placement.state_bytes()).map_err(|most| {
                let given = self.limits.snapshot_memory.unwrap_or_default();
                let error = ModelError::SnapshotMemory { given, most, device: stage.info().name };
                ModelError::on_stage(index, placement.layers.clone(), self.stages.len())(error)
            })?;
            recurrence.states = recurrence.states.min(states).min(stage.most_states().max(1));
        }
        capabilities.recurrence = Some(recurrence);
        Ok(recurrence.states)
    }

    /// Fits the states and the pool to what the buffers have left, just before stage `index`
    /// allocates its share of them. Returns the number of states.
    pub(super) fn settle(&self, capabilities: &mut Capabilities, index: usize) -> Result<u32> {
        let states = self.fit_states(capabilities, index)?;
        capabilities.pages = self.pages(capabilities, index)?.min(capabilities.pages);
        Ok(states)
    }

    /// The host memory that is left for requests, once the stages on the CPU have their pools.
    pub(super) fn spare(&self, capabilities: &Capabilities) -> Bytes {
        let pools = in_host(self.stages).map(|it| {
            pool_size(capabilities.pages, it, capabilities) + states_size(it, capabilities)
        });
        self.host.less(pools.sum()).for_defaults()
    }

    /// How each stage's memory is divided, given the size of each stage's expert cache.
    pub(super) fn report(&self, capabilities: &Capabilities, caches: &[Bytes]) -> Vec<StageMemory> {
        let all = self.stages.iter().zip(&self.at_first).zip(caches);
        let each = all.map(|((stage, at_first), &expert_cache)| {
            let (info, kv_pool) =
                (stage.info(), pool_size(capabilities.pages, *stage, capabilities));
            let state_pool = states_size(*stage, capabilities);
            let taken =
                kv_pool + state_pool + info.free_memory.map_or(Bytes::ZERO, |_| expert_cache);
            StageMemory {
                device: info.name,
                weights: stage.placement().weights,
                expert_cache,
                kv_pool,
                kv_tokens: capabilities.pool(),
                state_pool,
                states: capabilities.recurrence.map_or(0, |it| it.states),
                rest: at_first.map(|free| free - taken),
                pinned_experts: stage.placement().pinned,
            }
        });
        each.collect()
    }

    fn check(
        &self,
        stage: &dyn PlacedStage,
        capabilities: &Capabilities,
        pool: Tokens,
    ) -> Result<Pages> {
        let (pages, info) = (capabilities.pages_for(pool), stage.info());
        let size = |pages| pool_size(pages, stage, capabilities);
        let least_cache =
            stage.placement().budget.as_ref().map_or(Bytes::ZERO, |budget| budget.least());
        let room = info
            .free_memory
            .map_or(share_of(self.host.total, stage, self.stages), |free| free - least_cache);
        let room = room - states_size(stage, capabilities);
        let most = Pages::of(Bytes(room.0 / size(Pages(1)).0).get()).min(stage.most_pages());
        if pages <= most {
            return Ok(pages);
        }
        Err(ModelError::PoolTooLarge {
            pool,
            size: size(pages),
            room: size(most),
            most: Tokens(most.0.saturating_mul(capabilities.page_size.0)),
            device: info.name,
        })
    }

    fn choose(&self, stage: &dyn PlacedStage, capabilities: &Capabilities) -> Pages {
        let space = self.space(stage, capabilities).less(states_size(stage, capabilities));
        let page = pool_size(Pages(1), stage, capabilities);
        space.pool(capabilities, page, self.limits.job).min(stage.most_pages()).max(Pages(1))
    }

    /// The memory that `stage` has now for its shares of the pool and of the states.
    fn space(&self, stage: &dyn PlacedStage, capabilities: &Capabilities) -> Space {
        match (stage.info().free_memory, &stage.placement().budget) {
            (None, _) => Space::Host(share_of(self.host.for_defaults(), stage, self.stages)),
            (Some(free), None) => Space::Card(free),
            (Some(free), Some(budget)) => match self.limits.expert_memory.or(budget.memory) {
                Some(size) => Space::Card(free - budget.taken(size, capabilities.max_rows)),
                None => Space::Shared { free, least: budget.least() },
            },
        }
    }
}

impl Space {
    fn less(self, taken: Bytes) -> Self {
        match self {
            Self::Host(left) => Self::Host(left - taken),
            Self::Card(free) => Self::Card(free - taken),
            Self::Shared { free, least } => Self::Shared { free: free - taken, least },
        }
    }

    /// The number of pages in the default pool. `page` is the size of one page in bytes, and `job`
    /// is [`Limits::job`].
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

/// One stage's share of `host` memory, which the stages on the CPU divide in proportion to their
/// numbers of layers.
fn share_of(host: Bytes, stage: &dyn PlacedStage, stages: &[&dyn PlacedStage]) -> Bytes {
    let layers: usize = in_host(stages).map(|stage| stage.placement().layers.len()).sum();
    Bytes((host.0 / layers.max(1) as u64).saturating_mul(stage.placement().layers.len() as u64))
}

fn in_host<'a>(stages: &[&'a dyn PlacedStage]) -> impl Iterator<Item = &'a dyn PlacedStage> {
    stages.iter().copied().filter(|stage| !stage.info().is_card())
}

/// The size of so many `pages` of the pool on one stage.
fn pool_size(pages: Pages, stage: &dyn PlacedStage, capabilities: &Capabilities) -> Bytes {
    let positions = u64::from(pages.0) * u64::from(capabilities.page_size.0);
    Bytes(stage.placement().kv_bytes().0.saturating_mul(positions))
}

/// The size of all the recurrent states on one stage.
fn states_size(stage: &dyn PlacedStage, capabilities: &Capabilities) -> Bytes {
    let states = capabilities.recurrence.map_or(0, |it| it.states);
    Bytes(stage.placement().state_bytes().0.saturating_mul(states.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The MiB of the pool for Qwen3-30B-A3B, whose positions take 96 KiB, with a context of
    /// 262,144.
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
