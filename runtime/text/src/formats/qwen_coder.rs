//! The tool format of Qwen3-Coder and Qwen3.5: XML, in which a string needs no quotes or escapes.
//!
//! ```text
//! <tool_call>
//! <function=get_weather>
//! <parameter=city>
//! Oslo
//! </parameter>
//! </function>
//! </tool_call>
//! ```

use laneway_engine::async_trait;
use serde_json::{Value, json};

use super::parameters::{ANNOTATIONS, Parameter};
use super::{Format, Parameters, Style, is_in_name};
use crate::chat::nested;
use crate::grammar::Lark;
use crate::reply::{CallSink, ReplyGrammar, Scanner};
use crate::{Grammar, TextError, Tool};

const OPEN: &str = "<tool_call>";
const CLOSE: &str = "</tool_call>";
const FUNCTION: &str = "<function=";
const PARAMETER: &str = "<parameter=";
/// What ends a value. A model that is not constrained may leave out the newline.
const VALUE_ENDS: [&str; 2] = ["\n</parameter>", "</parameter>"];
/// The keywords that hold the schemas to which a `$ref` can point.
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];

struct QwenCoder;

pub(super) fn of_template(source: &str) -> Option<&'static dyn Format> {
    [OPEN, FUNCTION, PARAMETER].iter().all(|marker| source.contains(marker)).then_some(&QwenCoder)
}

#[async_trait]
impl Format for QwenCoder {
    fn markers(&self) -> &'static [&'static str] {
        &[OPEN]
    }

    fn inner_markers(&self) -> &'static [&'static str] {
        &[CLOSE]
    }

    async fn read(&self, _: &str, text: &mut Scanner, calls: &mut CallSink) -> Option<()> {
        text.expect(FUNCTION).await?;
        let name = text.word(is_in_name).await;
        text.expect(">").await?;
        let (parameters, mut comma) = (calls.begin(name, Style::default())?, "");
        calls.write("{", text);
        while text.expect(PARAMETER).await.is_some() {
            let key = text.word(is_in_key).await;
            text.expect(">").await?;
            text.eat("\n").await;
            calls.write(&format!("{comma}{}: ", json!(key)), text);
            read_value(parameters.get(&key), text, calls).await?;
            comma = ", ";
        }
        text.expect("</function>").await?;
        calls.write("}", text);
        calls.end(text)?;
        text.expect(CLOSE).await
    }

    fn grammar(&self, grammar: &mut ReplyGrammar) -> Result<String, TextError> {
        let [end, bare_end] = VALUE_ENDS.map(Lark::literal);
        grammar.lark.line(format_args!("string[lazy]: ANY {bare_end}"));
        grammar.lark.line(format_args!(r#"value_end: {end} "\n""#));
        grammar.define_call(|grammar, index, tool| {
            let start = Lark::literal(&format!("{FUNCTION}{}>\n", tool.name));
            match parameters_grammar(&mut grammar.lark, &tool.parameters, &tool.path(index)) {
                Err(_) if !tool.insists() => {
                    Ok(format!(r#"{start} (/{PARAMETER}[^<>\n]+>\n/ string "\n")*"#))
                }
                parameters => Ok(format!("{start} {}", parameters?)),
            }
        })?;
        let call = format!(r#""\n" call "</function>\n" {}"#, grammar.marker(CLOSE));
        Ok(grammar.repeated(&call, &format!(r#""\n" {}"#, grammar.marker(OPEN))))
    }

    fn parameters(&self, tool: &Tool) -> Parameters {
        Parameters::of(&tool.parameters)
    }
}

fn is_in_key(character: char) -> bool {
    !"<>\n".contains(character)
}

/// Reads a parameter's value and its closing tag. A string is passed on as it comes.
async fn read_value(parameter: Parameter, text: &mut Scanner, calls: &mut CallSink) -> Option<()> {
    if parameter.is_plain_string {
        calls.write("\"", text);
        while let Some(character) = text.next_before(&VALUE_ENDS).await {
            let quoted = json!(character).to_string();
            calls.write(&quoted[1..quoted.len() - 1], text);
        }
        text.expect(VALUE_ENDS[1]).await?;
        calls.write("\"", text);
        return Some(());
    }
    // JSON has no raw newline in its strings, so a closing tag inside one is not the value's end.
    let ends = if calls.is_constrained() { &VALUE_ENDS[..1] } else { &VALUE_ENDS };
    let mut raw = String::new();
    while let Some(character) = text.next_before(ends).await {
        raw.push(character);
    }
    text.expect(VALUE_ENDS[1]).await?;
    let is_json = calls.is_constrained() && serde_json::from_str::<Value>(&raw).is_ok();
    let json = if is_json { raw } else { parameter.value(raw).to_string() };
    calls.write(&json, text);
    Some(())
}

/// An expression for the parameters of the object that `schema` describes, in the schema's order.
fn parameters_grammar(lark: &mut Lark, schema: &Value, path: &str) -> Result<String, TextError> {
    let refusal = |place: &str, cause: &str| TextError::Grammar {
        path: format!("{path}.{place}"),
        cause: format!("{cause}, in the XML that this model writes its calls in"),
    };
    let known =
        [&["type", "properties", "required", "additionalProperties"], ANNOTATIONS, &DEFINITIONS];
    let mut keywords = schema.as_object().into_iter().flat_map(|keywords| keywords.keys());
    if let Some(keyword) = keywords.find(|keyword| !known.concat().contains(&keyword.as_str())) {
        return Err(refusal(keyword, "this keyword can't be enforced"));
    }
    let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
    let is_declared =
        |name: &Value| name.as_str().is_some_and(|it| !schema["properties"][it].is_null());
    if !required.iter().all(is_declared) {
        return Err(refusal("required", "a required parameter must be among the properties"));
    }
    let mut parameters = Vec::new();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let place = format!("properties.{name}");
        if !name.chars().all(is_in_key) {
            return Err(refusal(&place, "a name can't have `<`, `>` or a newline"));
        }
        let value = match (Parameter::of(property, schema).is_plain_string, property.get("enum")) {
            (true, None) => r#"string "\n""#.into(),
            (true, Some(choices)) => {
                let choices = choices.as_array().into_iter().flatten().filter_map(Value::as_str);
                let choices = choices.filter(|choice| !choice.contains(VALUE_ENDS[1]));
                lark.embed(&Grammar::choice(choices).at(format!("{path}.{place}.enum")))?
                    + " value_end"
            }
            (false, _) => {
                let alone = standalone(property, schema);
                let alone =
                    alone.ok_or_else(|| refusal(&place, "a `$ref` must point into `$defs`"))?;
                lark.embed(&Grammar::json_schema(alone).at(format!("{path}.{place}")))?
                    + " value_end"
            }
        };
        let optional = if required.contains(&json!(name)) { "" } else { "?" };
        let start = Lark::literal(&format!("{PARAMETER}{name}>\n"));
        parameters.push(format!("({start} {value}){optional}"));
    }
    Ok(parameters.join(" "))
}

/// A property's schema, with the definitions of `root` if it refers to any. Returns `None` if it
/// refers to another part of `root`.
fn standalone(property: &Value, root: &Value) -> Option<Value> {
    let references = |schema| nested(schema).filter_map(|(_, it)| it.get("$ref")?.as_str());
    let mut alone = property.clone();
    if references(property).next().is_none() {
        return Some(alone);
    }
    let definitions =
        DEFINITIONS.iter().filter_map(|&key| Some((key.into(), root.get(key)?.clone())));
    alone.as_object_mut()?.extend(definitions);
    let is_definition =
        |it: &str| DEFINITIONS.iter().any(|key| it.starts_with(&format!("#/{key}/")));
    references(root).all(is_definition).then_some(alone)
}
