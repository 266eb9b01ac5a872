//! Generates a case's workload: what its requests hold, when they come, and how their callers
//! behave.

use std::time::Duration;

use laneway_core::{Capabilities, Picture, ReplyFormat, Request, Rows, Sampling, Settings, Tokens};

use super::Scale;
use crate::choices::Choices;
use crate::{Call, Consumer, Cue, Start};

pub(super) fn calls(input: &mut Choices<'_>, scale: Scale, device: &Capabilities) -> Vec<Call> {
    if scale.is_overload {
        return overload(input, device);
    }
    let most = if scale.unit > 16 { 5 } else { input.pick([4, 8, 8, 14]) };
    let mut calls: Vec<Call> = Vec::new();
    for index in 0..input.up_to(most) {
        let lengths = [6, 24, 24, 160].map(|longest| longest * scale.unit);
        let mut call = call(input, lengths, [3, 12, 12, 40], scale.unit, device);
        call.start = start(input, index, calls.last());
        name_conversation(&mut call, &mut calls);
        calls.push(with_habits(input, call));
    }
    calls
}

/// If `call` is the next turn of one of the `earlier` calls, gives both the same conversation.
pub(super) fn name_conversation(call: &mut Call, earlier: &mut [Call]) {
    if let Start::Continuing(turn, _) = call.start {
        let conversation = &mut earlier[turn].request.conversation;
        let name = conversation.get_or_insert_with(|| format!("talk {turn}").into());
        call.request.conversation = Some(name.clone());
    }
}

/// Makes most answers end before their `max_tokens`, or have no `max_tokens`, as real answers do.
/// Otherwise a rule could know each answer's length in advance.
pub(super) fn hide_lengths(input: &mut Choices<'_>, calls: &mut [Call]) {
    for call in calls.iter_mut().filter(|call| call.stop_after.is_none()) {
        if let Some(answer) = call.request.max_tokens.filter(|_| !input.one_in(4)) {
            call.stop_after = Some(answer);
            call.request.max_tokens = input.maybe(2, |input| answer + Tokens(input.up_to(64)));
        }
    }
}

/// Makes some answers call a tool, and some requests score their prompts. Half of the later turns
/// then bring a tool's result and name no conversation, as most agents' requests do.
pub(super) fn add_tools_and_scores(input: &mut Choices<'_>, calls: &mut [Call]) {
    for index in 0..calls.len() {
        let request = &mut calls[index].request;
        let tool = input.maybe(4, |input| input.pick(["search", "run"]));
        request.reply_format = tool.map(ReplyFormat::calling);
        if input.one_in(8) {
            let anywhere = input.below(request.prompt_len().0 + 1);
            let (from, top) = (Tokens(input.pick([0, anywhere])), input.below(3));
            *request = std::mem::take(request).score_prompt_from(from, top);
        }
        if let Start::Continuing(turn, _) = calls[index].start
            && input.one_in(2)
        {
            calls[turn].request.reply_format = Some(ReplyFormat::calling("search"));
            (calls[turn].request.conversation, calls[index].request.conversation) = (None, None);
        }
    }
}

/// Draws the calls of an overload: a small request that is sent over and over, so that a copy of it
/// is always waiting, and a few other requests.
fn overload(input: &mut Choices<'_>, device: &Capabilities) -> Vec<Call> {
    let load = call(input, [3, 12, 12, 20], [1, 1, 2, 2], 1, device);
    let mut calls = vec![load.repeats(Settings::default().patience + 8); 2 * device.slots as usize];
    for _ in 0..input.up_to(3) {
        calls.push(call(input, [6, 24, 60, 60], [1, 3, 3, 6], 1, device).on(0, Cue::Tokens(1)));
    }
    calls
}

fn call(
    input: &mut Choices<'_>,
    prompts: [u32; 4],
    answers: [u32; 4],
    unit: u32,
    device: &Capabilities,
) -> Call {
    let (longest, most) = (input.pick(prompts), input.pick(answers));
    let prompt = input.up_to(longest);
    let mut call = Call::sized(prompt, input.up_to(most));
    if input.one_in(2) {
        let shared = if input.one_in(2) { input.up_to(prompt) } else { prompt };
        call = call.sharing(input.pick([0, 0, 1]), shared);
    }
    if device.picture_row.is_some() && input.one_in(2) {
        call.request.pictures = pictures(input, prompt, unit);
    }
    call.with(|request| described(input, request))
}

/// Draws up to three pictures, which may touch each other and either end of the prompt.
pub(super) fn pictures(input: &mut Choices<'_>, prompt: u32, unit: u32) -> Vec<Picture> {
    let (mut pictures, mut free_from) = (Vec::new(), 0);
    for _ in 0..input.pick([1, 1, 2, 3]) {
        if free_from < prompt {
            let rows = input.up_to((prompt - free_from).min(14 * unit));
            let slack = prompt - free_from - rows;
            let anywhere = input.below(slack + 1);
            let at = free_from + input.pick([0, anywhere, anywhere, slack]);
            pictures.push(Picture::new(Tokens(at), Rows(rows), [input.pick([1, 2]); 32]));
            free_from = at + rows;
        }
    }
    pictures
}

/// Gives a request some of the attributes that rules and the prefix cache tell requests apart by.
pub(super) fn described(input: &mut Choices<'_>, mut request: Request) -> Request {
    let millis = Duration::from_millis;
    request.priority = input.pick([0, 0, 0, 1, 2, -1]);
    request.tenant = input.pick([None, Some("a"), Some("b"), Some("a"), Some("c")]).map(Into::into);
    request.first_token_target = input.maybe(3, |input| millis(input.pick([200, 10, 2000])));
    request.per_token_target = input.maybe(3, |input| millis(input.pick([50, 5, 500])));
    request.variant = input.maybe(8, |input| input.pick(["x", "y"]).into());
    request.cache_salt = input.maybe(16, |_| "salt".into());
    if let Some(kind) = input.maybe(3, |input| input.pick(["chat", "batch"])) {
        request = request.label("kind", kind);
    }
    if let Some(seed) = input.maybe(8, |input| input.below(256)) {
        request.sampling = Sampling::default().temperature(1.0).seed(seed.into());
    }
    request
}

fn start(input: &mut Choices<'_>, index: u32, previous: Option<&Call>) -> Start {
    let Some(previous) = previous else { return Start::At(Duration::ZERO) };
    let other = input.below(index) as usize;
    match input.below(8) {
        // A burst: the call starts together with the previous one.
        0..2 if !matches!(previous.start, Start::Continuing(..)) => previous.start,
        0..4 => Start::At(moment(input)),
        4..6 => Start::On(other, cue(input)),
        6 => Start::Continuing(other, moment(input)),
        _ => Start::After(other, moment(input)),
    }
}

/// May make a call end early, yield, time out or have a slow caller.
fn with_habits(input: &mut Choices<'_>, mut call: Call) -> Call {
    call.cancel = input.maybe(8, cue);
    call.yields = input.maybe(6, cue);
    call.consumer = match input.below(12) {
        0..9 => Consumer::Prompt,
        9..11 => Consumer::Slow(Duration::from_millis(input.pick([20, 100]))),
        _ => Consumer::Never,
    };
    call.request.timeout = input.maybe(12, moment);
    if input.one_in(8) {
        call.request.stop_tokens = (0..200).collect();
        call.request.max_tokens = call.request.max_tokens.filter(|_| input.one_in(2));
    }
    call
}

pub(super) fn cue(input: &mut Choices<'_>) -> Cue {
    match input.below(3) {
        0 => Cue::Steps(input.below(4)),
        1 => Cue::Tokens(input.up_to(4)),
        _ => Cue::After(moment(input)),
    }
}

pub(super) fn moment(input: &mut Choices<'_>) -> Duration {
    Duration::from_millis((input.pick([1, 1, 4]) * input.below(200)).into())
}
