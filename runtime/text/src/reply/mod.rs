//! A chat's reply: how it is constrained while it is generated, and how it is divided into
//! reasoning, text and tool calls.

mod budget;
mod calls;
mod grammar;
mod output;
mod parser;
mod scanner;
mod thoughts;

use std::sync::Arc;

use laneway_core::{Request, TokenId, Tokens, ToolReader};

use self::budget::Budget;
pub(crate) use self::calls::CallSink;
use self::calls::Calling;
pub(crate) use self::grammar::ReplyGrammar;
use self::grammar::Schemas;
pub(crate) use self::parser::Parser;
pub(crate) use self::scanner::Scanner;
use self::thoughts::Reasoning;
pub(crate) use self::thoughts::Thoughts;
use crate::grammar::Matcher;
use crate::layout::Layout;
use crate::separator::Separator;
use crate::{Chat, TextError, Tokenizer, Tool, ToolChoice};

/// What the replies to one prompt can hold. A request carries it as its `reply_format`.
#[derive(Clone)]
pub(crate) struct Reply {
    tokenizer: Tokenizer,
    reasoning: Option<Reasoning>,
    calling: Option<Arc<Calling>>,
    /// Whether the reply goes on with a message that the prompt has begun.
    pub continues: bool,
}

impl Reply {
    /// The reply to `chat`, which `layout` has rendered as `prompt`.
    pub fn new(tokenizer: &Tokenizer, layout: &Layout, chat: &Chat, prompt: &str) -> Self {
        let may_call = !chat.tools.is_empty() && chat.tool_choice != ToolChoice::None;
        let calling = layout.format.filter(|_| may_call).map(|format| {
            let tools = chat.tools.iter().map(|it| (it.name.clone(), format.parameters(it).into()));
            let has_output = chat.output.is_some() && chat.tool_choice == ToolChoice::Auto;
            let is_constrained = chat.is_constrained();
            Arc::new(Calling { format, tools: tools.collect(), is_constrained, has_output })
        });
        let reasoning = layout.thoughts.and_then(|thoughts| thoughts.after(prompt));
        // A message that is continued is past its reasoning, unless it has just opened it.
        let reasoning = reasoning.filter(|it| it.is_open || !chat.continues);
        Self { tokenizer: tokenizer.clone(), reasoning, calling, continues: chat.continues }
    }

    /// Compiles the grammar of the reply to `chat`, which [is constrained](Chat::is_constrained).
    pub fn grammar(&self, chat: &Chat, stops: &[TokenId]) -> Result<Matcher, TextError> {
        let format = self.tokenizer.layout(chat)?.format.filter(|_| !chat.tools.is_empty());
        let compile = |schemas| {
            let lark = ReplyGrammar::of(chat, &self.tokenizer, self.reasoning, format, schemas)?;
            lark.compile(&self.tokenizer, stops)
        };
        // Schemas that can each be enforced may be past the limits together.
        match compile(Schemas::AllPossible) {
            Err(_) if !chat.tools.iter().all(Tool::insists) => compile(Schemas::OnlyInsistedOn),
            compiled => compiled,
        }
    }

    /// This reply with no reasoning or calls set apart, so that all of it is text.
    pub fn as_text(&self) -> Self {
        Self { tokenizer: self.tokenizer.clone(), reasoning: None, calling: None, ..*self }
    }

    /// Holds the answer of `request` to `grammar`, and to the chat's budget for reasoning.
    pub fn constrain(
        &self,
        request: Request,
        chat: &Chat,
        grammar: Option<Matcher>,
    ) -> Result<Request, TextError> {
        // Some templates always open the reasoning. A budget of nothing switches it off for them.
        let is_off =
            chat.wants_reasoning() == Some(false) && self.reasoning.is_some_and(|it| it.is_open);
        let budget = if is_off { Some(Tokens::ZERO) } else { chat.reasoning_budget };
        Ok(match (self.reasoning.zip(budget), grammar) {
            (Some((reasoning, tokens)), grammar) => {
                request.constraint(Budget::new(&self.tokenizer, reasoning, tokens, grammar)?)
            }
            (None, Some(grammar)) => request.constraint(grammar),
            (None, None) => request,
        })
    }

    /// A parser for one reply, or `None` if the reply can only be text.
    pub fn parser(&self) -> Option<Parser> {
        let has_parts = self.reasoning.is_some() || self.calling.is_some();
        has_parts.then(|| Parser::new(self.reasoning, self.calling.clone()))
    }

    /// The whitespace to strip from the start of the reply.
    pub fn separator(&self) -> Separator {
        self.tokenizer.separator(!self.continues)
    }

    /// Whether the parser needs to see the special token with this spelling.
    pub fn is_marker(&self, spelling: &str) -> bool {
        let thoughts = self.reasoning.iter().flat_map(|it| [it.thoughts.open, it.thoughts.close]);
        let formats = self.calling.iter().map(|calling| calling.format);
        let calls = formats.flat_map(|it| it.markers().iter().chain(it.inner_markers()).copied());
        thoughts.chain(calls).any(|marker| marker == spelling)
    }
}

impl ToolReader for Reply {
    fn tool_called(&self, answer: &[TokenId]) -> Option<Arc<str>> {
        let mut parser = self.calling.as_ref().and(self.parser())?;
        let is_shown =
            |&&id: &&TokenId| self.tokenizer.special_name(id).is_none_or(|it| self.is_marker(&it));
        let spellings: Vec<_> =
            answer.iter().filter(is_shown).map(|&id| self.tokenizer.spelling(id)).collect();
        let reply = parser.finish(String::from_utf8_lossy(&spellings.concat()).into_owned());
        reply.calls.into_iter().next()?.name.map(Arc::from)
    }
}
