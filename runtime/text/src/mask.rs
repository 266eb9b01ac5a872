//! Prevents text that a user typed from being tokenised as control tokens, which are the special
//! tokens and role markers that give a chat its structure.
//!
//! In a rendered template, the template's own `<|end|>` looks the same as one that a user typed. So
//! before rendering, the first character of each control token spelled in a chat is replaced by
//! a private-use character. The tokenizer then extracts the template's control tokens, the original
//! characters are restored, and the rest is tokenised as ordinary text. Texts that spell no
//! control token are unchanged.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use aho_corasick::AhoCorasick;
use serde_json::Value;
use tokenizers::AddedToken;

use crate::TextError;
use crate::rewrites::Rewrites;

/// Unicode's two private-use planes, from which the replacement characters are taken.
pub(crate) const STAND_INS: std::ops::RangeInclusive<char> = '\u{f0000}'..='\u{10ffff}';

/// Maps each private-use character that was put in a chat, to keep its text from spelling a
/// control token, to the character that it replaced.
pub(crate) type Mask = BTreeMap<char, char>;

/// A model's control tokens: those that the template may write but a message may not.
pub(crate) struct Controls {
    tokens: Vec<AddedToken>,
    finder: AhoCorasick,
    /// Every incomplete beginning of a control token, and whether a special token begins so.
    heads: HashMap<String, bool>,
    /// Private-use characters that occur in the template or in added tokens, and so can't be used
    /// as replacements.
    reserved: BTreeSet<char>,
    rewrites: Rewrites,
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
        let mut heads = HashMap::new();
        for AddedToken { content, special, .. } in &tokens {
            for (cut, _) in content.char_indices().skip(1) {
                *heads.entry(content[..cut].to_owned()).or_default() |= special;
            }
        }
        let finder = AhoCorasick::new(tokens.iter().map(|token| &token.content));
        let (finder, rewrites) = (finder.map_err(TextError::tokenizer)?, Rewrites::of(template));
        Ok(Self { finder, tokens, heads, reserved, rewrites })
    }

    /// Starts to mask a chat, which has these `texts`.
    pub fn masker<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> Masker<'_> {
        let typed = texts.into_iter().flat_map(private_use);
        let taken = typed.chain(self.reserved.iter().copied()).collect();
        Masker { controls: self, taken, stand_ins: BTreeMap::new() }
    }

    /// The offsets in `text` at which a control token starts. An incomplete one at the end counts
    /// too, because the text that the template writes next could complete it.
    fn starts_in(&self, text: &str, only_special: bool) -> BTreeSet<usize> {
        let is_banned = |is_special: bool| is_special || !only_special;
        let whole = self.finder.find_overlapping_iter(text);
        let whole = whole.filter(|it| is_banned(self.tokens[it.pattern().as_usize()].special));

        let trimmed = text.trim_end();
        let tail = trimmed.char_indices().rev().take(self.finder.max_pattern_len());
        let is_head = |&at: &usize| self.heads.get(&trimmed[at..]).copied().is_some_and(is_banned);
        whole.map(|found| found.start()).chain(tail.map(|(at, _)| at).filter(is_head)).collect()
    }

    /// Whether `text` spells a control token when it is written as an XML tag. Qwen3-Coder's
    /// template writes a schema's keys that way.
    fn is_tag(&self, text: &str) -> bool {
        let start = &text[..text.floor_char_boundary(self.finder.max_pattern_len())];
        let begins_token =
            |tag: String| self.finder.find_overlapping_iter(&tag).any(|found| found.start() == 0);
        !text.is_empty()
            && [format!("<{start}>"), format!("</{start}>")].into_iter().any(begins_token)
    }
}

/// Masks the texts of one chat.
pub(crate) struct Masker<'a> {
    controls: &'a Controls,
    /// The private-use characters that already mean something.
    taken: BTreeSet<char>,
    /// Each replaced character's replacement.
    stand_ins: BTreeMap<char, char>,
}

impl Masker<'_> {
    /// A copy of `text` that spells no control token.
    pub fn text(&mut self, text: &str) -> Result<String, TextError> {
        self.hide(text, false)
    }

    /// Like [`text`](Self::text), for an assistant's earlier reply. Markers that aren't special
    /// tokens, such as `</think>`, are left as they are, because templates search for them there.
    pub fn reply(&mut self, text: &str) -> Result<String, TextError> {
        self.hide(text, true)
    }

    /// A copy of `value` whose keys and strings spell no control token.
    pub fn json(&mut self, value: &Value) -> Result<Value, TextError> {
        match value {
            Value::String(text) => self.json_string(text).map(Value::String),
            Value::Array(items) => items.iter().map(|item| self.json(item)).collect(),
            Value::Object(members) => members
                .iter()
                .map(|(key, it)| Ok((self.json_string(key)?, self.json(it)?)))
                .collect(),
            other => Ok(other.clone()),
        }
    }

    /// Takes a private-use character that nothing else in the prompt has.
    pub fn unused_character(&mut self) -> Result<char, TextError> {
        let free = STAND_INS.into_iter().find(|character| !self.taken.contains(character));
        let used_up = || TextError::tokenizer("the messages use up every private-use character");
        free.ok_or_else(used_up).inspect(|&free| _ = self.taken.insert(free))
    }

    /// The [`Mask`] that undoes the replacements.
    pub fn finish(self) -> Mask {
        self.stand_ins.into_iter().map(|(original, new)| (new, original)).collect()
    }

    /// Masks the control tokens in `text`. If the template's own replacements would still make one,
    /// it masks every character with which one can start.
    fn hide(&mut self, text: &str, only_special: bool) -> Result<String, TextError> {
        let controls = self.controls;
        let masked = self.replace(text, &controls.starts_in(text, only_special))?;
        if !controls.rewrites.any(&masked, |it| !controls.starts_in(it, only_special).is_empty()) {
            return Ok(masked);
        }
        let firsts: BTreeSet<_> =
            controls.tokens.iter().filter_map(|token| token.content.chars().next()).collect();
        let starts = text.char_indices().filter(|(_, it)| firsts.contains(it));
        self.replace(text, &starts.map(|(at, _)| at).collect())
    }

    fn json_string(&mut self, text: &str) -> Result<String, TextError> {
        let (controls, masked) = (self.controls, self.text(text)?);
        match controls.is_tag(&masked) || controls.rewrites.any(&masked, |it| controls.is_tag(it)) {
            true => self.replace(&masked, &[0].into()),
            false => Ok(masked),
        }
    }

    fn replace(&mut self, text: &str, starts: &BTreeSet<usize>) -> Result<String, TextError> {
        let swapped = text.char_indices().map(|(at, character)| match starts.contains(&at) {
            true => self.stand_in(character),
            false => Ok(character),
        });
        swapped.collect()
    }

    fn stand_in(&mut self, character: char) -> Result<char, TextError> {
        if let Some(&known) = self.stand_ins.get(&character) {
            return Ok(known);
        }
        self.unused_character().inspect(|&new| _ = self.stand_ins.insert(character, new))
    }
}

fn private_use(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|character| STAND_INS.contains(character))
}
