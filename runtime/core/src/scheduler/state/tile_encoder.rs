//! The state of the picture encoder: which of each request's tiles still need encoding, which are
//! half encoded, and the cache of those that are done.

use std::ops::Range;

use super::tile_cache::TileCache;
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
    /// The cost of all of the tile's parts.
    cost: u64,
    /// The tile's rows, once it has been encoded. They outlast a preemption.
    rows: Option<TileRows>,
}

/// A half-encoded tile, whose hidden states are in some of the encoder's hidden buffers.
#[derive(Clone, Debug)]
pub(crate) struct Begun {
    pub(crate) picture: usize,
    /// How many of the tile's parts are done.
    pub(crate) parts: u32,
    /// The cost of the other parts.
    pub(crate) cost_left: u64,
    buffers: Vec<u32>,
}

/// A request's tiles, in order of position. Only [`TileEncoder`] can change them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tiles {
    all: Vec<Tile>,
    begun: Option<Begun>,
    done: Tokens,
}

impl Tiles {
    pub(crate) fn begun(&self) -> Option<&Begun> {
        self.begun.as_ref()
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
    cache: TileCache,
}

impl TileEncoder {
    pub(crate) fn new(capabilities: &Capabilities, tenants_share: bool) -> Self {
        let (encoder, layers) = (capabilities.encoder.clone(), capabilities.layers());
        let buffers = FreeList::below(encoder.as_ref().map_or(0, |encoder| encoder.hidden_buffers));
        let cache = encoder.as_ref().map(TileCache::new).unwrap_or_default();
        Self { encoder, layers, keyer: Keyer::new(tenants_share), buffers, cache }
    }

    /// Lists the tiles of a request that has just arrived.
    pub(crate) fn list(&mut self, job: &mut Job) {
        let Some(encoder) = &self.encoder else { return };
        for (index, picture) in job.request.pictures.iter().enumerate() {
            if encoder.takes(picture) {
                let (positions, key) =
                    (picture.positions(), self.keyer.tile(&job.request, picture));
                let work = encoder.work(picture.rows);
                let cost = work.cost(work.whole());
                job.tiles.all.push(Tile { picture: index, positions, key, cost, rows: None });
            }
        }
        self.find_cached(job);
    }

    /// Gives a request the rows of any of its tiles that are in the cache.
    pub(crate) fn find_cached(&mut self, job: &mut Job) {
        job.tiles.fill(|key| self.cache.look_up(key));
        self.update_unencoded(job);
    }

    /// Brings [`Job::unencoded`] up to date.
    pub(crate) fn update_unencoded(&self, job: &mut Job) {
        let begun = job.tiles.begun();
        let is_fresh = |tile: &&Tile| begun.is_none_or(|it| it.picture != tile.picture);
        let fresh = job.tiles.lacking(job.cached).filter(is_fresh).map(|tile| tile.cost);
        let cost = fresh.fold(begun.map_or(0, |it| it.cost_left), u64::saturating_add);
        job.unencoded = cost.div_ceil(self.layers.into()).try_into().map_or(Tokens::MAX, Tokens);
        if job.attempt == Attempt::Unstarted {
            job.tiles.done = Tokens::ZERO;
        }
    }

    /// Whether `job` needs more hidden buffers for `encoding` than are free.
    pub(crate) fn lacks_buffers(&self, job: &Job, encoding: &Encoding) -> bool {
        self.buffers_to_take(job, encoding) > self.buffers.left()
    }

    /// Gives an encoder step that is being launched its hidden buffers, if it needs any.
    pub(crate) fn begin(&mut self, job: &mut Job, encoding: &mut Encoding) {
        let wanted = 0..self.buffers_to_take(job, encoding);
        if !wanted.is_empty() {
            let (picture, cost_left) = (encoding.picture, job.tiles.of(encoding.picture).cost);
            let buffers = wanted.filter_map(|_| self.buffers.take()).collect();
            job.tiles.begun = Some(Begun { picture, parts: 0, cost_left, buffers });
        }
        encoding.hidden_buffers = job.tiles.begun().map_or(Vec::new(), |it| it.buffers.clone());
    }

    /// Records the progress of an encoder step that is done, and returns whether it finished its
    /// tile. A finished tile goes to the cache, and to every running read that has the same one.
    pub(crate) fn advance(&mut self, view: &mut View, id: RequestId, encoding: &Encoding) -> bool {
        let encoder = self.encoder.as_ref().expect("only a back end with an encoder encodes");
        let work = encoder.work(encoding.rows);
        let rest = encoding.parts.end..work.whole().end;
        let (is_done, cost_left) = (rest.is_empty(), work.cost(rest));
        let job = &mut view.jobs[id];
        let (before, key) = (job.unencoded, job.tiles.of(encoding.picture).key);
        if is_done {
            self.abandon(job);
            self.cache.insert(key, encoding.rows, &encoding.encoded);
            for reader in view.jobs.reading.ids().collect::<Vec<_>>() {
                view.jobs[reader].tiles.fill(|its| (its == key).then(|| encoding.encoded.clone()));
                self.update_unencoded(&mut view.jobs[reader]);
            }
        } else {
            if let Some(begun) = &mut job.tiles.begun {
                (begun.parts, begun.cost_left) = (encoding.parts.end, cost_left);
            }
            self.update_unencoded(job);
        }
        let job = &mut view.jobs[id];
        job.tiles.done += before - job.unencoded;
        is_done
    }

    /// Frees the hidden buffers of any tile that a request has begun.
    pub(crate) fn abandon(&mut self, job: &mut Job) {
        if let Some(begun) = job.tiles.begun.take() {
            begun.buffers.into_iter().rev().for_each(|buffer| self.buffers.put(buffer));
        }
    }

    /// How many hidden buffers `job` must be given before `encoding` can run.
    fn buffers_to_take(&self, job: &Job, encoding: &Encoding) -> u32 {
        let encoder = self.encoder.as_ref().filter(|_| job.tiles.begun.is_none());
        encoder.map_or(0, |it| it.work(encoding.rows).hidden_buffers(&encoding.parts))
    }
}
