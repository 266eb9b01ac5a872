//! The grammar of a constrained reply: its reasoning, which is free, and then its calls or its text.

use super::thoughts::Reasoning;
use crate::formats::Format;
use crate::grammar::Lark;
use crate::{Chat, Grammar, TextError, Tokenizer, Tool, ToolChoice};

/// Writes the grammar of one chat's reply. A format uses it to describe its calls.
pub(crate) struct ReplyGrammar<'a> {
    pub lark: Lark,
    chat: &'a Chat,
    tokenizer: &'a Tokenizer,
    schemas: Schemas,
    /// The rule for any JSON object, once a tool has needed it.
    any_object: Option<String>,
}

/// Which of the tools' schemas a grammar enforces.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Schemas {
    AllPossible,
    /// Only those of the tools that [insist](Tool::insists).
    OnlyInsistedOn,
}

impl<'a> ReplyGrammar<'a> {
    /// The grammar of the reply to `chat`. `format` is that of the chat's tools, if it has any.
    pub fn of(
        chat: &'a Chat,
        tokenizer: &'a Tokenizer,
        reasoning: Option<Reasoning>,
        format: Option<&dyn Format>,
        schemas: Schemas,
    ) -> Result<Lark, TextError> {
        let mut this = Self { lark: Lark::default(), chat, tokenizer, schemas, any_object: None };
        this.lark.continues = chat.continues;
        this.lark.line(r"ANY: /(?s:.*)/");
        this.lark.line(r"SPACE: /[ \n]{1,4}/");
        let thought = reasoning.map(|reasoning| this.reasoning(reasoning)).unwrap_or_default();
        let output = chat.output.as_ref().map(|output| this.lark.embed(output)).transpose()?;
        let answer = match (format, &chat.tool_choice, output) {
            (Some(format), ToolChoice::Required | ToolChoice::Named(_), _) => {
                this.only_calls(format, format.starts_bare())?
            }
            (Some(format), ToolChoice::Auto, Some(output)) => {
                format!("{} | {output}", this.only_calls(format, false)?)
            }
            (Some(format), ToolChoice::Auto, None) => this.text_then_calls(format, reasoning)?,
            (Some(format), _, None) => this.prose(format, reasoning),
            (_, _, output) => output.unwrap_or_else(|| "ANY".into()),
        };
        this.lark.line(format_args!("start: {thought} ({answer})"));
        Ok(this.lark)
    }

    /// The tools that the reply may call, each with its index in the chat.
    pub fn tools(&self) -> impl Iterator<Item = (usize, &'a Tool)> + use<'a> {
        let Chat { tools, tool_choice, .. } = self.chat;
        let is_chosen = move |tool: &Tool| match tool_choice {
            ToolChoice::Named(name) => *name == tool.name,
            _ => true,
        };
        tools.iter().enumerate().filter(move |(_, tool)| is_chosen(tool))
    }

    /// An expression for `marker`: its id if it is a special token, and otherwise its text.
    pub fn marker(&self, marker: &str) -> String {
        self.special(marker).unwrap_or_else(|| Lark::literal(marker))
    }

    /// An expression for as many of `call` as the reply may have, with `separator` between them.
    pub fn repeated(&self, call: &str, separator: &str) -> String {
        match self.chat.parallel_calls && !matches!(self.chat.tool_choice, ToolChoice::Named(_)) {
            true => format!("{call} ({separator} {call})*"),
            false => call.to_owned(),
        }
    }

    /// Defines the rule `call`, with the expression that `of_tool` gives for each tool.
    pub fn define_call(
        &mut self,
        mut of_tool: impl FnMut(&mut Self, usize, &Tool) -> Result<String, TextError>,
    ) -> Result<(), TextError> {
        let calls = self.tools().map(|(index, tool)| of_tool(self, index, tool));
        let calls = calls.collect::<Result<Vec<_>, _>>()?.join(" | ");
        self.lark.line(format_args!("call: {calls}"));
        Ok(())
    }

    /// The expression that `of_schema` gives for the schema of `tool`. It is `None` if the schema
    /// can't be enforced and the tool doesn't insist on it.
    pub fn enforced(
        &mut self,
        tool: &Tool,
        of_schema: impl FnOnce(&mut Lark) -> Result<String, TextError>,
    ) -> Result<Option<String>, TextError> {
        match self.schemas {
            _ if tool.insists() => of_schema(&mut self.lark).map(Some),
            Schemas::AllPossible => Ok(of_schema(&mut self.lark).ok()),
            Schemas::OnlyInsistedOn => Ok(None),
        }
    }

    /// An expression for the arguments of the tool at `index`, as JSON. They follow its schema if
    /// that is [enforced](Self::enforced), and are otherwise any object.
    pub fn arguments(&mut self, index: usize, tool: &Tool) -> Result<String, TextError> {
        let enforced = self.enforced(tool, |lark| {
            let mut schema = tool.parameters.clone();
            tool.check_type(index)?;
            schema["type"] = "object".into();
            lark.embed(&Grammar::json_schema(schema).at(tool.path(index)))
        })?;
        match enforced.or_else(|| self.any_object.clone()) {
            Some(rule) => Ok(rule),
            None => Ok(self.any_object.insert(self.lark.embed(&Grammar::json())?).clone()),
        }
    }

    fn special(&self, marker: &str) -> Option<String> {
        let id = self.tokenizer.token_id(marker)?;
        self.tokenizer.bytes(id).is_empty().then(|| format!("<[{id}]>"))
    }

    /// Like [`marker`](Self::marker), where the chat's output could come instead. The parser takes
    /// what follows the marker for reasoning or a call, even if the output's grammar allows it too.
    fn opening(&mut self, marker: &str) -> String {
        self.special(marker).unwrap_or_else(|| self.lark.lazy(&Lark::literal(marker)))
    }

    /// An expression for the reasoning that the reply starts with, or may start with.
    fn reasoning(&mut self, Reasoning { thoughts, is_open }: Reasoning) -> String {
        // The parser takes a marker that is spelled in ordinary tokens too, so the grammar must.
        self.lark.line(format_args!("thought[lazy]: ANY {}", Lark::literal(thoughts.close)));
        let token = self.special(thoughts.close);
        let thought = token.map_or("thought".into(), |token| format!("(thought | ANY? {token})"));
        match is_open {
            true => format!("{thought} SPACE?"),
            false if self.chat.wants_reasoning() == Some(false) => String::new(),
            false => format!("({} {thought} SPACE?)?", self.opening(thoughts.open)),
        }
    }

    /// An expression for a reply that is only calls. `is_bare` leaves out the marker before them.
    fn only_calls(&mut self, format: &dyn Format, is_bare: bool) -> Result<String, TextError> {
        let markers: Vec<_> = format.markers().iter().map(|it| self.opening(it)).collect();
        let optional = if is_bare { "?" } else { "" };
        Ok(format!("({}){optional} {}", markers.join(" | "), format.grammar(self)?))
    }

    /// An expression for free text, after which a marker may begin calls.
    fn text_then_calls(
        &mut self,
        format: &dyn Format,
        reasoning: Option<Reasoning>,
    ) -> Result<String, TextError> {
        let (prose, calls) = (self.prose(format, reasoning), format.grammar(self)?);
        // The parser takes a marker that is spelled in ordinary tokens too, so the grammar must.
        let markers = literals(format.markers());
        self.lark.line(format_args!("marked[lazy]: (ANY ({markers})) & START"));
        let tokens = format.markers().iter().filter_map(|marker| self.special(marker));
        let mut starts: Vec<_> = tokens.map(|token| format!("{prose} {token}")).collect();
        starts.push("marked".into());
        let optional = if format.starts_bare() { "?" } else { "" };
        Ok(format!("{prose} | ({}){optional} {calls}", starts.join(" | ")))
    }

    /// An expression for text that the parser takes neither for reasoning nor for a call. It also
    /// defines `START`: any text that doesn't begin as reasoning or as a call without a marker.
    fn prose(&mut self, format: &dyn Format, reasoning: Option<Reasoning>) -> String {
        let open = reasoning.filter(|it| !it.is_open).map(|it| it.thoughts.open);
        let bare = format.starts_bare() && self.chat.tool_choice != ToolChoice::None;
        let starts: Vec<_> = open.into_iter().chain(bare.then_some("{")).collect();
        match starts.is_empty() {
            true => self.lark.line("START: ANY"),
            false => {
                self.lark.line(format_args!(r"START: ANY & ~(/\s*/ ({}) ANY)", literals(&starts)))
            }
        }
        let markers = literals(format.markers());
        self.lark.line(format_args!("PROSE: /(?s:.+)/ & START & ~(ANY ({markers}) ANY)"));
        "PROSE?".into()
    }
}

fn literals(texts: &[&str]) -> String {
    texts.iter().map(|text| Lark::literal(text)).collect::<Vec<_>>().join(" | ")
}
