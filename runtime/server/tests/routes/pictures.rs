//! Pictures, as each protocol sends them.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use laneway_core::Request;
use laneway_suite::tiny;
use laneway_text::Tokenizer;
use serde_json::{Value, json};

use crate::clients::{CLIENTS, Client};
use crate::rig::COUNT;
use crate::script::Scripted;

/// A model for which the test's picture is several tiles, of two rows each.
fn seeing() -> Scripted {
    let special = ["<image>", "<fake_token_around_image>", "<global-img>", "<end>"];
    let template = "{% for m in messages %}{% for part in m.content %}\
        {{ part.text if part['type'] == 'text' else '<image>' }}{% endfor %}<end>{% endfor %}";
    let processor = json!({"image_seq_len": 2, "image_processor": {
        "image_processor_type": "Idefics3ImageProcessor",
        "size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 16}}});
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("tokenizer.json", tiny::tokenizer_with(&special)),
        ("chat_template.jinja", template.into()),
        ("processor_config.json", processor.to_string()),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    Scripted::with(Tokenizer::from_folder(folder.path()).unwrap())
}

fn picture(client: Client, detail: &str) -> Value {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/cases/red-circle.png");
    let data = BASE64_STANDARD.encode(fs::read(path).unwrap());
    let url = format!("data:image/png;base64,{data}");
    client.pick([
        json!({"type": "image_url", "image_url": {"url": url, "detail": detail}}),
        json!({"type": "input_image", "image_url": url, "detail": detail}),
        json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}),
    ])
}

fn body(client: Client, message: Value) -> Value {
    json!({client.pick(["messages", "input", "messages"]): [message]})
}

#[tokio::test]
async fn a_picture_makes_the_same_prompt_on_every_protocol_and_in_a_result() {
    let model = seeing();
    for client in CLIENTS {
        let parts = json!([picture(client, "auto")]);
        let result = json!([{"type": "tool_result", "tool_use_id": "c", "content": parts}]);
        let result = client.pick([
            json!({"role": "tool", "tool_call_id": "c", "content": parts}),
            json!({"type": "function_call_output", "call_id": "c", "output": parts}),
            json!({"role": "user", "content": result}),
        ]);
        for message in [json!({"role": "user", "content": parts}), result] {
            model.post(client.path(), body(client, message)).await.json();
        }
    }
    let requests = model.seen().requests;
    let (first, rest) = requests.split_first().unwrap();
    assert!(first.pictures.len() > 1);
    let tiles = |request: &Request| request.pictures.iter().map(|it| it.hash).collect::<Vec<_>>();
    assert!(rest.iter().all(|it| it.prompt == first.prompt && tiles(it) == tiles(first)));

    let message = json!({"role": "user", "content": [picture(Client::Messages, "auto")]});
    let count = model.post(COUNT, body(Client::Messages, message)).await.json();
    assert_eq!(count["input_tokens"], first.prompt.len());
}

#[tokio::test]
async fn low_detail_is_one_tile() {
    let model = seeing();
    for client in [Client::Chat, Client::Responses] {
        let message = json!({"role": "user", "content": [picture(client, "low")]});
        model.post(client.path(), body(client, message)).await.json();
        assert_eq!(model.last_request().pictures.len(), 1);
    }
}
