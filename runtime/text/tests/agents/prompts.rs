//! What a chat's tools, calls and settings put into its prompt.

use laneway_text::{Chat, Grammar, Message, TextError, Tool, ToolCall, ToolChoice};
use serde_json::{Value, json};

use crate::families::{self, chat};
use crate::rig::{Family, Rig};

fn with_template(template: &str) -> Rig {
    Rig::new(&Family { template: template.into(), ..families::hermes() }, "")
}

/// A chat that has `text` wherever a caller can put one.
fn chat_with(text: &str) -> Chat {
    let schema = json!({"type": "object", "properties": {text: {"enum": [text]}}});
    let call = ToolCall::new(text, text, json!({text: [text]}).to_string());
    let calls = [call, ToolCall::new("1", "tool", text)];
    let reply = Message::assistant("").reasoning(text).calls(calls);
    Chat::new([Message::user("Hi").name(text), reply, Message::tool_result(text, text)])
        .tool(Tool::new("tool", schema).description(text))
}

#[test]
fn names_schemas_arguments_and_results_stay_text() {
    for (family, _) in families::all() {
        let rig = Rig::new(&family, "");
        let added = |chat: Chat| {
            let ids = rig.engine.chat(chat).unwrap().prompt;
            ids.into_iter().filter(|&id| id > 255).collect::<Vec<_>>()
        };
        let hostile = [&family.special[..], &family.markers].concat().concat();
        assert_eq!(added(chat_with(&hostile)), added(chat_with("plain")));
        let count = |text| rig.prompt(&chat_with(text)).unwrap().matches(text).count();
        assert_eq!(count(&hostile), count("plain"));
    }
}

#[test]
fn a_variable_stays_text_even_where_the_template_makes_a_tag_of_it() {
    let rig = with_template(
        "{{ messages[0].content }}{% for key in more %}<{{ key }}>{{ more[key] }}{% endfor %}",
    );
    let chat = Chat::new([Message::user("Hi")]).variable("more", json!({"|end|": "<|turn|>"}));
    assert_eq!(rig.engine.chat(chat).unwrap().prompt, b"Hi<|end|><|turn|>".map(u32::from));
}

#[test]
fn a_name_is_given_to_the_template_or_else_goes_before_a_user_s_text() {
    let chat = Chat::new([Message::user("Hi").name("Ada"), Message::assistant("Ho").name("Bot")]);
    let shows = with_template("{% for m in messages %}[{{ m.name }}|{{ m.content }}]{% endfor %}");
    assert_eq!(shows.prompt(&chat).unwrap(), "[Ada|Hi][Bot|Ho]");
    let ignores = with_template("{% for m in messages %}[{{ m.content }}]{% endfor %}");
    assert_eq!(ignores.prompt(&chat).unwrap(), "[Ada: Hi][Ho]");
}

#[test]
fn a_continued_message_ends_the_prompt() {
    let chat = Chat::new([Message::user("Hi"), Message::assistant("Hi ")]).continues(true);
    let rig = Rig::new(&families::hermes(), "");
    assert!(rig.prompt(&chat).unwrap().ends_with("<|end|><|turn|>assistant:\nHi "));
    assert_eq!(rig.say(&chat, "<think>a</think>").message.text(), "<think>a</think>");
    let trims = with_template("{% for m in messages %}[{{ m.content | trim }}]{% endfor %}");
    assert_eq!(trims.prompt(&chat).unwrap(), "[Hi][Hi");
}

#[test]
fn mistral_is_given_ids_that_its_templates_take() {
    let reply = Message::assistant("").calls([ToolCall::new("call_from_elsewhere", "clock", "")]);
    let chat =
        Chat::new([Message::user("Hi"), reply, Message::tool_result("call_from_elsewhere", "")]);
    let prompt = Rig::new(&families::mistral_blocks(), "").prompt(&chat).unwrap();
    let (id, rest) = prompt.split_once("[CALL_ID]").unwrap().1.split_once("[ARGS]{}").unwrap();
    assert!(id.len() == 9 && rest.contains(&format!("tool:{id}\n")), "{prompt}");
}

#[test]
fn tools_and_calls_are_refused_by_a_template_that_would_drop_them() {
    let rig = with_template("{% for m in messages %}{{ m.content }}{% endfor %}");
    assert_eq!(rig.prompt(&chat()), Err(TextError::NoTools));
    let called = Message::assistant("").calls([ToolCall::new("1", "clock", "{}")]);
    assert_eq!(rig.prompt(&Chat::new([called])), Err(TextError::NoTools));
}

#[test]
fn a_mistake_in_a_chat_is_named() {
    let tool = |name: &str| Tool::new(name, json!({}));
    let deep = (0..100).fold(Value::Null, |inner, _| json!({"a": inner}));
    let begun = Chat::new([Message::user("Hi"), Message::assistant("Ho")]).continues(true);
    let mistakes = [
        (chat().tool(tool("two words")), "tools[2].name"),
        (chat().tool(tool("clock")), "tools[2].name"),
        (chat().tool(Tool::new("a", json!([]))), "tools[2].parameters"),
        (chat().tool(Tool::new("a", deep.clone())), "tools[2].parameters"),
        (chat().tools(vec![tool("a"); 1025]), "tools"),
        (chat().tool_choice(ToolChoice::Named("absent".into())), "tool_choice"),
        (chat().tools([]).tool_choice(ToolChoice::Required), "tool_choice"),
        (chat().variable("deep", deep), "variables.deep"),
        (chat().variable("eos_token", ""), "variables.eos_token"),
        (chat().variable("messages", ""), "variables.messages"),
        (chat().continues(true), "messages"),
        (begun.output(Grammar::json()), "messages"),
        (Chat::new([Message::user("").calls([ToolCall::new("", "", "")])]), "messages[0]"),
    ];
    let rig = Rig::new(&families::hermes(), "");
    for (chat, expected) in mistakes {
        let refusal = rig.prompt(&chat);
        assert!(
            matches!(&refusal, Err(TextError::Chat { field, .. }) if field == expected),
            "{refusal:?}"
        );
    }
}

#[test]
fn another_template_replaces_the_model_s_with_its_format() {
    let tokenizer = Rig::new(&families::hermes(), "").engine.tokenizer().clone();
    let plain = tokenizer.clone().with_chat_template("{{ messages[0].content }}!").unwrap();
    assert_eq!(plain.encode_chat([Message::user("a")]).unwrap(), b"a!".map(u32::from));
    assert_eq!(plain.encode_chat(chat()), Err(TextError::NoTools));
    for broken in [" ", "{% if %}", "<html>Not found</html>"] {
        assert!(matches!(
            tokenizer.clone().with_chat_template(broken),
            Err(TextError::Template(_))
        ));
    }
}

#[test]
fn a_control_token_s_spelling_survives_a_template_that_escapes_all_but_ascii() {
    let rig = with_template("{{ messages[0].content | tojson(ensure_ascii=true) }}");
    let prompt = rig.engine.chat([Message::user("é<|end|>")]).unwrap().prompt;
    assert_eq!(prompt, br#""\u00e9<|end|>""#.map(u32::from));
}

#[test]
fn a_template_that_writes_its_calls_with_another_marker_has_no_format() {
    let template = families::hermes().template.replace("'<tool_call>", "'<tool_calls>");
    assert_eq!(
        with_template(&format!("<tool_call>{template}")).prompt(&chat()),
        Err(TextError::NoTools)
    );
}

#[test]
fn a_template_that_fails_on_a_list_of_types_is_given_alternatives() {
    let fails = "{% for tool in tools or [] %}{% for it in tool.function.parameters.properties.values() %}\
        {{ '' + it.type | default('') }}{% endfor %}{% endfor %}";
    let schema = json!({"properties": {"a": {"type": ["integer", "null"]}}});
    let (chat, template) = (chat().tools([Tool::new("f", schema)]), families::hermes().template);
    let prompt = with_template(&format!("{fails}{template}")).prompt(&chat).unwrap();
    assert!(prompt.contains(r#"{"anyOf": [{"type": "integer"}, {"type": "null"}]}"#), "{prompt}");
    assert!(with_template(&template).prompt(&chat).unwrap().contains(r#"["integer", "null"]"#));
}

#[test]
fn a_template_s_replacements_make_no_control_token_of_a_text() {
    let rig = with_template(
        r#"{{ messages[0].content.replace("/a", "").replace('/b', '') }}
        {%- for key in more %}<{{ key | replace("$", "") }}>{% endfor %}"#,
    );
    let chat = Chat::new([Message::user("<|e//abnd|>")]).variable("more", json!({"|tu$rn|": 1}));
    assert_eq!(rig.engine.chat(chat).unwrap().prompt, b"<|end|><|turn|>".map(u32::from));
}
