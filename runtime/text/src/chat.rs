//! A chat: its messages, the tools that the model may call, and what its reply must look like.

use std::collections::HashSet;

use laneway_core::Tokens;
use serde_json::{Map, Value};

use crate::{Grammar, Message, Role, TextError, Tool, ToolChoice};

/// The deepest nesting of a tool's schema or of a template variable.
const DEEPEST: usize = 64;

/// Everything that the model's next reply depends on, apart from sampling.
///
/// A list of messages converts into a chat with no tools.
///
/// ```
/// use laneway_text::{Chat, Message, Tool, ToolChoice};
///
/// /// Gives the weather in a city.
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Weather {
///     city: String,
/// }
///
/// let chat = Chat::new([Message::user("Is it raining in Oslo?")])
///     .tool(Tool::of::<Weather>("get_weather"))
///     .tool_choice(ToolChoice::Required);
/// ```
#[derive(Clone, Debug, PartialEq, derive_setters::Setters)]
#[setters(strip_option)]
#[non_exhaustive]
#[must_use]
pub struct Chat {
    /// The conversation so far.
    #[setters(skip)]
    pub messages: Vec<Message>,
    /// The tools that the model may call.
    #[setters(into)]
    pub tools: Vec<Tool>,
    /// Whether the reply may or must call a tool.
    pub tool_choice: ToolChoice,
    /// Whether one reply may make several calls. The default is true.
    pub parallel_calls: bool,
    /// Constrains the reply's text, but not its reasoning. With tools, the reply is either calls or
    /// such a text. The model is not shown the grammar, so ask for the same thing in a message.
    pub output: Option<Grammar>,
    /// Switches a reasoning model's reasoning on or off. By default its template decides.
    pub reasoning: Option<bool>,
    /// The template's `reasoning_effort`, such as `low`. `none` switches reasoning off, and any
    /// other effort switches it on, unless [`reasoning`](Self#structfield.reasoning) is set.
    #[setters(into)]
    pub reasoning_effort: Option<String>,
    /// After this many tokens of reasoning, the model is made to end it and to answer.
    pub reasoning_budget: Option<Tokens>,
    /// The most tokens in the reply, with its reasoning. The default is the rest of the context.
    pub max_tokens: Option<Tokens>,
    /// More variables for the chat template, such as `documents`. Their strings stay text.
    pub variables: Map<String, Value>,
    /// Whether the reply goes on with the last message, which must be the assistant's, in place of
    /// starting a new one. The answer has only the new text.
    pub continues: bool,
}

impl Chat {
    /// The most tools in one chat.
    pub const MOST_TOOLS: usize = 1024;

    /// A chat with no tools, whose reply is free text.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        Self {
            messages: messages.into_iter().collect(),
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            parallel_calls: true,
            output: None,
            reasoning: None,
            reasoning_effort: None,
            reasoning_budget: None,
            max_tokens: None,
            variables: Map::new(),
            continues: false,
        }
    }

    /// Adds a tool that the model may call.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Sets one variable of the chat template.
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Adds a message, such as the model's reply or a tool's result.
    pub fn push(&mut self, message: Message) {
        self.messages.push(message);
    }

    /// Whether the caller has switched reasoning on or off.
    pub(crate) fn wants_reasoning(&self) -> Option<bool> {
        self.reasoning.or(self.reasoning_effort.as_ref().map(|effort| effort != "none"))
    }

    /// Whether the reply must follow a grammar. Only calls that the model is free to make, of tools
    /// that aren't strict, need none.
    pub fn is_constrained(&self) -> bool {
        let is_free = self.tool_choice == ToolChoice::Auto && self.parallel_calls;
        self.output.is_some() || self.tools.iter().any(|tool| tool.strict || !is_free)
    }

    /// Every text that the template is given.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        self.prose().chain(self.json().flat_map(texts_in))
    }

    /// The texts that are not inside JSON.
    pub(crate) fn prose(&self) -> impl Iterator<Item = &str> {
        let about = self.tools.iter().flat_map(|it| [&it.name].into_iter().chain(&it.description));
        let others = about.chain(&self.reasoning_effort).map(String::as_str);
        self.messages.iter().flat_map(Message::all_texts).chain(others)
    }

    /// The tools' schemas and the template's variables.
    pub(crate) fn json(&self) -> impl Iterator<Item = &Value> {
        self.tools.iter().map(|tool| &tool.parameters).chain(self.variables.values())
    }

    /// Fails if the chat contradicts itself or is past a limit.
    pub(crate) fn check(&self) -> Result<(), TextError> {
        let last = self.messages.last().ok_or(TextError::NoMessages)?;
        if self.continues && (last.role != Role::Assistant || !last.calls.is_empty()) {
            let cause = "must end with an assistant's message that calls no tool, to be continued";
            return Err(TextError::chat("messages", cause));
        }
        if self.continues && self.output.is_some() {
            let cause = "ends with a message to continue, which can't be constrained to a format";
            return Err(TextError::chat("messages", cause));
        }
        let misplaced = |it: &Message| it.role != Role::Assistant && !it.calls.is_empty();
        if let Some(index) = self.messages.iter().position(misplaced) {
            let cause = "calls a tool, which only the assistant can do";
            return Err(TextError::chat(format!("messages[{index}]"), cause));
        }
        let mut variables = self.variables.iter();
        variables.try_for_each(|(name, value)| check_depth(&format!("variables.{name}"), value))?;
        self.check_tools()
    }

    fn check_tools(&self) -> Result<(), TextError> {
        if self.tools.len() > Self::MOST_TOOLS {
            let cause = format!("is past the limit of {} tools", Self::MOST_TOOLS);
            return Err(TextError::chat("tools", cause));
        }
        let mut names = HashSet::new();
        for (index, tool) in self.tools.iter().enumerate() {
            let (name, parameters) = (tool.path_of_name(index), tool.path(index));
            if let Some(cause) = tool.fault_in_name() {
                return Err(TextError::chat(name, cause));
            }
            if !names.insert(&tool.name) {
                return Err(TextError::chat(name, "is also the name of an earlier tool"));
            }
            if !tool.parameters.is_object() {
                return Err(TextError::chat(parameters, "must be a JSON schema object"));
            }
            check_depth(&parameters, &tool.parameters)?;
        }
        match &self.tool_choice {
            ToolChoice::Required if names.is_empty() => {
                Err(TextError::chat("tool_choice", "requires a call, but there are no tools"))
            }
            ToolChoice::Named(name) if !names.contains(name) => {
                Err(TextError::chat("tool_choice", "names a tool that is not among the tools"))
            }
            _ => Ok(()),
        }
    }
}

fn check_depth(field: &str, value: &Value) -> Result<(), TextError> {
    match nested(value).any(|(depth, _)| depth > DEEPEST) {
        true => Err(TextError::chat(field, format!("is nested more than {DEEPEST} levels deep"))),
        false => Ok(()),
    }
}

/// The keys and strings in `value`.
pub(crate) fn texts_in(value: &Value) -> impl Iterator<Item = &str> {
    nested(value).flat_map(|(_, value)| {
        let keys = value.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
        keys.chain(value.as_str())
    })
}

/// `value` and all the values inside it, each with its depth. This doesn't recurse, so no nesting
/// can overflow the stack.
pub(crate) fn nested(value: &Value) -> impl Iterator<Item = (usize, &Value)> {
    let mut left = vec![(0, value)];
    std::iter::from_fn(move || {
        let (depth, value) = left.pop()?;
        let items = value.as_array().into_iter().flatten();
        let members = value.as_object().into_iter().flat_map(Map::values);
        left.extend(items.chain(members).map(|inner| (depth + 1, inner)));
        Some((depth, value))
    })
}

impl Default for Chat {
    fn default() -> Self {
        Self::new([])
    }
}

impl From<&Chat> for Chat {
    fn from(chat: &Chat) -> Self {
        chat.clone()
    }
}

impl From<Vec<Message>> for Chat {
    fn from(messages: Vec<Message>) -> Self {
        Self::new(messages)
    }
}

impl<const N: usize> From<[Message; N]> for Chat {
    fn from(messages: [Message; N]) -> Self {
        Self::new(messages)
    }
}

impl<T: AsRef<[Message]> + ?Sized> From<&T> for Chat {
    fn from(messages: &T) -> Self {
        Self::new(messages.as_ref().iter().cloned())
    }
}
