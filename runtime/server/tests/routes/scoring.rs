//! `echo` and `prompt_logprobs`.

use serde_json::{Value, json};

use crate::rig::{ASSISTANT, CHAT, CONTEXT, END, Rig, TEXT, USER, hello, with};

/// Log-probabilities as whole percentages.
fn percent(logprobs: &Value) -> Value {
    let percent = |it: &Value| it.as_f64().map(|it| (100.0 * it.exp()).round() as u32);
    logprobs.as_array().unwrap().iter().map(percent).collect()
}

async fn choices(rig: &Rig, body: Value) -> Vec<Value> {
    serde_json::from_value(rig.post(TEXT, body).await.json()["choices"].take()).unwrap()
}

#[tokio::test]
async fn echo_puts_the_prompt_and_its_log_probabilities_before_the_answer() {
    let body = json!({"prompt": "ab_q", "echo": true, "logprobs": 1, "max_tokens": 2});
    let reply = Rig::new().post(TEXT, body).await.json();
    let (choice, logprobs) = (&reply["choices"][0], &reply["choices"][0]["logprobs"]);
    assert_eq!((&choice["text"], &choice["finish_reason"]), (&json!("ab_qrs"), &json!("length")));
    assert_eq!(logprobs["tokens"], json!(["a", "b", "_", "q", "r", "s"]));
    assert_eq!(percent(&logprobs["token_logprobs"]), json!([null, 75, 25, 0, 75, 75]));
    assert_eq!(logprobs["text_offset"], json!([0, 1, 2, 3, 4, 5]));
    let top = &logprobs["top_logprobs"];
    assert!(top[0].is_null() && top[2].as_object().unwrap().keys().eq(["c", "_"]), "{top}");
    let usage = &reply["usage"];
    assert_eq!([&usage["prompt_tokens"], &usage["completion_tokens"]], [4, 2]);
}

#[tokio::test]
async fn max_tokens_may_be_zero_only_to_ask_about_the_prompt() {
    let (rig, full) = (Rig::new(), "z".repeat(CONTEXT as usize));
    let body = json!({"prompt": full, "max_tokens": 0});
    rig.post(TEXT, body.clone()).await.fails(400, "max_tokens");
    for logprobs in [json!(null), json!(0)] {
        let more = json!({"echo": true, "logprobs": logprobs});
        let reply = rig.post(TEXT, with(body.clone(), more)).await.json();
        let choice = &reply["choices"][0];
        assert_eq!((&choice["text"], &choice["finish_reason"]), (&json!(full), &json!("length")));
        let tokens = choice["logprobs"]["tokens"].as_array().map(Vec::len);
        assert_eq!(tokens, logprobs.as_u64().map(|_| CONTEXT as usize));
        assert_eq!(reply["usage"]["completion_tokens"], 0);
    }
    let longer = json!({"prompt": full + "z", "max_tokens": 0, "echo": true});
    rig.post(TEXT, longer).await.fails(400, "context");
    rig.post(TEXT, json!({"prompt": "", "max_tokens": 0, "echo": true})).await.fails(400, "empty");
}

#[tokio::test]
async fn each_choice_echoes_its_own_prompt_and_offsets_count_its_characters() {
    let prompts = json!(["é<|end|>x", [USER, 97], "m"]);
    let body = json!({"prompt": prompts, "n": 2, "echo": true, "logprobs": 0, "max_tokens": 1});
    let all = choices(&Rig::new(), body).await;
    let expected = [
        ("é<|end|>xy", json!([0, 1, 1, 8, 9])),
        ("<|user|>ab", json!([0, 8, 9])),
        ("mn", json!([0, 1])),
    ];
    assert_eq!(all.len(), 6);
    for (choice, (text, offsets)) in all.iter().zip(expected.iter().flat_map(|it| [it, it])) {
        assert_eq!((&choice["text"], &choice["logprobs"]["text_offset"]), (&json!(text), offsets));
    }
}

#[tokio::test]
async fn a_streamed_echo_adds_up_to_the_whole_one_in_small_events() {
    let rig = Rig::new();
    for (length, more) in [
        (1, json!({})),
        (200, json!({})),
        (65, json!({"max_tokens": 0})),
        (9, json!({"stop": "e"})),
    ] {
        let prompt = String::from_iter("aé_b".chars().cycle().take(length));
        let body =
            with(json!({"prompt": prompt, "echo": true, "logprobs": 2, "max_tokens": 5}), more);
        let whole = choices(&rig, body.clone()).await.remove(0);
        let events = rig.post(TEXT, with(body, json!({"stream": true}))).await.events();
        let parts = || events.iter().map(|event| &event["choices"][0]);
        assert_eq!(
            whole["text"],
            String::from_iter(parts().map(|it| it["text"].as_str().unwrap()))
        );
        for list in ["tokens", "token_logprobs", "top_logprobs", "text_offset"] {
            let lists = parts().map(|it| it["logprobs"][list].as_array().unwrap());
            assert!(lists.clone().all(|it| it.len() <= 65));
            assert_eq!(whole["logprobs"][list], lists.flatten().cloned().collect::<Value>());
        }
        let finishes: Vec<_> = parts().map(|it| &it["finish_reason"]).collect();
        let (last, earlier) = finishes.split_last().unwrap();
        assert!(**last == whole["finish_reason"] && earlier.iter().all(|it| it.is_null()));
    }
}

#[tokio::test]
async fn prompt_logprobs_have_vllms_shape_on_both_routes() {
    let rig = Rig::new();
    let body = json!({"prompt": "ab_", "prompt_logprobs": 1, "logprobs": 2, "max_tokens": 1});
    let choice = choices(&rig, body.clone()).await.remove(0);
    let (likeliest, second) = (0.75_f32.ln(), 0.25_f32.ln());
    let [none, b, low] = &choice["prompt_logprobs"].as_array().unwrap()[..] else { panic!() };
    assert!(none.is_null() && b.as_object().unwrap().keys().eq(["98"]));
    assert!(low.as_object().unwrap().keys().eq(["95", "99"]));
    for (it, logprob, rank, text) in
        [(&b["98"], likeliest, Some(1), "b"), (&low["95"], second, None, "_")]
    {
        assert!((it["logprob"].as_f64().unwrap() - f64::from(logprob)).abs() < 1e-4, "{it}");
        assert_eq!((&it["rank"], &it["decoded_token"]), (&json!(rank), &json!(text)));
    }
    assert_eq!((&choice["text"], &choice["logprobs"]["tokens"]), (&json!("a"), &json!(["a"])));

    // With both, each has as many alternatives as it asked for.
    let both = choices(&rig, with(body, json!({"echo": true}))).await.remove(0);
    assert_eq!(both["prompt_logprobs"], choice["prompt_logprobs"]);
    assert_eq!(both["logprobs"]["top_logprobs"][1].as_object().unwrap().len(), 2);

    let chat =
        rig.post(CHAT, hello(json!({"prompt_logprobs": 0, "n": 2, "max_tokens": 0}))).await.json();
    let scores = chat["prompt_logprobs"].as_array().unwrap();
    assert_eq!(scores.len(), 5);
    assert_eq!(scores[3][END.to_string()]["decoded_token"], "<|end|>");
    assert!(scores[4].get(ASSISTANT.to_string()).is_some());
    assert!(chat["choices"][1].get("prompt_logprobs").is_none());
}

#[tokio::test]
async fn what_can_not_be_scored_or_sent_is_refused() {
    let rig = Rig::with(|server| server.reply_limit(10_000));
    for (more, words) in [
        (json!({"prompt_logprobs": 1, "stream": true}), "can't be streamed"),
        (json!({"prompt_logprobs": 65}), "from 0 to 64"),
        (json!({"prompt_logprobs": -1}), "from 0 to 64"),
        (json!({"echo": "yes"}), "true or false"),
        (json!({"echo": true, "logprobs": 64}), "over 10000 bytes"),
        (
            json!({"echo": true, "prompt": "a".repeat(200), "n": 60, "max_tokens": 0}),
            "over 10000 bytes",
        ),
    ] {
        rig.post(TEXT, with(json!({"prompt": "abc"}), more)).await.fails(400, words);
    }
    rig.post(CHAT, hello(json!({"echo": true}))).await.fails(400, "echo");
    let broken = json!({"prompt": "a!bc", "echo": true, "logprobs": 0, "max_tokens": 0});
    rig.post(TEXT, broken).await.fails(500, "a bad row");
}
