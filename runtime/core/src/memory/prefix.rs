//! The hash keys by which cached pages, encoded tiles and a conversation's pins are found.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};

use siphasher::sip128::{Hasher128, SipHasher13};

use crate::{Job, Picture, Request, Tokens};

/// How many of a prompt's last tokens its next turn needn't repeat. A chat template ends a prompt by
/// opening the answer, and some write that opening differently once the answer is history.
pub(super) const OPENING: Tokens = Tokens(8);

/// A page's key stands for its rows, every row before them, and the request's variant and
/// [`Scope`].
///
/// A key is 128 bits of a hash that is keyed with a secret, so a caller can't forge another
/// caller's page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key([u64; 2]);

impl Key {
    /// Part of the key, which is as good a hash as any of the whole.
    pub(super) fn short(&self) -> u64 {
        self.0[0]
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.iter().for_each(|&half| state.write_u64(half));
    }
}

/// Whose cached work a request may reuse. The tenant and the salt are hashed as separate fields, so
/// no salt that a caller chooses can stand in for another tenant's name.
#[derive(Debug, Hash)]
pub(crate) struct Scope<'a> {
    tenant: Option<&'a str>,
    salt: Option<&'a str>,
}

impl<'a> Scope<'a> {
    pub(crate) fn of(request: &'a Request, tenants_share: bool) -> Self {
        let tenant = request.tenant.as_deref().filter(|_| !tenants_share);
        Self { tenant, salt: request.cache_salt.as_deref() }
    }
}

/// The full pages of a finished request's prompt, by which its next turn is known without a name.
///
/// The answer is left out, because a client may send it back changed, such as without its reasoning.
/// Nearly all of the prompt is kept, so that a request which shares only a system prompt with it
/// doesn't pass for its next turn.
#[derive(Debug)]
pub(super) struct Stem {
    /// The request's [`Keyer::owner`].
    owner: Key,
    /// The index of the stem's last page, and that page's key.
    last: (usize, Key),
}

impl Stem {
    /// The stem of `job`, if it has filled a page. The stem of a short prompt is that first page.
    pub(super) fn of(job: &Job, owner: Key, page_size: Tokens) -> Option<Self> {
        let index = ((job.prompt - OPENING).get() / page_size.get()).saturating_sub(1);
        Some(Self { owner, last: (index, *job.sequence.keys.get(index)?) })
    }

    /// Whether `job`, which belongs to `owner`, begins with this stem.
    pub(super) fn begins(&self, job: &Job, owner: Key) -> bool {
        self.owner == owner && job.sequence.keys.get(self.last.0) == Some(&self.last.1)
    }
}

#[derive(derive_more::Debug)]
pub(crate) struct Keyer {
    /// A hasher that has been given the secret, and nothing else.
    #[debug(skip)]
    keyed: SipHasher13,
    tenants_share: bool,
}

impl Keyer {
    pub(crate) fn new(tenants_share: bool) -> Self {
        let random = RandomState::new();
        let keyed = SipHasher13::new_with_keys(random.hash_one(0), random.hash_one(1));
        Self { keyed, tenants_share }
    }

    /// Extends `job`'s keys to each page that lies wholly before `end`.
    pub(super) fn extend(&self, job: &mut Job, end: Tokens, page_size: Tokens) {
        let pages = job.sequence.keys.len()..end.get() / page_size.get();
        job.sequence.keys.reserve(pages.len());
        for page in pages {
            let start = Tokens::of(page * page_size.get());
            let (positions, request) = (start..start + page_size, &job.request);
            let root = || self.key(&(&request.variant, Scope::of(request, self.tenants_share)));
            let before = job.sequence.keys.last().copied().unwrap_or_else(root);

            let pictures = &request.pictures;
            let past = pictures.partition_point(|picture| picture.positions().end <= start);
            let begun = pictures[past..].iter().take_while(|picture| picture.at < positions.end);
            let pictures: Vec<_> =
                begun.map(|picture| (picture.positions(), picture.columns, picture.hash)).collect();

            // A page's key must be the same whether its ids come from the prompt, the answer or
            // both, since this turn's answer is part of the next turn's prompt.
            let key = match job.ids(&positions) {
                [ids, []] | [[], ids] => self.key(&(before, pictures, ids)),
                both => self.key(&(before, pictures, both.concat())),
            };
            job.sequence.keys.push(key);
        }
    }

    /// The key of a tile's rows. It covers the tile's shape, but not its position in the prompt.
    pub(crate) fn tile(&self, request: &Request, picture: &Picture) -> Key {
        let content = (picture.rows, picture.columns, picture.hash);
        self.key(&(&request.variant, Scope::of(request, self.tenants_share), content))
    }

    /// The key of a request's conversation. It covers the tenant even where tenants share pages, so
    /// that one tenant can't release the pages that are retained for another.
    pub(super) fn conversation(&self, request: &Request) -> Option<Key> {
        let name = request.conversation.as_ref()?;
        Some(self.key(&(Scope::of(request, false), name)))
    }

    /// Stands for a request's tenant and salt. Like a conversation's key, it covers the
    /// tenant even where tenants share pages.
    pub(super) fn owner(&self, request: &Request) -> Key {
        self.key(&Scope::of(request, false))
    }

    fn key(&self, content: &impl Hash) -> Key {
        let mut hasher = self.keyed;
        content.hash(&mut hasher);
        let hash = hasher.finish128();
        Key([hash.h1, hash.h2])
    }
}
