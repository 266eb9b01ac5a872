//! Formats a failing case's device, events and opinions as lines of its log.

use itertools::Itertools;
use laneway_core::{
    Encoder, Encoding, Ending, Event, Job, Lanes, Opinion, Piece, Step, Tokens, View,
};
use laneway_sim::Mishap;

use crate::Case;

/// The log's opening lines: the simulated device, injected faults, and other facts about the case
/// that its events don't show.
pub(super) fn setting(case: &Case) -> Vec<String> {
    let it = &case.capabilities;
    let traits = [
        Some(format!("slots {}", it.slots)),
        Some(format!("{} of {}", it.pages, it.page_size)),
        it.recurrence.map(|it| format!("recurrent states {}", it.states)),
        Some(format!("chunks up to {}", it.largest_chunk())),
        Some(format!("layers {}", it.stages.iter().map(|stage| stage.layers).format("+"))),
        (it.batch_groups > 1).then(|| format!("batch groups {}", it.batch_groups)),
        (it.hidden_buffers > 0).then(|| format!("hidden buffers {}", it.hidden_buffers)),
        (it.lanes == Lanes::Parallel).then(|| "parallel lanes".to_owned()),
        it.shared_pages.then(|| "a prefix cache".to_owned()),
        (it.long_hidden_buffer.0 > 0)
            .then(|| format!("a long hidden buffer of {}", it.long_hidden_buffer)),
        it.stages.iter().any(|stage| stage.lending.is_some()).then(|| "lending".to_owned()),
        case.experts.map(|_| "streamed experts".to_owned()),
        case.guesses.map(|how| format!("up to {} {how:?} guesses", it.max_guesses).to_lowercase()),
        it.picture_row.map(|row| format!("picture rows of {row}")),
        it.encoder.as_ref().map(encoder),
        it.whole_pictures.then(|| "whole pictures".to_owned()),
        it.coordinates.then(|| "coordinates".to_owned()),
    ];
    let tables = it
        .lookups
        .iter()
        .map(|it| Some(format!("table rows of {} for layer {}", it.row, it.layer)));
    let traits = traits.into_iter().chain(tables);
    let mut lines = vec![format!("The simulated device: {}.", list(traits))];
    lines.extend(case.bug.map(|bug| format!("It has the bug {bug:?}.")));
    lines.extend(case.mishaps.iter().map(|mishap| match mishap {
        Mishap::FailedAllocation(nth) => format!("Its reservation {nth} fails."),
        Mishap::FailedStep(step) => format!("Its step {} fails.", step.0),
        Mishap::LostDevice(step) => format!("It is lost at step {}.", step.0),
        Mishap::LateFence(step, by) => format!("The fence of its step {} is {by:?} late.", step.0),
        mishap => format!("It has the mishap {mishap:?}."),
    }));
    lines.extend(case.reload.map(|time| format!("The policy is loaded again after {time:?}.")));
    let loads = case.calls.iter().filter(|call| call.repeats > 0).count();
    lines.extend(
        (loads > 0)
            .then(|| format!("Callers that send again as soon as they are answered: {loads}.")),
    );
    lines
}

pub(super) fn opinion(Opinion { rule, request, advice, .. }: &Opinion) -> String {
    match request {
        Some(id) => format!("  {rule}, of {id}: {advice}"),
        None => format!("  {rule}: {advice}"),
    }
}

pub(super) fn event(view: &View, event: &Event<'_>) -> Option<String> {
    Some(match *event {
        Event::Arrived(job) => format!("{} arrives: {}", job.id, request(job)),
        Event::Admitted(job) if job.cached > Tokens::ZERO => {
            format!("{} takes a slot, with {} cached", job.id, job.cached)
        }
        Event::Admitted(job) => format!("{} takes a slot", job.id),
        Event::Launched { step, .. } => launch(view, step),
        Event::StepFailed { step, fault, .. } => format!("at step {}, {fault}", step.id.0),
        Event::GaveWay { job, to, .. } => format!("{} gives way to {to}", job.id),
        Event::YieldIgnored(job) => format!("{} is asked to yield, and goes on", job.id),
        Event::Parked(job) => format!("{} is parked", job.id),
        Event::Preempted(job) => format!("{} is preempted", job.id),
        Event::Stalled(job) => format!("{} is stalled by its caller", job.id),
        Event::Unstalled(job) => format!("{} is listened to again", job.id),
        Event::Ended { job, ending, .. } => match ending {
            Ending::Finished(_) if let Some(tool) = &job.tool => {
                format!("{} finishes, and calls the tool `{tool}`", job.id)
            }
            Ending::Finished(_) => format!("{} finishes", job.id),
            Ending::Cancelled => format!("{} is dropped by its caller", job.id),
            Ending::Refused(refusal) => format!("{} is refused: {refusal}", job.id),
            Ending::Failed(failure) => format!("{} fails: {failure}", job.id),
        },
        Event::Corrected(correction) => format!("the guard steps in: {correction}"),
        Event::Ejected(ejection) => format!("the policy is ejected: {ejection}"),
        _ => return None,
    })
}

fn request(job: &Job) -> String {
    let it = &job.request;
    let lengths = format!("prompt {}, answer up to {}", job.prompt.0, job.most_allowed.0);
    let pictures = it.pictures.iter().map(|it| format!("a picture of {} at {}", it.rows, it.at.0));
    let labels = it.labels.iter().map(|(name, value)| format!("{name}={value}"));
    let traits = [
        (it.priority != 0).then(|| format!("priority {}", it.priority)),
        it.tenant.as_ref().map(|tenant| format!("tenant {tenant}")),
        it.conversation.as_ref().map(|name| format!("conversation `{name}`")),
        it.variant.as_ref().map(|variant| format!("variant {variant}")),
        it.scoring.map(|scoring| format!("scored from {}", scoring.from.0)),
        it.first_token_target.map(|time| format!("first token wanted in {time:?}")),
        it.per_token_target.map(|time| format!("a token wanted every {time:?}")),
        it.timeout.map(|time| format!("timeout {time:?}")),
    ];
    list([lengths].into_iter().chain(pictures).chain(labels).map(Some).chain(traits))
}

fn launch(view: &View, step: &Step) -> String {
    let beside = step.beside.then(|| "beside the streams".to_owned());
    if let Some(Encoding { picture, parts, .. }) = &step.encoding {
        let id = step.pieces[0].id;
        return list([Some(format!("{id} encodes parts {parts:?} of picture {picture}")), beside]);
    }
    let (streams, reads): (Vec<&Piece>, _) = step.pieces.iter().partition(|piece| piece.decodes);
    let reads = reads.iter().map(|piece @ Piece { id, positions, .. }| {
        Some(format!("{id} reads rows {}..{}{}", positions.start.0, positions.end.0, states(piece)))
    });
    let streams = streams.iter().map(|piece @ Piece { id, guesses, .. }| match guesses.len() {
        0 => Some(format!("{id} decodes{}", states(piece))),
        count => Some(format!("{id} decodes with {count} guessed")),
    });
    let is_partial = step.layers.len() < view.capabilities().layers() as usize;
    let layers = is_partial.then(|| format!("in layers {:?}", step.layers));
    list(reads.chain(streams).chain([layers, beside]))
}

/// Says which recurrent states `piece` uses, in words that follow its verb.
fn states(piece: &Piece) -> String {
    let Some(access) = &piece.state else { return String::new() };
    let mut words = match access.from.filter(|&from| from != access.to) {
        Some(from) => format!(" from state {} into state {}", from.0, access.to.0),
        None => format!(" in state {}", access.to.0),
    };
    let snapshots = access.snapshots.iter();
    words.extend(snapshots.map(|it| format!(" (snapshot at {} to state {})", it.at.0, it.state.0)));
    words
}

fn list(items: impl IntoIterator<Item = Option<String>>) -> String {
    items.into_iter().flatten().join(", ")
}

fn encoder(it: &Encoder) -> String {
    let (most, parts) = (it.rows, it.work(it.rows).whole().end);
    match it.fewest_rows {
        fewest if fewest < most => {
            format!("tiles of {} to {most} in up to {parts} parts", fewest.0)
        }
        _ => format!("tiles of {most} in {parts} parts"),
    }
}
