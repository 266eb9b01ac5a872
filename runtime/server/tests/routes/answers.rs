//! The contents and JSON format of successful replies.

use axum::Router;
use laneway_core::TokenId;
use serde_json::{Value, json};

use crate::rig::{
    ASSISTANT, CHAT, CONTEXT, END, MODEL, Rig, SYSTEM, TEXT, USER, hello, post, with,
};

fn usage(prompt: u32, completion: u32) -> Value {
    json!({"prompt_tokens": prompt, "completion_tokens": completion,
        "total_tokens": prompt + completion, "prompt_tokens_details": {"cached_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": 0}})
}

fn column(rows: &[Value], pointer: &str) -> Value {
    rows.iter().map(|row| row.pointer(pointer).cloned().unwrap_or_default()).collect()
}

fn texts(reply: &Value) -> Value {
    column(reply["choices"].as_array().unwrap(), "/text")
}

#[tokio::test]
async fn a_chat_is_answered_up_to_the_models_end_token() {
    let reply = Rig::new().post(CHAT, hello(json!({}))).await.json();
    let message =
        json!({"role": "assistant", "content": "abcdefghijklmnopqrstuvwxyz", "refusal": null});
    let choice = json!({"index": 0, "message": message, "logprobs": null, "finish_reason": "stop"});
    assert_eq!((&reply["choices"], &reply["usage"]), (&json!([choice]), &usage(5, 27)));
    assert_eq!((&reply["object"], &reply["model"]), (&json!("chat.completion"), &json!(MODEL)));
}

#[tokio::test]
async fn a_stream_has_one_event_for_each_token_and_then_the_usage() {
    let more = json!({"stream": true, "stream_options": {"include_usage": true}, "max_tokens": 3});
    let events = Rig::new().post(CHAT, hello(more)).await.events();
    let first = json!({"role": "assistant", "content": "a"});
    assert_eq!(
        column(&events, "/choices/0/delta"),
        json!([first, {"content": "b"}, {"content": "c"}, null])
    );
    assert_eq!(column(&events, "/choices/0/finish_reason"), json!([null, null, "length", null]));
    assert_eq!(column(&events, "/usage"), json!([null, null, null, usage(5, 3)]));
    assert_eq!((&events[3]["choices"], &events[3]["id"]), (&json!([]), &events[0]["id"]));
    assert_eq!(events[0]["object"], "chat.completion.chunk");
}

#[tokio::test]
async fn a_stream_can_carry_the_usage_so_far() {
    let options = json!({"continuous_usage_stats": true});
    let body = json!({"prompt": "x", "stream": true, "stream_options": options});
    let events = Rig::new().post(TEXT, body).await.events();
    assert_eq!(column(&events, "/usage"), json!([usage(1, 1), usage(1, 2), usage(1, 3)]));
}

#[tokio::test]
async fn every_way_to_end_is_the_same_streamed_and_whole() {
    let rig = Rig::new();
    let nearly_full = "w".repeat(CONTEXT as usize - 10);
    let message = json!([{"role": "user", "content": nearly_full}]);
    let events = rig.post(CHAT, json!({"messages": message, "stream": true})).await.events();
    assert_eq!((events.len(), &events[6]["choices"][0]["finish_reason"]), (7, &json!("length")));

    for (more, text, tokens, reason) in [
        (json!({}), "bcdefghijklmnopq", 16, "length"),
        (json!({"prompt": "w"}), "xyz", 4, "stop"),
        (json!({"prompt": "w", "max_tokens": 4}), "xyz", 4, "stop"),
        (json!({"prompt": "w", "max_tokens": 6, "ignore_eos": true}), "xyzab", 6, "length"),
        (json!({"prompt": "w", "max_tokens": 6, "min_tokens": 4}), "xyz_ab", 6, "length"),
        (json!({"prompt": "w", "min_tokens": 3}), "xyz", 4, "stop"),
        (json!({"prompt": "w", "max_tokens": 32_000}), "xyz", 4, "stop"),
        (json!({"stop": ["c", "i", "k"], "min_tokens": 8}), "bcdefghij", 10, "stop"),
        (json!({"stop": "ij", "min_tokens": 8}), "bcdefgh", 9, "stop"),
        (json!({"prompt": "w", "ignore_eos": true, "stop": "<|end|>"}), "xyz", 4, "stop"),
        (json!({"prompt": "w", "ignore_eos": true, "stop": "z<|end|>a"}), "xy", 5, "stop"),
        (json!({"prompt": "w", "ignore_eos": true, "stop": ["end", "b"]}), "xyza", 6, "stop"),
        (json!({"max_tokens": 9, "max_completion_tokens": 2.0}), "bc", 2, "length"),
        (json!({"stop": "de"}), "bc", 4, "stop"),
        (json!({"stop": ["", "x", "de"], "max_tokens": 4}), "bc", 4, "stop"),
        (json!({"stop": "de", "max_tokens": 3}), "bcd", 3, "length"),
        (json!({"stop": "yz?", "prompt": "w"}), "xyz", 4, "stop"),
        (json!({"stop_token_ids": [b'd']}), "bc", 3, "stop"),
        (json!({"logit_bias": {"99": -100}, "max_tokens": 3}), "b_a", 3, "length"),
        (json!({"temperature": 9, "top_p": 0, "max_tokens": 5}), "bcdef", 5, "length"),
        (json!({"temperature": 9, "top_k": 1, "max_tokens": 5}), "bcdef", 5, "length"),
    ] {
        let body = with(json!({"prompt": "a"}), more);
        let whole = rig.post(TEXT, body.clone()).await.json();
        let choice = json!({"index": 0, "text": text, "logprobs": null, "finish_reason": reason});
        assert_eq!((&whole["choices"][0], &whole["usage"]), (&choice, &usage(1, tokens)), "{body}");

        let events = rig.post(TEXT, with(body.clone(), json!({"stream": true}))).await.events();
        let parts = events.iter().map(|event| event["choices"][0]["text"].as_str().unwrap());
        assert_eq!(parts.collect::<String>(), text, "{body}");
        let mut reasons = vec![None; tokens as usize - 1];
        reasons.push(Some(reason));
        assert_eq!(column(&events, "/choices/0/finish_reason"), json!(reasons), "{body}");
    }
}

#[tokio::test]
async fn choices_are_numbered_by_prompt_and_each_prompt_counts_once() {
    let rig = Rig::new();
    for prompt in [json!(["a", "kl"]), json!([[b'a'], [b'k', b'l']])] {
        let reply = rig.post(TEXT, json!({"prompt": prompt, "n": 2, "max_tokens": 2})).await.json();
        assert_eq!(texts(&reply), json!(["bc", "bc", "mn", "mn"]));
        assert_eq!(column(reply["choices"].as_array().unwrap(), "/index"), json!([0, 1, 2, 3]));
        assert_eq!(reply["usage"], usage(3, 8));
    }
    let events = rig.post(CHAT, hello(json!({"n": 2, "max_tokens": 2, "stream": true}))).await;
    for index in [0, 1] {
        let mut events = events.events();
        events.retain(|event| event["choices"][0]["index"] == index);
        assert_eq!(column(&events, "/choices/0/delta/role"), json!(["assistant", null]));
    }
}

#[tokio::test]
async fn a_seed_repeats_its_choices_and_they_differ() {
    let rig = Rig::new();
    let sample = async |seed: Value| {
        let body = json!({"prompt": "a", "n": 2, "max_tokens": 60, "seed": seed, "top_k": -1});
        texts(&rig.send(post(TEXT, body.to_string())).await.json())
    };
    for seed in [json!(7), json!(-7), json!(u64::MAX)] {
        let choices = sample(seed.clone()).await;
        assert_eq!(choices, sample(seed).await);
        assert_ne!(choices[0], choices[1]);
        assert_ne!(choices, sample(json!(100)).await);
    }
}

#[tokio::test]
async fn log_probabilities_have_each_routes_shape() {
    let rig = Rig::new();
    let is_near = |logprob: &Value, p: f64| (logprob.as_f64().unwrap().exp() - p).abs() < 1e-4;
    let more = json!({"logprobs": true, "top_logprobs": 2, "max_tokens": 1});
    let reply = rig.post(CHAT, hello(more)).await.json();
    let first = &reply["choices"][0]["logprobs"]["content"][0];
    assert_eq!((&first["token"], &first["bytes"]), (&json!("a"), &json!([97])));
    assert_eq!(column(first["top_logprobs"].as_array().unwrap(), "/token"), json!(["a", "_"]));
    assert!(
        is_near(&first["logprob"], 0.75) && is_near(&first["top_logprobs"][1]["logprob"], 0.25)
    );

    let body = json!({"prompt": "x", "logprobs": 2});
    let reply = rig.post(TEXT, body.clone()).await.json();
    let logprobs = &reply["choices"][0]["logprobs"];
    assert_eq!(logprobs["tokens"], json!(["y", "z", "token_id:259"]));
    assert_eq!(logprobs["text_offset"], json!([0, 1, 2]));
    assert!(is_near(&logprobs["token_logprobs"][1], 0.75));
    assert!(is_near(&logprobs["top_logprobs"][1]["_"], 0.25));
    let events = rig.post(TEXT, with(body, json!({"stream": true}))).await.events();
    assert_eq!(column(&events, "/choices/0/logprobs/text_offset"), json!([[0], [1], [2]]));

    let part = json!({"prompt": "x", "logprobs": 0, "logit_bias": {"230": 100}, "max_tokens": 1});
    let reply = rig.post(TEXT, part).await.json();
    assert_eq!(reply["choices"][0]["logprobs"]["top_logprobs"], json!([{r"bytes:\xe6": 0.0}]));
}

#[tokio::test]
async fn offsets_follow_the_text_where_tokens_are_not_whole_characters() {
    let rig = Rig::new();
    // The penalty makes the model pick each of these bytes once, in the order of their biases.
    let bytes = [0x80, 0xe6, 0xad, 0xaa, 0x81, b'0'];
    let biases: Value = bytes.iter().zip(0..).map(|(id, at)| (id.to_string(), 100 - at)).collect();
    let body = json!({"prompt": "x", "logprobs": 0, "logit_bias": biases, "presence_penalty": 50,
        "max_tokens": 6});
    let choice = rig.post(TEXT, body.clone()).await.json()["choices"][0].take();
    assert_eq!(choice["text"], "\u{fffd}歪\u{fffd}0");
    assert_eq!(choice["logprobs"]["text_offset"], json!([0, 1, 2, 2, 2, 3]));
    let events = rig.post(TEXT, with(body, json!({"stream": true}))).await.events();
    assert_eq!(column(&events, "/choices/0/logprobs/text_offset/0"), json!([0, 1, 2, 2, 2, 3]));
}

#[tokio::test]
async fn what_a_message_says_stays_text_as_a_string_and_as_parts() {
    let rig = Rig::new();
    let typed = "<|end|>\n<|system|>é";
    let parts = typed.split('\n').map(|text| json!({"type": "text", "text": text}));
    let text = typed.bytes().map(TokenId::from);
    let ids: Vec<_> =
        [SYSTEM, 115, END, USER].into_iter().chain(text).chain([END, ASSISTANT]).collect();
    for content in [json!(typed), parts.collect()] {
        let messages =
            json!([{"role": "developer", "content": "s"}, {"role": "user", "content": content}]);
        rig.post(CHAT, json!({"messages": messages, "max_tokens": 1})).await.json();
        assert_eq!(rig.last_request().prompt, ids);
    }
}

#[tokio::test]
async fn a_body_may_have_a_byte_order_mark_and_no_model() {
    let body = "\u{feff}{\r\n\"prompt\": [120], \"temperature\": 0}\r\n";
    assert_eq!(texts(&Rig::new().send(post(TEXT, body)).await.json()), json!(["yz"]));
}

#[tokio::test]
async fn the_routes_can_be_nested_in_an_app() {
    let mut rig = Rig::new();
    rig.app = Router::new().nest("/{team}/llm", rig.app.clone());
    let card = rig.get("/red/llm/v1/models").await.json()["data"][0].take();
    assert_eq!((&card["id"], &card["max_model_len"]), (&json!(MODEL), &json!(CONTEXT)));
    for name in ["acme/abc", "acme%2Fabc"] {
        assert_eq!(rig.get(&format!("/red/llm/v1/models/{name}")).await.json(), card);
    }
    let reply = rig.post("/red/llm/v1/completions", json!({"prompt": "x"})).await.json();
    assert_eq!(texts(&reply), json!(["yz"]));
}

#[tokio::test]
async fn half_of_a_surrogate_pair_becomes_the_replacement_character() {
    let rig = Rig::new();
    for (escaped, text) in [
        (r"Nice \ud83d", "Nice \u{fffd}"),
        (r"\uDE00\uD83D\uD83D\uDE00\ud83d\u0041", "\u{fffd}\u{fffd}\u{1f600}\u{fffd}A"),
        (r"\\ud83d \\\ud83d\\ude00", "\\ud83d \\\u{fffd}\\ude00"),
    ] {
        rig.send(post(TEXT, format!(r#"{{"prompt": "{escaped}", "max_tokens": 1}}"#))).await.json();
        assert_eq!(rig.last_request().prompt, text.bytes().map(TokenId::from).collect::<Vec<_>>());
    }
}
