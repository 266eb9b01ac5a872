//! Who holds each KV page, and which pages the prefix cache keeps.

use hashbrown::HashTable;
use lru_slab::LruSlab;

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
    /// The pages that have a key, found by that key. The keys themselves are only in `entries`, so
    /// that the table is small enough for the processor's cache.
    published: HashTable<PageId>,
    /// The cached pages, in the order that they were last used.
    cached: LruSlab<PageId>,
    pinned: Pages,
    spare: Pages,
}

#[derive(Clone, Debug, Default)]
struct Entry {
    holders: u32,
    pins: u32,
    key: Option<Key>,
    /// Where the page is in `Ledger::cached`, while it is cached.
    place: u32,
}

impl Ledger {
    pub(super) fn new(pages: Pages) -> Self {
        let (entries, published, cached, pinned, spare) = Default::default();
        Self { entries, free: FreeList::below(pages.0), published, cached, pinned, spare }
    }

    pub(super) fn free(&self) -> Pages {
        Pages(self.free.left())
    }

    pub(super) fn cached(&self) -> Pages {
        Pages(self.cached.len())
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
        let has_key = |page: &PageId| self.entries[page.0 as usize].key == Some(*key);
        self.published.find(key.short(), has_key).copied()
    }

    /// Allocates a page to write: a free one, or else the cached one that has gone unused the
    /// longest. Also returns the key that the prefix cache has thereby lost, if any.
    pub(super) fn take(&mut self) -> Option<(PageId, Option<Key>)> {
        let oldest = || Some(self.cached.remove(self.cached.lru()?));
        let page = self.free.take().map(PageId).or_else(oldest)?;
        let index = page.0 as usize;
        self.entries.resize(self.entries.len().max(index + 1), Entry::default());
        self.entries[index].holders = 1;
        Some((page, self.unpublish(page)))
    }

    /// Takes a page out of the prefix cache, and returns the key that it had there, if any.
    fn unpublish(&mut self, page: PageId) -> Option<Key> {
        let key = self.entries[page.0 as usize].key.take()?;
        self.published.find_entry(key.short(), |&it| it == page).ok()?.remove();
        Some(key)
    }

    /// Adds one to the reference count (`holders`) of each of `pages`, which must already be in use
    /// or in the prefix cache.
    pub(super) fn share(&mut self, pages: &[PageId]) {
        for page in pages {
            let entry = &mut self.entries[page.0 as usize];
            match entry {
                Entry { holders: 0, pins: 0, place, .. } => _ = self.cached.remove(*place),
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
        if self.find(&key).is_none() {
            self.entries[page.0 as usize].key = Some(key);
            let hash = |page: &PageId| self.entries[page.0 as usize].key.map_or(0, |it| it.short());
            self.published.insert_unique(key.short(), page, hash);
        }
    }

    /// Like `publish`, but if the other page with the same content is only cached, frees that one.
    pub(super) fn republish(&mut self, page: PageId, key: Key) {
        if let Some(other) = self.find(&key)
            && let Entry { holders: 0, pins: 0, place, .. } = self.entries[other.0 as usize]
        {
            self.cached.remove(place);
            self.unpublish(other);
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
                Entry { holders: 0, place, .. } => *place = self.cached.insert(page),
                _ => {}
            }
        }
    }
}
