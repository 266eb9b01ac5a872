//! Simplifies a failing case, one edit at a time, for as long as any edit keeps it failing.

use std::time::Duration;

use itertools::iproduct;
use laneway_core::{Lanes, Pages, Request, Rows, Sampling, Tokens};
use proptest::strategy::ValueTree;

use super::stretch::scale_costs;
use super::{Case, hybrid};
use crate::{Call, Consumer, Cue, Start, Text};

/// One way to simplify a case. No edit undoes another, so shrinking always ends.
type Edit = Box<dyn Fn(&mut Case)>;

/// A [`Case`] while proptest shrinks it.
#[derive(Clone, Debug)]
pub struct Shrinker {
    /// The simplest case that is known to fail. `tried` is the edit of it that is being tested.
    best: Case,
    tried: Option<Case>,
    /// The index of the next edit to try. `has_gained` says whether an edit has been kept in this
    /// pass over the list.
    next: usize,
    has_gained: bool,
}

impl Shrinker {
    pub(crate) fn new(case: Case) -> Self {
        Self { best: case, tried: None, next: 0, has_gained: false }
    }

    fn propose(&mut self) -> bool {
        let edits = edits(&self.best);
        loop {
            let Some(edit) = edits.get(self.next) else {
                if !std::mem::take(&mut self.has_gained) {
                    return false;
                }
                self.next = 0;
                continue;
            };
            let mut case = self.best.clone();
            edit(&mut case);
            if case != self.best {
                self.tried = Some(case);
                return true;
            }
            self.next += 1;
        }
    }
}

impl ValueTree for Shrinker {
    type Value = Case;

    fn current(&self) -> Case {
        self.tried.as_ref().unwrap_or(&self.best).clone()
    }

    fn simplify(&mut self) -> bool {
        if let Some(case) = self.tried.take() {
            (self.best, self.has_gained) = (case, true);
        }
        self.propose()
    }

    fn complicate(&mut self) -> bool {
        self.next += 1;
        self.tried.take().is_some() && self.propose()
    }
}

/// All edits of `case`. Those that remove most come first, in case shrinking is cut short.
fn edits(case: &Case) -> Vec<Edit> {
    let calls = 0..case.calls.len();
    let mut edits: Vec<Edit> = Vec::new();
    if case.profile().is_some() {
        edits.extend(wholesale(calls.len()));
    }
    for index in calls.clone().rev() {
        edits.push(Box::new(move |case| remove(case, index)));
    }
    let device = DEVICE.iter().filter(|_| case.profile().is_none());
    edits.extend(ENGINE.iter().chain(device).map(|&edit| Box::new(edit) as Edit));
    for index in 0..case.mishaps.len() {
        edits.push(Box::new(move |case| _ = case.mishaps.remove(index)));
    }
    for index in calls {
        for edit in CALL {
            edits.push(Box::new(move |case| edit(&mut case.calls[index])));
        }
        for (resize, size) in iproduct!(RESIZES, SIZES) {
            edits.push(Box::new(move |case| resize(&mut case.calls[index].request, *size)));
        }
    }
    edits
}

/// The edits that change many of a case's `calls` at once: they remove half of them, a quarter and
/// so on, or halve every prompt or answer. A profile's case can have hundreds of calls and millions
/// of tokens, and is too slow to run again for each call.
fn wholesale(calls: usize) -> Vec<Edit> {
    let mut edits: Vec<Edit> = Vec::new();
    for resize in RESIZES {
        edits.push(Box::new(|case| {
            case.calls.iter_mut().for_each(|call| resize(&mut call.request, |it| it.div_ceil(2)));
        }));
    }
    for size in (1..usize::BITS).map(|halvings| calls >> halvings).take_while(|&size| size > 1) {
        for start in (0..=calls - size).step_by(size) {
            edits.push(Box::new(move |case| (0..size).for_each(|_| remove(case, start))));
        }
    }
    edits
}

/// Removes a call. Calls that waited for it now start when it would have.
fn remove(case: &mut Case, index: usize) {
    let removed = case.calls.remove(index);
    for call in &mut case.calls[index..] {
        match call.start.followed() {
            Some(&mut followed) if followed == index => call.start = removed.start,
            Some(followed) if *followed > index => *followed -= 1,
            _ => {}
        }
    }
}

/// The edits that simplify how the engine is run.
const ENGINE: &[fn(&mut Case)] = &[|case| case.reload = None, |case| case.buffer = 256];

/// The edits that simplify a generated device. A profile's machine stays as it is.
const DEVICE: &[fn(&mut Case)] = &[
    |case| case.capabilities.slots = (case.capabilities.slots - 1).max(1),
    |case| case.experts = None,
    |case| (case.guesses, case.capabilities.max_guesses) = (None, 0),
    |case| case.capabilities.recurrence = None,
    |case| {
        let (roomy, device) = (hybrid::roomy(case.capabilities.slots), &mut case.capabilities);
        device.recurrence.iter_mut().for_each(|it| it.states = it.states.max(roomy));
    },
    |case| case.capabilities.coordinates = false,
    |case| _ = case.capabilities.lookups.pop(),
    |case| case.capabilities.batch_groups = 1,
    // This edit merges all stages into one. The next cuts that stage to one layer, and scales its
    // costs so that a step takes as long as before.
    |case| {
        let layers = case.capabilities.layers();
        case.capabilities.stages.truncate(1);
        case.capabilities.stages[0].layers = layers;
    },
    |case| {
        if let [stage] = &mut case.capabilities.stages[..] {
            let layers = f64::from(std::mem::replace(&mut stage.layers, 1));
            scale_costs(&mut case.costs, layers);
            case.capabilities.lookups.iter_mut().for_each(|lookup| lookup.layer = 0);
        }
    },
    |case| case.capabilities.stages.iter_mut().for_each(|stage| stage.lending = None),
    |case| case.capabilities.hidden_buffers = 0,
    |case| case.capabilities.long_hidden_buffer = Rows::ZERO,
    |case| case.capabilities.lanes = Lanes::Shared,
    |case| case.capabilities.shared_pages = false,
    |case| case.capabilities.whole_pictures = false,
    |case| case.capabilities.encoder = None,
    |case| {
        let has_pictures = case.calls.iter().any(|call| !call.request.pictures.is_empty());
        case.capabilities.picture_row.take_if(|_| !has_pictures);
    },
    |case| {
        let device = &mut case.capabilities;
        let roomy = device.pages_for(device.context).0.saturating_mul(device.slots);
        device.pages = device.pages.max(Pages(roomy));
    },
];

/// The edits that simplify one call.
const CALL: &[fn(&mut Call)] = &[
    |call| call.cancel = None,
    |call| call.yields = None,
    |call| call.rewrites = None,
    |call| call.consumer = Consumer::Prompt,
    |call| call.repeats = 0,
    |call| call.request.max_tokens = call.stop_after.take().or(call.request.max_tokens),
    |call| _ = call.request.max_tokens.get_or_insert(Tokens(8)),
    |call| call.start = Start::At(Duration::ZERO),
    |call| call.start.detach(),
    |call| call.start = call.start.follows().map_or(call.start, |it| Start::On(it, Cue::Tokens(1))),
    |call| call.text = call.text.and(Some(Text::default())),
    |call| {
        let Request { prompt, pictures, max_tokens, .. } = std::mem::take(&mut call.request);
        call.request = Request::new(prompt);
        (call.request.pictures, call.request.max_tokens) = (pictures, max_tokens);
    },
    |call| _ = call.request.pictures.pop(),
    |call| call.request.pictures = call.request.pictures.iter().skip(1).cloned().collect(),
    |call| call.request.priority = 0,
    |call| call.request.tenant = None,
    |call| call.request.labels.clear(),
    |call| call.request.first_token_target = None,
    |call| call.request.per_token_target = None,
    |call| call.request.timeout = None,
    |call| call.request.conversation = None,
    |call| call.request.reply_format = None,
    |call| call.request.scoring = None,
    |call| (call.request.variant, call.request.cache_salt) = (None, None),
    |call| call.request.sampling = Sampling::greedy(),
    |call| call.request.stop_tokens.clear(),
];

/// A function that takes the length of a prompt or an answer, and gives a shorter one to try.
type Size = fn(u32) -> u32;

const SIZES: &[Size] = &[|_| 1, |size| size.div_ceil(2), |size| (size - 1 - size / 8).max(1)];

/// The edits that shorten a request's prompt and its answer.
const RESIZES: &[fn(&mut Request, Size)] = &[
    |request, size| {
        let length = Tokens(size(request.prompt_len().0.max(1)));
        request.prompt.truncate(length.get());
        request.scoring.iter_mut().for_each(|scoring| scoring.from = scoring.from.min(length));
        // To fit the shorter prompt, a picture is moved towards the start, and is shortened only if
        // that is not enough. Pictures often cause the failure, so they are worth keeping.
        let mut end = length;
        for picture in request.pictures.iter_mut().rev() {
            picture.rows = picture.rows.min(end.rows());
            picture.at = picture.at.min(end - picture.rows.tokens());
            end = picture.at;
        }
        request.pictures.retain(|picture| picture.rows > Rows::ZERO);
    },
    |request, size| request.max_tokens = request.max_tokens.map(|most| Tokens(size(most.0.max(1)))),
];
