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

use super::parameters::{ANNOTATIONS, Parameter, PlainString};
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
/// The ways to write null where a string could be.
const NULLS: [&str; 2] = ["null", "None"];
/// The most parameters that a grammar lists for one tool, as for any object in a schema.
const MOST_PARAMETERS: usize = 1000;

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
        grammar.lark.line(format_args!("VALUE: ANY & ~(ANY {bare_end} ANY)"));
        grammar.lark.line(format_args!("any_value[lazy]: VALUE {end}"));
        let any = format!(r#"(/{PARAMETER}[^<>\n]+>\n/ any_value "\n")*"#);
        grammar.define_call(|grammar, index, tool| {
            let start = Lark::literal(&format!("{FUNCTION}{}>\n", tool.name));
            let enforced = grammar.enforced(tool, |lark| parameters_grammar(lark, tool, index))?;
            Ok(format!("{start} {}", enforced.as_ref().unwrap_or(&any)))
        })?;
        let call = format!(r#""\n" call "</function>\n" {}"#, grammar.marker(CLOSE));
        Ok(grammar.repeated(&call, &format!(r#""\n" {}"#, grammar.marker(OPEN))))
    }

    fn parameters(&self, tool: &Tool) -> Parameters {
        Parameters::of(tool)
    }
}

fn is_in_key(character: char) -> bool {
    !"<>\n".contains(character)
}

/// Reads a parameter's value and its closing tag. A string is passed on as it comes.
async fn read_value(parameter: Parameter, text: &mut Scanner, calls: &mut CallSink) -> Option<()> {
    if parameter.is_plain && !parameter.is_nullable {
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
    let ends =
        if calls.is_constrained() && !parameter.is_plain { &VALUE_ENDS[..1] } else { &VALUE_ENDS };
    let mut raw = String::new();
    while let Some(character) = text.next_before(ends).await {
        raw.push(character);
    }
    text.expect(VALUE_ENDS[1]).await?;
    let is_json = calls.is_constrained() && parameter.is_json(&raw);
    let json = if is_json { raw } else { parameter.value(raw).to_string() };
    calls.write(&json, text);
    Some(())
}

/// An expression for the parameters of the tool at `index`, in the order of its schema.
fn parameters_grammar(lark: &mut Lark, tool: &Tool, index: usize) -> Result<String, TextError> {
    tool.check_type(index)?;
    let (schema, path) = (&tool.parameters, tool.path(index));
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
    if schema["properties"].as_object().is_some_and(|it| it.len() > MOST_PARAMETERS) {
        return Err(refusal("properties", &format!("there may be at most {MOST_PARAMETERS}")));
    }
    let is_definition =
        |it: &str| DEFINITIONS.iter().any(|key| it.starts_with(&format!("#/{key}/")));
    let (refers_only_to_definitions, mut parameters) =
        (references(schema).all(is_definition), Vec::new());
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let place = format!("properties.{name}");
        if !name.chars().all(is_in_key) {
            return Err(refusal(&place, "a name can't have `<`, `>` or a newline"));
        }
        let at = format!("{path}.{place}");
        let value = match PlainString::of(property, schema) {
            Some(string) => string_grammar(lark, string, at)?,
            None if !refers_only_to_definitions && references(property).next().is_some() => {
                return Err(refusal(&place, "a `$ref` must point into `$defs`"));
            }
            None => {
                let alone = Grammar::json_schema(standalone(property, schema));
                lark.embed(&alone.at(at))? + " value_end"
            }
        };
        let optional = if required.contains(&json!(name)) { "" } else { "?" };
        let start = Lark::literal(&format!("{PARAMETER}{name}>\n"));
        parameters.push(format!("({start} {value}){optional}"));
    }
    Ok(parameters.join(" "))
}

/// An expression for a string without quotes, and its closing tag. `path` is that of its schema.
fn string_grammar(lark: &mut Lark, string: PlainString, path: String) -> Result<String, TextError> {
    let nulls = NULLS.into_iter().filter(|_| string.is_nullable);
    if let Some(choices) = string.choices {
        let choices = choices.into_iter().filter(|choice| !choice.contains(VALUE_ENDS[1]));
        return Ok(
            lark.embed(&Grammar::choice(choices.chain(nulls)).at(path + ".enum"))? + " value_end"
        );
    }
    let text = match string.length {
        (0, None) => "string".into(),
        (least, most) => {
            let most = most.map(|most| most.to_string()).unwrap_or_default();
            let nulls: String = nulls.map(|null| format!("|{null}")).collect();
            let end = Lark::literal(VALUE_ENDS[0]);
            lark.lazy(&format!("(VALUE & /(?s:.{{{least},{most}}}){nulls}/) {end}"))
        }
    };
    Ok(format!(r#"{text} "\n""#))
}

/// A property's schema, with the definitions of `root` if it has a `$ref`.
fn standalone(property: &Value, root: &Value) -> Value {
    let mut alone = property.clone();
    if let Some(keywords) = alone.as_object_mut().filter(|_| references(property).next().is_some())
    {
        let definitions = DEFINITIONS.iter().filter_map(|&key| Some((key, root.get(key)?)));
        keywords.extend(definitions.map(|(key, schemas)| (key.into(), schemas.clone())));
    }
    alone
}

fn references(schema: &Value) -> impl Iterator<Item = &str> {
    nested(schema).filter_map(|(_, it)| it.get("$ref")?.as_str())
}
