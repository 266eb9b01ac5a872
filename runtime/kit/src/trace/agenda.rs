//! Which row of a replay is due next, and what the rows that follow others begin with.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use itertools::Itertools;
use laneway_core::{Picture, Request, Time, TokenId, Tokens};

use super::entry::Entry;

/// A request's prompt and then its answer, for the rows that follow it.
pub(super) struct History {
    pub(super) ids: Vec<TokenId>,
    pictures: Vec<Picture>,
}

impl History {
    pub(super) fn of(request: &Request) -> Self {
        Self { ids: request.prompt.clone(), pictures: request.pictures.clone() }
    }

    /// Puts up to `most` tokens of the history, with their pictures, in place of the start of
    /// `request`'s prompt.
    pub(super) fn begin(&self, request: &mut Request, most: Tokens) {
        let kept = self.ids.len().min(most.get()).min(request.prompt.len());
        request.prompt[..kept].copy_from_slice(&self.ids[..kept]);
        let whole = self.pictures.partition_point(|picture| picture.positions().end.get() <= kept);
        let pictures = &self.pictures[..whole];
        // The row may list those pictures again, as a recording's does.
        let end = pictures.last().map_or(Tokens::ZERO, |last| last.positions().end);
        request.pictures.retain(|own| own.at >= end);
        request.pictures.splice(..0, pictures.iter().cloned());
    }
}

/// The rows that have yet to be sent. A row is an index into the trace's entries.
pub(super) struct Agenda<'a> {
    entries: &'a [Entry],
    start: Time,
    rate_scale: f64,
    /// The rows whose times are known. Of the rows that follow none, only the next is here.
    due: BinaryHeap<Reverse<(Time, usize)>>,
    /// The rows that wait for the row of each name to end.
    waiting: HashMap<&'a str, Vec<usize>>,
    /// The history of each row that has ended, and how many of the rows in `due` follow it.
    histories: HashMap<&'a str, (History, usize)>,
    held: u64,
}

impl<'a> Agenda<'a> {
    pub(super) fn new(entries: &'a [Entry], start: Time, rate_scale: f64) -> Self {
        let links = entries.iter().zip(0..).filter_map(|(it, row)| Some((&**it.followed()?, row)));
        let (waiting, (due, histories, held)) = (links.into_group_map(), Default::default());
        let mut agenda = Self { entries, start, rate_scale, due, waiting, histories, held };
        agenda.add_next_start(0);
        agenda
    }

    /// Makes the first row at or after `from` that follows no other due.
    fn add_next_start(&mut self, from: usize) {
        let row = (from..self.entries.len()).find(|&row| self.entries[row].follows.is_none());
        let time = |row: usize| self.start + self.entries[row].at.div_f64(self.rate_scale);
        self.due.extend(row.map(|row| Reverse((time(row), row))));
    }

    /// When the next row is due, unless all that remain wait for others to end.
    pub(super) fn next_time(&self) -> Option<Time> {
        self.due.peek().map(|&Reverse((time, _))| time)
    }

    /// Takes the next row, and calls `build` with it and with the history that it extends.
    pub(super) fn take<T>(
        &mut self,
        build: impl FnOnce(usize, Option<&History>) -> T,
    ) -> Option<T> {
        let Reverse((_, row)) = self.due.pop()?;
        let Some(name) = self.entries[row].followed() else {
            self.add_next_start(row + 1);
            return Some(build(row, None));
        };
        let (history, followers) = self.histories.get_mut(&**name)?;
        let built = build(row, Some(history));
        *followers -= 1;
        if *followers == 0 {
            self.held -= history.ids.len() as u64;
            self.histories.remove(&**name);
        }
        Some(built)
    }

    /// Whether any row waits for `row` to end.
    pub(super) fn is_followed(&self, row: usize) -> bool {
        self.entries[row].name.as_deref().is_some_and(|name| self.waiting.contains_key(name))
    }

    /// Sets the times of the rows that follow `row`, which ended at `now` with this `history`.
    pub(super) fn release(&mut self, row: usize, history: History, now: Time) {
        let Some((name, followers)) = self.followers(row) else { return };
        for &row in &followers {
            let link = self.entries[row].follows.as_ref();
            self.due.extend(link.map(|link| Reverse((now + link.after, row))));
        }
        self.held += history.ids.len() as u64;
        self.histories.insert(name, (history, followers.len()));
    }

    /// Gives up the rows that follow `row`, directly or through others, and returns them.
    pub(super) fn abandon(&mut self, row: usize) -> Vec<usize> {
        let (mut abandoned, mut next, mut done) = (Vec::new(), Some(row), 0);
        while let Some(row) = next {
            abandoned.extend(self.followers(row).into_iter().flat_map(|(_, rows)| rows));
            next = abandoned.get(done).copied();
            done += 1;
        }
        abandoned
    }

    fn followers(&mut self, row: usize) -> Option<(&'a str, Vec<usize>)> {
        self.waiting.remove_entry(self.entries[row].name.as_deref()?)
    }

    /// How many tokens the histories of ended rows hold.
    pub(super) fn held(&self) -> u64 {
        self.held
    }
}
