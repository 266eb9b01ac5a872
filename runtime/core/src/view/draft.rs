//! A step while it is being planned.

use crate::{Job, Lane, Rows, Share, Work};

/// A step that the scheduler is planning, as rules see it. It may never run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Draft<'a> {
    /// The lane that would run the step.
    pub lane: Lane,
    /// How a read would share the device with the streams, once its primary read is known.
    pub share: Option<Share>,
    /// The requests in the step so far. In a read step the primary read comes first: the request
    /// whose prompt was chosen. Any streams that ride along come next.
    pub jobs: Vec<&'a Job>,
    /// Prompts that are left out only because they will take this step's pages from the prefix
    /// cache.
    pub followers: Vec<&'a Job>,
    /// The step's size so far. When `limit` is asked about a read step, the primary read counts
    /// with all the rows that it has left.
    pub work: Work,
    /// Whether a read could be sliced by layers, which takes no extra pass over the weights.
    pub by_layers: bool,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(lane: Lane, layers: u32) -> Self {
        let (jobs, followers) = Default::default();
        Self { lane, share: None, jobs, followers, work: Work::through(layers), by_layers: false }
    }

    /// The first request in the step. In a read step, that is the primary read.
    pub fn primary(&self) -> Option<&'a Job> {
        self.jobs.first().copied()
    }

    /// How many rows the step has so far.
    pub fn rows(&self) -> Rows {
        self.work.rows
    }

    /// Adds all the rows that `job` needs for its next token.
    pub(crate) fn add(&mut self, job: &'a Job) {
        self.jobs.push(job);
        self.work = self.work.with_rows_of(job, job.unwritten(), true);
    }
}
