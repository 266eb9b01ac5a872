//! The calls of a model that no grammar holds are read as it meant them, or come back as text.

use laneway_core::Tokens;
use laneway_text::{Message, ToolChoice};
use serde_json::{Value, json};

use crate::families::{self, chat};
use crate::rig::{Family, Rig};

const OSLO: &str = r#"{"city": "Tromsø \"}]\" 北", "days": 2}"#;

fn oslo() -> Value {
    json!(["weather", {"city": "Tromsø \"}]\" 北", "days": 2}])
}

/// Checks that `reply`, with `OSLO` in place of each `@`, has this text and these calls.
#[track_caller]
fn check(family: &Family, reply: &str, text: &str, calls: Value) {
    let reply = reply.replace('@', OSLO);
    let said = Rig::new(family, &reply).say_every_way(&chat(), &reply);
    assert_eq!((said.message.text(), said.calls()), (text.replace('@', OSLO), calls), "{reply}");
    assert_eq!(said.answer.calls(), said.message.calls.len());
}

#[test]
fn hermes_calls_are_read_among_text() {
    let (family, clock) = (families::hermes(), json!(["clock", {}]));
    let call = "<tool_call>\n{\"name\": \"weather\", \"arguments\": @}\n</tool_call>";
    let both = format!("Let me see.\n\n{call}\n<tool_call>{{\"name\":\"clock\"}}</tool_call>\n");
    check(&family, &both, "Let me see.", json!([oslo(), clock]));
    check(&family, &format!("{call}\nDone. "), "Done. ", json!([oslo()]));
    check(&family, call.trim_end_matches("</tool_call>"), "", json!([oslo()]));
    let quoted = r#"<tool_call>{"arguments": "{\"days\": 1}", "name": "weather"}</tool_call>"#;
    check(&family, quoted, "", json!([["weather", {"days": 1}]]));
    check(&family, " a <tool b\n", " a <tool b\n", json!([]));
}

#[test]
fn granite_calls_are_read_after_either_marker_and_in_either_order() {
    for marker in ["<tool_call>", "<|tool_call|>"] {
        let reply = format!(
            r#"{marker}[{{"arguments": @, "name": "weather"}}, {{"name": "clock", "arguments": {{}}}}]"#
        );
        check(&families::granite(), &reply, "", json!([oslo(), ["clock", {}]]));
    }
}

#[test]
fn llama_calls_are_read_with_or_without_a_marker_and_other_json_is_text() {
    let (family, call) = (families::llama3(), r#"{"name": "weather", "parameters": @}"#);
    check(&family, call, "", json!([oslo()]));
    check(&family, &format!("<|python_tag|>{call}"), "", json!([oslo()]));
    for text in ["@", r#"{"name": "Ada"}"#, &format!("Write {call}"), "<|python_tag|>print(1)"] {
        check(&family, text, text, json!([]));
    }
}

#[test]
fn mistral_calls_are_read_in_both_of_its_forms() {
    let list = r#"[TOOL_CALLS] [{"name": "weather", "arguments": @, "id": "abcdefghi"}]"#;
    check(&families::mistral_list(), list, "", json!([oslo()]));
    let blocks = "Yes.[TOOL_CALLS]weather[CALL_ID]abcdefghi[ARGS]@[TOOL_CALLS]clock[ARGS]{}";
    check(&families::mistral_blocks(), blocks, "Yes.", json!([oslo(), ["clock", {}]]));
}

#[test]
fn xml_values_take_the_types_of_their_schema() {
    let reply = "<tool_call>\n<function=weather>\n<parameter=city>\n 42\n\"a\"\n\n</parameter>\n\
        <parameter=days>2</parameter>\n<parameter=unit>\nNone\n</parameter>\n\
        <parameter=more>\n[True]\n</parameter>\n</function>\n</tool_call>";
    let arguments = json!({"city": " 42\n\"a\"\n", "days": 2, "unit": null, "more": "[True]"});
    check(&families::qwen_coder(), reply, "", json!([["weather", arguments]]));
}

#[test]
fn a_malformed_call_comes_back_as_text() {
    let bodies = [
        r#"{"name": "weather", "arguments": {"city": Oslo}}"#,
        r#"{"name": "weather", "arguments": {"city": "Oslo""#,
        r#"{"name": "weather", "arguments": [1]}"#,
        r#"{"name": "weather", "city": "Oslo"}"#,
        r#"[{"name": "absent", "arguments": @}]"#,
        r#"weather[ARGS]{"days": 01}"#,
        "<function=weather>\n<parameter=city>\nOslo",
        "",
    ];
    for (family, marker) in families::all() {
        for body in bodies {
            let reply = format!("So \n{marker}{body} ");
            check(&family, &reply, &reply, json!([]));
        }
    }
}

#[test]
fn a_malformed_call_costs_none_of_the_calls_around_it() {
    let good = r#"<tool_call>{"name": "weather", "arguments": @}</tool_call>"#;
    let bad = r#"<tool_call>{"name": "clock", "arguments": {</tool_call>"#;
    check(&families::hermes(), &format!("{good}{bad}{good}"), bad, json!([oslo(), oslo()]));
}

#[test]
fn a_call_that_the_length_cuts_off_is_text() {
    let reply = r#"<tool_call>[{"name": "weather", "arguments": {"city": "Oslo"}}]"#;
    let rig = Rig::new(&families::granite(), "");
    let request = rig.engine.chat(chat().max_tokens(Tokens(58))).unwrap();
    let said = rig.say_ids(request, &rig.cut(reply, || 1), &[]);
    assert_eq!(said.parts(), ("", reply[..58].into(), vec![]));
}

#[test]
fn a_stop_string_ends_the_text_and_never_a_call() {
    let reply = "Ok<tool_call>\n{\"name\": \"clock\", \"arguments\": {}}\n</tool_call>Ok\nmore";
    let rig = Rig::new(&families::hermes(), "");
    let said = rig.say_ids(rig.engine.chat(chat()).unwrap(), &rig.cut(reply, || 1), &["\n", "kO"]);
    assert_eq!(said.parts(), ("", "OkOk".into(), vec![("clock", "{}")]));
    assert_eq!(said.answer.stop_string(), Some("\n"));
}

#[test]
fn policies_are_told_the_first_tool_that_an_answer_calls() {
    let rig = Rig::new(&families::granite(), "");
    let called = |chat, reply| {
        rig.engine.chat(chat).unwrap().reply_format.unwrap().tool_called(&rig.cut(reply, || 1))
    };
    let reply = r#"<|tool_call|>[{"name": "clock"}, {"name": "weather"}]<|end|>"#;
    assert_eq!(called(chat(), reply).as_deref(), Some("clock"));
    assert_eq!(called(chat(), "<|tool_call|>clock"), None);
    assert_eq!(called(chat().tool_choice(ToolChoice::None), reply), None);
}

#[test]
fn granite_s_calls_go_back_into_the_prompt_as_it_wrote_them() {
    let rig = Rig::new(&families::granite(), "");
    let calls = [
        r#"{"arguments": {"days":1}, "name": "weather"}"#,
        r#"{"name": "clock", "arguments": {}}"#,
    ];
    for marker in ["<tool_call>", "<|tool_call|>"] {
        let (mut chat, reply) = (chat(), format!("{marker}[{}]", calls.join(", ")));
        let (before, said) = (rig.prompt(&chat).unwrap(), rig.say(&chat, &reply));
        let result = Message::tool_result(&said.message.calls[0].id, "Rain");
        chat.messages.extend([said.message, result]);
        let after = rig.prompt(&chat).unwrap();
        assert!(after.starts_with(&format!("{before}{reply}<|end|>")), "{after}");
    }
}
