//! Tells a story in words, for a terminal.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::{Cause, Line, Other, Outcome, Part, Period, Story};
use crate::spelling::{clipped, counted, grouped, printable};

/// The most characters of a tenant's name that a story shows.
const LONGEST_NAME: usize = 32;

impl Display for Story {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let line = &self.request;
        // Every time has the same unit and decimals, so that the parts can be seen to add up.
        let clock = Clock { decimals: if line.seconds < 1.0 { 4 } else { 3 } };
        let width = clock.time(line.seconds).len() + 2;
        let mut page = Page { f, line, clock, width };
        page.opening(self.queue)?;
        if line.seconds == 0.0 {
            return Ok(());
        }
        page.period(&self.first_token, line.first_token_target)?;
        self.worst_gaps.iter().try_for_each(|gap| page.period(gap, line.per_token_target))?;
        if self.other_gaps > 0 {
            let gaps = counted(self.other_gaps as usize, "other gap");
            let mean = clock.time(self.other_gaps_seconds / f64::from(self.other_gaps));
            page.heading(self.other_gaps_seconds, format_args!("in {gaps}, of {mean} on average"))?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Clock {
    decimals: usize,
}

impl Clock {
    fn time(self, seconds: f64) -> String {
        format!("{seconds:.0$} s", self.decimals)
    }
}

struct Page<'a, 'f> {
    f: &'a mut Formatter<'f>,
    line: &'a Line,
    clock: Clock,
    /// The width of the column of times.
    width: usize,
}

impl Page<'_, '_> {
    fn opening(&mut self, queue: Option<usize>) -> fmt::Result {
        let Self { line, clock, .. } = *self;
        let who = described(line.id, line.prompt_tokens, line.tenant.as_deref(), line.priority);
        let (policy, arrival) = (printable(&line.policy), clock.time(line.arrival));
        let queue = queue.filter(|&length| length > 0).map(grouped);
        let queue = queue.map(|length| format!(", with {length} in the queue")).unwrap_or_default();
        writeln!(self.f, "Under {policy}, {who} arrived at {arrival}{queue}.")?;

        let tokens = counted(line.output_tokens as usize, "token");
        let after = clock.time(line.seconds);
        match line.ending {
            Outcome::Finished => write!(self.f, "It finished after {after}, with {tokens}")?,
            Outcome::Cancelled => write!(self.f, "Its caller left after {after}, with {tokens}")?,
            Outcome::Failed => write!(self.f, "It failed after {after}, with {tokens}")?,
            Outcome::Refused if line.seconds == 0.0 => write!(self.f, "It was refused at once")?,
            Outcome::Refused => write!(self.f, "It was refused after {after}")?,
        }
        if let Some(reason) = &line.reason {
            write!(self.f, ": {}", printable(reason))?;
        }
        if line.cached_tokens > 0 {
            let cached = counted(line.cached_tokens as usize, "token");
            write!(self.f, ". The prefix cache had {cached} of its prompt")?;
        }
        if line.late > 0.0 {
            write!(self.f, ". It missed a target by {}", clock.time(line.late))?;
        } else if line.attained && line.first_token_target.or(line.per_token_target).is_some() {
            write!(self.f, ". It met its targets")?;
        }
        writeln!(self.f, ".")
    }

    fn heading(&mut self, seconds: f64, words: impl Display) -> fmt::Result {
        writeln!(self.f, "{:>1$} {words}", self.clock.time(seconds), self.width)
    }

    fn period(&mut self, period: &Period, target: Option<f64>) -> fmt::Result {
        let (token, start) = (grouped(period.token as usize), self.clock.time(period.start));
        let mut words = match (period.token, period.came) {
            (1, true) => "to its first token".into(),
            (1, false) => "without a first token".into(),
            (_, true) => format!("in the gap before token {token}, from {start}"),
            (_, false) => format!("without token {token}, from {start}"),
        };
        words.extend(target.map(|it| format!(", against a target of {}", self.clock.time(it))));
        self.heading(period.seconds, words)?;
        period.parts.iter().try_for_each(|part| self.part(part))
    }

    fn part(&mut self, part: &Part) -> fmt::Result {
        let (what, relation) = phrases(part.cause);
        let displaced = part.displaced.map(|it| format!("{it}, and ")).unwrap_or_default();
        let (time, indent) = (self.clock.time(part.seconds), self.width + 4);
        write!(self.f, "{time:>indent$} {displaced}{what}")?;
        match &part.behind[..] {
            [] => writeln!(self.f)?,
            [Other { id, prompt_tokens, tenant, priority, .. }] => {
                let who = described(*id, *prompt_tokens, tenant.as_deref(), *priority);
                let order = if part.behind_later > 0 { ", which came later" } else { "" };
                writeln!(self.f, "{relation} {who}{order}")?;
            }
            several => {
                // Requests that were admitted along with the queue's head are not counted.
                let is_queue = matches!(part.cause, Cause::Slot | Cause::Pages | Cause::State);
                let count = format!(
                    "{}{}",
                    if is_queue { "at least " } else { "" },
                    grouped(part.behind_count)
                );
                match part.behind_later {
                    0 => writeln!(self.f, "{relation} {count} earlier requests")?,
                    all if all == part.behind_count => {
                        writeln!(self.f, "{relation} {count} later requests")?
                    }
                    some => {
                        let some = grouped(some);
                        writeln!(self.f, "{relation} {count} requests, of which {some} came later")?
                    }
                }
                let named = |it: &Other| format!("{} ({})", it.id, self.clock.time(it.seconds));
                let named = several.iter().map(named).join(", ");
                writeln!(self.f, "{:indent$}   longest: requests {named}", "")?;
            }
        }
        let rule = match (&part.rule, part.cause) {
            (Some(rule), _) => printable(rule),
            (None, Cause::Blocked) => {
                "none, and without one the streams wait for every read".into()
            }
            (None, _) => return Ok(()),
        };
        writeln!(self.f, "{:indent$}   rule: {rule}", "")
    }
}

/// The words for a cause, and those that join it to other requests.
fn phrases(cause: Cause) -> (&'static str, &'static str) {
    const BEHIND: &str = ", behind";
    const SHARING: &str = ", in steps with";
    match cause {
        Cause::Queue => ("in the queue, too far back for one run to say why", BEHIND),
        Cause::Deferred => ("deferred", BEHIND),
        Cause::Slot => ("waiting for a slot", BEHIND),
        Cause::Pages => ("waiting for KV pages", BEHIND),
        Cause::State => ("waiting for a recurrent state", BEHIND),
        Cause::ReadLane => ("waiting to be read", BEHIND),
        Cause::Streams => ("waiting for the streams' decode steps", BEHIND),
        Cause::Blocked => ("blocked by the read", " of"),
        Cause::DecodeLane => ("waiting for a decode step", BEHIND),
        Cause::Caller => ("waiting for its caller to take tokens", BEHIND),
        Cause::Encoding => ("having its pictures encoded", SHARING),
        Cause::Reading => ("being read", SHARING),
        Cause::Rereading => ("being read after a preemption", SHARING),
        Cause::Decoding => ("decoding", SHARING),
        Cause::DecodingBeside => ("decoding beside the read", " of"),
        Cause::Riding => ("riding in the read", " of"),
    }
}

/// Names a request, with what a policy is most likely to tell it apart by.
fn described(id: u64, prompt_tokens: u32, tenant: Option<&str>, priority: i32) -> String {
    let mut traits = vec![counted(prompt_tokens as usize, "token")];
    traits.extend(tenant.map(|it| format!("tenant \"{}\"", printable(&clipped(it, LONGEST_NAME)))));
    traits.extend((priority != 0).then(|| format!("priority {priority}")));
    format!("request {id} ({})", traits.join(", "))
}
