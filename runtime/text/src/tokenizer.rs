//! Turns text and chats into token ids, and ids back into text.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use laneway_core::{Rows, TokenId};
use laneway_pictures::Preprocessor;
use tokenizers::{Model, OffsetType, PreTokenizer};

use crate::folder::{self, Folder};
use crate::frame::{ChatStart, Frame};
use crate::grammar::Vocabulary;
use crate::layout::Layout;
use crate::mask::Mask;
use crate::pictures::Pictures;
use crate::reply::Reply;
use crate::separator::{self, Separator};
use crate::templates::{Sources, Templates};
use crate::{Chat, TextError, token_bytes};

/// A model's tokenizer, chat template and picture preprocessor. Clones share them.
///
/// Encoding runs on the calling thread, for a time that grows with the text.
#[derive(Clone, derive_more::Debug)]
#[debug("Tokenizer {{ end_token: {:?}, .. }}", self.end_token())]
pub struct Tokenizer {
    shared: Arc<Shared>,
    /// The setting of [`add_special_tokens`](Self::add_special_tokens), if it has been called.
    adds_special_tokens: Option<bool>,
    templates: Arc<Templates>,
    preprocessor: Arc<Result<Preprocessor, TextError>>,
}

struct Shared {
    inner: Arc<tokenizers::Tokenizer>,
    vocabulary: OnceLock<Result<Vocabulary, String>>,
    token_bytes: HashMap<TokenId, Box<[u8]>>,
    longest_token: usize,
    frame: Frame,
    named_tokens: BTreeMap<String, String>,
    end: Option<TokenId>,
}

impl Tokenizer {
    /// The files that [`from_folder`](Self::from_folder) reads. Only the first, `tokenizer.json`,
    /// is required.
    #[doc(hidden)]
    pub const FILES: &[&str] = &folder::FILES;
    /// The most pictures in one chat. The context often allows fewer.
    pub const MOST_PICTURES: usize = 256;

    /// Loads the tokenizer of a Hugging Face model folder.
    pub fn from_folder(folder: impl AsRef<Path>) -> Result<Self, TextError> {
        Self::new(Folder::read(folder.as_ref())?, ChatStart::Template)
    }

    /// Like [`from_folder`](Self::from_folder), but leaves the folder's chat templates out. A broken
    /// one can then be replaced through [`with_chat_template`](Self::with_chat_template).
    #[doc(hidden)]
    pub fn from_folder_without_template(folder: &Path) -> Result<Self, TextError> {
        let folder = Folder { templates: Sources::default(), ..Folder::read(folder)? };
        Self::new(folder, ChatStart::Template)
    }

    /// Makes a tokenizer from the contents of a `tokenizer.json`, and a Jinja chat template.
    pub fn from_json(json: &str, chat_template: Option<&str>) -> Result<Self, TextError> {
        Self::from_parts(json, chat_template, BTreeMap::new())
    }

    /// Like [`from_json`](Self::from_json), but also takes the text of named tokens such as
    /// `bos_token` and `eos_token`. The template sees them as variables, and `eos_token` ends
    /// answers.
    pub fn from_parts(
        json: &str,
        chat_template: Option<&str>,
        named_tokens: BTreeMap<String, String>,
    ) -> Result<Self, TextError> {
        Self::new(Folder::of_parts(json, chat_template, named_tokens)?, ChatStart::Template)
    }

    /// Like [`from_parts`](Self::from_parts), for a tokenizer stored in the GGUF `file`. As in
    /// llama.cpp, a chat gets the start token if its template doesn't write one.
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
        let Folder { mut tokenizer, templates, template_file, named_tokens, preprocessor } = folder;
        // Files often keep padding and truncation settings from training. Turn both off, because a
        // prompt must never be cut silently.
        tokenizer.with_padding(None).with_truncation(None).map_err(TextError::tokenizer)?;
        let templates = Templates::new(&templates, &tokenizer, &named_tokens, preprocessor.is_ok());
        let templates = templates.map_err(|error| match &template_file {
            Some(file) => folder::fault(file, error),
            None => error,
        })?;
        let token_bytes = token_bytes::of(&tokenizer)?;
        let parts = Shared {
            longest_token: token_bytes.values().map(|bytes| bytes.len()).max().unwrap_or(0),
            token_bytes,
            frame: Frame::new(&tokenizer, chat_start)?,
            end: named_tokens.get("eos_token").and_then(|end| tokenizer.token_to_id(end)),
            named_tokens,
            inner: Arc::new(tokenizer),
            vocabulary: OnceLock::new(),
        };
        let (shared, templates) = (Arc::new(parts), Arc::new(templates));
        let preprocessor = Arc::new(preprocessor);
        Ok(Self { shared, adds_special_tokens: None, templates, preprocessor }.with_separator())
    }

    fn with_separator(self) -> Self {
        self.templates.separator.get_or_init(|| separator::find(&self).unwrap_or_default());
        self
    }

    /// Replaces the model's chat templates with the Jinja template `source`. Fails if that is empty,
    /// is not valid Jinja, or leaves the messages out.
    pub fn with_chat_template(self, source: &str) -> Result<Self, TextError> {
        if source.trim().is_empty() {
            return Err(TextError::Template("it is empty".into()));
        }
        let this =
            self.with_templates(&Sources { default: Some(source.into()), with_tools: None })?;
        this.layout(&Chat::default())?;
        Ok(this)
    }

    fn with_templates(self, sources: &Sources) -> Result<Self, TextError> {
        let Shared { inner, named_tokens, .. } = &*self.shared;
        let templates = Templates::new(sources, inner, named_tokens, self.preprocessor.is_ok())?;
        Ok(Self { templates: Arc::new(templates), ..self }.with_separator())
    }

    /// Prepares pictures as Qwen's published models do, for an encoder that makes one row of each
    /// square of `row_side` pixels. This is for a GGUF file, which has no processor config.
    #[doc(hidden)]
    pub fn with_qwen_pictures(self, row_side: u32) -> Result<Self, TextError> {
        let (preprocessor, before) = (Preprocessor::qwen(row_side), self.templates.clone());
        Self { preprocessor: Arc::new(Ok(preprocessor)), ..self }.with_templates(&before.sources)
    }

    /// Refuses pictures with [`TextError::NoEncoder`] and this `reason`. Texts get the same prompts
    /// as before.
    #[doc(hidden)]
    #[must_use]
    pub fn without_encoder(self, reason: &'static str) -> Self {
        Self { preprocessor: Arc::new(Err(TextError::NoEncoder(reason))), ..self }
    }

    /// Whether the model has a working processor of pictures.
    #[doc(hidden)]
    pub fn takes_pictures(&self) -> bool {
        self.preprocessor.is_ok()
    }

    /// Scales pictures down to fit an encoder whose largest tile has `rows` rows.
    pub(crate) fn with_largest_tile(self, rows: Rows) -> Self {
        let preprocessor = (*self.preprocessor).clone().map(|it| it.within(rows.0));
        Self { preprocessor: Arc::new(preprocessor), ..self }
    }

    /// Sets whether prompts get the special tokens that the tokenizer puts around a text, such as a
    /// start token. By default plain prompts get them and chats don't, because templates write
    /// their own. Turn this off for a plain prompt that already spells its start token.
    #[must_use]
    pub fn add_special_tokens(self, add: bool) -> Self {
        Self { adds_special_tokens: Some(add), ..self }
    }

    /// The special tokens that go before a plain prompt: the start token, if the model has one.
    pub fn start_tokens(&self) -> &[TokenId] {
        &self.shared.frame.before
    }

    /// The whitespace to strip from the start of an answer. It is empty unless `is_chat`.
    pub(crate) fn separator(&self, is_chat: bool) -> Separator {
        Separator(self.templates.separator.get().filter(|_| is_chat).cloned().unwrap_or_default())
    }

    /// Tokenises a plain prompt, adding the start token if the model has one.
    ///
    /// Special tokens spelled in `text` become those tokens, so that callers can format their own
    /// prompts. Pass untrusted text to [`encode_chat`](Self::encode_chat) instead.
    pub fn encode(&self, text: &str) -> Result<Vec<TokenId>, TextError> {
        let encoding =
            self.shared.inner.encode_fast(text, self.adds_special_tokens.unwrap_or(true));
        Ok(encoding.map_err(TextError::tokenizer)?.get_ids().to_vec())
    }

    /// Renders and tokenises the prompt for the assistant's next reply.
    ///
    /// The ids equal those of transformers' `apply_chat_template` with the same `tokenizer.json`,
    /// except that a control token spelled in a chat is tokenised as ordinary text. A picture
    /// becomes its markers and one placeholder token per position. Only the picture's header is
    /// parsed, and its pixels are not decoded. [An engine's tokenizer](crate::TextEngine::tokenizer)
    /// counts a picture that is too large for that engine's encoder as scaled down.
    pub fn encode_chat(&self, chat: impl Into<Chat>) -> Result<Vec<TokenId>, TextError> {
        let chat = chat.into();
        chat.check()?;
        Ok(self.encode_with(&chat, &Pictures::of(&chat.messages, self)?)?.0)
    }

    /// The prompt of a chat that has been checked, and what the replies to it can hold.
    pub(crate) fn encode_with(
        &self,
        chat: &Chat,
        pictures: &Pictures,
    ) -> Result<(Vec<TokenId>, Reply), TextError> {
        let layout = self.layout(chat)?;
        let (prompt, mask) = layout.render(chat, &self.templates.controls)?;
        let reply = Reply::new(self, layout, chat, &prompt);
        let prompt = pictures.expand_placeholders(prompt)?;
        let ids = self.encode_masked(&prompt, &mask).map_err(TextError::tokenizer)?;
        Ok((self.shared.frame.around_chat(ids, self.adds_special_tokens.unwrap_or(false)), reply))
    }

    pub(crate) fn layout(&self, chat: &Chat) -> Result<&Layout, TextError> {
        self.templates.layout(chat)
    }

    /// The tokens of a marker such as `</think>`, which is often one token.
    pub(crate) fn encode_marker(&self, marker: &str) -> Result<Vec<TokenId>, TextError> {
        let ids = self.token_id(marker).map(|id| Ok(vec![id]));
        ids.unwrap_or_else(|| {
            self.encode_masked(marker, &Mask::new()).map_err(TextError::tokenizer)
        })
    }

    /// Runs the tokenizer's stages one by one, so that characters can be restored right after the
    /// control tokens have been extracted. `mask` holds the characters that were replaced to keep a
    /// user's text from spelling a control token.
    fn encode_masked(&self, prompt: &str, mask: &Mask) -> tokenizers::Result<Vec<TokenId>> {
        let inner = &self.shared.inner;
        let added = inner.get_added_vocabulary();
        let mut parts = added.extract_and_normalize(inner.get_normalizer(), prompt);
        if !mask.is_empty() {
            parts.normalize(|text| {
                text.map(|character| mask.get(&character).copied().unwrap_or(character));
                Ok(())
            })?;
        }
        if let Some(pre_tokenizer) = inner.get_pre_tokenizer() {
            pre_tokenizer.pre_tokenize(&mut parts)?;
        }
        parts.tokenize(|word| inner.get_model().tokenize(word.get()))?;
        Ok(parts.into_encoding(None, 0, OffsetType::None)?.get_ids().to_vec())
    }

    /// The text of `ids`, as it would appear in the middle of a sequence. Special tokens add no
    /// text, and bytes that are not UTF-8 become U+FFFD.
    pub fn decode(&self, ids: &[TokenId]) -> String {
        let bytes: Vec<u8> = ids.iter().flat_map(|&id| self.bytes(id)).copied().collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The text of a whole prompt, as transformers decodes it. Unlike in [`decode`](Self::decode),
    /// special tokens are spelled out, and a space that the tokenizer put before the text is dropped.
    pub fn decode_prompt(&self, ids: &[TokenId]) -> Result<String, TextError> {
        self.shared.inner.decode(ids, false).map_err(TextError::tokenizer)
    }

    /// The token's entry in the vocabulary, such as `Ġthe` or `</s>`.
    pub fn token_name(&self, id: TokenId) -> Option<String> {
        self.shared.inner.id_to_token(id)
    }

    /// The bytes of one token, which may be only part of a character.
    pub fn bytes(&self, id: TokenId) -> &[u8] {
        // An unknown id has no bytes: models often pad their vocabulary beyond the tokenizer's.
        self.shared.token_bytes.get(&id).map_or(&[], |bytes| bytes)
    }

    /// Returns the token's name, such as `</s>`, if it adds no bytes to an answer. That is true of
    /// every special token.
    pub(crate) fn special_name(&self, id: TokenId) -> Option<String> {
        self.bytes(id).is_empty().then(|| self.token_name(id))?
    }

    /// The token's bytes, or its name if it is a special token.
    pub fn spelling(&self, id: TokenId) -> Cow<'_, [u8]> {
        self.special_name(id).map_or(self.bytes(id).into(), |name| name.into_bytes().into())
    }

    /// The token that ends a sequence, if the tokenizer's config names one.
    pub fn end_token(&self) -> Option<TokenId> {
        self.shared.end
    }

    /// The number of tokens in `text`, without added special tokens.
    pub(crate) fn count(&self, text: &str) -> Result<usize, TextError> {
        Ok(self.shared.inner.encode_fast(text, false).map_err(TextError::tokenizer)?.len())
    }

    /// What grammars need of this tokenizer. The first call builds it.
    pub(crate) fn vocabulary(&self) -> Result<&Vocabulary, &String> {
        let build = || Vocabulary::new(self.shared.inner.clone(), &self.shared.token_bytes);
        self.shared.vocabulary.get_or_init(build).as_ref()
    }

    /// The length of the longest token, in bytes.
    pub(crate) fn longest_token(&self) -> usize {
        self.shared.longest_token
    }

    pub(crate) fn token_id(&self, spelling: &str) -> Option<TokenId> {
        self.shared.inner.token_to_id(spelling)
    }

    /// The model's picture preprocessor, or why it has none.
    pub(crate) fn preprocessor(&self) -> Result<&Preprocessor, TextError> {
        (*self.preprocessor).as_ref().map_err(Clone::clone)
    }
}
