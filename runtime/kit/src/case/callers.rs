//! Generates a case's workload: what its requests hold, when they come, and how their callers
//! behave.

use std::time::Duration;

use laneway_core::{Capabilities, Picture, Request, Rows, Sampling, Settings, Tokens};

use super::Scale;
use crate::dice::Dice;
use crate::{Call, Consumer, Cue, Start};

pub(super) fn calls(dice: &mut Dice<'_>, scale: Scale, device: &Capabilities) -> Vec<Call> {
    if scale.is_overload {
        return overload(dice, device);
    }
    let most = if scale.unit > 16 { 5 } else { dice.pick([4, 8, 8, 14]) };
    let mut calls: Vec<Call> = Vec::new();
    for index in 0..dice.up_to(most) {
        let lengths = [6, 24, 24, 160].map(|longest| longest * scale.unit);
        let mut call = call(dice, lengths, [3, 12, 12, 40], scale.unit, device);
        call.start = start(dice, index, calls.last());
        if let Start::Continuing(turn, _) = call.start {
            let conversation = &mut calls[turn].request.conversation;
            let name = conversation.get_or_insert_with(|| format!("talk {turn}").into());
            call.request.conversation = Some(name.clone());
        }
        calls.push(with_habits(dice, call));
    }
    calls
}

/// Makes most answers end before their `max_tokens`, or have no `max_tokens`, as real answers do.
/// Otherwise a rule could know each answer's length in advance.
pub(super) fn hide_lengths(dice: &mut Dice<'_>, calls: &mut [Call]) {
    for call in calls.iter_mut().filter(|call| call.stop_after.is_none()) {
        if let Some(answer) = call.request.max_tokens.filter(|_| !dice.one_in(4)) {
            call.stop_after = Some(answer);
            call.request.max_tokens = dice.maybe(2, |dice| answer + Tokens(dice.up_to(64)));
        }
    }
}

/// An overload: a small request that is sent over and over, so that a copy is always waiting, and a
/// few other requests.
fn overload(dice: &mut Dice<'_>, device: &Capabilities) -> Vec<Call> {
    let load = call(dice, [3, 12, 12, 20], [1, 1, 2, 2], 1, device);
    let mut calls = vec![load.repeats(Settings::default().patience + 8); 2 * device.slots as usize];
    for _ in 0..dice.up_to(3) {
        calls.push(call(dice, [6, 24, 60, 60], [1, 3, 3, 6], 1, device).on(0, Cue::Tokens(1)));
    }
    calls
}

fn call(
    dice: &mut Dice<'_>,
    prompts: [u32; 4],
    answers: [u32; 4],
    unit: u32,
    device: &Capabilities,
) -> Call {
    let (longest, most) = (dice.pick(prompts), dice.pick(answers));
    let prompt = dice.up_to(longest);
    let mut call = Call::sized(prompt, dice.up_to(most));
    if dice.one_in(2) {
        let shared = if dice.one_in(2) { dice.up_to(prompt) } else { prompt };
        call = call.sharing(dice.pick([0, 0, 1]), shared);
    }
    if device.picture_row.is_some() && dice.one_in(2) {
        call.request.pictures = pictures(dice, prompt, unit);
    }
    call.with(|request| described(dice, request))
}

/// Draws up to three pictures, which may touch each other and either end of the prompt.
fn pictures(dice: &mut Dice<'_>, prompt: u32, unit: u32) -> Vec<Picture> {
    let (mut pictures, mut free_from) = (Vec::new(), 0);
    for _ in 0..dice.pick([1, 1, 2, 3]) {
        if free_from < prompt {
            let rows = dice.up_to((prompt - free_from).min(14 * unit));
            let slack = prompt - free_from - rows;
            let anywhere = dice.below(slack + 1);
            let at = free_from + dice.pick([0, anywhere, anywhere, slack]);
            pictures.push(Picture::new(Tokens(at), Rows(rows), [dice.pick([1, 2]); 32]));
            free_from = at + rows;
        }
    }
    pictures
}

/// Gives a request some of the attributes that rules and the prefix cache tell requests apart by.
fn described(dice: &mut Dice<'_>, mut request: Request) -> Request {
    let millis = Duration::from_millis;
    request.priority = dice.pick([0, 0, 0, 1, 2, -1]);
    request.tenant = dice.pick([None, Some("a"), Some("b"), Some("a"), Some("c")]).map(Into::into);
    request.first_token_target = dice.maybe(3, |dice| millis(dice.pick([200, 10, 2000])));
    request.per_token_target = dice.maybe(3, |dice| millis(dice.pick([50, 5, 500])));
    request.variant = dice.maybe(8, |dice| dice.pick(["x", "y"]).into());
    request.cache_salt = dice.maybe(16, |_| "salt".into());
    if let Some(kind) = dice.maybe(3, |dice| dice.pick(["chat", "batch"])) {
        request = request.label("kind", kind);
    }
    if let Some(seed) = dice.maybe(8, |dice| dice.below(256)) {
        request.sampling = Sampling::default().temperature(1.0).seed(seed.into());
    }
    request
}

fn start(dice: &mut Dice<'_>, index: u32, previous: Option<&Call>) -> Start {
    let Some(previous) = previous else { return Start::At(Duration::ZERO) };
    let other = dice.below(index) as usize;
    match dice.below(8) {
        // A burst: the call starts together with the previous one.
        0..2 if !matches!(previous.start, Start::Continuing(..)) => previous.start,
        0..4 => Start::At(moment(dice)),
        4..6 => Start::On(other, cue(dice)),
        6 => Start::Continuing(other, moment(dice)),
        _ => Start::After(other, moment(dice)),
    }
}

/// May make a call end early, yield, time out or have a slow caller.
fn with_habits(dice: &mut Dice<'_>, mut call: Call) -> Call {
    call.cancel = dice.maybe(8, cue);
    call.yields = dice.maybe(6, cue);
    call.consumer = match dice.below(12) {
        0..9 => Consumer::Prompt,
        9..11 => Consumer::Slow(Duration::from_millis(dice.pick([20, 100]))),
        _ => Consumer::Never,
    };
    call.request.timeout = dice.maybe(12, moment);
    if dice.one_in(8) {
        call.request.stop_tokens = (0..200).collect();
        call.request.max_tokens = call.request.max_tokens.filter(|_| dice.one_in(2));
    }
    call
}

fn cue(dice: &mut Dice<'_>) -> Cue {
    match dice.below(3) {
        0 => Cue::Steps(dice.below(4)),
        1 => Cue::Tokens(dice.up_to(4)),
        _ => Cue::After(moment(dice)),
    }
}

pub(super) fn moment(dice: &mut Dice<'_>) -> Duration {
    Duration::from_millis((dice.pick([1, 1, 4]) * dice.below(200)).into())
}
