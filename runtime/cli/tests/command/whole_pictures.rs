//! Pictures for a model that takes each one whole, as Qwen's do, from the file to the answer.

use serde_json::{Value, json};

use crate::served::{Server, parsed};
use crate::tiny::{Laneway, Tiny};

const RED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/cases/red-circle.png");
const CHAT: &str = "/v1/chat/completions";
const PLACEHOLDER: u32 = 260;

/// GIFs of 160 by 80 pixels and of 80 by 160, in base64. Both are white but for their first pixel,
/// so their bytes of pixels are equal, and both become 200 rows.
const WIDE: &str = "R0lGODlhoABQAIAAAAAAAP///ywAAAAAAQABAAACAkQBADs=";
const TALL: &str = "R0lGODlhUACgAIAAAAAAAP///ywAAAAAAQABAAACAkQBADs=";

fn url(gif: &str) -> String {
    format!("data:image/gif;base64,{gif}")
}

/// A chat in which a tool has returned a screenshot.
fn chat(gif: &str) -> Value {
    let call =
        json!({"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}});
    json!({"max_tokens": 8, "temperature": 0, "logprobs": true, "messages": [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": [{"type": "image_url", "image_url": {"url": url(gif)}}]},
    ]})
}

fn answer(server: &Server, path: &str, body: &Value) -> Value {
    let (status, reply) = server.call(path, "", body);
    assert_eq!(status, 200, "{reply}");
    reply
}

#[test]
fn a_large_picture_is_scaled_down_to_the_limit_or_to_half_of_the_context() {
    let tiny = Tiny::like_qwen();
    let run =
        |flags| tiny.laneway(&format!("run hi --max-tokens 2 {flags}")).arg("--picture").arg(RED);
    let rows = |flags| {
        let ids: Vec<u32> = serde_json::from_value(run(flags).json()["prompt_ids"].take()).unwrap();
        ids.iter().filter(|&&id| id == PLACEHOLDER).count()
    };
    // The picture is twice as wide as it is high.
    assert_eq!(["--picture-rows 50", "--context 400"].map(rows), [10 * 5, 20 * 10]);
    run("--text-only").fails_with(&["takes no pictures", "loaded for text only"]);
}

#[test]
fn a_screenshot_in_a_tools_result_makes_the_same_prompt_on_every_protocol() {
    let server = Server::start(&Tiny::like_qwen(), "");
    let chat = answer(&server, CHAT, &chat(WIDE));
    // Each of three messages has two markers, and so has the picture. One more starts the reply.
    let tokens = 200 + "Hi<tool_call>look</tool_call>".len() + 4 * 2 + 1;
    assert_eq!(chat["usage"]["prompt_tokens"], tokens);
    let text = &chat["choices"][0]["message"]["content"];

    let picture = json!({"type": "input_image", "image_url": url(WIDE)});
    let body = json!({"max_output_tokens": 8, "temperature": 0, "input": [
        {"role": "user", "content": "Hi"},
        {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": [picture]},
    ]});
    let response = answer(&server, "/v1/responses", &body);
    assert_eq!(&response["output"][0]["content"][0]["text"], text);
    assert_eq!(response["usage"]["input_tokens"], tokens);
    assert_eq!(response["usage"]["input_tokens_details"]["cached_tokens"], 192);

    let picture = json!({"type": "image", "source": {"type": "base64", "data": WIDE}});
    let mut body = json!({"messages": [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [picture]}]},
    ]});
    assert_eq!(answer(&server, "/v1/messages/count_tokens", &body)["input_tokens"], tokens);
    (body["max_tokens"], body["temperature"]) = (8.into(), 0.into());
    let message = answer(&server, "/v1/messages", &body);
    assert_eq!(&message["content"][0]["text"], text);
    assert_eq!(message["usage"]["cache_read_input_tokens"], 192);

    let video = json!({"type": "video_url", "video_url": {"url": "data:video/mp4;base64,AAAA"}});
    let (status, refusal) =
        server.call(CHAT, "", &json!({"messages": [{"role": "user", "content": [video]}]}));
    assert!(status == 400 && refusal.to_string().contains("not `video_url`"), "{refusal}");
}

#[test]
fn equal_pixels_in_other_shapes_share_nothing_and_dont_affect_each_other() {
    let tiny = Tiny::like_qwen();
    let logprobs = |reply: Value| reply["choices"][0]["logprobs"].clone();
    let server = Server::start(&tiny, "");
    let [wide, tall] = [WIDE, TALL].map(|gif| answer(&server, CHAT, &chat(gif)));
    assert_eq!(tall["usage"]["prompt_tokens"], wide["usage"]["prompt_tokens"]);
    assert_eq!(tall["usage"]["prompt_tokens_details"]["cached_tokens"], 0);
    let alone = [wide, tall].map(logprobs);
    assert_ne!(alone[0], alone[1]);

    let server = Server::start(&tiny, "");
    let sent = [TALL, WIDE].map(|gif| server.begin(CHAT, "", &chat(gif)));
    let [tall, wide] = sent.map(|stream| logprobs(parsed(stream).1));
    assert_eq!([wide, tall], alone);
}

#[test]
fn bench_makes_up_one_whole_picture() {
    let words =
        "bench --repeat 1 --random-weights --parts turns --turn-tokens 300 --picture-tiles 1";
    let tiny = Tiny::like_qwen();
    let report = Laneway::new(words, tiny.file("config.json")).json();
    assert_eq!([&report["turns"]["tiles"], &report["turns"]["first_tokens"]], [1, 300]);
}
