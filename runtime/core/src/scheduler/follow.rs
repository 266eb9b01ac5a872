//! Reading a prefix once for all the requests that share it.
//!
//! A follower is a request whose read has not begun, and whose next page another request, its
//! leader, is about to fill. It stays out of the leader's chunk, and takes the pages from the prefix
//! cache at that chunk's fence. If its own turn comes first, the leader reads in that turn.
//!
//! Who follows whom is worked out anew for each step. A follower therefore never waits for a leader
//! that has ended, has lost its slot or is held back by a rule: it reads the pages itself.

use super::Scheduler;
use crate::plan::prefix::Key;
use crate::view::Attempt;
use crate::{Job, Tokens};

impl Scheduler {
    /// A read that should have `follower`'s turn, and the position up to which they share pages.
    ///
    /// A leader publishes pages only at the end of its chunk, which may lie far beyond them. It gets
    /// the turn only if it has at most a quarter more to read, and a page, than the follower saves.
    pub(super) fn leader_of(&self, follower: &Job) -> Option<(&Job, Tokens)> {
        let view = &self.view;
        let page = self.next_page(follower);
        let key = self.wanted_key(follower).filter(|_| !self.starved.contains(&follower.id))?;
        let fills_it = |job: &&Job| {
            let has_begun = job.attempt != Attempt::Unstarted;
            has_begun && self.next_page(job) <= page && job.keys.get(page) == Some(key)
        };
        view.reading().filter(fills_it).find_map(|leader| {
            let pairs = view.reusable_keys(follower).iter().zip(&leader.keys).skip(page);
            let end = view.span(page + pairs.take_while(|(ours, theirs)| ours == theirs).count());
            let saved = end - follower.written;
            let is_quick =
                self.rows_until(leader, end) <= saved + Tokens(saved.0 / 4) + view.span(1);
            let tile = leader.tiles.begun.map(|begun| leader.tiles.of(begun.picture));
            let encodes_its_own = tile.is_some_and(|tile| tile.positions.start >= end);
            (is_quick && !encodes_its_own && self.may_lead(leader)).then_some((leader, end))
        })
    }

    /// The key of the next page that `job` could take from the cache, if its read has not begun.
    pub(super) fn wanted_key<'a>(&self, job: &'a Job) -> Option<&'a Key> {
        let key = self.view.reusable_keys(job).get(self.next_page(job));
        key.filter(|_| job.attempt == Attempt::Unstarted)
    }

    /// The keys of the pages that `job`'s read has yet to fill.
    pub(super) fn coming_keys<'a>(&self, job: &'a Job) -> &'a [Key] {
        job.keys.get(self.next_page(job)..).unwrap_or_default()
    }

    fn next_page(&self, job: &Job) -> usize {
        job.written.get() / self.view.span(1).get()
    }

    /// The rows to be read before `leader` has published its pages up to `end`.
    fn rows_until(&self, leader: &Job, end: Tokens) -> Tokens {
        let Some(chunk) = self.chunks.of(leader.id) else { return end - leader.written };
        let left = chunk.ends().map(|(id, own)| {
            let goal = if id == leader.id { own.max(end) } else { own };
            goal - self.view.jobs[id].read
        });
        left.sum()
    }
}
