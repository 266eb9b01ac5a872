//! A model's chat templates, with what is needed to keep users' text apart from their markup.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use crate::layout::Layout;
use crate::mask::Controls;
use crate::{Chat, TextError};

/// The Jinja sources of a model's chat templates.
#[derive(Clone, Default)]
pub(crate) struct Sources {
    pub default: Option<String>,
    /// The template named `tool_use`, which some models have for chats with tools.
    pub with_tools: Option<String>,
}

/// A model's compiled chat templates.
pub(crate) struct Templates {
    pub sources: Sources,
    pub controls: Controls,
    /// The default template, or the error that chats get. Plain text works either way.
    default: Result<Layout, TextError>,
    with_tools: Option<Result<Layout, TextError>>,
    /// The whitespace that the template puts before an assistant's reply. It is set after the other
    /// fields, because finding it needs a working tokenizer.
    pub separator: OnceLock<Vec<u8>>,
}

impl Templates {
    /// Fails only if the default template is not valid Jinja.
    pub fn new(
        sources: &Sources,
        tokenizer: &tokenizers::Tokenizer,
        named_tokens: &BTreeMap<String, String>,
        takes_pictures: bool,
    ) -> Result<Self, TextError> {
        let [default, with_tools] = [&sources.default, &sources.with_tools]
            .map(|source| source.as_deref().filter(|source| !source.trim().is_empty()));
        let both: String = [default, with_tools].into_iter().flatten().collect();
        let controls = Controls::new(tokenizer, &both)?;
        let compile = |source| Layout::new(source, named_tokens, takes_pictures, &controls);
        let default = default.map(compile).transpose()?.ok_or(TextError::NoTemplate);
        let default = default.and_then(Layout::check_that_it_reads_messages);
        Ok(Self {
            sources: sources.clone(),
            with_tools: with_tools.map(compile),
            default,
            controls,
            separator: OnceLock::new(),
        })
    }

    /// The template for `chat`, chosen as transformers chooses it.
    pub fn layout(&self, chat: &Chat) -> Result<&Layout, TextError> {
        let with_tools = self.with_tools.as_ref().filter(|_| !chat.tools.is_empty());
        with_tools.unwrap_or(&self.default).as_ref().map_err(Clone::clone)
    }
}
