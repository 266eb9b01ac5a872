//! Loads a policy's text from memory, a preset or a file, and normalises its encoding and line
//! ends.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use laneway_core::{Rules, unicode};

use super::error::nearest;
use super::{LoadError, Registry};
use crate::{PRESETS, presets};

/// The largest size of a policy's text, in bytes.
const LONGEST: usize = 64 << 10;

/// A policy's text, and the name that errors and reports give it.
///
/// Rules have state, so each engine needs its own copy. Keep the source, and build it once per
/// engine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    name: Arc<str>,
    /// `None` if the text was too long. The error is reported when the text is asked for.
    text: Option<Arc<str>>,
}

impl Source {
    /// Wraps a policy's text that is already in memory. Errors refer to it as `name`.
    pub fn new(name: impl AsRef<str>, text: impl AsRef<str>) -> Self {
        let text = Some(text.as_ref()).filter(|text| text.len() <= LONGEST).map(|text| {
            text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n").into()
        });
        Self { name: name.as_ref().into(), text }
    }

    /// Loads the preset with this name, or else the file at this path.
    pub fn open(name_or_path: impl AsRef<Path>) -> Result<Self, LoadError> {
        let name = name_or_path.as_ref().to_string_lossy();
        if let Some(preset) = Self::preset(&name) {
            return Ok(preset);
        }
        let mut bytes = Vec::new();
        File::open(&name_or_path)
            .and_then(|file| file.take(LONGEST as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| unreadable(&name, &cause))?;
        if bytes.len() > LONGEST {
            return Err(too_long(&name));
        }
        // Invalid bytes become U+FFFD, which is harmless in a comment and a syntax error elsewhere.
        Ok(Self::new(name, unicode::decode(&bytes)))
    }

    pub(super) fn preset(name: &str) -> Option<Self> {
        presets::text(name).map(|text| Self::new(format!("{name}.lane"), text))
    }

    /// Builds the policy from the built-in rules. Use [`Registry::build`] for rules of your own.
    pub fn build(&self) -> Result<Rules, LoadError> {
        Registry::default().build(self)
    }

    /// The file's path, or the name given to [`new`](Self::new).
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The policy's text, including comments. Fails if the text was longer than 64 KiB.
    pub fn text(&self) -> Result<&str, LoadError> {
        self.text.as_deref().ok_or_else(|| too_long(&self.name))
    }

    /// The line and column of the byte at `offset`, both counted from 1.
    pub(super) fn position(&self, offset: usize) -> (usize, usize) {
        let before = &self.text.as_deref().unwrap_or_default()[..offset];
        let line = before.rsplit('\n').next().unwrap_or(before);
        (before.matches('\n').count() + 1, line.chars().count() + 1)
    }
}

fn too_long(name: &str) -> LoadError {
    LoadError::of_file(format!("{name}: a policy may be at most 64 KiB long"))
}

fn unreadable(name: &str, cause: &io::Error) -> LoadError {
    if cause.kind() != io::ErrorKind::NotFound {
        return LoadError::of_file(format!("{name}: can't read this policy: {cause}"));
    }
    let help = match nearest(name.trim_end_matches(".lane"), PRESETS.iter().copied()) {
        Some(preset) => format!("did you mean `{preset}`?"),
        None => format!("the presets are {}", PRESETS.join(", ")),
    };
    LoadError::of_file(format!("there is no preset or file called `{name}`: {help}"))
}
