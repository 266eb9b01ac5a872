//! A small template for each tool format, and the tools that the tests offer.

use laneway_text::{Chat, Message, Tool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::rig::Family;

/// Gives the weather in a city.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "the tests check only that calls deserialise")]
pub struct Weather {
    city: String,
    days: u8,
    unit: Option<Unit>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Unit {
    Celsius,
    Kelvin,
}

/// A question, with two tools that are not strict.
pub fn chat() -> Chat {
    let clock = Tool::new("clock", json!({"type": "object", "properties": {}}));
    Chat::new([Message::user("Hi")]).tools([Tool::of::<Weather>("weather").strict(false), clock])
}

pub fn strict(mut chat: Chat) -> Chat {
    chat.tools.iter_mut().for_each(|tool| tool.strict = true);
    chat
}

/// A template that writes each call `c` with the Jinja `call`, after the comment `signs`.
fn family(signs: &str, call: &str, special: &[&str], markers: &[&str]) -> Family {
    let template = r"{# SIGNS #}{% if tools %}<|turn|>{{ tools | tojson }}{{ eos_token }}{% endif %}
{% for m in messages %}<|turn|>{{ m.role + ':' + m.tool_call_id | default('') + '\n' }}
{%- if m.reasoning_content %}{{ '<think>\n' + m.reasoning_content + '\n</think>\n\n' }}{% endif %}
{{- m.content }}{% for call in m.tool_calls %}{% set c = call.function %}CALL{% endfor %}{{ eos_token }}
{%- endfor %}{% if add_generation_prompt %}{{ '<|turn|>assistant:\n' }}
{%- if enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}{% endif %}{% endif %}";
    let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
    Family {
        template: template.replace("SIGNS", signs).replace("CALL{%", &format!("{call}{{%")),
        special: owned(&[&["<|end|>", "<|start|>", "<|turn|>"], special].concat()),
        markers: owned(&[&["<think>", "</think>"], markers].concat()),
    }
}

pub fn hermes() -> Family {
    let call =
        r"{{ ('' if loop.first else '\n') + '<tool_call>\n' + c | tojson + '\n</tool_call>' }}";
    family(r#""arguments":"#, call, &[], &["<tool_call>", "</tool_call>"])
}

pub fn granite() -> Family {
    family("<|tool_call|> <|start_of_role|>", "", &["<|tool_call|>"], &[])
}

pub fn qwen_coder() -> Family {
    let call = "<tool_call><function={{ c.name }}>{% for key in c.arguments %}<parameter={{ key }}>\
        {{ c.arguments[key] }}</parameter>{% endfor %}</function></tool_call>";
    family("", call, &[], &["<tool_call>", "</tool_call>"])
}

pub fn llama3() -> Family {
    let signs = r#"<|start_header_id|>ipython {"name": function name, "parameters":"#;
    family(signs, "{{ c | tojson }}", &["<|python_tag|>"], &[])
}

pub fn mistral_list() -> Family {
    family("", "[TOOL_CALLS][{{ c | tojson }}]", &["[TOOL_CALLS]"], &[])
}

pub fn mistral_blocks() -> Family {
    let call = "[TOOL_CALLS]{{ c.name }}[CALL_ID]{{ call.id }}[ARGS]{{ c.arguments | tojson }}";
    family("", call, &["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"], &[])
}

/// Each family, with the marker that starts its calls.
pub fn all() -> [(Family, &'static str); 6] {
    [
        (hermes(), "<tool_call>"),
        (granite(), "<|tool_call|>"),
        (qwen_coder(), "<tool_call>"),
        (llama3(), "<|python_tag|>"),
        (mistral_list(), "[TOOL_CALLS]"),
        (mistral_blocks(), "[TOOL_CALLS]"),
    ]
}
