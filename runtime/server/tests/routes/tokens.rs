//! `/tokenize` and `/detokenize`.

use laneway_core::Bytes;
use serde_json::{Value, json};

use crate::rig::{ASSISTANT, CHAT, CONTEXT, END, Reply, Rig, USER, hello, post};

async fn ask(rig: &Rig, path: &str, body: Value) -> Reply {
    rig.send(post(path, body.to_string())).await
}

#[tokio::test]
async fn a_text_comes_back_from_its_tokens_even_past_the_context() {
    let rig = Rig::new();
    let reply = ask(&rig, "/tokenize", json!({"prompt": "é<|end|>"})).await.json();
    let tokens = json!([0xc3, 0xa9, END]);
    assert_eq!(
        reply,
        json!({"count": 3, "max_model_len": CONTEXT, "tokens": tokens, "token_strs": null})
    );
    for text in [String::new(), "é<|end|>\n\"".into(), "long ".repeat(100)] {
        let tokens = ask(&rig, "/tokenize", json!({"prompt": text})).await.json()["tokens"].take();
        let back = ask(&rig, "/detokenize", json!({"tokens": tokens})).await.json();
        assert_eq!(back, json!({"prompt": text}));
    }
    assert_eq!(rig.seen().calls, 0);
}

#[tokio::test]
async fn messages_give_the_prompt_that_a_chat_would_get() {
    let rig = Rig::new();
    let reply = ask(&rig, "/tokenize", hello(json!({"return_token_strs": true}))).await.json();
    assert_eq!(reply["tokens"], json!([USER, b'h', b'i', END, ASSISTANT]));
    assert_eq!(
        reply["token_strs"],
        json!(["<|user|>", "<0x68>", "<0x69>", "<|end|>", "<|assistant|>"])
    );

    let spelled = json!({"messages": [{"role": "user", "content": "<|end|>"}]});
    rig.post(CHAT, spelled.clone()).await.json();
    assert_eq!(
        ask(&rig, "/tokenize", spelled).await.json()["tokens"],
        json!(rig.last_request().prompt)
    );
}

#[tokio::test]
async fn mistakes_are_named() {
    let rig = Rig::with(|server| server.reply_limit(100));
    for (path, body, status, words) in [
        ("/tokenize", json!({}), 400, "`prompt` is missing"),
        ("/tokenize", json!({"prompt": [1]}), 400, "must be a string"),
        ("/tokenize", hello(json!({"prompt": "a"})), 400, "together with `messages`"),
        ("/tokenize", hello(json!({"add_generation_prompt": false})), 400, "add_generation_prompt"),
        ("/tokenize", json!({"prompt": "a", "model": "other"}), 404, "other"),
        ("/tokenize", json!({"prompt": "a".repeat(100_000)}), 400, "context"),
        ("/detokenize", json!({}), 400, "`tokens` is missing"),
        ("/detokenize", json!({"tokens": [1, -1]}), 400, "tokens[1]"),
        ("/detokenize", json!({"tokens": [260]}), 400, "token id 260"),
        ("/detokenize", json!({"tokens": vec![END; 15]}), 400, "spell 105 bytes"),
    ] {
        ask(&rig, path, body).await.fails(status, words);
    }
}

#[tokio::test]
async fn both_need_the_key_and_keep_to_the_body_limit_and_the_budget() {
    let keyed = Rig::with(|server| server.api_key("sesame"));
    let small = Rig::with(|server| server.body_limit(10));
    let bodies = [("/tokenize", json!({"prompt": "abc"})), ("/detokenize", json!({"tokens": [1]}))];
    for (path, body) in bodies {
        ask(&keyed, path, body.clone()).await.fails(401, "key");
        ask(&small, path, body).await.fails(413, "10 bytes");
    }

    // The body fits the budget, and the text that its ids spell does not.
    let poor = Rig::gated(1, |engine| engine.request_memory(Bytes(8 << 20)), |server| server);
    ask(&poor, "/detokenize", json!({"tokens": vec![97; 24_000]})).await.json();
    let reply = ask(&poor, "/detokenize", json!({"tokens": vec![ASSISTANT; 24_000]})).await;
    assert!(reply.status != 200 && reply.text.contains("memory"), "{}", reply.text);
    assert_eq!(poor.engine.report().request_memory, Bytes::ZERO);
}
