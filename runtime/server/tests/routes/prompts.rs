//! What the tokenizer and the chat template add to a prompt, and take off a reply.

use laneway_server::Server;
use laneway_suite::tiny;
use laneway_text::{TextEngine, Tokenizer};
use serde_json::{Value, json};

use crate::rig::{ASSISTANT, CHAT, END, MODEL, Rig, SYSTEM, TEXT, USER, hello, with};

fn rig_with(description: &Value, template: &str) -> Rig {
    let mut rig = Rig::new();
    let tokenizer = Tokenizer::from_json(&description.to_string(), Some(template)).unwrap();
    rig.app = Server::new(TextEngine::new(rig.engine.clone(), tokenizer), MODEL).router();
    rig
}

#[tokio::test]
async fn add_special_tokens_is_on_for_a_completion_and_off_for_a_chat_unless_it_is_set() {
    let mut description: Value = serde_json::from_str(&tiny::tokenizer()).unwrap();
    let pieces = json!([
        {"SpecialToken": {"id": "start", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}},
    ]);
    description["post_processor"] = json!({
        "type": "TemplateProcessing", "single": pieces, "pair": pieces,
        "special_tokens": {"start": {"id": "start", "ids": [SYSTEM], "tokens": ["<|system|>"]}},
    });
    let rig = rig_with(&description, tiny::TEMPLATE);

    let text = (TEXT, json!({"prompt": "<|system|>a"}), vec![SYSTEM, 97]);
    let ids = (TEXT, json!({"prompt": [97]}), vec![97]);
    let chat = (CHAT, hello(json!({})), vec![USER, 104, 105, END, ASSISTANT]);
    let cases = [
        (&text, None, true),
        (&text, Some(true), true),
        (&text, Some(false), false),
        (&ids, Some(true), false),
        (&chat, None, false),
        (&chat, Some(false), false),
        (&chat, Some(true), true),
    ];
    for ((path, body, bare), asked, is_added) in cases {
        let body = with(body.clone(), json!({"add_special_tokens": asked, "max_tokens": 1}));
        rig.post(path, body.clone()).await.json();
        let expected = [is_added.then_some(SYSTEM).as_slice(), bare].concat();
        assert_eq!(rig.last_request().prompt, expected, "{body}");
    }
    let reply = rig.post(CHAT, hello(json!({"add_special_tokens": "no"}))).await;
    reply.fails(400, "`add_special_tokens` must be true or false");
}

#[tokio::test]
async fn a_reply_leaves_out_the_space_that_the_template_will_put_before_it() {
    let template = "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}assistant:";
    let rig = rig_with(&serde_json::from_str(&tiny::tokenizer()).unwrap(), template);
    let spaces = json!({"logit_bias": {"32": 100}, "max_tokens": 3});
    let chat = rig.post(CHAT, hello(spaces.clone())).await.json();
    assert_eq!(chat["choices"][0]["message"]["content"], "  ");
    let text = rig.post(TEXT, with(spaces, json!({"prompt": "user: hi;assistant:"}))).await.json();
    assert_eq!(text["choices"][0]["text"], "   ");
}
