//! Reads traces with one JSON object per line: Mooncake's format, and Laneway's recordings, which
//! add keys to it.

use std::time::Duration;

use laneway_core::Tokens;
use serde_json::{Map, Value};

use super::entry::Entry;
use super::fields::Fields;
use super::keys::{HEADER, REQUEST, is_known, nearest, unknown};
use super::text::{PREAMBLE, is_fence, quoted};
use super::{Format, Notes, Trace, TraceError, at, steps};

/// The version of the recording format that is read and written.
pub(super) const VERSION: u32 = 1;

pub(super) const MOONCAKE_BLOCK: Tokens = Tokens(512);

pub(super) fn are_json(text: &str) -> bool {
    text.lines().take(PREAMBLE).any(is_json)
}

pub(super) fn is_json(line: &str) -> bool {
    line.trim_start().trim_start_matches('[').starts_with('{')
}

/// Returns the rows in the order of the file, and the line of each.
pub(super) fn read(text: &str, notes: &mut Notes) -> Result<(Trace, Vec<usize>), TraceError> {
    let mut trace = Trace::new(Format::Mooncake, Vec::new(), MOONCAKE_BLOCK);
    let lines = (1..).zip(text.lines().map(|line| line.trim().trim_start_matches('\u{feff}')));
    let (mut has_begun, mut places) = (false, Vec::new());
    // A recorder ends each line with a line break, so a last line without one may be unfinished.
    let open_line = (!text.ends_with('\n')).then(|| text.lines().count());
    for (line, text) in lines.filter(|(_, text)| !text.is_empty() && !is_fence(text)) {
        // A line with a brace in it is a damaged request and not a title, so it must be reported.
        let is_title = !has_begun && !text.starts_with('[') && !text.contains(['{', '}']);
        if is_title || text.starts_with('#') || text.starts_with("//") {
            notes.add(line, "skipped, as it is a title or a comment");
            continue;
        }
        let object = match parse(text) {
            Err(_) if trace.format == Format::Recording && open_line == Some(line) => {
                notes.add(line, "skipped, as the recording was cut off in the middle of it");
                continue;
            }
            object => object.map_err(at(line))?,
        };
        let fields = Fields::json(&object);
        match fields.count("laneway_trace").map_err(at(line))? {
            None => {
                // An unknown key is an error in our own recordings. In Mooncake's format it may
                // belong to another tool, so it only gets a note.
                let is_recording = trace.format == Format::Recording;
                let is_steps = |key: &str| is_recording && steps::KEYS.contains(&key);
                for key in object.keys().filter(|key| !is_steps(key) && !is_known(key, REQUEST)) {
                    let (_, is_misspelt) = nearest(key, REQUEST);
                    match trace.format {
                        Format::Recording => return Err(at(line)(unknown(key, REQUEST))),
                        _ if is_misspelt => notes.add(line, unknown(key, REQUEST)),
                        _ => notes.add(line, format!("the key {} is not used", quoted(key))),
                    }
                }
                if is_recording {
                    trace.steps.read(&object).map_err(at(line))?;
                }
                let entry = entry(&fields).map_err(at(line))?;
                trace.entries.push(entry.noted(line, trace.block, notes));
                places.push(line);
            }
            Some(_) if has_begun => return Err(at(line)("a second trace begins here".into())),
            Some(version) => {
                trace.block = block(&object, version).map_err(at(line))?;
                trace.format = Format::Recording;
            }
        }
        has_begun = true;
    }
    Ok((trace, places))
}

fn parse(line: &str) -> Result<Map<String, Value>, String> {
    if line.starts_with('[') {
        return Err("this is a JSON array: put one object on each line, as `jq -c .[]` does".into());
    }
    serde_json::from_str(line.trim_end_matches(',')).map_err(|error| {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line").map_or(&message[..], |(cause, _)| cause);
        let cause: String = cause.chars().take(100).collect();
        format!("it is not one whole JSON object: {cause} at column {}", error.column())
    })
}

/// Validates a recording's header, and returns how many tokens each hash id stands for.
fn block(header: &Map<String, Value>, version: u32) -> Result<Tokens, String> {
    if version != VERSION {
        return Err(format!("the recording is of version {version}, and this reads {VERSION}"));
    }
    if let Some(key) = header.keys().find(|key| !is_known(key, HEADER)) {
        return Err(unknown(key, HEADER));
    }
    let block = Fields::json(header).count("block")?.filter(|&block| block > 0);
    block.map(Tokens).ok_or_else(|| "block must be 1 or more".into())
}

fn entry(fields: &Fields<'_>) -> Result<Entry, String> {
    let missing = |name| format!("it has no {name}");
    let length = |name| fields.count(name)?.map(Tokens).ok_or_else(|| missing(name));
    let no_time = fields.name("follows")?.map(|_| Duration::ZERO);
    let at = fields.time("timestamp")?.or(no_time).ok_or_else(|| missing("timestamp"))?;
    fields.describe(Entry::new(at, length("input_length")?, length("output_length")?))
}
