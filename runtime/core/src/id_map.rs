//! A map from requests' ids, for the look-ups that are made for every token.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

use crate::RequestId;

/// The size of the first table.
const FEWEST_PLACES: usize = 128;

/// A map that is quickest when its ids are close together, as those of live requests mostly are.
///
/// The low bits of an id are its place in a table, so most look-ups hash nothing. An id whose place is
/// taken goes in an ordinary hash map.
#[derive(Debug)]
pub struct IdMap<V> {
    /// Empty, or of a length that is a power of two.
    places: Vec<Option<(RequestId, V)>>,
    others: FxHashMap<RequestId, V>,
    len: usize,
}

impl<V> Default for IdMap<V> {
    fn default() -> Self {
        Self { places: Vec::new(), others: FxHashMap::default(), len: 0 }
    }
}

impl<V> IdMap<V> {
    /// How many ids have a value.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no id has a value.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The ids that have a value, in no particular order.
    pub fn ids(&self) -> impl Iterator<Item = RequestId> {
        self.places.iter().flatten().map(|&(id, _)| id).chain(self.others.keys().copied())
    }

    /// The value of `id`.
    #[inline]
    pub fn get(&self, id: RequestId) -> Option<&V> {
        match self.places.get(self.place(id)) {
            Some(Some((owner, value))) if *owner == id => Some(value),
            _ => out_of_line(|| self.others.get(&id)),
        }
    }

    /// The value of `id`, to change.
    #[inline]
    pub fn get_mut(&mut self, id: RequestId) -> Option<&mut V> {
        let (place, others) = (self.place(id), &mut self.others);
        match self.places.get_mut(place) {
            Some(Some((owner, value))) if *owner == id => Some(value),
            _ => out_of_line(move || FxHashMap::get_mut(others, &id)),
        }
    }

    /// The value of `id`, which `make` gives if there is none.
    #[inline(always)]
    pub fn get_or_insert_with(&mut self, id: RequestId, make: impl FnOnce() -> V) -> &mut V {
        if self.get(id).is_none() {
            out_of_line(|| self.insert(id, make()));
        }
        &mut self[id]
    }

    /// Sets the value of `id`, and returns any that it had.
    pub fn insert(&mut self, id: RequestId, value: V) -> Option<V> {
        let earlier = self.remove(id);
        if 2 * self.len >= self.places.len() {
            let (mut places, others) = (Vec::new(), std::mem::take(&mut self.others));
            places.resize_with(FEWEST_PLACES.max(2 * self.places.len()), || None);
            let entries = std::mem::replace(&mut self.places, places).into_iter().flatten();
            entries.chain(others).for_each(|(id, value)| self.put(id, value));
        }
        self.put(id, value);
        self.len += 1;
        earlier
    }

    /// Takes out the value of `id`.
    pub fn remove(&mut self, id: RequestId) -> Option<V> {
        let place = self.place(id);
        let placed = self.places.get_mut(place)?.take_if(|(owner, _)| *owner == id);
        placed
            .map(|(_, value)| value)
            .or_else(|| self.others.remove(&id))
            .inspect(|_| self.len -= 1)
    }

    fn put(&mut self, id: RequestId, value: V) {
        let place = self.place(id);
        match &mut self.places[place] {
            free @ None => *free = Some((id, value)),
            Some(_) => _ = self.others.insert(id, value),
        }
    }

    #[inline]
    fn place(&self, id: RequestId) -> usize {
        id.0 as usize & self.places.len().wrapping_sub(1)
    }
}

impl<V> Index<RequestId> for IdMap<V> {
    type Output = V;

    #[inline]
    fn index(&self, id: RequestId) -> &V {
        self.get(id).expect("the id has a value")
    }
}

impl<V> IndexMut<RequestId> for IdMap<V> {
    #[inline]
    fn index_mut(&mut self, id: RequestId) -> &mut V {
        self.get_mut(id).expect("the id has a value")
    }
}

/// Runs the rare case of a look-up, so that the common one stays small enough to inline.
#[cold]
#[inline(never)]
fn out_of_line<T>(run: impl FnOnce() -> T) -> T {
    run()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::SplitMix;

    #[test]
    fn it_agrees_with_a_tree_when_ids_collide_and_the_table_grows() {
        let (mut map, mut tree, mut random) = (IdMap::default(), BTreeMap::new(), SplitMix(1));
        for value in 0..20_000 {
            let id = RequestId(random.bits() % 200 + random.bits() % 3 * 4096);
            match random.bits() % 3 {
                0 => assert_eq!(map.remove(id), tree.remove(&id)),
                1 => assert_eq!(map.insert(id, value), tree.insert(id, value)),
                _ => assert_eq!(
                    map.get_or_insert_with(id, || value),
                    tree.entry(id).or_insert(value)
                ),
            }
            assert_eq!((map.len(), map.get(id)), (tree.len(), tree.get(&id)));
        }
        let mut ids: Vec<_> = map.ids().collect();
        ids.sort();
        assert!(ids.into_iter().eq(tree.into_keys()));
    }
}
