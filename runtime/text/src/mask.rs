//! Prevents text that a user typed from being tokenised as control tokens, which are the special
//! tokens and role markers that give a chat its structure.
//!
//! In a rendered template, the template's own `<|end|>` looks the same as one that a user typed. So
//! before rendering, the first character of each control token spelled in a message is replaced by
//! a private-use character. The tokenizer then extracts the template's control tokens, the original
//! characters are restored, and the rest is tokenised as ordinary text. Messages that spell no
//! control token are unchanged.

use std::collections::{BTreeMap, BTreeSet};

use aho_corasick::AhoCorasick;
use tokenizers::AddedToken;

use crate::{Message, Part, Role, TextError};

/// Unicode's two private-use planes, from which the replacement characters are taken.
const STAND_INS: std::ops::RangeInclusive<char> = '\u{f0000}'..='\u{10ffff}';

/// Maps each private-use character that was put in a message, to keep its text from spelling a
/// control token, to the character that it replaced.
pub(crate) type Mask = BTreeMap<char, char>;

/// A model's control tokens: those that the template may write but a message may not.
pub(crate) struct Controls {
    tokens: Vec<AddedToken>,
    finder: AhoCorasick,
    /// Private-use characters that occur in the template or in added tokens, and so can't be used
    /// as replacements.
    reserved: BTreeSet<char>,
}

impl Controls {
    /// Collects the special tokens, and also any other added token in `<` or `[` brackets that
    /// `template` contains, because some models don't mark their role markers as special.
    pub fn new(tokenizer: &tokenizers::Tokenizer, template: &str) -> Result<Self, TextError> {
        let added = tokenizer.get_added_vocabulary().get_added_tokens_decoder().values();
        let texts = added.clone().map(|token| token.content.as_str()).chain([template]);
        let reserved = texts.flat_map(private_use).collect();
        let is_marker = |text: &str| text.starts_with(['<', '[']) && template.contains(text);
        let tokens = added.filter(|token| token.special || is_marker(&token.content));
        let tokens: Vec<_> = tokens.cloned().collect();
        let finder = AhoCorasick::new(tokens.iter().map(|token| &token.content));
        Ok(Self { finder: finder.map_err(TextError::tokenizer)?, tokens, reserved })
    }

    /// Returns copies of `messages` that spell no control token, and the [`Mask`] that undoes the
    /// replacements.
    pub fn mask(&self, messages: &[Message]) -> Result<(Vec<Message>, Mask), TextError> {
        let typed = messages.iter().flat_map(Message::texts).flat_map(private_use);
        let taken: BTreeSet<_> = typed.chain(self.reserved.iter().copied()).collect();
        let mut free = STAND_INS.filter(|stand_in| !taken.contains(stand_in));
        let mut stand_ins = BTreeMap::new();
        let mut masked = messages.to_vec();
        for Message { role, parts } in &mut masked {
            for part in parts {
                let Part::Text(text) = part else { continue };
                let starts = self.starts_in(text, *role);
                let swapped =
                    text.char_indices().map(|(at, character)| match starts.contains(&at) {
                        true => *stand_ins.entry(character).or_insert_with(|| free.next()),
                        false => Some(character),
                    });
                *text = swapped.collect::<Option<_>>().ok_or_else(|| {
                    TextError::tokenizer("the messages use up every private-use character")
                })?;
            }
        }
        let originals = stand_ins.into_iter().filter_map(|(original, new)| Some((new?, original)));
        Ok((masked, originals.collect()))
    }

    /// The offsets in `text` at which a control token starts. An incomplete one at the end counts
    /// too, because the text that the template writes next could complete it.
    fn starts_in(&self, text: &str, role: Role) -> BTreeSet<usize> {
        // Markers that aren't special tokens, such as `</think>`, are left unmasked in an
        // assistant's earlier reply, because templates search for them.
        let is_banned = |token: &AddedToken| token.special || role != Role::Assistant;
        let whole = self.finder.find_overlapping_iter(text);
        let whole = whole.filter(|found| is_banned(&self.tokens[found.pattern().as_usize()]));

        let trimmed = text.trim_end();
        let begun = self.tokens.iter().filter(|token| is_banned(token)).flat_map(|token| {
            let heads = token.content.char_indices().skip(1).map(|(cut, _)| &token.content[..cut]);
            heads.filter_map(|head| trimmed.strip_suffix(head)).map(str::len)
        });
        whole.map(|found| found.start()).chain(begun).collect()
    }
}

fn private_use(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|character| STAND_INS.contains(character))
}
