//! Lays a chat out as a prompt. It gives the template the variables that transformers would, with
//! every text of the caller's masked.

use std::collections::{BTreeMap, HashMap};

use schemars::Schema;
use schemars::transform::{RecursiveTransform, Transform};
use serde_json::{Map, Value, json};

use crate::formats::{self, Format, WrittenCall};
use crate::mask::{Controls, Mask, Masker};
use crate::message::append;
use crate::reply::Thoughts;
use crate::template::Template;
use crate::{Chat, Message, Part, Role, TextError, Tool, ToolCall};

/// A chat template, and what it can do with tools, names and reasoning.
pub(crate) struct Layout {
    template: Template,
    /// How the model writes its tool calls. `None` if the template takes no tools.
    pub format: Option<&'static dyn Format>,
    /// The markers around the model's reasoning, if the template knows any.
    pub thoughts: Option<Thoughts>,
    /// Whether the template writes an earlier reply's calls. If not, they go in that reply's text.
    shows_calls: bool,
    shows_names: bool,
    /// Whether the template fails on a tool that has no description, and so is given an empty one.
    needs_descriptions: bool,
    /// Whether the template fails on a list of types, as Hermes' own do, and so is given an `anyOf`.
    needs_single_types: bool,
}

impl Layout {
    /// Compiles `source`, and finds out what it shows by rendering sample chats.
    pub fn new(
        source: &str,
        named_tokens: &BTreeMap<String, String>,
        takes_pictures: bool,
        controls: &Controls,
    ) -> Result<Self, TextError> {
        const PROBE: &str = "Probe1234";
        let mut this = Self {
            template: Template::new(source, named_tokens, takes_pictures)?,
            format: formats::of_template(source),
            thoughts: Thoughts::of_template(source),
            shows_calls: true,
            shows_names: true,
            needs_descriptions: false,
            needs_single_types: false,
        };
        let (question, schema) = (Message::user("Hi"), json!({"type": "object", "properties": {}}));
        let with_tool = |name| Chat::new([question.clone()]).tool(Tool::new(name, schema.clone()));
        this.needs_descriptions = this.render(&with_tool(PROBE), controls).is_err();
        let mut optional = with_tool(PROBE);
        optional.tools[0].parameters["properties"]["a"] = json!({"type": ["string", "null"]});
        this.needs_single_types = this.render(&optional, controls).is_err();

        let prompt = |chat: &Chat| this.render(chat, controls).map(|it| it.0).unwrap_or_default();
        let shows_tools = prompt(&with_tool(PROBE)).contains(PROBE);
        let shows_names = prompt(&Chat::new([question.clone().name(PROBE)])).contains(PROBE);
        let mut chat = with_tool("other");
        let before = prompt(&chat);
        chat.push(Message::assistant("").calls([ToolCall::new("abcdefghi", PROBE, "{}")]));
        let after = prompt(&chat);
        let shows_calls = after.contains(PROBE);
        // A template may mention a format's marker, and yet write its calls with another.
        let writes = |marker: &&str| after.matches(marker).count() > before.matches(marker).count();
        let fits =
            |it: &&dyn Format| !shows_calls || it.starts_bare() || it.markers().iter().any(writes);
        this.format = this.format.filter(|format| shows_tools && fits(format));
        (this.shows_calls, this.shows_names) = (shows_calls, shows_names);
        Ok(this)
    }

    /// See [`Template::check_that_it_reads_messages`].
    pub fn check_that_it_reads_messages(self) -> Result<Self, TextError> {
        self.template.check_that_it_reads_messages().map(|()| self)
    }

    /// Renders the prompt for the assistant's reply, and returns it with the mask that was applied
    /// to its texts.
    pub fn render(&self, chat: &Chat, controls: &Controls) -> Result<(String, Mask), TextError> {
        if !chat.tools.is_empty() && self.format.is_none() {
            return Err(TextError::NoTools);
        }
        // Escapes in the arguments can spell private-use characters, so they are parsed first.
        let calls = chat.messages.iter().flat_map(|message| &message.calls);
        let arguments: Vec<_> = calls.map(|call| arguments_of(call).to_string()).collect();
        let texts = chat.texts().chain(arguments.iter().map(String::as_str));
        let mut masker = controls.masker(texts);

        let end = chat.continues.then(|| masker.unused_character()).transpose()?;
        let mut variables = self.settings(chat, &mut masker)?;
        variables.insert("messages".into(), self.messages(chat, end, &mut masker)?);
        variables.insert("add_generation_prompt".into(), end.is_none().into());
        if !chat.tools.is_empty() {
            let tools = chat.tools.iter().map(|tool| self.tool(tool, &mut masker));
            variables.insert("tools".into(), tools.collect::<Result<_, _>>()?);
        }
        let prompt = self.template.render(&variables)?;
        let prompt = if let Some(end) = end { cut_at(&prompt, end)?.to_owned() } else { prompt };
        Ok((prompt, masker.finish()))
    }

    /// The caller's own variables, and those that switch reasoning.
    fn settings(&self, chat: &Chat, masker: &mut Masker) -> Result<Map<String, Value>, TextError> {
        let mut variables = Map::new();
        if let Some(reasons) = chat.wants_reasoning() {
            // Qwen's templates read the first name, and Granite's and DeepSeek's the second.
            variables.extend(["enable_thinking", "thinking"].map(|it| (it.into(), reasons.into())));
        }
        if let Some(effort) = chat.reasoning_effort.as_ref() {
            variables.insert("reasoning_effort".into(), masker.text(effort)?.into());
        }
        for (name, value) in &chat.variables {
            if self.template.is_reserved(name) {
                let cause = "is set by the chat or by the model, and can't be replaced";
                return Err(TextError::chat(format!("variables.{name}"), cause));
            }
            variables.insert(name.clone(), masker.json(value)?);
        }
        Ok(variables)
    }

    fn tool(&self, tool: &Tool, masker: &mut Masker) -> Result<Value, TextError> {
        let mut function = json!({"name": tool.name});
        let empty = self.needs_descriptions.then_some("");
        if let Some(description) = tool.description.as_deref().or(empty) {
            function["description"] = description.into();
        }
        function["parameters"] = tool.parameters.clone();
        if self.needs_single_types
            && let Ok(schema) = (&mut function["parameters"]).try_into()
        {
            RecursiveTransform(split_types).transform(schema);
        }
        Ok(json!({"type": "function", "function": masker.json(&function)?}))
    }

    /// The messages as the template takes them. If the last is to be continued, its text is
    /// followed by the character `end`.
    fn messages(
        &self,
        chat: &Chat,
        end: Option<char>,
        masker: &mut Masker,
    ) -> Result<Value, TextError> {
        let (mut entries, mut called) = (Vec::new(), HashMap::new());
        for (index, message) in chat.messages.iter().enumerate() {
            let mut entry = json!({"role": message.role, "content": null});
            let mut parts = self.parts(message, masker)?;
            called.extend(message.calls.iter().map(|call| (&call.id, &call.name)));
            let tool = message.call_id.as_ref().and_then(|id| called.get(id).copied());
            if let Some(name) = message.name.as_ref().or(tool) {
                entry["name"] = masker.text(name)?.into();
            }
            if let Some(reasoning) = &message.reasoning {
                entry["reasoning_content"] = masker.text(reasoning)?.into();
                entry["reasoning"] = entry["reasoning_content"].clone();
            }
            if let Some(id) = &message.call_id {
                entry["tool_call_id"] = self.call_id(id, masker)?.into();
            }
            if !message.calls.is_empty() && self.shows_calls {
                let calls = message.calls.iter().map(|call| self.call(call, masker));
                entry["tool_calls"] = calls.collect::<Result<_, _>>()?;
            } else if !message.calls.is_empty() {
                append(&mut parts, &self.written_calls(&message.calls, masker)?);
            }
            if let Some(end) = end.filter(|_| index + 1 == chat.messages.len()) {
                append(&mut parts, &format!("{end} "));
            }
            entry["content"] = self.template.content(&parts);
            entries.push(entry);
        }
        Ok(entries.into())
    }

    /// The message's masked parts, after its author's name if the template wouldn't show that.
    fn parts(&self, message: &Message, masker: &mut Masker) -> Result<Vec<Part>, TextError> {
        let masked = message.parts.iter().map(|part| match part {
            Part::Text(text) if message.role == Role::Assistant => {
                masker.reply(text).map(Part::Text)
            }
            Part::Text(text) => masker.text(text).map(Part::Text),
            picture => Ok(picture.clone()),
        });
        let mut parts = masked.collect::<Result<Vec<_>, _>>()?;
        let name = message.name.as_ref().filter(|name| !name.is_empty());
        if let Some(name) = name.filter(|_| message.role == Role::User && !self.shows_names) {
            let name = masker.text(name)? + ": ";
            match parts.first_mut() {
                Some(Part::Text(text)) => text.insert_str(0, &name),
                _ => parts.insert(0, Part::Text(name)),
            }
        }
        Ok(parts)
    }

    fn call(&self, call: &ToolCall, masker: &mut Masker) -> Result<Value, TextError> {
        let function = masker.json(&json!({"name": call.name, "arguments": arguments_of(call)}))?;
        Ok(json!({"id": self.call_id(&call.id, masker)?, "type": "function", "function": function}))
    }

    fn call_id(&self, id: &str, masker: &mut Masker) -> Result<String, TextError> {
        masker.text(&self.format.map_or_else(|| id.to_owned(), |format| format.id_in_prompt(id)))
    }

    /// The calls as the model writes them, for a template that leaves them out.
    fn written_calls(&self, calls: &[ToolCall], masker: &mut Masker) -> Result<String, TextError> {
        let written = calls.iter().map(|call| {
            // The model's own spacing is kept, so that the prefix cache has these tokens.
            let is_object = call.parse::<Map<_, _>>().is_ok();
            let text = if is_object { &call.arguments } else { &arguments_of(call).to_string() };
            let name = Value::from(masker.text(&call.name)?).to_string();
            Ok(WrittenCall { id: &call.id, name, arguments: masker.text(text)? })
        });
        let written = written.collect::<Result<Vec<_>, TextError>>()?;
        self.format.and_then(|format| format.write(&written)).ok_or(TextError::NoTools)
    }
}

/// A call's arguments as the object that templates expect. Clients send back arguments that are not
/// one, such as those of a call that was cut off. Their text is kept, as the one member of an object.
fn arguments_of(call: &ToolCall) -> Value {
    match call.parse::<Map<_, _>>() {
        Ok(arguments) => arguments.into(),
        Err(_) if call.arguments.trim().is_empty() => json!({}),
        Err(_) => json!({"malformed": call.arguments}),
    }
}

/// Rewrites a list of types as an `anyOf`. If `schema` has one already, the list is left out.
fn split_types(schema: &mut Schema) {
    if let Some(keywords) = schema.as_object_mut()
        && let Some(Value::Array(types)) = keywords.get("type")
    {
        let sides = types.iter().map(|name| json!({"type": name})).collect();
        keywords.shift_remove("type");
        keywords.entry("anyOf").or_insert(sides);
    }
}

/// The part of `prompt` before the character `end`, which was written with a space after it. If the
/// template has trimmed that space, the message's own last spaces are trimmed too.
fn cut_at(prompt: &str, end: char) -> Result<&str, TextError> {
    let left_out = || TextError::Refused("it leaves out the message to be continued".into());
    let (before, after) = prompt.rsplit_once(end).ok_or_else(left_out)?;
    Ok(if after.starts_with(' ') { before } else { before.trim_end() })
}
