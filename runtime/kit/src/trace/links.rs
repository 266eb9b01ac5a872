//! Rows that follow other rows, as the turns of a tool loop do: checks the links between them, and
//! gives each such row its place in the trace.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use laneway_core::Tokens;

use super::entry::Entry;
use super::text::quoted;
use super::{Format, Notes, Trace, TraceError, at};

/// How a row follows an earlier one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Link {
    /// The earlier row's name, which no other row has.
    pub(super) name: Arc<str>,
    /// The time from the earlier row's ending to this row's arrival.
    pub(super) after: Duration,
    /// How many tokens of the earlier prompt and answer this prompt begins with, if not all.
    pub(super) kept: Option<Tokens>,
}

/// Checks the links of a trace whose entries are still in the file's order. `lines` has each one's
/// line.
pub(super) fn check(
    trace: &mut Trace,
    lines: &[usize],
    notes: &mut Notes,
) -> Result<(), TraceError> {
    let rows = rows_by_name(&trace.entries, lines, notes)?;
    let mut earlier = vec![None; trace.entries.len()];
    for (row, &line) in lines.iter().enumerate() {
        let entry = &trace.entries[row];
        let Some(link) = &entry.follows else { continue };
        earlier[row] = rows.get(&link.name).copied();
        match earlier[row] {
            Some(earlier) => note_lengths(entry, link, &trace.entries[earlier], line, notes),
            // A recording lacks some lines if its disk fell behind, or if its start was cut away.
            None if trace.format == Format::Recording && !entry.at.is_zero() => {
                notes.add(line, "the row that it follows is missing, so it comes at its timestamp");
                trace.entries[row].follows = None;
            }
            None => {
                let name = quoted(&link.name);
                return Err(at(line)(format!("it follows {name}, but no row has that name")));
            }
        }
    }
    match cycle(&earlier) {
        Some(row) => {
            Err(at(lines[row])("it follows itself, directly or through other rows".into()))
        }
        None => Ok(()),
    }
}

/// The row that has each name. Rows may share a name only if no row follows it, since a file may
/// have a column of names for some other purpose.
fn rows_by_name(
    entries: &[Entry],
    lines: &[usize],
    notes: &mut Notes,
) -> Result<HashMap<Arc<str>, usize>, TraceError> {
    let followed: HashSet<_> = entries.iter().filter_map(Entry::followed).collect();
    let mut rows = HashMap::new();
    for (row, entry) in entries.iter().enumerate() {
        let Some(name) = &entry.name else { continue };
        match rows.insert(name.clone(), row) {
            Some(other) if followed.contains(name) => {
                let (name, other) = (quoted(name), lines[other]);
                let cause = format!("a row follows {name}, and line {other} has that name too");
                return Err(at(lines[row])(cause));
            }
            Some(_) => notes.add(lines[row], "an earlier line has the same name"),
            None => {}
        }
    }
    Ok(rows)
}

fn note_lengths(entry: &Entry, link: &Link, earlier: &Entry, line: usize, notes: &mut Notes) {
    let history = Tokens(earlier.prompt.0.saturating_add(earlier.longest_answer().0));
    if link.kept.is_some_and(|kept| kept > history) {
        notes.add(line, "kept_tokens is more than the row that it follows has, so it keeps those");
    }
    if entry.prompt < link.kept.unwrap_or(history).min(history) {
        let remark = "the prompt is shorter than the prompt and answer that it extends, so it has \
                      only their start";
        notes.add(line, remark);
    }
}

/// A row that is on a cycle, if any is. `earlier` has the row that each row follows.
fn cycle(earlier: &[Option<usize>]) -> Option<usize> {
    // For each row, the start of the first walk that passed it. No row is passed twice.
    let mut walks = vec![None; earlier.len()];
    (0..earlier.len()).find_map(|start| {
        let mut row = start;
        while walks[row].is_none() {
            walks[row] = Some(start);
            row = earlier[row]?;
        }
        (walks[row] == Some(start)).then_some(row)
    })
}

/// Adds `followers`, whose links have been checked, to the sorted `entries` that follow none. Each
/// goes at its own timestamp, or else at the time of the row that it follows.
pub(super) fn place(entries: &mut Vec<Entry>, followers: Vec<Entry>) {
    if followers.is_empty() {
        return;
    }
    let by_name = followers.into_iter().map(|entry| (entry.followed().cloned(), entry));
    let (mut unplaced, mut row) = (by_name.into_group_map(), 0);
    while let Some(earlier) = entries.get(row) {
        let mut next = earlier.name.as_ref().and_then(|_| unplaced.remove(&earlier.name));
        for entry in next.iter_mut().flatten() {
            entry.at = entry.at.max(earlier.at);
            inherit(entry, earlier);
        }
        entries.extend(next.into_iter().flatten());
        row += 1;
    }
    entries.sort_by_key(|entry| (entry.at, entry.rank));
}

/// Gives `entry` the tenant and the variant of the row that it follows, unless it has its own. The
/// prefix cache would otherwise keep the two apart.
fn inherit(entry: &mut Entry, earlier: &Entry) {
    let Some(earlier) = &earlier.template else { return };
    if earlier.tenant.is_some() || earlier.variant.is_some() {
        let own = Arc::make_mut(entry.template.get_or_insert_default());
        own.tenant = own.tenant.take().or_else(|| earlier.tenant.clone());
        own.variant = own.variant.take().or_else(|| earlier.variant.clone());
    }
}

/// Makes each entry that follows a row which is not among `entries` arrive at its own time.
pub(super) fn cut_loose(entries: &mut [Entry]) {
    let names: HashSet<_> = entries.iter().filter_map(|entry| entry.name.clone()).collect();
    for entry in entries {
        entry.follows.take_if(|link| !names.contains(&link.name));
    }
}
