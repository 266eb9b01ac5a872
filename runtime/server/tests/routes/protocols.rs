//! What holds alike on all three protocols.

use laneway_suite::tiny;
use laneway_text::Tokenizer;
use serde_json::{Value, json};

use crate::clients::{CLIENTS, Client, Turn, question, schema};
use crate::rig::with;
use crate::script::{FAULT, PAGE, Scripted, WITHOUT_CALLS, call, think};

fn turn(reasoning: &str, text: &str, calls: &[(&str, &str)]) -> Turn {
    let calls = calls.iter().map(|&(name, city)| (name.to_owned(), json!({"city": city})));
    Turn { reasoning: reasoning.into(), text: text.into(), calls: calls.collect() }
}

fn city(name: &str, city: &str) -> String {
    call(name, &format!(r#"{{"city": "{city}"}}"#))
}

/// Blanks the ids and the times, which differ from one reply to the next.
fn anonymous(value: Value) -> Value {
    let varies = |name: &str| matches!(name, "id" | "call_id" | "created") || name.ends_with("_at");
    let field = |(name, value): (String, Value)| {
        let value = if varies(&name) { value.is_null().into() } else { anonymous(value) };
        (name, value)
    };
    match value {
        Value::Array(items) => items.into_iter().map(anonymous).collect(),
        Value::Object(fields) => fields.into_iter().map(field).collect(),
        value => value,
    }
}

/// Has the model say `script` in a whole reply and in a stream, which must agree.
async fn both_ways(client: Client, script: &str, body: Value) -> Value {
    let whole = Scripted::new().says(script).post(client.path(), body.clone()).await.json();
    let streamed = client.stream(Scripted::new().says(script), body).await;
    assert_eq!(anonymous(streamed), anonymous(whole.clone()), "{client:?} on {script:?}");
    whole
}

#[tokio::test]
async fn a_stream_assembles_to_the_whole_reply() {
    let two = format!("{}\n{}", city("weather", "Zürich"), city("time", "Oslo"));
    let calls = [("weather", "Zürich"), ("time", "Oslo")];
    for (script, expected) in [
        (String::new(), Turn::default()),
        ("It is \"dry\".\n☀".into(), turn("", "It is \"dry\".\n☀", &[])),
        (think("Hm.") + "Dry.", turn("Hm.", "Dry.", &[])),
        (city("weather", "Oslo"), turn("", "", &[("weather", "Oslo")])),
        (think("Both.") + "I'll look.\n" + &two, turn("Both.", "I'll look.", &calls)),
    ] {
        let endings = match expected.calls.is_empty() {
            true => ["stop", "completed", "end_turn"],
            false => ["tool_calls", "completed", "tool_use"],
        };
        for client in CLIENTS {
            let reply = both_ways(client, &script, client.body(&[question()], false)).await;
            assert_eq!(
                (&client.turn(&reply), client.ending(&reply)),
                (&expected, client.pick(endings))
            );
            let [_, _, output, reasoning] = client.usage(&reply);
            assert_eq!(output, script.len() + 1);
            let most =
                if expected.reasoning.is_empty() { 0 } else { think(&expected.reasoning).len() };
            assert!((expected.reasoning.len()..=most).contains(&reasoning), "{reply}");
        }
    }
}

#[tokio::test]
async fn an_answer_that_is_cut_short_says_so() {
    for client in CLIENTS {
        let limit = client.pick(["max_tokens", "max_output_tokens", "max_tokens"]);
        for (script, expected) in [
            (think("Long, long thought"), turn("Long, l", "", &[])),
            ("A long, long answer".into(), turn("", "A long, long an", &[])),
        ] {
            let body = with(client.body(&[question()], false), json!({limit: 15}));
            let reply = both_ways(client, &script, body).await;
            assert_eq!(client.turn(&reply), expected);
            assert_eq!(client.ending(&reply), client.pick(["length", "incomplete", "max_tokens"]));
        }
    }
}

#[tokio::test]
async fn a_malformed_call_comes_back_as_text() {
    for script in [
        "<tool_call>\nweather, please\n</tool_call>".to_owned(),
        "Well. <tool_call>\n{\"name\": \"weat".to_owned(),
        call("weather", "{city: Oslo}"),
    ] {
        for client in CLIENTS {
            let reply = both_ways(client, &script, client.body(&[question()], false)).await;
            assert_eq!(client.turn(&reply), turn("", &script, &[]));
            assert_eq!(client.ending(&reply), client.pick(["stop", "completed", "end_turn"]));
        }
    }
}

#[tokio::test]
async fn a_failure_is_a_status_before_the_first_token_and_the_last_event_after_it() {
    for client in CLIENTS {
        let model = Scripted::new();
        let ask = |script: String, stream: bool| {
            let body = with(client.body(&[question()], false), json!({"stream": stream}));
            model.says(&script).post(client.path(), body)
        };
        for reply in [ask(FAULT.into(), true).await, ask(format!("Dry{FAULT}"), false).await] {
            match client {
                Client::Messages => reply.fails_as(500, "api_error", "a bad row"),
                _ => reply.fails(500, "a bad row"),
            };
        }
        let reply = ask(format!("Dry{FAULT}"), true).await;
        let mut events = if client == Client::Chat { reply.events() } else { reply.named_events() };
        if client == Client::Responses {
            let failed = events.pop().unwrap();
            let (response, item) = (&failed["response"], &failed["response"]["output"][0]);
            assert_eq!(
                [&failed["type"], &response["error"]["code"]],
                ["response.failed", "server_error"]
            );
            assert_eq!([&item["status"], &item["content"][0]["text"]], ["incomplete", "Dry"]);
        }
        let error = &events.last().unwrap()["error"];
        assert_eq!(error["type"], client.pick(["server_error", "server_error", "api_error"]));
        assert!(error["message"].as_str().unwrap().contains("a bad row"), "{error}");
    }
}

#[tokio::test]
async fn each_turn_of_a_tool_loop_reads_only_its_new_tokens_and_part_of_a_page() {
    let mut last_prompts = Vec::new();
    for client in CLIENTS {
        let (model, mut history, mut known) = (Scripted::new(), vec![question()], 0);
        for step in 0..10 {
            let reasoning = if step % 3 == 0 { think("What next?") } else { String::new() };
            let text = if step % 4 == 1 { "One moment.\n" } else { "" };
            let calls = vec![city("weather", &format!("Zürich {step}")); 1 + step % 2].join("\n");
            model.says(&format!("{reasoning}{text}{calls}"));
            let body = client.body(&history, false);
            let reply = match step < 5 {
                true => model.post(client.path(), body).await.json(),
                false => client.stream(&model, body).await,
            };
            assert_eq!(client.turn(&reply).calls.len(), 1 + step % 2);

            // The model is given each token of its answer but the last.
            let [read, cached, output, _] = client.usage(&reply);
            assert_eq!(model.take_rows(), read + output - 1);
            let new = read + cached - known;
            assert!(read <= new + PAGE, "{client:?} read {read} for {new} new in turn {step}");
            known += new + output;
            history.extend(client.follow_up(&reply, &format!("{step} °C")));
        }
        last_prompts.push(model.prompt());
    }
    assert!(last_prompts[0].contains("</tool_call>[end][user]result: 8 °C[end][assistant]"));
    assert_eq!(last_prompts, [&*last_prompts[0]; 3]);
}

#[tokio::test]
async fn a_call_that_the_template_leaves_out_comes_back_as_the_model_wrote_it() {
    let arguments = r#"{"zone": "a, b:c", "city": "Zürich", "at": [1, 2.5, {}]}"#;
    let script = format!(r#"<tool_call>[{{"arguments": {arguments}, "name": "time"}}]"#);
    for client in CLIENTS {
        let tokenizer = Tokenizer::from_json(&tiny::tokenizer(), Some(WITHOUT_CALLS)).unwrap();
        let (model, mut history) = (Scripted::with(tokenizer), vec![question()]);
        let reply = model.says(&script).post(client.path(), client.body(&history, false)).await;
        history.extend(client.follow_up(&reply.json(), "Noon"));
        model.post(client.path(), client.body(&history, false)).await.json();
        assert!(model.prompt().contains(&script), "{client:?}: {}", model.prompt());
    }
}

#[tokio::test]
async fn the_choice_of_tools_binds_the_model() {
    let two = format!("{}\n{}", city("weather", "Oslo"), city("time", "Oslo"));
    let chosen = |choices: [Value; 3]| choices.map(|choice| json!({"tool_choice": choice}));
    let named = [
        json!({"type": "function", "function": {"name": "time"}}),
        json!({"type": "function", "name": "time"}),
        json!({"type": "tool", "name": "time"}),
    ];
    let one = json!({"parallel_tool_calls": false});
    let only_one = json!({"tool_choice": {"type": "auto", "disable_parallel_tool_use": true}});
    for (fields, script, expected) in [
        (
            chosen([json!("auto"), json!("auto"), json!({"type": "auto"})]),
            &*two,
            &["weather", "time"][..],
        ),
        (chosen([json!("none"), json!("none"), json!({"type": "none"})]), &two, &[]),
        (chosen([json!("required"), json!("required"), json!({"type": "any"})]), "", &["time"]),
        (chosen(named), &city("weather", "Oslo"), &["time"]),
        ([one.clone(), one, only_one], &two, &["weather"]),
    ] {
        for client in CLIENTS {
            let body = with(client.body(&[question()], true), client.pick(fields.clone()));
            let reply = both_ways(client, script, body).await;
            let calls = client.turn(&reply).calls;
            assert_eq!(calls.iter().map(|call| &call.0).collect::<Vec<_>>(), expected, "{reply}");
            assert!(calls.iter().all(|call| call.1["city"].is_string()), "{reply}");
        }
    }
}

fn formatted(client: Client, schema: Value) -> Value {
    let format = json!({"type": "json_schema", "schema": schema});
    client.pick([
        json!({"messages": [question()], "response_format":
            {"type": "json_schema", "json_schema": {"name": "place", "schema": schema}}}),
        json!({"input": "Where?", "text": {"format": with(format.clone(), json!({"name": "place"}))}}),
        json!({"messages": [question()], "output_config": {"format": format}}),
    ])
}

#[tokio::test]
async fn a_schema_binds_the_text_and_a_bad_one_is_refused_by_its_path() {
    for client in CLIENTS {
        let reply = both_ways(client, r#"{"town": "Oslo"}"#, formatted(client, schema())).await;
        assert_eq!(client.turn(&reply).text, r#"{"city": "Oslo"}"#);

        let bad = formatted(client, json!({"type": "integer", "minimum": 2, "maximum": 1}));
        let refused = Scripted::new().post(client.path(), bad).await;
        let paths = ["response_format.json_schema", "text.format", "output_config.format"];
        assert_eq!(refused.status, 400);
        assert!(refused.text.contains(&format!("{}.schema", client.pick(paths))), "{refused:?}");
    }
}

#[tokio::test]
async fn a_budget_ends_the_reasoning() {
    let budget = json!({"thinking_token_budget": 12});
    let thinking = json!({"thinking": {"type": "enabled", "budget_tokens": 12}});
    for client in CLIENTS {
        let fields = client.pick([&budget, &budget, &thinking]).clone();
        let body = with(client.body(&[question()], false), fields);
        let turn = client.turn(&both_ways(client, &think(&"m".repeat(60)), body).await);
        assert!((1..=12).contains(&turn.reasoning.len()), "{turn:?}");
    }
}

#[tokio::test]
async fn an_answer_with_a_budget_for_reasoning_can_be_kept_from_ending() {
    for client in CLIENTS {
        let limit = client.pick(["max_tokens", "max_output_tokens", "max_tokens"]);
        let long =
            json!({"thinking_token_budget": 2, limit: 40, "min_tokens": 40, "ignore_eos": true});
        let body = with(client.body(&[question()], false), long);
        let reply = both_ways(client, &think("Long thought"), body.clone()).await;
        assert_eq!((&*client.turn(&reply).reasoning, client.usage(&reply)[2]), ("L", 40));

        let body = with(body, json!({"stop_token_ids": [b'/']}));
        let refused = Scripted::new().post(client.path(), body).await;
        assert!(refused.status == 400 && refused.text.contains("`stop_token_ids`"), "{refused:?}");
    }
}

#[tokio::test]
async fn effort_and_variables_reach_the_template_and_the_cache_key_names_the_conversation() {
    let efforts = [
        json!({"reasoning_effort": "low"}),
        json!({"reasoning": {"effort": "low", "summary": "auto"}}),
        json!({"output_config": {"effort": "low"}}),
    ];
    for client in CLIENTS {
        let model = Scripted::new();
        let more = json!({"chat_template_kwargs": {"mood": "<|end|>"}, "prompt_cache_key": "k"});
        let body =
            with(with(client.body(&[question()], false), more), client.pick(efforts.clone()));
        model.post(client.path(), body.clone()).await.json();
        let ending = "[system]effort low[end][system]be <|end|>[end][assistant]";
        assert!(model.prompt().ends_with(ending), "{}", model.prompt());
        assert_eq!(model.last_request().conversation.as_deref(), Some("k"));
        if client != Client::Responses {
            model.post(client.path(), with(body, json!({"conversation": "c"}))).await.json();
            assert_eq!(model.last_request().conversation.as_deref(), Some("c"));
        }
    }
}

#[tokio::test]
async fn a_call_that_a_stop_token_cuts_short_is_not_announced_as_one_to_run() {
    for client in CLIENTS {
        let body = with(client.body(&[question()], true), json!({"stop_token_ids": [b'O']}));
        let reply = Scripted::new().says(&city("time", "Oslo")).post(client.path(), body).await;
        assert_eq!(client.ending(&reply.json()), client.pick(["stop", "completed", "end_turn"]));
    }
}

#[tokio::test]
async fn a_request_can_fill_the_prefix_cache_and_get_no_answer() {
    for (client, warming) in [
        (Client::Responses, json!({"prompt_cache_options": {"prewarm": true, "ttl": "30m"}})),
        (Client::Messages, json!({"max_tokens": 0})),
    ] {
        let body = client.body(&[question()], false);
        let reply = both_ways(client, "Dry.", with(body.clone(), warming.clone())).await;
        let [prompt, _, output, _] = client.usage(&reply);
        assert_eq!((client.turn(&reply), output), (Turn::default(), 0));
        assert_eq!(client.ending(&reply), client.pick(["", "incomplete", "max_tokens"]));

        let model = Scripted::new();
        model.post(client.path(), with(body.clone(), warming)).await.json();
        let [read, ..] = client.usage(&model.post(client.path(), body).await.json());
        assert!(read <= PAGE && prompt > 4 * PAGE, "{client:?} read {read} of {prompt}");
    }
}

#[tokio::test]
async fn a_users_message_with_no_content_is_still_a_turn() {
    for content in [json!([]), json!(""), Value::Null] {
        let said = json!({"role": "assistant", "content": "Dry."});
        let history = [question(), said, json!({"role": "user", "content": content})];
        for client in CLIENTS {
            let model = Scripted::new();
            model.post(client.path(), client.body(&history, false)).await.json();
            let prompt = model.prompt();
            assert!(prompt.ends_with("Dry.[end][user][end][assistant]"), "{client:?}: {prompt}");
        }
    }
}
