//! Decides when the calls that a format reads are passed on to the caller.
//!
//! A call that has been passed on can't be taken back. So a call is streamed only if it is
//! constrained, and therefore sure to parse. Any other is held until it is complete, and comes back
//! as text if it turns out to be malformed.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::output::Output;
use super::scanner::Scanner;
use crate::formats::{Format, Parameters, Style};
use crate::tojson;

/// How one chat's replies call tools.
pub(crate) struct Calling {
    pub format: &'static dyn Format,
    /// The tools that may be called, by name.
    pub tools: HashMap<String, Arc<Parameters>>,
    pub is_constrained: bool,
    /// Whether a reply that is not calls is constrained text. A marker inside that text, such as in
    /// a JSON string, is part of it.
    pub has_output: bool,
}

/// Receives the calls that a format reads.
pub(crate) struct CallSink {
    calling: Arc<Calling>,
    output: Output,
    /// The style and name of the call that is being held, and its arguments so far.
    held: Option<(Style, String, String)>,
}

impl CallSink {
    pub fn new(calling: Arc<Calling>, output: Output) -> Self {
        Self { calling, output, held: None }
    }

    pub fn is_constrained(&self) -> bool {
        self.calling.is_constrained
    }

    /// Begins a call, and returns the tool's parameters, or `None` if there is no such tool.
    pub fn begin(&mut self, name: String, style: Style) -> Option<Arc<Parameters>> {
        let parameters = self.calling.tools.get(&name)?.clone();
        match self.calling.is_constrained {
            true => self.output.begin_call(self.calling.format.new_id(style), name),
            false => self.held = Some((style, name, String::new())),
        }
        Some(parameters)
    }

    /// Adds `json` to the arguments. It stands for what `scanner` has read so far.
    pub fn write(&mut self, json: &str, scanner: &mut Scanner) {
        match &mut self.held {
            Some((_, _, arguments)) => arguments.push_str(json),
            None => {
                self.output.write_arguments(json);
                scanner.settle();
            }
        }
    }

    /// Ends the call at `scanner`'s position, or returns `None` if its arguments are malformed.
    pub fn end(&mut self, scanner: &mut Scanner) -> Option<()> {
        if let Some((mut style, name, arguments)) = self.held.take() {
            serde_json::from_str::<Map<String, Value>>(&arguments).ok()?;
            style.is_compact = tojson::respaced(&arguments).is_some();
            self.output.begin_call(self.calling.format.new_id(style), name);
            self.output.write_arguments(&arguments);
        }
        scanner.settle();
        Some(())
    }
}
