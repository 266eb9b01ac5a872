//! The state of the picture encoder: which of each request's tiles still need encoding, which are
//! half encoded, and the cache of those that are done.

use std::collections::VecDeque;
use std::ops::Range;

use crate::encoder::TileRows;
use crate::free_list::FreeList;
use crate::memory::{Key, Keyer};
use crate::view::Attempt;
use crate::{Capabilities, Encoder, Encoding, Job, RequestId, Tokens, View};

/// One of a request's pictures that the encoder must turn into rows.
#[derive(Clone, Debug)]
pub(crate) struct Tile {
    /// The tile's index among the request's pictures.
    pub(crate) picture: usize,
    pub(crate) positions: Range<Tokens>,
    key: Key,
    /// The tile's rows, once it has been encoded. They outlast a preemption.
    rows: Option<TileRows>,
}

/// A half-encoded tile, whose hidden states are in one of the encoder's hidden buffers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Begun {
    pub(crate) picture: usize,
    /// How many of the encoder's parts are done.
    pub(crate) parts: u32,
    buffer: u32,
}

/// A request's tiles, in order of position. Only [`TileEncoder`] can change them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tiles {
    all: Vec<Tile>,
    begun: Option<Begun>,
    done: Tokens,
}

impl Tiles {
    pub(crate) fn begun(&self) -> Option<Begun> {
        self.begun
    }

    /// The encoder's work since the request's read last started, in tokens that take as long to
    /// read.
    pub(crate) fn done(&self) -> Tokens {
        self.done
    }

    /// The tiles that a read from `position` on still needs encoded.
    pub(crate) fn lacking(&self, position: Tokens) -> impl Iterator<Item = &Tile> {
        self.from(position).iter().filter(|tile| tile.rows.is_none())
    }

    /// The rows of the encoded tiles among `positions`, each with its index among the pictures.
    pub(crate) fn among(
        &self,
        positions: &Range<Tokens>,
    ) -> impl Iterator<Item = (usize, TileRows)> {
        let tiles = self.from(positions.start).iter();
        let tiles = tiles.take_while(|tile| tile.positions.start < positions.end);
        tiles.filter_map(|tile| Some((tile.picture, tile.rows.clone()?)))
    }

    /// The tile of the request's picture with this index.
    pub(crate) fn of(&self, picture: usize) -> &Tile {
        &self.all[self.all.partition_point(|tile| tile.picture < picture)]
    }

    /// Gives each unencoded tile the rows that `find` has for its key, if any.
    fn fill(&mut self, mut find: impl FnMut(Key) -> Option<TileRows>) {
        for tile in self.all.iter_mut().filter(|tile| tile.rows.is_none()) {
            tile.rows = find(tile.key);
        }
    }

    fn from(&self, position: Tokens) -> &[Tile] {
        &self.all[self.all.partition_point(|tile| tile.positions.end <= position)..]
    }
}

#[derive(Debug)]
pub(crate) struct TileEncoder {
    encoder: Option<Encoder>,
    layers: u32,
    keyer: Keyer,
    buffers: FreeList,
    /// Encoded tiles, the least recently used first. With the prefix cache alone, a tile would be
    /// encoded again whenever a cached prefix ended inside it or anything before it changed.
    cache: VecDeque<(Key, TileRows)>,
}

impl TileEncoder {
    pub(crate) fn new(capabilities: &Capabilities, tenants_share: bool) -> Self {
        let (encoder, layers) = (capabilities.encoder.clone(), capabilities.layers());
        let buffers = FreeList::below(encoder.as_ref().map_or(0, |encoder| encoder.hidden_buffers));
        Self { encoder, layers, keyer: Keyer::new(tenants_share), buffers, cache: VecDeque::new() }
    }

    /// Lists the tiles of a request that has just arrived.
    pub(crate) fn list(&mut self, job: &mut Job) {
        let Some(encoder) = &self.encoder else { return };
        for (index, picture) in job.request.pictures.iter().enumerate() {
            if encoder.takes(picture) {
                let (positions, key) =
                    (picture.positions(), self.keyer.tile(&job.request, picture));
                job.tiles.all.push(Tile { picture: index, positions, key, rows: None });
            }
        }
        self.find_cached(job);
    }

    /// Gives a request the rows of any of its tiles that are in the cache.
    pub(crate) fn find_cached(&mut self, job: &mut Job) {
        job.tiles.fill(|key| self.look_up(key));
        self.update_unencoded(job);
    }

    /// Brings [`Job::unencoded`] up to date.
    pub(crate) fn update_unencoded(&self, job: &mut Job) {
        let Some(encoder) = &self.encoder else { return };
        let (tiles, whole) = (&job.tiles, encoder.whole());
        let begun = tiles.begun.map_or(0, |begun| encoder.cost(begun.parts..whole.end));
        let is_fresh = |tile: &&Tile| tiles.begun.is_none_or(|it| it.picture != tile.picture);
        let fresh = tiles.lacking(job.cached).filter(is_fresh).count() as u64;
        let cost = fresh.saturating_mul(encoder.cost(whole)).saturating_add(begun);
        job.unencoded = cost.div_ceil(self.layers.into()).try_into().map_or(Tokens::MAX, Tokens);
        if job.attempt == Attempt::Unstarted {
            job.tiles.done = Tokens::ZERO;
        }
    }

    /// Whether `job` needs a hidden buffer to encode `parts` of a tile, and none is free.
    pub(crate) fn lacks_buffer(&self, job: &Job, parts: &Range<u32>) -> bool {
        self.needs_buffer(job, parts) && self.buffers.left() == 0
    }

    /// Gives an encoder step that is being launched its hidden buffer, if it needs one.
    pub(crate) fn begin(&mut self, job: &mut Job, encoding: &mut Encoding) {
        if self.needs_buffer(job, &encoding.parts) {
            let picture = encoding.picture;
            job.tiles.begun = self.buffers.take().map(|buffer| Begun { picture, parts: 0, buffer });
        }
        encoding.hidden_buffer = job.tiles.begun.map(|begun| begun.buffer);
    }

    /// Records the progress of an encoder step that is done, and returns whether it finished its
    /// tile. A finished tile goes to the cache, and to every running read that has the same one.
    pub(crate) fn advance(&mut self, view: &mut View, id: RequestId, encoding: &Encoding) -> bool {
        let encoder = self.encoder.as_ref().expect("only a back end with an encoder encodes");
        let (is_done, capacity) = (encoding.parts.end == encoder.whole().end, encoder.cached_tiles);
        let job = &mut view.jobs[id];
        let (before, key) = (job.unencoded, job.tiles.of(encoding.picture).key);
        if is_done {
            self.abandon(job);
            if self.look_up(key).is_none() {
                self.cache.push_back((key, encoding.rows.clone()));
                self.cache.drain(..self.cache.len().saturating_sub(capacity as usize));
            }
            for reader in view.jobs.reading.ids().collect::<Vec<_>>() {
                view.jobs[reader].tiles.fill(|its| (its == key).then(|| encoding.rows.clone()));
                self.update_unencoded(&mut view.jobs[reader]);
            }
        } else {
            job.tiles.begun.iter_mut().for_each(|begun| begun.parts = encoding.parts.end);
            self.update_unencoded(job);
        }
        let job = &mut view.jobs[id];
        job.tiles.done += before - job.unencoded;
        is_done
    }

    /// Frees the hidden buffer of any tile that a request has begun.
    pub(crate) fn abandon(&mut self, job: &mut Job) {
        if let Some(begun) = job.tiles.begun.take() {
            self.buffers.put(begun.buffer);
        }
    }

    fn needs_buffer(&self, job: &Job, parts: &Range<u32>) -> bool {
        job.tiles.begun.is_none() && self.encoder.as_ref().is_some_and(|it| *parts != it.whole())
    }

    /// Finds a tile in the cache, and marks it as the most recently used.
    fn look_up(&mut self, key: Key) -> Option<TileRows> {
        let tile = self.cache.remove(self.cache.iter().rposition(|tile| tile.0 == key)?)?;
        self.cache.push_back(tile.clone());
        Some(tile.1)
    }
}
