//! Turns text and chats into token ids, and ids back into text.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use laneway_core::TokenId;
use laneway_pictures::Preprocessor;
use tokenizers::{Model, OffsetType, PreTokenizer};

use crate::folder::{self, Folder};
use crate::frame::{ChatStart, Frame};
use crate::mask::{Controls, Mask};
use crate::pictures::Pictures;
use crate::spellings::Spellings;
use crate::template::Template;
use crate::turn::{self, Opening};
use crate::{Message, TextError};

/// A model's tokenizer, chat template and picture preprocessor. Clones share them.
///
/// Encoding computes on the calling thread, for a time that grows with the text.
#[derive(Clone)]
pub struct Tokenizer(
    Arc<Parts>,
    /// What [`add_special_tokens`](Self::add_special_tokens) has set.
    Option<bool>,
);

struct Parts {
    splitter: tokenizers::Tokenizer,
    spellings: Spellings,
    controls: Controls,
    frame: Frame,
    /// A model whose template is absent or of no use can still continue plain text.
    template: Result<Template, TextError>,
    /// What the next turn's prompt puts before a reply. Finding it takes all the other parts.
    separator: OnceLock<Vec<u8>>,
    preprocessor: Result<Preprocessor, TextError>,
    end: Option<TokenId>,
}

impl Tokenizer {
    /// The files that [`from_folder`](Self::from_folder) reads. Only the first must be there.
    #[doc(hidden)]
    pub const FILES: &[&str] = &folder::FILES;
    /// The most pictures in one chat. The context often allows fewer.
    pub const MOST_PICTURES: usize = 256;

    /// Loads the tokenizer of a Hugging Face model folder.
    pub fn from_folder(folder: impl AsRef<Path>) -> Result<Self, TextError> {
        Self::new(Folder::read(folder.as_ref())?, ChatStart::Template)
    }

    /// Makes a tokenizer from the contents of a `tokenizer.json`, and a Jinja chat template.
    pub fn from_json(json: &str, chat_template: Option<&str>) -> Result<Self, TextError> {
        Self::from_parts(json, chat_template, BTreeMap::new())
    }

    /// As [`from_json`](Self::from_json), with the spellings of `bos_token`, `eos_token` and the
    /// like. The template sees them as variables, and `eos_token` ends answers.
    pub fn from_parts(
        json: &str,
        chat_template: Option<&str>,
        named_tokens: BTreeMap<String, String>,
    ) -> Result<Self, TextError> {
        Self::new(Folder::of_parts(json, chat_template, named_tokens)?, ChatStart::Template)
    }

    /// As [`from_parts`](Self::from_parts), for the parts of a GGUF `file`. A chat gets the start
    /// token if its template writes none.
    #[doc(hidden)]
    pub fn from_gguf_parts(
        file: &Path,
        json: &str,
        chat_template: Option<&str>,
        named_tokens: BTreeMap<String, String>,
    ) -> Result<Self, TextError> {
        let parts = Folder::of_parts(json, chat_template, named_tokens)?;
        Self::new(Folder { template_file: Some(file.to_owned()), ..parts }, ChatStart::Either)
    }

    fn new(folder: Folder, chat_start: ChatStart) -> Result<Self, TextError> {
        let Folder { mut tokenizer, template, template_file, named_tokens, preprocessor } = folder;
        // Files often keep these from training, and a prompt must never be cut silently.
        tokenizer.with_padding(None).with_truncation(None).map_err(TextError::tokenizer)?;
        let source = template.as_deref().filter(|source| !source.trim().is_empty());
        let template = source.map(|it| Template::new(it, &named_tokens, preprocessor.is_ok()));
        let template = template.transpose().map_err(|error| match &template_file {
            Some(file) => folder::fault(file, error),
            None => error,
        })?;
        let parts = Parts {
            spellings: Spellings::new(&tokenizer)?,
            controls: Controls::new(&tokenizer, source.unwrap_or_default())?,
            frame: Frame::new(&tokenizer, chat_start)?,
            template: template
                .ok_or(TextError::NoTemplate)
                .and_then(Template::check_that_it_reads_messages),
            separator: OnceLock::new(),
            preprocessor,
            end: named_tokens.get("eos_token").and_then(|end| tokenizer.token_to_id(end)),
            splitter: tokenizer,
        };
        let this = Self(Arc::new(parts), None);
        this.0.separator.get_or_init(|| turn::separator(&this).unwrap_or_default());
        Ok(this)
    }

    /// Sets whether prompts get the special tokens that the tokenizer puts around a text, such as a
    /// start token. By default a plain prompt does, and a chat doesn't, since templates write their
    /// own. Turn it off for a plain prompt that spells its start token.
    #[must_use]
    pub fn add_special_tokens(self, add: bool) -> Self {
        Self(self.0, Some(add))
    }

    /// The special tokens that go before a plain prompt: the start token, if the model has one.
    pub fn start_tokens(&self) -> &[TokenId] {
        self.0.frame.start()
    }

    /// What to take off the start of an answer, which is nothing unless it is a chat's reply.
    pub(crate) fn opening(&self, is_chat: bool) -> Opening {
        self.0.separator.get().filter(|_| is_chat).map(|it| Opening::new(it)).unwrap_or_default()
    }

    /// The ids of a plain prompt, after the start token if the model has one.
    ///
    /// Special tokens that `text` spells become those tokens, so that callers can lay out their own
    /// prompts. Send text that you don't trust through [`encode_chat`](Self::encode_chat).
    pub fn encode(&self, text: &str) -> Result<Vec<TokenId>, TextError> {
        let encoding = self.0.splitter.encode_fast(text, self.1.unwrap_or(true));
        Ok(encoding.map_err(TextError::tokenizer)?.get_ids().to_vec())
    }

    /// The ids of the prompt that asks for the assistant's next turn.
    ///
    /// They are those of transformers' `apply_chat_template` over the same `tokenizer.json`, except
    /// that a message that spells a control token gets the tokens of that spelling. A picture gets
    /// its markers and a placeholder for each row, from its header alone.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<TokenId>, TextError> {
        self.encode_with(messages, &Pictures::of(messages, self)?)
    }

    pub(crate) fn encode_with(
        &self,
        messages: &[Message],
        pictures: &Pictures,
    ) -> Result<Vec<TokenId>, TextError> {
        if messages.is_empty() {
            return Err(TextError::NoMessages);
        }
        let template = self.0.template.as_ref().map_err(Clone::clone)?;
        let (messages, mask) = self.0.controls.mask(messages)?;
        let prompt = pictures.spell_out(template.render(&messages)?)?;
        let ids = self.encode_masked(&prompt, &mask).map_err(TextError::tokenizer)?;
        Ok(self.0.frame.around_chat(ids, self.1.unwrap_or(false)))
    }

    /// The tokenizer's own stages, with the mask lifted once the added tokens are picked out.
    fn encode_masked(&self, prompt: &str, mask: &Mask) -> tokenizers::Result<Vec<TokenId>> {
        let splitter = &self.0.splitter;
        let added = splitter.get_added_vocabulary();
        let mut parts = added.extract_and_normalize(splitter.get_normalizer(), prompt);
        if !mask.is_empty() {
            parts.normalize(|text| {
                text.map(|character| mask.original(character));
                Ok(())
            })?;
        }
        if let Some(pre_tokenizer) = splitter.get_pre_tokenizer() {
            pre_tokenizer.pre_tokenize(&mut parts)?;
        }
        parts.tokenize(|word| splitter.get_model().tokenize(word.get()))?;
        Ok(parts.into_encoding(None, 0, OffsetType::None)?.get_ids().to_vec())
    }

    /// The text that `ids` add to a sequence. Special tokens add none, and bytes that are not
    /// UTF-8 become U+FFFD.
    pub fn decode(&self, ids: &[TokenId]) -> String {
        let bytes: Vec<u8> = ids.iter().flat_map(|&id| self.bytes(id)).copied().collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The bytes that one token adds, which may be part of a character.
    pub fn bytes(&self, id: TokenId) -> &[u8] {
        self.0.spellings.get(id)
    }

    /// How a prompt spells `id`, if it is a special token and so adds no text.
    pub(crate) fn special_spelling(&self, id: TokenId) -> Option<String> {
        self.bytes(id).is_empty().then(|| self.0.splitter.id_to_token(id))?
    }

    /// The token that ends a sequence, if the tokenizer's config names one.
    pub fn end_token(&self) -> Option<TokenId> {
        self.0.end
    }

    /// How many tokens `text` comes to.
    pub(crate) fn count(&self, text: &str) -> Result<usize, TextError> {
        Ok(self.0.splitter.encode_fast(text, false).map_err(TextError::tokenizer)?.len())
    }

    /// The most bytes that one token spells.
    pub(crate) fn longest_token(&self) -> usize {
        self.0.spellings.longest()
    }

    pub(crate) fn token_id(&self, spelling: &str) -> Option<TokenId> {
        self.0.splitter.token_to_id(spelling)
    }

    /// The model's picture preprocessor, or why it has none.
    pub(crate) fn preprocessor(&self) -> Result<&Preprocessor, TextError> {
        self.0.preprocessor.as_ref().map_err(Clone::clone)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("end_token", &self.0.end).finish_non_exhaustive()
    }
}
