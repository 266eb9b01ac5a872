//! A tokenizer's tokens, in the form that llguidance searches for each mask.

use std::collections::HashMap;
use std::sync::Arc;

use laneway_core::TokenId;
use llguidance::api::{GrammarInit, TopLevelGrammar};
use llguidance::toktrie::{TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Logger, ParserFactory, TokenParser};

use super::checks;

/// How many bytes of a forced text go through the tokenizer. Only the first token is used, and the
/// text is tokenised again at every step, so a long one would take quadratic time.
const LOOKAHEAD: usize = 256;

/// What grammars need of a tokenizer. It is built when the tokenizer's first grammar is compiled.
pub(crate) struct Vocabulary(ParserFactory);

impl Vocabulary {
    pub fn new(
        tokenizer: Arc<tokenizers::Tokenizer>,
        token_bytes: &HashMap<TokenId, Box<[u8]>>,
    ) -> Result<Self, String> {
        // llguidance needs an end token. It gets one past the last real id, because each request
        // has its own stop tokens, which the matcher adds to the mask.
        let end = token_bytes.keys().max().map_or(0, |last| last + 1);
        let mut spellings = vec![Vec::new(); end as usize + 1];
        // Special tokens keep an empty spelling, so that no pattern can match them and only a
        // grammar that names their id allows them. So does a token with the byte that llguidance
        // reserves for them, which never occurs in UTF-8.
        for (&id, bytes) in token_bytes {
            if !bytes.contains(&TokTrie::SPECIAL_TOKEN_MARKER) {
                spellings[id as usize] = bytes.to_vec();
            }
        }
        let trie = TokTrie::from(&TokRxInfo::new(end + 1, end), &spellings);
        let tokens: TokEnv = Arc::new(Tokens { trie, tokenizer });
        let factory = ParserFactory::new_simple(&tokens).map_err(checks::cause)?;
        Ok(Self(factory))
    }

    /// Compiles `lark`, which was made from grammars whose sizes add up to `size`.
    pub(super) fn parser(&self, lark: String, size: usize) -> Result<TokenParser, String> {
        let grammar = GrammarInit::Serialized(TopLevelGrammar::from_lark(lark));
        let (silent, limits) = (Logger::new(0, 0), checks::limits(size));
        let parser =
            self.0.create_parser_from_init_ext(grammar, silent, Default::default(), limits);
        parser.map_err(checks::cause)
    }
}

/// Where a grammar leaves only one text, such as a property's name, llguidance forces the tokens
/// that the tokenizer would give it. The model has seen those in training, and the prefix cache
/// finds them when the next turn tokenises the answer.
struct Tokens {
    trie: TokTrie,
    tokenizer: Arc<tokenizers::Tokenizer>,
}

impl Tokens {
    /// The tokens of `text` in the middle of a longer text, if they spell exactly that.
    fn in_running_text(&self, text: &str) -> Option<Vec<TokenId>> {
        // SentencePiece puts a space before a text. The second try gives that space to a control
        // character, which merges with nothing, and then drops the tokens of both.
        ["", "\u{2}"].into_iter().find_map(|before| {
            let encoding = self.tokenizer.encode_fast(format!("{before}{text}"), false).ok()?;
            let (ids, mut rest) = (encoding.get_ids(), text.as_bytes());
            let mut first = ids.len();
            while !rest.is_empty() {
                first = first.checked_sub(1)?;
                let spelling = Some(self.trie.token(ids[first])).filter(|it| !it.is_empty())?;
                rest = rest.strip_suffix(spelling)?;
            }
            (first == 0 || !before.is_empty()).then(|| ids[first..].to_vec())
        })
    }
}

impl TokenizerEnv for Tokens {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<TokenId> {
        let greedy = |bytes: &[u8]| self.trie.greedy_tokenize(bytes);
        let (near, far) = bytes.split_at(bytes.len().min(LOOKAHEAD));
        // The tokenizer's own tokens are of no use if it normalises the text, or if the text spells
        // a special token.
        let tokens =
            |text: &str| self.in_running_text(text).unwrap_or_else(|| greedy(text.as_bytes()));
        [self.trie.tokenize_with_greedy_fallback(near, tokens), greedy(far)].concat()
    }
}
