//! Required and strict calls parse, whatever the model would rather say.

use futures::executor::block_on;
use laneway_core::Tokens;
use laneway_text::{Chat, Grammar, TextError, Tool, ToolChoice};
use serde_json::{Value, json};

use crate::families::{self, Weather, chat, strict};
use crate::rig::{Rig, Said};

const SEEDS: u64 = 12;

/// The answers that a random model finishes, in each format, after starting with the text that
/// `start` makes of the format's marker.
fn random_answers(chat: &Chat, start: impl Fn(&str) -> String) -> Vec<Said> {
    let of_family = |(family, marker)| {
        let rig = Rig::new(&family, "");
        let answers = (0..SEEDS).map(|seed| rig.babble(chat, seed, &start(marker)));
        let finished: Vec<_> = answers.filter(Said::has_finished).collect();
        assert!(finished.len() as u64 > SEEDS / 2, "{} of {}", finished.len(), family.template);
        finished
    };
    families::all().into_iter().flat_map(of_family).collect()
}

#[track_caller]
fn assert_calls_parse(said: &Said) {
    assert!(!said.message.calls.is_empty(), "{:?}", said.message);
    for call in &said.message.calls {
        let is_valid = match &*call.name {
            "weather" => call.parse::<Weather>().is_ok(),
            name => name == "clock" && call.parse::<Value>().is_ok_and(|it| it.is_object()),
        };
        assert!(is_valid, "{call:?}");
    }
}

#[test]
fn a_required_call_parses_and_comes_with_no_text() {
    let answers = random_answers(&chat().tool_choice(ToolChoice::Required), |_| "No".into());
    for said in &answers {
        assert_calls_parse(said);
        assert_eq!(said.message.text(), "");
    }
    assert!(answers.iter().any(|said| said.message.calls.len() > 1));
}

#[test]
fn a_named_tool_is_called_once() {
    for said in
        random_answers(&chat().tool_choice(ToolChoice::Named("weather".into())), str::to_owned)
    {
        assert_calls_parse(&said);
        assert_eq!(said.message.calls.iter().map(|it| &*it.name).collect::<Vec<_>>(), ["weather"]);
    }
}

#[test]
fn a_strict_call_parses_after_any_text_and_reasoning() {
    let start = |marker: &str| format!("<think>Not <tool_call> yet</think>Well <then> {marker}");
    for said in random_answers(&strict(chat()), start) {
        assert_calls_parse(&said);
        assert_eq!(said.message.text(), "Well <then>");
        assert!(said.message.reasoning.unwrap().ends_with(" yet"));
    }
}

#[test]
fn a_marker_that_is_spelled_out_is_held_to_the_grammar_too() {
    let rig = Rig::new(&families::granite(), "");
    let answers = (0..SEEDS).map(|seed| rig.babble(&strict(chat()), seed, "<tool_call>"));
    let finished = answers.filter(Said::has_finished).inspect(assert_calls_parse);
    assert!(finished.count() > 0);
}

#[test]
fn without_parallel_calls_there_is_one() {
    for said in random_answers(&chat().parallel_calls(false), str::to_owned) {
        assert_calls_parse(&said);
        assert_eq!(said.message.calls.len(), 1);
    }
}

#[test]
fn a_model_with_strict_tools_is_free_to_answer_in_text() {
    for (family, _) in families::all() {
        let said = Rig::new(&family, "").say(&strict(chat()), " 1 < 2 [x] {y} 北\n");
        assert_eq!(said.parts(), ("", " 1 < 2 [x] {y} 北\n".into(), vec![]));
    }
}

#[test]
fn a_choice_of_none_keeps_the_prompt_and_rules_calls_out() {
    for (family, marker) in families::all() {
        let (rig, none) = (Rig::new(&family, ""), chat().tool_choice(ToolChoice::None));
        assert_eq!(rig.prompt(&none), rig.prompt(&chat()));
        let said = rig.babble(&none, 0, &format!("Ok {marker}"));
        let spelled = rig.spell(&said.ids());
        assert!(spelled.starts_with("Ok ") && !spelled.contains(marker), "{spelled}");
    }
}

#[test]
fn with_tools_and_an_output_the_reply_is_either() {
    let chat = chat().output(Grammar::json());
    random_answers(&chat, str::to_owned).iter().for_each(assert_calls_parse);
    for (family, _) in families::all() {
        let text = r#"{"name": "clock", "note": "<tool_call>[{\"name\": \"clock\"}]"}"#;
        assert_eq!(Rig::new(&family, "").say(&chat, text).parts(), ("", text.into(), vec![]));
    }
}

#[test]
fn constrained_arguments_are_streamed() {
    let json = "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Oslo\", \"days\": 2}}\n</tool_call>";
    let xml = "<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n\
        <parameter=days>\n2\n</parameter>\n</function>\n</tool_call>";
    for (family, reply) in [(families::hermes(), json), (families::qwen_coder(), xml)] {
        let said = Rig::new(&family, "").say(&strict(chat()), reply);
        assert_eq!(
            said.parts(),
            ("", String::new(), vec![("weather", r#"{"city": "Oslo", "days": 2}"#)])
        );
        let pieces: Vec<_> = said.deltas.iter().flat_map(|delta| &delta.calls).collect();
        assert_eq!(pieces.iter().filter(|piece| piece.id.is_some()).count(), 1);
        assert!(pieces.iter().any(|piece| piece.arguments == "s"), "{pieces:?}");
    }
}

#[test]
fn a_schema_that_cannot_be_enforced_is_refused_only_for_a_strict_tool() {
    let schema =
        json!({"type": "object", "properties": {"a": {"type": "array", "uniqueItems": true}}});
    let (tool, required) = (Tool::new("odd", schema), chat().tool_choice(ToolChoice::Required));
    for (family, _) in families::all() {
        let engine = Rig::new(&family, "").engine;
        match engine.chat(required.clone().tool(tool.clone().strict(true))) {
            Err(TextError::Grammar { path, .. }) => {
                assert_eq!(path, "tools[2].parameters.properties.a.uniqueItems");
            }
            other => panic!("{other:?}"),
        }
        for tool in [tool.clone(), tool.clone().strict_if_possible()] {
            assert!(engine.chat(required.clone().tool(tool)).unwrap().constraint.is_some());
        }
    }
}

#[test]
fn the_grammars_of_a_chat_share_one_limit() {
    // This format gives each property a grammar of its own, with a copy of the definitions.
    let property = |at| (format!("p{at}"), json!({"$ref": "#/$defs/a"}));
    let properties: serde_json::Map<_, _> = (0..300).map(property).collect();
    let definitions = json!({"a": {"type": "null", "description": "a".repeat(15_000)}});
    let schema = json!({"type": "object", "properties": properties, "$defs": definitions});
    let chat = chat().tool(Tool::new("wide", schema).strict(true));
    let error = Rig::new(&families::qwen_coder(), "").engine.chat(chat).unwrap_err().to_string();
    assert!(error.contains("the request's grammars are past the limit"), "{error}");
}

#[test]
fn ask_gives_a_typed_reply_or_the_text_that_was_cut_off() {
    let rig = Rig::new(&families::hermes(), "");
    rig.say(&chat(), "[1, 2]");
    assert_eq!(block_on(rig.engine.ask::<Vec<u8>>(chat())), Ok(vec![1, 2]));
    let cut_off = block_on(rig.engine.ask::<Vec<u8>>(chat().max_tokens(Tokens(3))));
    assert!(
        matches!(&cut_off, Err(TextError::Unparsed { text, .. }) if text == "[1,"),
        "{cut_off:?}"
    );
}

#[test]
fn a_required_call_is_a_call_although_the_chat_has_an_output() {
    let chat = chat().tool_choice(ToolChoice::Required).output(Grammar::json());
    random_answers(&chat, |_| "{".into()).iter().for_each(assert_calls_parse);
}

#[test]
fn an_output_that_allows_a_marker_does_not_loosen_the_call_after_it() {
    let chat = strict(chat()).output(Grammar::regex("[^!]*"));
    let loose = "<tool_call>\n{\"name\": \"weather\", \"arguments\": {}}\n</tool_call>";
    let said = Rig::new(&families::hermes(), "").say(&chat, loose);
    assert!(said.message.calls[0].arguments.starts_with(r#"{"city": "#), "{:?}", said.message);
}

#[test]
fn schemas_that_are_too_much_together_are_refused_only_for_strict_tools() {
    let side =
        |name: String| json!({"properties": {&name: {"type": "boolean"}}, "required": [name]});
    let union = |at| json!({"anyOf": [side(format!("a{at}")), side(format!("b{at}"))]});
    let schema = json!({"properties": {"a": {"allOf": Value::from_iter((0..9).map(union))}}});
    let tools =
        |count| Vec::from_iter((0..count).map(|at| Tool::new(format!("t{at}"), schema.clone())));
    for family in [families::hermes(), families::qwen_coder()] {
        let (engine, chat) =
            (Rig::new(&family, "").engine, chat().tool_choice(ToolChoice::Required));
        assert!(engine.chat(strict(chat.clone().tools(tools(1)))).is_ok());
        let many = chat.tools(tools(8));
        assert!(matches!(engine.chat(strict(many.clone())), Err(TextError::Grammar { .. })));
        assert!(engine.chat(many).unwrap().constraint.is_some());
    }
}

#[test]
fn a_string_may_escape_any_character_but_half_of_a_surrogate_pair() {
    let (rig, chat) = (Rig::new(&families::hermes(), ""), chat().output(Grammar::of::<String>()));
    let said = rig.say(&chat, r#""caf\u00e9 \ud83d\ude00""#);
    assert_eq!(said.message.parse::<String>().unwrap(), "café 😀");
    let request = rig.engine.chat(&chat).unwrap().max_tokens(Tokens(8));
    let said = rig.say_ids(request, &rig.cut(r#""\ud83d""#, || 1), &[]);
    assert_eq!(said.message.text(), r#""\ud83d\"#);
}

/// The value that a required call in XML gets for the parameter `a`, if the model writes `text`
/// for it. `None` if the grammar doesn't let it.
fn xml_value(schema: &Value, text: &str) -> Option<Value> {
    let reply = format!(
        "<tool_call>\n<function=f>\n<parameter=a>\n{text}</parameter>\n</function>\n</tool_call>"
    );
    let chat = chat().tools([Tool::new("f", schema.clone())]).tool_choice(ToolChoice::Required);
    let rig = Rig::new(&families::qwen_coder(), "");
    let said = rig.say(&chat, &reply);
    rig.spell(&said.ids()).starts_with(&reply).then(|| said.calls()[0][1]["a"].clone())
}

#[test]
fn xml_strings_that_are_optional_limited_or_referred_to_need_no_quotes() {
    let none = json!({"type": "null"});
    let short = json!({"type": "string", "minLength": 1, "maxLength": 3});
    let unit = json!({"anyOf": [{"$ref": "#/$defs/Unit"}, none]});
    let cases = [
        (json!({"type": ["string", "null"]}), "42", Some(json!("42"))),
        (json!({"type": ["string", "null"]}), "None", Some(Value::Null)),
        (json!({"anyOf": [{"type": "string"}, none]}), "\"a\"\n", Some(json!("\"a\"\n"))),
        (json!({"anyOf": [short, none]}), "null", Some(Value::Null)),
        (json!({"type": "string", "enum": ["None", null]}), "None", Some(json!("None"))),
        (short.clone(), "a北c", Some(json!("a北c"))),
        (json!({"type": ["string", "null"], "minLength": 9}), "null", Some(Value::Null)),
        (short.clone(), "abcd", None),
        (short, "", None),
        (unit.clone(), "K", Some(json!("K"))),
        (unit.clone(), "null", Some(Value::Null)),
        (unit, "F", None),
    ];
    for (property, text, value) in cases {
        let schema =
            json!({"properties": {"a": property}, "$defs": {"Unit": {"enum": ["C", "K"]}}});
        assert_eq!(xml_value(&schema, &format!("{text}\n")), value, "{text:?} as {property}");
    }
}

#[test]
fn a_required_call_in_xml_parses_although_its_schema_is_not_enforced() {
    let list = json!({"properties": {"a": {"type": "array", "uniqueItems": true}}});
    assert_eq!(xml_value(&list, "[1]\n"), Some(json!([1])));
    assert_eq!(xml_value(&list, "[1]"), None);
    let text = json!({"properties": {"a": {"type": "string", "format": "postcode"}}});
    assert_eq!(xml_value(&text, "42\n"), Some(json!("42")));
}
