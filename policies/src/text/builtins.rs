//! Registers the built-in rules: the name and arguments that each has in text.

use std::time::Duration;

use itertools::Itertools;
use laneway_core::{Attribute, Displace, Mark, Quantity, Share};

use super::basis::OrderBy;
use super::reach::Topic;
use super::{Arguments, Mistake, Registry};
use crate::rules::*;
use crate::{Formula, Interval};

/// The longest `wait` that `gather` accepts. Idling the device for longer than this can't pay for
/// itself in better batches.
const LONGEST_GATHER: Duration = Duration::from_secs(10);

/// The length of a short prompt in the cases that `laneway check` generates. A rule's `ratio` is
/// multiplied by this to get a prompt length worth testing.
const SHORT_PROMPT: f64 = 8.0;

pub(super) fn add_to(registry: Registry) -> Registry {
    [reading, ordering, batching, admitting, snapshotting]
        .into_iter()
        .fold(registry, |all, add| add(all))
}

fn reading(registry: Registry) -> Registry {
    registry
        .settling(Topic::ChunkSize, "chunk_limit", |it| chunk_size(it).map(chunk_limit))
        .settling(Topic::Split, "equal_chunks", |it| {
            Ok(with(equal_chunks(), EqualChunks::round_to, it.optional("round_to")?))
        })
        .settling(Topic::Split, "slice_layers", |it| {
            Ok(slice_layers(count(it, "layers", Quantity::Layers)?))
        })
        .rule("read_by_layers", |it| {
            Ok(with(read_by_layers(), ReadByLayers::gain, at_least(it, "gain", 0.0)?))
        })
        .settling(Topic::Share(Share::Beside), "read_beside", |it| {
            Ok(read_beside(it.required::<Interval>("pause")?))
        })
        .settling(Topic::Share(Share::Mixed), "mixed_batch", |it| {
            Ok(mixed_batch(it.required("budget")?))
        })
        .rule("ride_along", |it| Ok(ride_along(it.required::<Interval>("pause")?)))
        .rule("decode_share", |it| {
            let share = it.required("share")?;
            it.ensure("share", 0.0 < share && share < 1.0, "above 0% and below 100%")?;
            Ok(decode_share(share))
        })
        .rule("interruptible", |it| Ok(interruptible(it.required("every")?)))
        .rule("give_way", |it| {
            let rule = with(give_way(), GiveWay::ratio, ratio(it)?);
            let at_most = it.optional("at_most")?.map(|n| compared(it, Quantity::Interruptions, n));
            Ok(with(rule, GiveWay::at_most, at_most))
        })
        .settling(Topic::Yield, "honor_yield", |_| Ok(honor_yield()))
        .rule("reserve_uploads", |it| {
            Ok(with(reserve_uploads(), ReserveUploads::pictures, it.optional("pictures")?))
        })
}

fn ordering(registry: Registry) -> Registry {
    let ways = [("no", Displace::No), ("park", Displace::Park), ("evict", Displace::Evict)];
    registry
        .rule("priority", move |it| {
            Ok(with(priority(), Priority::displace, it.choice("displace", &ways)?))
        })
        .settling(Topic::Order, "shortest_first", |it| {
            Ok(with(shortest_first(), ShortestFirst::ageing, at_least(it, "ageing", 0.0)?))
        })
        .rule("earliest_deadline", |_| Ok(earliest_deadline()))
        .settling(Topic::Order, "cached_first", |it| {
            let at_most = it.optional("at_most")?.map(|n| compared(it, Quantity::Passes, n));
            Ok(with(cached_first(), CachedFirst::at_most, at_most))
        })
        .rule("fair_share", |it| {
            let rule =
                with(fair_share(), FairShare::answer_cost, at_least(it, "answer_cost", 0.0)?);
            let weight = it.optional::<Formula>("weight")?;
            it.ensure_positive("weight")?;
            Ok(with(rule, FairShare::weight, weight))
        })
        .rule("overdue_first", |it| Ok(overdue_first(count(it, "passes", Quantity::Passes)?)))
        .settling(Topic::Order, "order_by", |it| it.required::<OrderBy>("key"))
        .settling(Topic::Victim, "evict_by", |it| Ok(evict_by(it.required::<Formula>("key")?)))
}

fn batching(registry: Registry) -> Registry {
    registry
        .rule("gather", |it| {
            let wait = it.required("wait")?;
            it.ensure("wait", wait <= LONGEST_GATHER, "at most 10s")?;
            Ok(with(gather(wait), Gather::enough, it.optional("enough")?))
        })
        .rule("batch_by", |it| match it.word("variant")? {
            true => Ok(batch_by_variant()),
            false => {
                let label: String = it.required("label")?;
                for kind in ["a", "b"] {
                    it.compares(Mark::Text(Attribute::Label(label.clone()), kind.into()));
                }
                Ok(batch_by(label))
            }
        })
        .rule("batch_alike", |it| Ok(with(batch_alike(), BatchAlike::ratio, ratio(it)?)))
}

fn admitting(registry: Registry) -> Registry {
    registry
        .rule("queue_limit", |it| {
            let length = it.required("length")?;
            Ok(queue_limit(compared(it, Quantity::Queue, length)))
        })
        .settling(Topic::Wait, "wait_limit", |it| Ok(wait_limit(it.required("wait")?)))
        .rule("tenant_limit", |it| Ok(tenant_limit(count(it, "running", Quantity::Slots)?)))
        .settling(Topic::Retention, "retain", |it| Ok(retain(it.required("time")?)))
        .settling(Topic::ToolRetention, "retain_for_tool", |it| {
            Ok(retain_for_tool(it.required("time")?))
        })
}

fn snapshotting(registry: Registry) -> Registry {
    registry
        .rule("snapshot_at", |it| {
            it.refuse_bare(&["prompt", "answer", "branch"])?;
            let rule = with(snapshot_at(), SnapshotAt::prompt, it.optional("prompt")?);
            let rule = with(rule, SnapshotAt::answer, it.optional("answer")?);
            let rule = with(rule, SnapshotAt::branch, it.optional("branch")?);
            match rule == snapshot_at() {
                true => Err(it.misuse("needs a landmark", "write `snapshot_at(answer: true)`")),
                false => Ok(rule),
            }
        })
        .rule("snapshot_every", |it| Ok(snapshot_every(it.required("tokens")?)))
        .settling(Topic::Snapshots, "no_snapshots", |_| Ok(no_snapshots()))
}

fn chunk_size(arguments: &mut Arguments<'_>) -> Result<ChunkSize, Mistake> {
    let plain = arguments.word("auto")?.then_some(ChunkSize::AUTO);
    let fixed = arguments.optional("size")?.map(ChunkSize::Fixed);
    let auto = arguments.optional("auto")?.map(ChunkSize::Auto);
    let size = [plain, fixed, auto].into_iter().flatten().exactly_one();
    let help = "write one of `2048`, `auto` and `auto: 16384`";
    size.map_err(|_| arguments.misuse("takes one argument", help))
}

/// Calls the setter `set` if the argument was written, and otherwise leaves the rule's default.
fn with<R, T>(rule: R, set: impl FnOnce(R, T) -> R, setting: Option<T>) -> R {
    match setting {
        Some(setting) => set(rule, setting),
        None => rule,
    }
}

fn at_least(
    arguments: &mut Arguments<'_>,
    name: &'static str,
    least: f64,
) -> Result<Option<f64>, Mistake> {
    let value = arguments.optional(name)?;
    arguments.ensure(name, value.is_none_or(|it| it >= least), &format!("at least {least}"))?;
    Ok(value)
}

/// Reads the `ratio` argument, which compares two prompts' lengths and must be at least 1.
fn ratio(arguments: &mut Arguments<'_>) -> Result<Option<f64>, Mistake> {
    let ratio = at_least(arguments, "ratio", 1.0)?;
    Ok(ratio
        .inspect(|ratio| arguments.compares(Mark::Number(Quantity::Prompt, ratio * SHORT_PROMPT))))
}

fn compared(arguments: &mut Arguments<'_>, quantity: Quantity, value: u32) -> u32 {
    arguments.compares(Mark::Number(quantity, value.into()));
    value
}

fn count(arguments: &mut Arguments<'_>, name: &'static str, of: Quantity) -> Result<u32, Mistake> {
    let value = arguments.required(name)?;
    arguments.ensure(name, value >= 1, "at least 1")?;
    Ok(compared(arguments, of, value))
}
