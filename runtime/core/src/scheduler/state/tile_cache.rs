//! The cache of encoded tiles. With the prefix cache alone, a tile would be encoded again whenever
//! a cached prefix ended inside it, or anything before it changed.

use std::collections::VecDeque;

use crate::encoder::TileRows;
use crate::memory::Key;
use crate::{Encoder, Rows};

/// Encoded tiles, within a limit on their number and one on their rows.
#[derive(Debug, Default)]
pub(super) struct TileCache {
    /// The least recently used tile comes first.
    tiles: VecDeque<(Key, Rows, TileRows)>,
    most_tiles: usize,
    most_rows: Rows,
    /// How many more rows fit.
    room: Rows,
}

impl TileCache {
    pub(super) fn new(encoder: &Encoder) -> Self {
        let (most_tiles, most_rows) = (encoder.cached_tiles as usize, encoder.cached_rows);
        Self { tiles: VecDeque::new(), most_tiles, most_rows, room: most_rows }
    }

    /// Finds a tile, and marks it as the most recently used.
    pub(super) fn look_up(&mut self, key: Key) -> Option<TileRows> {
        let tile = self.tiles.remove(self.tiles.iter().rposition(|tile| tile.0 == key)?)?;
        self.tiles.push_back(tile.clone());
        Some(tile.2)
    }

    /// Adds a tile of `rows` rows. One that could never fit is left out, and evicts nothing.
    pub(super) fn insert(&mut self, key: Key, rows: Rows, encoded: &TileRows) {
        if self.most_tiles == 0 || rows > self.most_rows || self.look_up(key).is_some() {
            return;
        }
        while (self.tiles.len() == self.most_tiles || self.room < rows)
            && let Some((_, evicted, _)) = self.tiles.pop_front()
        {
            self.room += evicted;
        }
        self.room -= rows;
        self.tiles.push_back((key, rows, encoded.clone()));
    }
}
