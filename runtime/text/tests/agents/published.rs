//! Each tool format round-trips with the templates that models are published with, and those
//! that take pictures give the ids of transformers' processor.
//!
//! `tests/templates/render.py` records what transformers makes of those templates, and
//! `.ci/templates.sh` runs it and then this test.

use laneway_text::{Chat, Message, Part, PictureFile, Role, Tool, ToolCall, ToolChoice};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::families::strict;
use crate::rig::{Family, Rig};

#[derive(Deserialize)]
struct Published {
    name: String,
    #[serde(flatten)]
    family: Family,
    tools: Vec<Value>,
    /// The second chat goes on from the first, with `reply` and the results of its calls.
    chats: Vec<Rendered>,
    /// The calls, as the template writes them.
    reply: String,
}

#[derive(Deserialize)]
struct Rendered {
    messages: Vec<Value>,
    variables: Map<String, Value>,
    continues: bool,
    ids: Vec<u32>,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// A text, or a picture of the given size: a GIF whose one pixel lies on a canvas.
fn part(json: &Value) -> Part {
    let Ok(size) = <[u16; 2]>::deserialize(&json["size"]) else {
        return Part::Text(text(&json["text"]).into());
    };
    let frame = b"\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
    let file = [b"GIF89a", size.map(u16::to_le_bytes).as_flattened(), frame].concat();
    Part::Picture(PictureFile::new("canvas.gif", file))
}

fn message(json: &Value) -> Message {
    let parts = match &json["content"] {
        Value::Array(parts) => parts.iter().map(part).collect(),
        only => vec![Part::Text(text(only).into())],
    };
    let mut message = Message::from_parts(Role::deserialize(&json["role"]).unwrap(), parts);
    message.reasoning = json["reasoning_content"].as_str().map(String::from);
    message.call_id = json["tool_call_id"].as_str().map(String::from);
    let call = |json: &Value| {
        let function = &json["function"];
        ToolCall::new(text(&json["id"]), text(&function["name"]), text(&json["text"]))
    };
    message.calls(json["tool_calls"].as_array().into_iter().flatten().map(call).collect::<Vec<_>>())
}

impl Published {
    fn chat(&self, rendered: &Rendered) -> Chat {
        let tools = self.tools.iter().map(|tool| &tool["function"]).map(|it| {
            Tool::new(text(&it["name"]), it["parameters"].clone())
                .description(text(&it["description"]))
        });
        let chat =
            Chat::new(rendered.messages.iter().map(message)).tools(tools.collect::<Vec<_>>());
        chat.variables(rendered.variables.clone()).continues(rendered.continues)
    }

    fn check(&self) {
        let rig = Rig::new(&self.family, &self.reply);
        for rendered in &self.chats {
            let ids = rig.engine.chat(self.chat(rendered)).unwrap().prompt;
            assert_eq!(rig.spell(&ids), rig.spell(&rendered.ids));
            assert_eq!(ids, rendered.ids);
        }
        let (question, called) = (self.chat(&self.chats[0]), self.chat(&self.chats[1]));
        let expected = &called.messages[question.messages.len()];
        let calls = expected.calls.iter().map(|it| json!([it.name, it.parse::<Value>().unwrap()]));
        let said = rig.say_every_way(&question, &self.reply);
        assert_eq!((said.calls(), said.message.text()), (calls.collect(), String::new()));

        // A grammar forces one way to cut its fixed text, so these answers come a byte at a time.
        let rig = Rig::new(&self.family, "");
        for chat in [strict(question.clone()), question.tool_choice(ToolChoice::Required)] {
            let constrained = rig.say(&chat, &self.reply);
            assert!(
                rig.spell(&constrained.ids()).starts_with(&self.reply),
                "{:?}",
                constrained.message
            );
            assert_eq!(
                (constrained.calls(), constrained.parts().0),
                (said.calls(), said.parts().0)
            );
        }
    }
}

#[test]
#[ignore = "needs the templates that .ci/templates.sh downloads"]
fn published_templates_round_trip() {
    let path = std::env::var("RENDERED_TEMPLATES").expect("run this through .ci/templates.sh");
    let all: Vec<Published> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert!(!all.is_empty());
    let fails = |published: &&Published| {
        println!("{}", published.name);
        std::panic::catch_unwind(|| published.check()).is_err()
    };
    let failed: Vec<_> = all.iter().filter(fails).map(|published| &published.name).collect();
    assert!(failed.is_empty(), "{failed:?}");
}
