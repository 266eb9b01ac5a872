//! Caches the tiles of recent pictures, because each turn of a conversation sends its pictures
//! again.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::settings::Detail;
use crate::{PictureFile, Tile};

type Entry = ((blake3::Hash, Detail), Arc<[Tile]>);

/// An LRU cache of tiles, keyed by a hash of the file's bytes and its cache scope, and by its
/// level of detail.
#[derive(derive_more::Debug)]
#[debug("Cache({} bytes)", bytes(&entries.lock()))]
pub(crate) struct Cache {
    /// The entries, with the least recently used first. They are megabytes each, so there are few
    /// enough for a linear search.
    entries: Mutex<VecDeque<Entry>>,
    most_bytes: usize,
}

impl Cache {
    const MOST_ENTRIES: usize = 1024;

    pub fn new(most_bytes: usize) -> Self {
        Self { entries: Mutex::default(), most_bytes }
    }

    /// Returns the cached tiles of `file`, or calls `make` and caches its result. No lock is held
    /// while `make` runs.
    pub fn get_or_make<E>(
        &self,
        file: &PictureFile,
        detail: Detail,
        make: impl FnOnce() -> Result<Arc<[Tile]>, E>,
    ) -> Result<Arc<[Tile]>, E> {
        let key = (blake3::keyed_hash(&file.cache_scope, &file.bytes), detail);
        let found = self.entries.lock().iter().find(|entry| entry.0 == key).cloned();
        let tiles = found.map_or_else(make, |(_, tiles)| Ok(tiles))?;

        let mut entries = self.entries.lock();
        entries.retain(|entry| entry.0 != key);
        entries.push_back((key, tiles.clone()));
        while entries.len() > Self::MOST_ENTRIES || bytes(&entries) > self.most_bytes {
            entries.pop_front();
        }
        Ok(tiles)
    }
}

fn bytes(entries: &VecDeque<Entry>) -> usize {
    entries.iter().flat_map(|(_, tiles)| tiles.iter()).map(|tile| tile.pixels.len()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_most_recently_used_that_fit_and_only_for_their_salt_or_clones() {
        let cache = Cache::new(25);
        let is_hit = |file: PictureFile| {
            let mut is_hit = true;
            let made = cache.get_or_make(&file, Detail { is_low: false, most_rows: 1 }, || {
                is_hit = false;
                Ok::<_, ()>([Tile { pixels: [0; 10].into(), hash: [0; 32] }].into())
            });
            made.is_ok() && is_hit
        };
        let file = |byte| PictureFile::new("", [byte]);
        let hits = [1, 2, 1, 3, 1, 2].map(|byte| is_hit(file(byte).cached("a")));
        assert_eq!(hits, [false, false, true, false, true, false]);
        assert!(!is_hit(file(2).cached("b")));
        let own = file(2);
        assert_eq!([own.clone(), own, file(2)].map(is_hit), [false, true, false]);
    }
}
