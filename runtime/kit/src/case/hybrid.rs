//! Makes a case's model a hybrid one, and gives it traffic that finds snapshots of its state.

use std::num::NonZeroU32;

use laneway_core::{Bytes, Lookup, Recurrence, Tokens};

use super::{Case, Scale, callers, device};
use crate::choices::Choices;
use crate::{Call, Cue, Start};

/// Gives the device recurrent state. The pool of states is often tight, and may be smaller than the
/// number of slots, though not than `fewest`.
pub(super) fn add_states(input: &mut Choices<'_>, case: &mut Case, fewest: u32) {
    let device = &mut case.capabilities;
    let slots = device.slots;
    let few = input.up_to(slots).max(fewest);
    let states = input.pick([roomy(slots), slots + 1, slots + 2, 2 * slots + 1, slots, few]);
    device.recurrence = Some(Recurrence::new(states, Bytes(1 << 20)));
    device.shared_pages |= input.one_in(2);
}

/// A number of states with which a small case on `slots` slots seldom runs short.
pub(super) fn roomy(slots: u32) -> u32 {
    4 * slots + 8
}

/// May make the device take coordinates, and tables whose rows go up with each step.
pub(super) fn add_uploads(input: &mut Choices<'_>, case: &mut Case) {
    let device = &mut case.capabilities;
    device.coordinates = input.one_in(2);
    if device.coordinates {
        for picture in case.calls.iter_mut().flat_map(|call| &mut call.request.pictures) {
            picture.columns = NonZeroU32::new(input.below(4));
        }
    }
    for _ in 0..input.pick([0, 0, 1, 2]) {
        let (layer, row) = (input.below(device.layers()), device::row_width(input));
        device.lookups.push(Lookup::new(layer, Bytes(row.into())));
    }
}

/// Adds next turns of conversations, some with a rewritten history, and prompts that branch off an
/// earlier one. Each may share the caches with the call that it derives from.
pub(super) fn add_relatives(input: &mut Choices<'_>, scale: Scale, case: &mut Case) {
    let calls = &mut case.calls;
    for _ in 0..input.up_to(if scale.unit > 16 { 2 } else { 5 }) {
        let anyone = input.below(calls.len() as u32) as usize;
        let of = input.pick([calls.len() - 1, anyone]);
        let mut call =
            if input.one_in(2) { branch(input, calls, of) } else { turn(input, scale, calls, of) };
        let (request, earlier) = (&mut call.request, &calls[of].request);
        (request.tenant, request.variant) = (earlier.tenant.clone(), earlier.variant.clone());
        request.cache_salt = earlier.cache_salt.clone();
        request.priority = input.pick([0, 0, 1, 2]);
        call.cancel = input.maybe(8, callers::cue);
        calls.push(call);
    }
    // The pool is sized by the answers' real lengths, which `max_tokens` may hide.
    let reveal = |mut call: Call| {
        call.request.max_tokens = call.stop_after.or(call.request.max_tokens);
        call
    };
    let revealed: Vec<_> = calls.iter().cloned().map(reveal).collect();
    case.capabilities = device::with_memory(input, case.capabilities.clone(), &revealed);
}

/// The turn of a conversation that follows the call `of`.
fn turn(input: &mut Choices<'_>, scale: Scale, calls: &mut [Call], of: usize) -> Call {
    let call = Call::sized(input.up_to(12 * scale.unit), input.up_to(20));
    let mut call = call.continuing(of, callers::moment(input));
    call.rewrites = input.maybe(2, |input| Tokens(input.pick([0, 0, 1, 4])));
    if input.one_in(2) {
        callers::name_conversation(&mut call, calls);
    }
    call
}

/// A prompt that begins like that of the call `of`, and is sent with it, during it or after it.
fn branch(input: &mut Choices<'_>, calls: &mut [Call], of: usize) -> Call {
    let earlier = &mut calls[of];
    let length = earlier.request.prompt_len().0;
    let text = earlier.text.get_or_insert_default();
    if text.shared == Tokens::ZERO {
        (text.topic, text.shared) = (2 + of as u32, Tokens(length));
    }
    let fork = input.up_to(text.shared.0);
    let shared = input.pick([fork, text.shared.0]);
    let mut call =
        Call::sized(shared + input.below(12), input.up_to(6)).sharing(text.topic, shared);
    let pictures = earlier.request.pictures.iter().filter(|it| it.positions().end.0 <= shared);
    call.request.pictures = pictures.cloned().collect();
    call.start = match (earlier.start, input.below(3)) {
        // A later turn's prompt begins with its history, so its sibling must have the same one.
        (Start::Continuing(..), _) | (_, 0) => earlier.start,
        (_, 1) => Start::On(of, Cue::Steps(input.up_to(3))),
        _ => Start::After(of, callers::moment(input)),
    };
    Call { rewrites: earlier.rewrites, ..call }
}
