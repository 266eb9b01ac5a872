//! What only `/v1/responses` has.

use serde_json::{Value, json};

use crate::clients::{Client, list, question, schema};
use crate::rig::{MODEL, RESPONSES, with};
use crate::script::{Scripted, call, think};

#[tokio::test]
async fn a_response_has_its_items_and_repeats_its_request() {
    let model = Scripted::new();
    let body = json!({"instructions": "Be brief.", "input": "Hi", "metadata": {"run": "7"}});
    let reply = model.says("Yo").post(RESPONSES, body).await.json();
    assert_eq!(model.prompt(), "[system]Be brief.[end][user]Hi[end][assistant]");
    let part = json!({"type": "output_text", "text": "Yo", "annotations": [], "logprobs": []});
    let item = json!({"type": "message", "role": "assistant", "id": reply["output"][0]["id"],
        "status": "completed", "content": [part]});
    let expected = json!({
        "object": "response", "model": MODEL, "status": "completed", "output": [item],
        "instructions": "Be brief.", "metadata": {"run": "7"}, "tools": [], "tool_choice": "auto",
        "parallel_tool_calls": true, "store": false, "error": null, "incomplete_details": null,
    });
    assert_eq!(with(reply.clone(), expected), reply);
    assert_eq!(reply["usage"]["total_tokens"], 16 + 3);

    let cut = json!({"input": "Hi", "max_output_tokens": 1});
    let cut = model.says("Yo").post(RESPONSES, cut).await.json();
    assert_eq!(cut["incomplete_details"], json!({"reason": "max_output_tokens"}));
    assert_eq!(cut["output"][0]["status"], "incomplete");
}

#[tokio::test]
async fn a_stream_has_every_event_of_each_item_in_order() {
    let model = Scripted::new();
    model.says(&format!("{}Wait.\n{}", think("Hm."), call("time", r#"{"city": "Oslo"}"#)));
    let body = with(Client::Responses.body(&[question()], true), json!({"stream": true}));
    let events = model.post(RESPONSES, body).await.named_events();
    let mut kinds: Vec<_> = events.iter().map(|it| &it["type"].as_str().unwrap()[9..]).collect();
    kinds.dedup();
    let expected = "created in_progress \
        output_item.added content_part.added reasoning_text.delta reasoning_text.done \
        content_part.done output_item.done \
        output_item.added content_part.added output_text.delta output_text.done \
        content_part.done output_item.done \
        output_item.added function_call_arguments.delta function_call_arguments.done \
        output_item.done completed";
    assert_eq!(kinds.join(" "), expected);
    let output = list(&events.last().unwrap()["response"]["output"]);
    let ids: std::collections::HashSet<_> = output.iter().map(|item| &item["id"]).collect();
    assert_eq!(ids.len(), 3);
}

#[tokio::test]
async fn a_call_that_is_cut_short_is_incomplete() {
    let (model, script) = (Scripted::new(), call("time", r#"{"city": "Oslo"}"#));
    let limit = json!({"max_output_tokens": script.find("lo").unwrap()});
    for cut in [limit, json!({"stop_token_ids": [b'O']})] {
        let body = with(Client::Responses.body(&[question()], true), cut);
        let reply = Client::Responses.stream(model.says(&script), body).await;
        let item = &reply["output"][0];
        assert_eq!([&item["type"], &item["status"]], ["function_call", "incomplete"]);
    }
}

#[tokio::test]
async fn a_tool_is_strict_by_default_unless_its_schema_cannot_be_enforced() {
    let model = Scripted::new();
    let ask = |parameters: &Value, strict: Option<bool>| {
        let tool = json!({"type": "function", "name": "time", "parameters": parameters,
            "strict": strict, "output_schema": {"type": "string"}});
        model.says(&call("time", r#"{"town": "Oslo"}"#));
        model.post(RESPONSES, json!({"input": "When?", "tools": [tool]}))
    };
    let odd = json!({"type": "object", "not": {"required": ["zone"]}});
    for (parameters, strict, key) in
        [(&schema(), None, "city"), (&schema(), Some(false), "town"), (&odd, None, "town")]
    {
        let turn = Client::Responses.turn(&ask(parameters, strict).await.json());
        assert_eq!(turn.calls, [("time".to_owned(), json!({key: "Oslo"}))]);
    }
    ask(&odd, Some(true)).await.fails(400, "tools[0].parameters");
}

#[tokio::test]
async fn stored_state_and_hosted_tools_are_refused_by_name() {
    let model = Scripted::new();
    let file = json!([{"type": "input_image", "file_id": "f", "image_url": "data:,"}]);
    for (more, param, words) in [
        (json!({"previous_response_id": "resp_1"}), "previous_response_id", "stores nothing"),
        (json!({"conversation": {"id": "c"}}), "conversation", "stores nothing"),
        (json!({"conversation": "c"}), "conversation", "stores nothing"),
        (json!({"prompt": {"id": "p"}, "input": null}), "prompt", "stores nothing"),
        (json!({"background": true}), "background", "except as false"),
        (
            json!({"input": [{"type": "item_reference", "id": "m"}]}),
            "input[0].id",
            "item_reference",
        ),
        (json!({"input": [{"id": "m"}]}), "input[0].id", "`store: false`"),
        (
            json!({"input": [{"role": "user", "content": file}]}),
            "input[0].content[0].file_id",
            "no files",
        ),
        (json!({"input": [{"type": "web_search_call"}]}), "input[0].type", "`web_search_call`"),
        (
            json!({"tools": [{"type": "web_search", "filters": {}}]}),
            "tools[0].type",
            "`web_search`",
        ),
        (json!({"tool_choice": {"type": "file_search"}}), "tool_choice.type", "`file_search`"),
        (json!({"truncation": "auto"}), "truncation", "disabled"),
        (json!({"include": ["message.output_text.logprobs"]}), "include", "log-probabilities"),
    ] {
        let error =
            model.post(RESPONSES, with(json!({"input": "Hi"}), more)).await.fails(400, words);
        assert_eq!([&error["param"], &error["code"]], [param, "unsupported_parameter"]);
    }
    for path in ["/v1/responses/resp_1", "/v1/responses/resp_1/input_items"] {
        assert_eq!(model.get(path).await.fails(404, "stores no responses")["code"], "not_stored");
    }
    assert_eq!(model.seen().requests, []);
}

#[tokio::test]
async fn a_body_shaped_like_that_of_codex_is_taken() {
    let model = Scripted::new();
    let said = |role, text| json!({"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]});
    let body = json!({
        "model": MODEL, "instructions": "Code.", "tools": [], "tool_choice": "auto",
        "parallel_tool_calls": false, "reasoning": null, "store": false, "stream": true,
        "include": ["reasoning.encrypted_content"], "prompt_cache_key": "session-1",
        "client_metadata": {"a": "b"}, "text": {"verbosity": "medium"},
        "input": [
            said("developer", "No network."), said("user", "<cwd>"), said("user", "Go"),
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}],
                "content": null, "encrypted_content": "gAAA"},
            with(said("assistant", "On it."), json!({"phase": "commentary"})),
            {"type": "function_call", "call_id": "c1", "name": "sh", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c1",
                "output": [{"type": "input_text", "text": "ok"}]},
        ],
    });
    model.post(RESPONSES, body).await.named_events();
    let turn = format!("{}On it.\n{}", think("Hm."), call("sh", "{}"));
    let opening = "[system]Code.\nNo network.[end][user]<cwd>\nGo[end]";
    let expected = format!("{opening}[assistant]{turn}[end][user]result: ok[end][assistant]");
    assert_eq!(model.prompt(), expected);
}
