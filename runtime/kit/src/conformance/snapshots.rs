//! The check that a back end with recurrent state takes each snapshot at its position, starts from
//! it correctly, and leaves it intact for the next request.

use laneway_core::{
    Boundary, Capabilities, Compose, Event, Job, Pages, Policy, Request, Rows, Rules, Share,
    Tokens, View,
};
use laneway_engine::Engine;

use super::Cause;
use super::arrangement::{CHUNKS, Cutter, WHOLE};
use super::harness::Harness;
use super::probe::{Logits, Probes};

/// A rule that takes a snapshot at each multiple of this many tokens, and nowhere else.
struct Every(Tokens);

impl Policy for Every {
    fn snapshot(&self, _: &View, _: &Job, boundary: Boundary) -> Option<bool> {
        Some(boundary.at.0.is_multiple_of(self.0.0))
    }
}

/// Whether the back end has snapshots, and memory for two of them beside a request.
pub(super) fn suits(capabilities: &Capabilities, probes: &Probes) -> bool {
    let has_states = capabilities.recurrence.is_some_and(|it| it.states >= 4);
    has_states && capabilities.shared_pages && capabilities.pages >= Pages(2 * probes.pages.0)
}

/// Has one request leave snapshots, in each of several ways. Others then start from them, and must
/// get the logits that they get on a new back end from `harness`.
pub(super) fn check(harness: impl Fn() -> Harness, probes: &Probes) -> Result<(), Cause> {
    let (first_turn, next_turn) = (probes.request(0), probes.next_turn(0));
    // The next turn starts from the second snapshot, and the other probe from the first.
    let heirs = [next_turn.clone(), probes.request(1)];
    let alone =
        |heir| harness().run(Rules::default(), async |it| in_turn(it, probes, [heir]).await);
    let alone = heirs.iter().map(alone).collect::<Result<Vec<_>, _>>()?.concat();

    let by_layers = Cutter { layers: Some(1), share: Share::Beside, ..WHOLE };
    let ways = [
        ("in the middle of a prompt", WHOLE, &next_turn),
        ("in short chunks", CHUNKS, &next_turn),
        ("at the ends of chunks", Cutter { rows: Rows(probes.unit.0), ..WHOLE }, &next_turn),
        ("a layer at a time", by_layers, &next_turn),
        ("while decoding", WHOLE, &first_turn),
    ];
    for (way, cutter, ancestor) in ways {
        let mut harness = harness();
        harness.situation = restores;
        // Each heir runs twice, to show that starting from a snapshot doesn't change it.
        let requests = [ancestor].into_iter().chain(&heirs).chain(&heirs);
        let client = async |engine: &Engine| in_turn(engine, probes, requests).await;
        let outcome = harness.run(cutter.and(Every(probes.unit)), client).and_then(|logits| {
            logits[1..].chunks(heirs.len()).try_for_each(|round| probes.compare(round, &alone))
        });
        outcome.map_err(|cause| format!("with snapshots taken {way}: {cause}"))?;
    }
    Ok(())
}

fn restores(event: &Event<'_>) -> bool {
    let Event::Launched { step, .. } = event else { return false };
    let mut accesses = step.pieces.iter().filter_map(|piece| piece.state.as_ref());
    accesses.any(|access| access.from.is_some_and(|from| from != access.to))
}

/// Runs `requests` one after another, sharing the prefix cache.
async fn in_turn(
    engine: &Engine,
    probes: &Probes,
    requests: impl IntoIterator<Item = &Request>,
) -> Result<Vec<Logits>, Cause> {
    let mut logits = Vec::new();
    for request in requests {
        logits.push(probes.start(engine, request.clone().cache_salt("shared"))?.finish().await?);
    }
    Ok(logits)
}
