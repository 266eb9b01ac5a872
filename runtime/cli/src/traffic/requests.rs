//! `--requests` and `--explain`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use laneway_testkit::requests::{self, RequestLog, Story, Subject};
use laneway_testkit::trace::Trace;

use crate::{bars, output};

#[derive(clap::Args)]
pub struct RequestArgs {
    /// Write a line for each request: JSON lines, or CSV if the name ends in .csv
    #[arg(long, value_name = "FILE")]
    requests: Option<PathBuf>,
    /// Tell what a request waited for, behind whom and by which rule. Ids count the trace's rows
    /// from 0. The worst is the furthest past its targets, or else has the latest first token
    #[arg(long, value_name = "ID|worst", value_parser = subject, allow_negative_numbers = true)]
    explain: Option<Subject>,
}

/// How often a replay can be run with the same result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runs {
    /// It is a simulation. A request is then explained in a second run, so that the figures come
    /// from a run in which the policy was asked nothing more than usual.
    Repeatable,
    /// It is real, so its one run must also explain.
    Once,
}

impl RequestArgs {
    pub fn output(&self) -> Option<&Path> {
        self.requests.as_deref()
    }

    /// Fails if `other`, which is also to be written, is the file of `--requests`.
    pub fn check_spared_by(&self, other: &Path) -> Result<()> {
        let whole = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        let is_same = self.output().is_some_and(|path| whole(path) == whole(other));
        ensure!(!is_same, "{} is given for --requests and for another output", other.display());
        Ok(())
    }

    /// Fails if `trace` lacks the request that is to be explained.
    pub fn check(&self, trace: &Trace) -> Result<()> {
        if let Some(Subject::Request(id)) = self.explain {
            let last = trace.requests().len().saturating_sub(1) as u64;
            ensure!(
                id <= last,
                "there is no request {id} to explain: the ids run from 0 to {last}"
            );
        }
        Ok(())
    }

    /// The log for the run that gives `policy`'s figures, if one is needed.
    pub fn log(&self, policy: &str, runs: Runs) -> Option<RequestLog> {
        match self.explain {
            Some(subject) if runs == Runs::Once => Some(RequestLog::explaining(policy, subject)),
            None if self.requests.is_none() => None,
            _ => Some(RequestLog::new(policy)),
        }
    }

    /// The story that was asked for, if any was. If the run that filled `log` didn't tell it, this
    /// calls `repeat` to run again with another log.
    pub fn story(
        &self,
        log: &RequestLog,
        repeat: impl FnOnce(RequestLog) -> Result<()>,
    ) -> Result<Option<Story>> {
        let (None, Some(line)) = (log.story(), self.explain.and_then(|it| log.line(it))) else {
            return Ok(log.story());
        };
        let second = RequestLog::explaining(&line.policy, Subject::Request(line.id));
        repeat(second.clone())?;
        let story = second.story();
        if story.as_ref().is_none_or(|story| story.request != line) {
            bars::note(format_args!(
                "warning: under {}, request {} fared differently in the run that explains it than \
                 in the run of the figures. A rule's answers depend on chance, or on how often it \
                 is asked",
                line.policy, line.id
            ));
        }
        Ok(story)
    }

    pub fn write(&self, logs: &[RequestLog]) -> Result<()> {
        let Some(path) = &self.requests else { return Ok(()) };
        let is_csv = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("csv"));
        let write = if is_csv { requests::csv } else { requests::json_lines };
        output::replace(path, |file| write(logs, file))
    }
}

fn subject(text: &str) -> Result<Subject, &'static str> {
    match text {
        "worst" => Ok(Subject::Worst),
        id => id.parse().map(Subject::Request).or(Err("it must be a request's id, or worst")),
    }
}
