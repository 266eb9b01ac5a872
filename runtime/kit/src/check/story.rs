//! Writes a short, readable log of a failing run.

use std::collections::BTreeMap;
use std::sync::Arc;

use laneway_core::{Advice, Event, Opinion, Question, RequestId, Time, View};
use parking_lot::Mutex;

use super::words;
use crate::{Case, Run, Trial, Violation};

/// A log that is too long is cut to its first `OPENING` lines and its last `CLOSE` lines.
const OPENING: usize = 12;
const CLOSE: usize = 24;

#[derive(Default)]
struct Notes {
    /// Each line of the log, with its time and how many times in a row it occurred.
    lines: Vec<(Time, String, u32)>,
    /// Each rule's latest answer to each question about each request. Only changed answers are
    /// logged.
    said: BTreeMap<Topic, Advice>,
    /// If the log's last line is a rule's opinion, the rule, question and request that it is about.
    /// A newer opinion with the same three replaces that line.
    latest: Option<Topic>,
    /// Whether the violation has been reached. Later events are not logged.
    is_over: bool,
}

/// What an opinion is about: the rule's index, the question and the request.
type Topic = (usize, Question, Option<RequestId>);

/// Runs a case that is known to fail a second time, by calling `run` with `trial`. Returns the log
/// of its events up to its `violation`.
pub(crate) fn tell(
    case: &Case,
    violation: &Violation,
    trial: Trial,
    run: impl FnOnce(Trial) -> Run,
) -> String {
    let notes = Arc::new(Mutex::new(Notes::default()));
    let (written, end) = (notes.clone(), violation.clone());
    let observer = move |view: &View, event: &Event<'_>| written.lock().hear(view, event, &end);
    run(trial.explain().observer(observer));

    let line = |time: Time, text: &str| format!("{:>9}  {text}", time.to_string());
    let notes = notes.lock();
    let lines = notes.lines.iter().map(|(time, text, times)| match times {
        1 => line(*time, text),
        _ => line(*time, &format!("{text}, {times} times")),
    });
    let mut lines: Vec<_> = lines.collect();
    if let Some(skipped @ 2..) = lines.len().checked_sub(OPENING + CLOSE) {
        lines.splice(OPENING..OPENING + skipped, [format!("{:>9}  {skipped} more lines", "...")]);
    }
    lines.push(line(violation.at, &format!("{}: {}", violation.name(), violation.detail)));
    format!("{}\n\n{}", words::setting(case).join("\n"), lines.join("\n"))
}

impl Notes {
    fn hear(&mut self, view: &View, event: &Event<'_>, violation: &Violation) {
        let Violation { at, detail, .. } = violation;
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
