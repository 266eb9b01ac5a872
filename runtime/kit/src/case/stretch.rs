//! Generates a small case, and then stretches a few of its quantities to given values.
//!
//! A quantity of a request, such as its priority, is given to one or two calls, the **subjects**.
//! The other calls keep their ordinary values, so the case has requests on both sides of the
//! threshold.

use std::collections::BTreeMap;
use std::time::Duration;

use laneway_core::{
    Bytes, Capabilities, Encoder, LinearCosts, Pages, Picture, Quantity, Request, Rows, Stage,
    Tokens,
};

use super::{Case, Scale, callers, device, hybrid};
use crate::choices::Choices;
use crate::{Call, Consumer, Cue, Start};

/// The longest prompt of an ordinary case (one that isn't stretched), as a multiple of the case's
/// [`Scale::unit`].
pub(super) const LONG_PROMPT: u32 = 160;

/// Of the calls that are added to make the queue long, this many wait to be served. The rest
/// cancel, since a long queue is slow to drain.
const PATIENT: u32 = 48;

/// The largest threshold on `quantity` that a policy can have, such that a generated case can still
/// be enlarged (stretched) to exceed it.
pub(super) fn limit(quantity: Quantity) -> i64 {
    use Quantity::*;
    match quantity {
        Prompt | Cached | MaxTokens | Unencoded => 1 << 20,
        Answer | FreePages => 1 << 15,
        Queue => 1 << 14,
        Slots => 1 << 10,
        Layers | Interruptions => 256,
        Preemptions => 64,
        PictureBytes => 1 << 30,
        Priority | Passes => i32::MAX.into(),
        // One day.
        Time | FirstTokenTarget | PerTokenTarget | Timeout => 86_400_000_000_000,
    }
}

/// Whether `quantity` can stay at `value` in an overloaded case, whose repeating calls keep the
/// queue full while a thousand requests are served.
pub(super) fn suits_overload(quantity: Quantity, value: i64) -> bool {
    is_of_a_request(quantity) || quantity == Quantity::Queue && value <= 256
}

/// Whether each request in a case can be given its own exact value of `quantity`.
pub(super) fn is_exact(quantity: Quantity) -> bool {
    use Quantity::*;
    matches!(quantity, Prompt | MaxTokens | Priority | FirstTokenTarget | PerTokenTarget | Timeout)
}

fn is_of_a_request(quantity: Quantity) -> bool {
    use Quantity::*;
    !matches!(
        quantity,
        Time | Queue | Slots | FreePages | Layers | Passes | Preemptions | Interruptions
    )
}

/// Whether a case is overloaded by calls that repeat for as long as the rest wait. If it is, this
/// also says whether the repeating calls are the subjects (the calls that are given the stretched
/// values) or the others.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Load {
    Ordinary,
    OverloadedByOthers,
    OverloadedBySubjects,
}

pub(super) struct Stretch {
    pub(super) values: BTreeMap<Quantity, i64>,
    pub(super) load: Load,
    /// Further values of one quantity. Each goes to an extra copy of the first subject.
    pub(super) neighbours: Vec<(Quantity, i64)>,
    /// Whether the device can read a prompt of the stretched length in one chunk, so that only a
    /// rule cuts it.
    pub(super) has_tall_chunks: bool,
}

impl Stretch {
    pub(super) fn draw(&self, input: &mut Choices<'_>) -> Case {
        use Quantity::*;
        let longest = self.largest([Prompt, Cached, MaxTokens, Unencoded, Answer]);
        let unit = longest.div_ceil(LONG_PROMPT).max(1);
        let small = Scale { unit: 1, is_overload: self.load != Load::Ordinary };
        let mut case = Case::draw_device_and_calls(input, Scale { unit, ..small }, small);
        case.mishaps.clear();
        if unit > 1 {
            lengthen(&mut case, unit);
        }
        if let Some(length) = self.count(Prompt).filter(|_| self.has_tall_chunks) {
            allow_chunks(&mut case.capabilities, Rows(length));
        }

        let subjects = self.subjects(input, &mut case.calls);
        self.count(Layers).inspect(|&layers| deepen(&mut case, layers));
        let plain = case.calls[subjects[0]].clone();
        subjects.iter().for_each(|&subject| self.describe(&mut case, subject));
        for &neighbour in &self.neighbours {
            let values = self.values.clone().into_iter().chain([neighbour]).collect();
            let (like, at) = (Self { values, neighbours: Vec::new(), ..*self }, case.calls.len());
            case.calls.push(plain.clone());
            like.describe(&mut case, at);
        }
        self.add_others(&mut case, subjects[0]);
        self.size_memory(input, &mut case, subjects[0]);
        if let Some(&nanos) = self.values.get(&Time) {
            // An ordinary case's decode step takes about 5 ms. Scale it to 1.5, 0.25 or 0.05 times
            // `nanos`, the time that was chosen to test a threshold of the policy.
            slow_down(&mut case, (nanos as f64 / 5e6 * input.pick([1.5, 0.25, 0.05])).max(1e-3));
        }
        // A policy's promises assume a device of the usual speed and the usual traffic. They are
        // not checked if either was changed to make the case reach a number in the policy.
        case.is_quick &= self.largest([Answer]) <= 40
            && self.values.keys().all(|&it| is_of_a_request(it) && it != Unencoded);
        callers::hide_lengths(input, &mut case.calls);
        if input.one_in(3) {
            // A case that must fill its slots needs a state for each.
            let fewest = self.count(Slots).map_or(1, |_| case.capabilities.slots);
            hybrid::add_states(input, &mut case, fewest);
        }
        case
    }

    /// The value that `values` gives `quantity`, raised to at least 1, or `None` if it gives none.
    fn count(&self, quantity: Quantity) -> Option<u32> {
        self.values.get(&quantity).map(|&value| value.max(1) as u32)
    }

    fn largest<const N: usize>(&self, quantities: [Quantity; N]) -> u32 {
        quantities.into_iter().filter_map(|it| self.count(it)).max().unwrap_or(0)
    }

    /// Chooses the subjects, the calls that are given the stretched quantities, and returns their
    /// indices. Under `Load::Ordinary`, the first is sure to be answered in full.
    fn subjects(&self, input: &mut Choices<'_>, calls: &mut [Call]) -> Vec<usize> {
        use Quantity::*;
        if self.load == Load::Ordinary {
            let mut subjects = [0; 2].map(|_| input.below(calls.len() as u32) as usize).to_vec();
            subjects.dedup();
            let call = &mut calls[subjects[0]];
            (call.cancel, call.consumer, call.request.timeout) = (None, Consumer::Prompt, None);
            call.request.stop_tokens.clear();
            call.request.tenant.get_or_insert_with(|| "a".into());
            call.request.max_tokens.get_or_insert(Tokens(8));
            return subjects;
        }
        // The kit's other overloaded cases already test priorities. Here requests should differ
        // only in which side of the policy's threshold they are on.
        calls.iter_mut().for_each(|call| call.request.priority = 0);
        // A thousand long requests take many seconds to simulate. So the larger the stretched
        // lengths are, the more rarely they go to the repeating calls that flood the queue.
        let size = self.largest([Prompt, Cached]).max(256 * self.largest([Answer]));
        let floods =
            self.load == Load::OverloadedBySubjects && size < 1 << 17 && input.below(size) < 4096;
        (0..calls.len()).filter(|&at| (calls[at].repeats > 0) == floods).collect()
    }

    /// Applies to the call at index `subject` those of `values` that are properties of a request,
    /// such as its priority or its prompt's length.
    fn describe(&self, case: &mut Case, subject: usize) {
        use Quantity::*;
        let (device, call) = (&mut case.capabilities, &mut case.calls[subject]);
        let time = |of| self.values.get(&of).map(|&it| Duration::from_nanos(it.max(1) as u64));
        let request = &mut call.request;
        request.first_token_target = time(FirstTokenTarget).or(request.first_token_target);
        request.per_token_target = time(PerTokenTarget).or(request.per_token_target);
        request.timeout = time(Timeout).or(request.timeout);
        if let Some(&priority) = self.values.get(&Priority) {
            request.priority = priority.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
        }
        if let Some(length) = self.count(Prompt) {
            request.prompt.resize(length as usize, 0);
            request.pictures.retain(|picture| picture.positions().end.0 <= length);
        }
        if let Some(length) = self.count(Answer) {
            // Rules see an answer's length only while the request is live, so the answer needs one
            // token more.
            request.max_tokens = Some(Tokens(length + 1));
        }
        if let Some(most) = self.count(MaxTokens) {
            call.stop_after = request.max_tokens.replace(Tokens(most)).or(Some(Tokens(8)));
        }
        if let Some(bytes) = self.count(PictureBytes) {
            let rows = bytes.div_ceil(device::WIDEST_ROW);
            (device.picture_row, device.whole_pictures) =
                (Some(Bytes(bytes.div_ceil(rows).into())), false);
            set_picture(request, Rows(rows));
        }
        if let Some(tokens) = self.count(Unencoded) {
            let rows = request.pictures.first().map_or(Rows(1), |picture| picture.rows);
            let cost = (tokens * device.layers()).div_ceil(4);
            device.picture_row.get_or_insert(Bytes(2304));
            device.encoder = Some(Encoder::even(rows, Bytes(3072), 4, cost).hidden_buffers(2));
            set_picture(request, rows);
        }
        if let Some(tokens) = self.count(Cached) {
            device.shared_pages = true;
            let shared = tokens.next_multiple_of(device.page_size.0);
            at_least(request, shared + 1);
            *call = call.clone().sharing(u32::from(u8::MAX), shared);
            if call.repeats == 0 {
                let again = call.clone().after(subject, Duration::ZERO);
                case.calls.push(again);
            }
        }
    }

    /// Adds the calls that fill the queue or the slots, or that interrupt the read of call number
    /// `subject`.
    fn add_others(&self, case: &mut Case, subject: usize) {
        let device = &mut case.capabilities;
        let model = case.calls[subject].request.clone();
        let like_subject = |answer| {
            let mut call = Call::sized(1, answer);
            (call.request.tenant, call.request.priority) = (model.tenant.clone(), model.priority);
            call
        };
        if let Some(times) = self.count(Quantity::Interruptions) {
            device.max_rows = device.max_rows.min(Rows(8).max(device.page_size.rows()));
            at_least(&mut case.calls[subject].request, (2 * times + 4) * device.max_rows.0);
            case.calls
                .extend((1..=times).map(|nth| like_subject(1).on(subject, Cue::Steps(2 * nth))));
        }
        if let Some(times) = self.count(Quantity::Preemptions) {
            let call = &mut case.calls[subject];
            call.request.max_tokens = call.request.max_tokens.max(Some(Tokens(3 * times + 4)));
            (call.consumer, case.buffer) = (Consumer::Slow(Duration::from_millis(100)), 1);
        }
        if let Some(slots) = self.count(Quantity::Slots) {
            // The requests that fill the slots must all be read before the first of them finishes.
            device.slots = slots + 1;
            allow_chunks(device, Rows(2 * slots));
            case.calls.extend((0..slots + 2).map(|_| like_subject(16)));
        }
        if let Some(length) = self.count(Quantity::Queue) {
            let load = case.calls.iter().find(|call| call.repeats > 0).cloned();
            let member = |nth| match &load {
                Some(load) => load.clone(),
                None if nth < PATIENT => like_subject(1 + nth % 4),
                None => like_subject(1).cancel(Cue::After(Duration::from_millis(200))),
            };
            case.calls.extend((0..length + device.slots + 4).map(member));
        }
    }

    fn size_memory(&self, input: &mut Choices<'_>, case: &mut Case, subject: usize) {
        let mut device = device::with_memory(input, case.capabilities.clone(), &case.calls);
        let least = device.pages_for(device.context);
        // Add pages for the requests that fill the slots. If the case aims at a given length of
        // cached prefix, add spare pages too, so that the prefix isn't evicted before the call
        // `subject` can find it.
        let crowd = self.largest([Quantity::Slots]) * 2 * device.pages_for(Tokens(17)).0;
        let spare = self.count(Quantity::Cached).map_or(0, |_| 4 * least.0);
        device.pages = match self.count(Quantity::FreePages) {
            Some(pages) => least.max(Pages(pages)),
            None => least.max(device.pages) + Pages(crowd + spare),
        };
        if device.long_hidden_buffer > Rows::ZERO {
            device.long_hidden_buffer = device.context.rows();
        }
        if let Some(times) = self.count(Quantity::Preemptions) {
            // Force the preemptions with prompts that need the whole pool. Under any policy, each
            // such prompt takes the pages of call number `subject`, whose stream is stalled.
            device.pages = least;
            device.context = device.pool() + Tokens(1);
            let rival = |nth| Call::sized(device.pool().0, 1).on(subject, Cue::Tokens(3 * nth));
            case.calls.extend((1..=times).map(rival));
        }
        case.capabilities = device;
    }
}

/// Keeps a case with long requests quick to simulate: pages become larger and are only
/// spot-checked, and a chat's turns no longer include the earlier ones.
fn lengthen(case: &mut Case, unit: u32) {
    let device = &mut case.capabilities;
    case.is_spot_checked = true;
    device.page_size = device.page_size.max(Tokens(4 * unit));
    case.calls.iter_mut().for_each(|call| call.start.detach());
}

/// Lifts the device's own limits on a chunk to `rows` or more.
fn allow_chunks(device: &mut Capabilities, rows: Rows) {
    device.max_rows = device.max_rows.max(rows);
    device.stages.iter_mut().for_each(|stage| stage.lending = None);
}

fn at_least(request: &mut Request, length: u32) {
    request.prompt.resize(request.prompt.len().max(length as usize), 0);
}

fn set_picture(request: &mut Request, rows: Rows) {
    at_least(request, rows.0);
    request.pictures = vec![Picture::new(Tokens::ZERO, rows, [3; 32])];
}

/// Gives the device one stage of `layers` layers, and keeps the time of a whole step the same.
fn deepen(case: &mut Case, layers: u32) {
    let device = &mut case.capabilities;
    scale_costs(&mut case.costs, f64::from(device.layers()) / f64::from(layers));
    (device.stages, device.batch_groups) = (vec![Stage::new(layers)], 1);
    (device.hidden_buffers, case.experts) = (device.hidden_buffers.max(1), None);
}

/// Makes the device and its callers take `factor` times as long.
fn slow_down(case: &mut Case, factor: f64) {
    scale_costs(&mut case.costs, factor);
    case.costs.step *= factor;
    retime(&mut case.calls, factor);
}

/// Makes the callers wait `factor` times as long before they send, cancel or ask for a yield.
pub(super) fn retime(calls: &mut [Call], factor: f64) {
    for call in calls {
        if let Start::At(time)
        | Start::After(_, time)
        | Start::Continuing(_, time)
        | Start::On(_, Cue::After(time)) = &mut call.start
        {
            *time = time.mul_f64(factor);
        }
        for cue in [&mut call.cancel, &mut call.yields] {
            if let Some(Cue::After(time)) = cue {
                *time = time.mul_f64(factor);
            }
        }
    }
}

/// Multiplies the costs that are paid for each layer by `factor`.
pub(super) fn scale_costs(costs: &mut LinearCosts, factor: f64) {
    let LinearCosts { layer, row, attended, context, .. } = costs;
    [layer, row, attended, context].into_iter().for_each(|cost| *cost *= factor);
}
