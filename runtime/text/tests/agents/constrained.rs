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
