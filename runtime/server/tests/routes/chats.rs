//! What only the completion routes have of tools, grammars and reasoning.

use serde_json::{Value, json};

use crate::clients::{Client, list, question, schema};
use crate::rig::{CHAT, Rig, TEXT, hello, with};
use crate::script::{Scripted, call, think};

fn with_tools(more: Value) -> Value {
    with(Client::Chat.body(&[question()], true), more)
}

#[tokio::test]
async fn a_calls_arguments_are_streamed_after_its_name() {
    let (model, arguments) = (Scripted::new(), r#"{"city": "Oslo"}"#);
    model.says(&call("time", arguments));
    let events = model.post(CHAT, with_tools(json!({"stream": true}))).await.events();
    let deltas = events.iter().flat_map(|event| list(&event["choices"][0]["delta"]["tool_calls"]));
    let functions: Vec<_> = deltas.map(|call| &call["function"]).collect();
    assert_eq!(functions[0]["name"], "time");
    assert!(functions.len() > "Oslo".len(), "{functions:?}");
}

#[tokio::test]
async fn each_choice_has_its_own_calls_and_its_own_place_in_the_grammar() {
    let model = Scripted::new();
    model.says(&call("time", r#"{"city": "Rome"}"#)).says(&call("weather", r#"{"city": "Oslo"}"#));
    let reply =
        model.post(CHAT, with_tools(json!({"n": 2, "tool_choice": "required"}))).await.json();
    let [first, second] = [0, 1].map(|at| &reply["choices"][at]["message"]["tool_calls"][0]);
    let mut names = [first, second].map(|call| call["function"]["name"].as_str().unwrap());
    names.sort_unstable();
    assert_eq!(names, ["time", "weather"]);
    assert_ne!(first["id"], second["id"]);
}

#[tokio::test]
async fn allowed_tools_are_the_only_ones_offered() {
    let allowing = |name| {
        let tools = json!([{"type": "function", "function": {"name": name}}]);
        let allowed = json!({"mode": "required", "tools": tools});
        with_tools(json!({"tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}))
    };
    let model = Scripted::new();
    let reply = model.says("No.").post(CHAT, allowing("weather")).await.json();
    assert_eq!(Client::Chat.turn(&reply).calls[0].0, "weather");
    assert!(!model.prompt().contains("time"));
    let error = model.post(CHAT, allowing("tides")).await.fails(400, "not in `tools`");
    assert_eq!(error["param"], "tool_choice.allowed_tools.tools[0].function.name");
}

#[tokio::test]
async fn a_mistake_in_the_tools_is_the_callers() {
    let model = Scripted::new();
    let tides = json!({"tool_choice": {"type": "function", "function": {"name": "tides"}}});
    assert_eq!(
        model.post(CHAT, with_tools(tides)).await.fails(400, "not among")["param"],
        "tool_choice"
    );
    let mut body = with_tools(json!({}));
    body["tools"][1]["function"]["parameters"]["properties"]["city"]["type"] = "town".into();
    model.post(CHAT, body).await.fails(400, "tools[1].function.parameters");
    for (name, words) in [("the time", "ASCII letters"), ("weather", "an earlier tool")] {
        let mut body = with_tools(json!({}));
        body["tools"][1]["function"]["name"] = name.into();
        let error = model.post(CHAT, body).await.fails(400, words);
        assert_eq!(error["param"], "tools[1].function.name");
    }
    let error = Rig::new().post(CHAT, with_tools(json!({}))).await.fails(400, "tool");
    assert_eq!(error["param"], "tools");
}

#[tokio::test]
async fn history_is_taken_in_each_of_its_spellings() {
    let model = Scripted::new();
    let arguments = json!({"city": "Oslo"});
    for (reasoning, sent) in
        [("reasoning", &arguments), ("reasoning_content", &arguments.to_string().into())]
    {
        let function = json!({"name": "time", "arguments": sent, "parsed_arguments": arguments});
        let messages = json!([
            {"role": "user", "name": "ann", "content": "When?"},
            {"role": "assistant", reasoning: "Hm.", "tool_calls":
                [{"index": 0, "id": "c1", "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": "c1", "content": [{"type": "text", "text": "<|end|>"}]},
        ]);
        model.post(CHAT, json!({"messages": messages})).await.json();
        let turn = think("Hm.") + &call("time", r#"{"city": "Oslo"}"#);
        let result = "[user]result: <|end|>[end][assistant]";
        assert_eq!(model.prompt(), format!("[user]ann: When?[end][assistant]{turn}[end]{result}"));
    }
}

#[tokio::test]
async fn reasoning_has_both_of_its_names_unless_it_is_left_out() {
    let model = Scripted::new();
    for (include, reasoning) in [(None, json!("Hm.")), (Some(false), Value::Null)] {
        model.says(&(think("Hm.") + "Dry."));
        let reply = model.post(CHAT, hello(json!({"include_reasoning": include}))).await.json();
        let message = &reply["choices"][0]["message"];
        assert_eq!([&message["reasoning"], &message["reasoning_content"]], [&reasoning; 2]);
        assert_eq!(message["content"], "Dry.");
    }
}

#[tokio::test]
async fn a_last_message_can_be_continued() {
    let model = Scripted::new();
    let messages = json!([question(), {"role": "assistant", "content": "It is"}]);
    let body = json!({"messages": messages, "continue_final_message": true,
        "add_generation_prompt": false});
    let reply = model.says(" dry.").post(CHAT, body).await.json();
    assert_eq!(model.prompt(), "[user]Weather?[end][assistant]It is");
    assert_eq!(reply["choices"][0]["message"]["content"], " dry.");
}

#[tokio::test]
async fn every_kind_of_grammar_binds_both_routes() {
    let structured = |fields| json!({"structured_outputs": fields});
    for (more, expected) in [
        (json!({"response_format": {"type": "json_object"}}), r#"{"": ""}"#),
        (structured(json!({"json_object": true})), r#"{"": ""}"#),
        (structured(json!({"json": schema()})), r#"{"city": ""}"#),
        (structured(json!({"regex": "[0-9]{3}"})), "111"),
        (structured(json!({"choice": ["north", "nay"]})), "north"),
        (structured(json!({"grammar": "start: \"a\" \"b\"+"})), "ab"),
    ] {
        let model = Scripted::new();
        let chat = model.says("no").post(CHAT, hello(more.clone())).await.json();
        assert_eq!(chat["choices"][0]["message"]["content"], expected);
        model.says("no").says("no");
        let text = model.post(TEXT, with(more, json!({"prompt": ["a", "b"]}))).await.json();
        assert_eq!([&text["choices"][0]["text"], &text["choices"][1]["text"]], [expected; 2]);
    }
}

#[tokio::test]
async fn what_contradicts_a_grammar_is_refused_by_name() {
    let model = Scripted::new();
    let digits = json!({"structured_outputs": {"regex": "[0-9]"}});
    for (more, param) in [
        (json!({"ignore_eos": true}), "ignore_eos"),
        (json!({"min_tokens": 2}), "min_tokens"),
        (json!({"response_format": {"type": "json_object"}}), "structured_outputs"),
        (json!({"structured_outputs": {"regex": "a", "choice": ["b"]}}), "structured_outputs"),
        (json!({"structured_outputs": {"regex": "("}}), "structured_outputs.regex"),
    ] {
        for (path, body) in [(CHAT, hello(json!({}))), (TEXT, json!({"prompt": "a"}))] {
            let body = with(with(body, digits.clone()), more.clone());
            assert_eq!(model.post(path, body).await.fails(400, param)["param"], param);
        }
    }
    assert_eq!(model.seen().requests, []);
}

#[tokio::test]
async fn a_grammar_that_comes_to_a_dead_end_is_the_callers_fault() {
    let model = Scripted::new();
    let grammar = json!({"grammar": "start: /[ab]/ NOTHING\nNOTHING: /b+/ & /c+/"});
    let body = hello(json!({"structured_outputs": grammar}));
    let error = model.post(CHAT, body.clone()).await.fails(400, "dead end");
    assert_eq!(error["code"], "constraint_failed");
    let events = model.post(CHAT, with(body, json!({"stream": true}))).await.events();
    assert_eq!(events.last().unwrap()["error"], error);
}
