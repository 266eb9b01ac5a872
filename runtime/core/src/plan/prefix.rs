//! The keys under which the prefix cache finds pages and tiles.

use std::hash::{BuildHasher, Hash, RandomState};

use crate::{Job, Picture, Request, Tokens};

/// Stands for a page's rows, every row before them, and the request's variant and salt.
///
/// It is 128 bits of a hash whose own key is secret, so a caller can't forge another's page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key([u64; 2]);

#[derive(Debug, Default)]
pub(crate) struct Keyer([RandomState; 2]);

impl Keyer {
    /// Extends `job`'s keys to each page that lies wholly before `end`.
    pub(crate) fn extend(&self, job: &mut Job, end: Tokens, page_size: Tokens) {
        for page in job.keys.len()..end.get() / page_size.get() {
            let start = Tokens::of(page * page_size.get());
            let (positions, request) = (start..start + page_size, &job.request);
            let root = || self.key(&(&request.variant, &request.cache_salt));
            let before = job.keys.last().copied().unwrap_or_else(root);

            let pictures = &request.pictures;
            let past = pictures.partition_point(|picture| picture.positions().end <= start);
            let begun = pictures[past..].iter().take_while(|picture| picture.at < positions.end);
            let pictures: Vec<_> =
                begun.map(|picture| (picture.positions(), picture.hash)).collect();

            // Where a prompt ends must not matter: this turn's answer is the next turn's prompt.
            let key = match job.ids(&positions) {
                [ids, []] | [[], ids] => self.key(&(before, pictures, ids)),
                both => self.key(&(before, pictures, both.concat())),
            };
            job.keys.push(key);
        }
    }

    /// The key of a tile's rows, which don't depend on where it stands.
    pub(crate) fn tile(&self, request: &Request, picture: &Picture) -> Key {
        self.key(&(&request.variant, &request.cache_salt, picture.hash))
    }

    fn key(&self, content: &impl Hash) -> Key {
        Key(self.0.each_ref().map(|state| state.hash_one(content)))
    }
}
