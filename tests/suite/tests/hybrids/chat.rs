//! A conversation's second turn starts from a snapshot of the first turn's state.

use std::fs;
use std::sync::{Arc, Mutex};

use futures::executor::block_on;
use futures::future::join;
use laneway::{
    DeviceChoice, Engine, Event, Limits, Loader, Message, Model, Request, Rules, Tokens, View,
    policies,
};
use laneway_suite::runs::PAGE;
use laneway_suite::tiny;
use serde_json::Value;
use tempfile::TempDir;

/// Like Qwen3.5's template, this one opens the reasoning at the end of a prompt, and leaves the
/// reasoning out of earlier turns. So a second prompt repeats neither the first prompt's tail nor
/// the first answer.
const TEMPLATE: &str = "{% for m in messages %}<|{{ m.role }}|>\
    {{ m.content.split('</think>')[-1] }}<|end|>{% endfor %}<|assistant|><think>\n{{ '' }}";

fn model(config: &Value) -> Model {
    let folder = TempDir::new().unwrap();
    tiny::save(config, 1, folder.path());
    fs::write(folder.path().join("tokenizer.json"), tiny::tokenizer()).unwrap();
    fs::write(folder.path().join("chat_template.jinja"), TEMPLATE).unwrap();
    Loader::new(&folder).device(DeviceChoice::Cpu).threads(1.try_into().ok()).load().unwrap()
}

fn default() -> Rules {
    policies::load("default").unwrap()
}

/// One turn of a conversation.
struct Turn {
    request: Request,
    reply: Message,
    /// The positions that read steps computed for it.
    read: Vec<u32>,
}

/// Asks `questions` one after another, each with the conversation so far.
fn converse(model: &Model, policy: Rules, questions: &[String]) -> Vec<Turn> {
    let read = Arc::new(Mutex::new(Vec::new()));
    let seen = read.clone();
    let observer = move |_: &View, event: &Event<'_>| {
        if let Event::Launched { step, .. } = event {
            for piece in step.pieces.iter().filter(|it| !it.decodes && step.layers.start == 0) {
                seen.lock().unwrap().extend(piece.positions.start.0..piece.positions.end.0);
            }
        }
    };
    let backend = model.weights().backend(Limits::default()).unwrap();
    let builder = Engine::builder(backend).policy(policy);
    let (engine, driver) = builder.observer(observer).build().unwrap();
    let engine = model.text_engine(engine);
    let client = async move {
        let (mut messages, mut turns) = (Vec::new(), Vec::new());
        for question in questions {
            messages.push(Message::user(question));
            let request = engine.chat(messages.clone()).unwrap().max_tokens(Tokens(PAGE + 9));
            let answer = engine.submit(request.clone()).unwrap();
            let reply = answer.ignore_stops_for(Tokens::MAX).message().await.unwrap();
            messages.push(reply.clone());
            turns.push(Turn { request, reply, read: std::mem::take(&mut read.lock().unwrap()) });
        }
        turns
    };
    block_on(join(client, driver)).0
}

#[test]
fn a_second_turn_reads_only_what_follows_the_first_prompts_full_pages() {
    for config in [tiny::qwen3_5_moe(), tiny::qwen4_exp()] {
        let (model, questions) = (model(&config), ["Tell me more. ".repeat(15), "Why?".into()]);
        let [first, second] = &converse(&model, default(), &questions)[..] else { panic!() };
        let [before, after] = [first, second].map(|turn| &turn.request.prompt);
        let shared = before.iter().zip(after.iter()).take_while(|(a, b)| a == b).count();
        assert!((3 * PAGE as usize..before.len()).contains(&shared), "the tail is rewritten");
        assert_eq!(first.read, Vec::from_iter(0..before.len() as u32));
        assert_eq!(second.read, Vec::from_iter(3 * PAGE..after.len() as u32));

        let afresh = &converse(&model, policies::parse("no_snapshots").unwrap(), &questions)[1];
        assert_eq!(afresh.read, Vec::from_iter(0..after.len() as u32));
        assert_eq!(afresh.reply, second.reply);
    }
}

/// The first prompt's last full page may hold some of the tail that the template rewrites.
#[test]
fn a_rewritten_tail_that_crosses_a_pages_end_costs_only_that_page() {
    let model = model(&tiny::qwen3_5_moe());
    let turns = converse(&model, default(), &["?".repeat(3 * PAGE as usize - 8), "Why?".into()]);
    assert_eq!(turns[0].request.prompt.len(), 3 * PAGE as usize + 3);
    assert_eq!(turns[1].read[0], 2 * PAGE);
}
