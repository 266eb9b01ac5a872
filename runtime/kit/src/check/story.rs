//! Writes a short, readable log of a failing run.

use std::collections::BTreeMap;
use std::sync::Arc;

use laneway_core::{Advice, Event, Opinion, Question, RequestId, Time, View};
use parking_lot::Mutex;

use super::words;
use crate::{Case, Trial, Violation};

/// A log that is too long is cut to its first `OPENING` lines and its last `CLOSE` lines.
const OPENING: usize = 12;
const CLOSE: usize = 24;

/// Records the events of a second run of a case that is known to fail, up to its violation.
pub(crate) struct StoryWriter(Arc<Mutex<Notes>>);

struct Notes {
    violation: Violation,
    /// Each line of the log, with its time and how many times in a row it occurred.
    lines: Vec<(Time, String, u32)>,
    /// Each rule's latest answer to each question about each request. Only changed answers are
    /// logged.
    said: BTreeMap<Topic, Advice>,
    /// If the last line is an opinion, its topic. A newer opinion on that topic replaces the line.
    latest: Option<Topic>,
    is_over: bool,
}

/// What an opinion is about: the rule's index, the question and the request.
type Topic = (usize, Question, Option<RequestId>);

impl StoryWriter {
    pub(crate) fn new(violation: &Violation) -> Self {
        let (violation, (lines, said, latest, is_over)) = (violation.clone(), Default::default());
        Self(Arc::new(Mutex::new(Notes { violation, lines, said, latest, is_over })))
    }

    pub(crate) fn attach(&self, trial: Trial) -> Trial {
        let notes = self.0.clone();
        trial
            .explain()
            .observer(move |view: &View, event: &Event<'_>| notes.lock().hear(view, event))
    }

    pub(crate) fn story(&self, case: &Case) -> String {
        let Notes { violation, lines, .. } = &*self.0.lock();
        let line = |time: Time, text: &str| format!("{:>9}  {text}", time.to_string());
        let lines = lines.iter().map(|(time, text, times)| match times {
            1 => line(*time, text),
            _ => line(*time, &format!("{text}, {times} times")),
        });
        let mut lines: Vec<_> = lines.collect();
        if let Some(skipped @ 2..) = lines.len().checked_sub(OPENING + CLOSE) {
            lines.splice(
                OPENING..OPENING + skipped,
                [format!("{:>9}  {skipped} more lines", "...")],
            );
        }
        lines.push(line(violation.at, &format!("{}: {}", violation.name(), violation.detail)));
        format!("{}\n\n{}", words::setting(case).join("\n"), lines.join("\n"))
    }
}

impl Notes {
    fn hear(&mut self, view: &View, event: &Event<'_>) {
        let Violation { at, detail, .. } = &self.violation;
        let is_culprit = match event {
            Event::Corrected(correction) => detail.ends_with(&correction.detail),
            Event::Ejected(ejection) => detail.ends_with(&ejection.to_string()),
            Event::Broken { detail: how, .. } => detail == how,
            _ => false,
        };
        self.is_over |= view.now() > *at || is_culprit && view.now() == *at;
        let text = match event {
            _ if self.is_over => None,
            Event::Advised(opinion) => self.is_changed(opinion).then(|| words::opinion(opinion)),
            _ => words::event(view, event).inspect(|_| self.latest = None),
        };
        match (text, self.lines.last_mut()) {
            (Some(text), Some((_, last, times))) if text == *last => *times += 1,
            (Some(text), _) => self.lines.push((view.now(), text, 1)),
            (None, _) => {}
        }
    }

    fn is_changed(&mut self, opinion: &Opinion) -> bool {
        let Opinion { index, request, advice, .. } = opinion;
        let topic = (*index, advice.question(), *request);
        let is_changed = self.said.insert(topic, advice.clone()).as_ref() != Some(advice);
        if is_changed && self.latest.replace(topic) == Some(topic) {
            self.lines.pop();
        }
        is_changed
    }
}
