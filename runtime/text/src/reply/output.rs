//! Where the parser puts what it finds in a reply, until the answer takes it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{CallDelta, Delta};

/// The parts of a reply that have been parsed and not yet taken. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Output(Arc<Mutex<Found>>);

#[derive(Default)]
struct Found {
    delta: Delta,
    calls: usize,
    is_reasoning: bool,
}

impl Output {
    fn found(&self) -> MutexGuard<'_, Found> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds to the reasoning while that is open, and otherwise to the text.
    pub fn write(&self, text: &str) {
        let Found { delta, is_reasoning, .. } = &mut *self.found();
        if *is_reasoning { &mut delta.reasoning } else { &mut delta.text }.push_str(text);
    }

    pub fn set_reasoning(&self, is_open: bool) {
        self.found().is_reasoning = is_open;
    }

    pub fn is_reasoning(&self) -> bool {
        self.found().is_reasoning
    }

    pub fn begin_call(&self, id: String, name: String) {
        let Found { delta, calls, .. } = &mut *self.found();
        let (id, name, arguments) = (Some(id), Some(name), String::new());
        delta.calls.push(CallDelta { index: *calls, id, name, arguments });
        *calls += 1;
    }

    /// Adds to the arguments of the call that was begun last.
    pub fn write_arguments(&self, text: &str) {
        let Found { delta, calls, .. } = &mut *self.found();
        match delta.calls.last_mut() {
            Some(call) => call.arguments.push_str(text),
            None => {
                let (index, arguments) = (*calls - 1, text.to_owned());
                delta.calls.push(CallDelta { index, id: None, name: None, arguments });
            }
        }
    }

    /// How many calls have begun.
    pub fn calls(&self) -> usize {
        self.found().calls
    }

    /// Takes all that has been found since the last call.
    pub fn take(&self) -> Delta {
        std::mem::take(&mut self.found().delta)
    }
}
