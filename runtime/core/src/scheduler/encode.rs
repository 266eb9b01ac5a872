//! The encoder's steps of a read.
//!
//! A tile is encoded just before the first chunk that could reach it, in as many steps as the
//! policy's limits call for. Between two of them the read can give way or be parked, as it can
//! between any others.
//!
//! A tile that takes several steps rests in a carry between them. When all carries are taken, a read
//! that needs one lends its turns to the running read whose tile is nearest to done. If no holder of
//! a carry can run, as when all are parked, one of them is preempted.

use std::ops::Range;

use super::Scheduler;
use super::floor::{halvings, raise_to_floor};
use super::slice::{Bounds, largest};
use crate::encoder::TileRows;
use crate::plan::tiles::{Begun, Tile};
use crate::view::Attempt;
use crate::{Cut, Encoder, Encoding, Job, Lane, Lanes, RequestId, Rows, Step, Tokens, Work};

impl Scheduler {
    /// The step that encodes more of a tile, if `job` needs one before the chunk of that `cut`. The
    /// tile is another request's if `job` must wait for its carry.
    pub(super) fn encoder_step(&self, job: &Job, cut: Option<Cut>, bounds: Bounds) -> Option<Step> {
        let encoder = self.view.capabilities.encoder.as_ref()?;
        let (picture, start) = match job.tiles.begun {
            Some(begun) => (begun.picture, begun.parts),
            None if self.chunks.of(job.id).is_some() => return None,
            None => {
                let most = self.pass_for(job, cut, bounds).map_or(bounds.rows, |pass| pass.rows);
                let reach = bounds.end_of(job, most);
                let next = job.tiles.lacking(job.written).next();
                (next.filter(|tile| tile.positions.start < reach)?.picture, 0)
            }
        };
        let parts = start..self.last_part(encoder, start, bounds);
        let holder = self.lacks_carry(job, &parts).then(|| self.nearest_to_done()).flatten();
        let (job, picture, parts) = match holder {
            Some((holder, Begun { picture, parts: start, .. })) => {
                (holder, picture, start..self.last_part(encoder, start, bounds))
            }
            None => (job, picture, parts),
        };
        let mut step = self.empty_step(Lane::Read, 0..0);
        self.add_piece(&mut step, job, job.written..job.written, Rows::ZERO);
        step.work = Work::encoding(encoder.cost(parts.clone()));
        step.encoding = Some(Encoding { picture, parts, carry: None, rows: TileRows::default() });
        Some(step)
    }

    /// Whether `job` needs a carry to encode `parts` of a tile, and none is free.
    fn lacks_carry(&self, job: &Job, parts: &Range<u32>) -> bool {
        job.tiles.begun.is_none()
            && *parts != self.encoder().whole()
            && self.tile_carries.left() == 0
    }

    /// Among the reads that could take a step, the one whose tile has the fewest parts left.
    fn nearest_to_done(&self) -> Option<(&Job, Begun)> {
        let holders = self.view.reading().filter_map(|job| Some((job, job.tiles.begun?)));
        holders.filter(|(job, _)| self.may_lead(job)).max_by_key(|(_, begun)| begun.parts)
    }

    /// Where a step that starts at part `start` must end. A limit in rows holds it to their cost.
    fn last_part(&self, encoder: &Encoder, start: u32, bounds: Bounds) -> u32 {
        let (view, last) = (&self.view, encoder.whole().end);
        if encoder.carries == 0 {
            return last;
        }
        // While streams wait for it, an encoder that has never been timed gets the least there is.
        let keeps_waiting = view.capabilities.lanes == Lanes::Shared && view.streams().len() > 0;
        if keeps_waiting && bounds.time.is_some() && !view.costs.has_timed_encoder() {
            return start + 1;
        }
        let most = u64::from(bounds.rows.0) * u64::from(view.capabilities.layers());
        let work = |end| Work::encoding(encoder.cost(start..end));
        let cuts =
            halvings(last - start).map(|parts| work(start + parts)).map(|it| (it.encoded, it));
        let time = bounds.time.map(|time| raise_to_floor(view, time, cuts));
        largest(start + 1..=last, |end| {
            let work = work(end);
            work.encoded <= most && time.is_none_or(|time| view.predict(Lane::Read, &work) <= time)
        })
    }

    /// Gives an encoder step that is being launched its carry, if it needs one.
    pub(super) fn carry_tile(&mut self, id: RequestId, encoding: &mut Encoding) {
        if self.lacks_carry(&self.view.jobs[id], &encoding.parts) {
            let victims = self.victims(self.holders().filter(|job| job.tiles.begun.is_some()));
            self.preempt(victims[0]);
        }
        let (whole, picture) = (self.encoder().whole(), encoding.picture);
        let begun = &mut self.view.jobs[id].tiles.begun;
        if begun.is_none() && encoding.parts != whole {
            *begun = self.tile_carries.take().map(|carry| Begun { picture, parts: 0, carry });
        }
        encoding.carry = begun.map(|begun| begun.carry);
    }

    /// Records an encoder step's progress. Returns whether it has finished its tile.
    pub(super) fn land_tile(&mut self, id: RequestId, encoding: &Encoding) -> bool {
        let is_done = encoding.parts.end == self.encoder().whole().end;
        let job = &mut self.view.jobs[id];
        let (before, key) = (job.unencoded, job.tiles.of(encoding.picture).key);
        job.tiles.begun.iter_mut().for_each(|begun| begun.parts = encoding.parts.end);
        if is_done {
            self.drop_tile(id);
            self.tile_cache.add(key, encoding.rows.clone());
            for reader in self.view.jobs.reading.clone() {
                let tiles = &mut self.view.jobs[reader].tiles;
                tiles.fill(|its| (its == key).then(|| encoding.rows.clone()));
                self.weigh_tiles(reader);
            }
        } else {
            self.weigh_tiles(id);
        }
        let job = &mut self.view.jobs[id];
        job.tiles.done += before - job.unencoded;
        is_done
    }

    /// Frees the carry of any tile that a request has begun.
    pub(super) fn drop_tile(&mut self, id: RequestId) {
        if let Some(begun) = self.view.jobs[id].tiles.begun.take() {
            self.tile_carries.put(begun.carry);
        }
    }

    /// Lists the tiles of a request that has just come.
    pub(super) fn list_tiles(&mut self, id: RequestId) {
        let Some(encoder) = &self.view.capabilities.encoder else { return };
        let job = &mut self.view.jobs[id];
        let pictures = job.request.pictures.iter().enumerate();
        let tiles =
            pictures.filter(|(_, picture)| encoder.takes(picture)).map(|(index, picture)| {
                let key = self.keyer.tile(&job.request, picture);
                Tile { picture: index, positions: picture.positions(), key, rows: None }
            });
        job.tiles.all = tiles.collect();
        self.find_tiles(id);
    }

    /// Takes what the cache has of a request's tiles.
    pub(super) fn find_tiles(&mut self, id: RequestId) {
        self.view.jobs[id].tiles.fill(|key| self.tile_cache.find(key));
        self.weigh_tiles(id);
    }

    /// Brings [`Job::unencoded`] up to date.
    pub(super) fn weigh_tiles(&mut self, id: RequestId) {
        let Some(encoder) = &self.view.capabilities.encoder else { return };
        let job = &mut self.view.jobs[id];
        let (tiles, whole) = (&job.tiles, encoder.whole());
        let begun = tiles.begun.map_or(0, |begun| encoder.cost(begun.parts..whole.end));
        let is_fresh = |tile: &&Tile| tiles.begun.is_none_or(|it| it.picture != tile.picture);
        let fresh = tiles.lacking(job.cached).filter(is_fresh).count() as u64;
        let cost = fresh.saturating_mul(encoder.cost(whole)).saturating_add(begun);
        let tokens = cost.div_ceil(self.view.capabilities.layers().into());
        job.unencoded = tokens.try_into().map_or(Tokens::MAX, Tokens);
        if job.attempt == Attempt::Unstarted {
            job.tiles.done = Tokens::ZERO;
        }
    }

    fn encoder(&self) -> &Encoder {
        self.view.capabilities.encoder.as_ref().expect("only an encoder has steps that encode")
    }
}
