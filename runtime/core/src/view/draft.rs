//! A step while it is being put together.

use crate::{Job, Lane, Rows, Share, Work};

/// The step that the scheduler has in mind.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Draft<'a> {
    /// Where it would run.
    pub lane: Lane,
    /// How a read would share the device with the streams, once its lead is known.
    pub share: Option<Share>,
    /// The requests in it so far. A read's lead comes first, then any riding streams.
    pub jobs: Vec<&'a Job>,
    /// Prompts that are left out only because they will take its pages from the prefix cache.
    pub followers: Vec<&'a Job>,
    /// Its size so far. When a read's limit is asked, the lead counts with all that it has left.
    pub work: Work,
    /// Whether a read could be sliced by layers, which takes no extra pass over the weights.
    pub by_layers: bool,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(lane: Lane, layers: u32) -> Self {
        let (jobs, followers) = Default::default();
        Self { lane, share: None, jobs, followers, work: Work::through(layers), by_layers: false }
    }

    /// The first request in it.
    pub fn lead(&self) -> Option<&'a Job> {
        self.jobs.first().copied()
    }

    /// Its height so far.
    pub fn rows(&self) -> Rows {
        self.work.rows
    }

    /// Adds all that `job` needs for its next token.
    pub(crate) fn add(&mut self, job: &'a Job) {
        self.jobs.push(job);
        self.work = self.work.with(job.unwritten(), true);
    }
}
