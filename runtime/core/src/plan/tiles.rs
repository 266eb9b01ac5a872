//! Which of a request's tiles are still to be encoded, and the cache of those that have been.

use std::collections::VecDeque;
use std::ops::Range;

use super::prefix::Key;
use crate::Tokens;
use crate::encoder::TileRows;

/// A picture of a request that the encoder takes.
#[derive(Clone, Debug)]
pub(crate) struct Tile {
    /// Its place among the request's pictures.
    pub(crate) picture: usize,
    pub(crate) positions: Range<Tokens>,
    pub(crate) key: Key,
    /// Its rows, once it has been encoded. They outlast a preemption.
    pub(crate) rows: Option<TileRows>,
}

/// A request's tiles, in order of position.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tiles {
    pub(crate) all: Vec<Tile>,
    pub(crate) begun: Option<Begun>,
    /// The work that this try at reading the request has had encoded, in tokens of text.
    pub(crate) done: Tokens,
}

/// A tile that rests in one of the encoder's carries.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Begun {
    pub(crate) picture: usize,
    /// How many of its parts have reached their fence.
    pub(crate) parts: u32,
    pub(crate) carry: u32,
}

impl Tiles {
    /// The tiles that a read from `position` on still needs encoded.
    pub(crate) fn lacking(&self, position: Tokens) -> impl Iterator<Item = &Tile> {
        self.from(position).iter().filter(|tile| tile.rows.is_none())
    }

    /// The rows of the tiles among `positions`, each with its place among the pictures.
    pub(crate) fn among(
        &self,
        positions: &Range<Tokens>,
    ) -> impl Iterator<Item = (usize, TileRows)> {
        let tiles = self.from(positions.start).iter();
        let tiles = tiles.take_while(|tile| tile.positions.start < positions.end);
        tiles.filter_map(|tile| Some((tile.picture, tile.rows.clone()?)))
    }

    /// The tile that is the request's `picture`.
    pub(crate) fn of(&self, picture: usize) -> &Tile {
        &self.all[self.all.partition_point(|tile| tile.picture < picture)]
    }

    /// Gives each tile without rows any that `find` has for it.
    pub(crate) fn fill(&mut self, mut find: impl FnMut(Key) -> Option<TileRows>) {
        for tile in self.all.iter_mut().filter(|tile| tile.rows.is_none()) {
            tile.rows = find(tile.key);
        }
    }

    fn from(&self, position: Tokens) -> &[Tile] {
        &self.all[self.all.partition_point(|tile| tile.positions.end <= position)..]
    }
}

/// Encoded tiles, the least recently used first.
///
/// The prefix cache alone would have a tile encoded again whenever a cached prefix ended inside it,
/// or anything before it in the prompt changed.
#[derive(Debug)]
pub(crate) struct TileCache {
    tiles: VecDeque<(Key, TileRows)>,
    capacity: usize,
}

impl TileCache {
    pub(crate) fn new(capacity: u32) -> Self {
        Self { tiles: VecDeque::new(), capacity: capacity as usize }
    }

    pub(crate) fn find(&mut self, key: Key) -> Option<TileRows> {
        let tile = self.tiles.remove(self.tiles.iter().rposition(|tile| tile.0 == key)?)?;
        self.tiles.push_back(tile.clone());
        Some(tile.1)
    }

    pub(crate) fn add(&mut self, key: Key, rows: TileRows) {
        if self.find(key).is_none() {
            self.tiles.push_back((key, rows));
            self.tiles.drain(..self.tiles.len().saturating_sub(self.capacity));
        }
    }
}
