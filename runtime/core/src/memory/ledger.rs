//! Who holds each KV page, and which pages the prefix cache keeps.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::prefix::Key;
use crate::free_list::FreeList;
use crate::{PageId, Pages};

/// The state of every KV page: free, held by requests or pins, or cached. A cached page has no
/// holder, but can still be found by its prefix cache key until it is taken for something else.
///
/// A pinned page is never taken. If it has no holder it is *spare*: only soft pins keep it, and it
/// becomes a cached page when they are dropped.
#[derive(Debug)]
pub(super) struct Ledger {
    entries: Vec<Entry>,
    free: FreeList,
    /// A key is already a hash with a secret, so the map can use a quick hasher.
    published: FxHashMap<Key, PageId>,
    /// The cached pages, least recently used first.
    cached: BTreeMap<u64, PageId>,
    releases: u64,
    pinned: Pages,
    spare: Pages,
}

#[derive(Clone, Debug, Default)]
struct Entry {
    holders: u32,
    pins: u32,
    key: Option<Key>,
    /// The value of `Ledger::releases` when the page lost its last holder. While the page is
    /// cached, this locates it in `Ledger::cached`.
    released: u64,
}

impl Ledger {
    pub(super) fn new(pages: Pages) -> Self {
        let (entries, published, cached, releases, pinned, spare) = Default::default();
        Self { entries, free: FreeList::below(pages.0), published, cached, releases, pinned, spare }
    }

    pub(super) fn free(&self) -> Pages {
        Pages(self.free.left())
    }

    pub(super) fn cached(&self) -> Pages {
        Pages::of(self.cached.len())
    }

    /// How many pages have at least one pin.
    pub(super) fn pinned(&self) -> Pages {
        self.pinned
    }

    /// How many pinned pages have no holder.
    pub(super) fn spare(&self) -> Pages {
        self.spare
    }

    pub(super) fn holders(&self, page: PageId) -> u32 {
        self.entries[page.0 as usize].holders
    }

    pub(super) fn find(&self, key: &Key) -> Option<PageId> {
        self.published.get(key).copied()
    }

    /// Allocates a page to write: a free one, or else the cached one that has gone unused the
    /// longest. Also returns the key that the prefix cache has thereby lost, if any.
    pub(super) fn take(&mut self) -> Option<(PageId, Option<Key>)> {
        let page = self.free.take().map(PageId).or_else(|| Some(self.cached.pop_first()?.1))?;
        let index = page.0 as usize;
        self.entries.resize(self.entries.len().max(index + 1), Entry::default());
        let entry = &mut self.entries[index];
        let evicted = entry.key.take().inspect(|key| _ = self.published.remove(key));
        entry.holders = 1;
        Some((page, evicted))
    }

    /// Adds one to the reference count (`holders`) of each of `pages`, which must already be in use
    /// or in the prefix cache.
    pub(super) fn share(&mut self, pages: &[PageId]) {
        for page in pages {
            let entry = &mut self.entries[page.0 as usize];
            match entry {
                Entry { holders: 0, pins: 0, released, .. } => _ = self.cached.remove(released),
                Entry { holders: 0, .. } => self.spare -= Pages(1),
                _ => {}
            }
            entry.holders += 1;
        }
    }

    /// Adds a pin to each of `pages`, which the caller must be a holder of.
    pub(super) fn pin(&mut self, pages: &[PageId]) {
        for page in pages {
            let entry = &mut self.entries[page.0 as usize];
            self.pinned += Pages((entry.pins == 0).into());
            entry.pins += 1;
        }
    }

    /// Removes a pin from each of `pages`, which the caller must be a holder of.
    pub(super) fn unpin(&mut self, pages: &[PageId]) {
        for page in pages {
            let entry = &mut self.entries[page.0 as usize];
            entry.pins -= 1;
            self.pinned -= Pages((entry.pins == 0).into());
        }
    }

    /// Makes a full page findable by `key`, unless another page with the same content already is.
    pub(super) fn publish(&mut self, page: PageId, key: Key) {
        if *self.published.entry(key).or_insert(page) == page {
            self.entries[page.0 as usize].key = Some(key);
        }
    }

    /// Like `publish`, but if the other page with the same content is only cached, frees that one.
    pub(super) fn republish(&mut self, page: PageId, key: Key) {
        if let Some(other) = self.find(&key)
            && let entry @ Entry { holders: 0, pins: 0, .. } = &mut self.entries[other.0 as usize]
        {
            entry.key = None;
            self.cached.remove(&entry.released);
            self.published.remove(&key);
            self.free.put(other.0);
        }
        self.publish(page, key);
    }

    /// Removes one holder from each of a sequence's pages. The last page is released first, so that
    /// the cache evicts the end of a prefix before its start, without which the rest can't be
    /// found.
    pub(super) fn release(&mut self, pages: &[PageId]) {
        for &page in pages.iter().rev() {
            let entry = &mut self.entries[page.0 as usize];
            entry.holders -= 1;
            match entry {
                Entry { holders: 0, pins: 1.., .. } => self.spare += Pages(1),
                Entry { holders: 0, key: None, .. } => self.free.put(page.0),
                Entry { holders: 0, released, .. } => {
                    self.releases += 1;
                    *released = self.releases;
                    self.cached.insert(self.releases, page);
                }
                _ => {}
            }
        }
    }
}
