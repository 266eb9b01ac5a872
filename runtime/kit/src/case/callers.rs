//! Generates a case's workload: what its requests hold, when they come, and how their callers
//! behave.

use std::time::Duration;

use laneway_core::{Capabilities, Picture, Request, Rows, Sampling, Settings, Tokens};

use super::Scale;
use crate::choices::Choices;
use crate::{Call, Consumer, Cue, Start};

pub(super) fn calls(choices: &mut Choices<'_>, scale: Scale, device: &Capabilities) -> Vec<Call> {
    if scale.is_overload {
        return overload(choices, device);
    }
    let most = if scale.unit > 16 { 5 } else { choices.pick([4, 8, 8, 14]) };
    let mut calls: Vec<Call> = Vec::new();
    for index in 0..choices.up_to(most) {
        let lengths = [6, 24, 24, 160].map(|longest| longest * scale.unit);
        let mut call = call(choices, lengths, [3, 12, 12, 40], scale.unit, device);
        call.start = start(choices, index, calls.last());
        if let Start::Continuing(turn, _) = call.start {
            let conversation = &mut calls[turn].request.conversation;
            let name = conversation.get_or_insert_with(|| format!("talk {turn}").into());
            call.request.conversation = Some(name.clone());
        }
        calls.push(with_habits(choices, call));
    }
    calls
}

/// Makes most answers end before their `max_tokens`, or have no `max_tokens`, as real answers do.
/// Otherwise a rule could know each answer's length in advance.
pub(super) fn hide_lengths(choices: &mut Choices<'_>, calls: &mut [Call]) {
    for call in calls.iter_mut().filter(|call| call.stop_after.is_none()) {
        if let Some(answer) = call.request.max_tokens.filter(|_| !choices.one_in(4)) {
            call.stop_after = Some(answer);
            call.request.max_tokens =
                choices.maybe(2, |choices| answer + Tokens(choices.up_to(64)));
        }
    }
}

/// An overload: a small request that is sent over and over, so that a copy is always waiting, and a
/// few other requests.
fn overload(choices: &mut Choices<'_>, device: &Capabilities) -> Vec<Call> {
    let load = call(choices, [3, 12, 12, 20], [1, 1, 2, 2], 1, device);
    let mut calls = vec![load.repeats(Settings::default().patience + 8); 2 * device.slots as usize];
    for _ in 0..choices.up_to(3) {
        calls.push(call(choices, [6, 24, 60, 60], [1, 3, 3, 6], 1, device).on(0, Cue::Tokens(1)));
    }
    calls
}

fn call(
    choices: &mut Choices<'_>,
    prompts: [u32; 4],
    answers: [u32; 4],
    unit: u32,
    device: &Capabilities,
) -> Call {
    let (longest, most) = (choices.pick(prompts), choices.pick(answers));
    let prompt = choices.up_to(longest);
    let mut call = Call::sized(prompt, choices.up_to(most));
    if choices.one_in(2) {
        let shared = if choices.one_in(2) { choices.up_to(prompt) } else { prompt };
        call = call.sharing(choices.pick([0, 0, 1]), shared);
    }
    if device.picture_row.is_some() && choices.one_in(2) {
        call.request.pictures = pictures(choices, prompt, unit);
    }
    call.with(|request| described(choices, request))
}

/// Draws up to three pictures, which may touch each other and either end of the prompt.
fn pictures(choices: &mut Choices<'_>, prompt: u32, unit: u32) -> Vec<Picture> {
    let (mut pictures, mut free_from) = (Vec::new(), 0);
    for _ in 0..choices.pick([1, 1, 2, 3]) {
        if free_from < prompt {
            let rows = choices.up_to((prompt - free_from).min(14 * unit));
            let slack = prompt - free_from - rows;
            let anywhere = choices.below(slack + 1);
            let at = free_from + choices.pick([0, anywhere, anywhere, slack]);
            pictures.push(Picture::new(Tokens(at), Rows(rows), [choices.pick([1, 2]); 32]));
            free_from = at + rows;
        }
    }
    pictures
}

/// Gives a request some of the attributes that rules and the prefix cache tell requests apart by.
fn described(choices: &mut Choices<'_>, mut request: Request) -> Request {
    let millis = Duration::from_millis;
    request.priority = choices.pick([0, 0, 0, 1, 2, -1]);
    request.tenant =
        choices.pick([None, Some("a"), Some("b"), Some("a"), Some("c")]).map(Into::into);
    request.first_token_target = choices.maybe(3, |choices| millis(choices.pick([200, 10, 2000])));
    request.per_token_target = choices.maybe(3, |choices| millis(choices.pick([50, 5, 500])));
    request.variant = choices.maybe(8, |choices| choices.pick(["x", "y"]).into());
    request.cache_salt = choices.maybe(16, |_| "salt".into());
    if let Some(kind) = choices.maybe(3, |choices| choices.pick(["chat", "batch"])) {
        request = request.label("kind", kind);
    }
    if let Some(seed) = choices.maybe(8, |choices| choices.below(256)) {
        request.sampling = Sampling::default().temperature(1.0).seed(seed.into());
    }
    request
}

fn start(choices: &mut Choices<'_>, index: u32, previous: Option<&Call>) -> Start {
    let Some(previous) = previous else { return Start::At(Duration::ZERO) };
    let other = choices.below(index) as usize;
    match choices.below(8) {
        // A burst: the call starts together with the previous one.
        0..2 if !matches!(previous.start, Start::Continuing(..)) => previous.start,
        0..4 => Start::At(moment(choices)),
        4..6 => Start::On(other, cue(choices)),
        6 => Start::Continuing(other, moment(choices)),
        _ => Start::After(other, moment(choices)),
    }
}

/// May make a call end early, yield, time out or have a slow caller.
fn with_habits(choices: &mut Choices<'_>, mut call: Call) -> Call {
    call.cancel = choices.maybe(8, cue);
    call.yields = choices.maybe(6, cue);
    call.consumer = match choices.below(12) {
        0..9 => Consumer::Prompt,
        9..11 => Consumer::Slow(Duration::from_millis(choices.pick([20, 100]))),
        _ => Consumer::Never,
    };
    call.request.timeout = choices.maybe(12, moment);
    if choices.one_in(8) {
        call.request.stop_tokens = (0..200).collect();
        call.request.max_tokens = call.request.max_tokens.filter(|_| choices.one_in(2));
    }
    call
}

fn cue(choices: &mut Choices<'_>) -> Cue {
    match choices.below(3) {
        0 => Cue::Steps(choices.below(4)),
        1 => Cue::Tokens(choices.up_to(4)),
        _ => Cue::After(moment(choices)),
    }
}

pub(super) fn moment(choices: &mut Choices<'_>) -> Duration {
    Duration::from_millis((choices.pick([1, 1, 4]) * choices.below(200)).into())
}
