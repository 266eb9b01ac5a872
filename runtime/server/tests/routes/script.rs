//! A model that says what a test tells it to, with a template that has tools and reasoning.

use std::collections::{HashMap, VecDeque};
use std::ops::Deref;
use std::sync::Arc;

use laneway_core::{
    Bytes, Capabilities, Encoder, Failure, Fault, Pages, Piece, RequestId, Rows, Step, TokenId,
    Tokens,
};
use laneway_engine::{Backend, Sampled, Sampler, async_trait};
use laneway_suite::tiny;
use laneway_text::Tokenizer;
use parking_lot::Mutex;

use crate::rig::{END, Rig};

pub const PAGE: usize = 16;
pub const CONTEXT: u32 = 4096;

/// The step that would say this character of a script fails instead.
pub const FAULT: char = '\0';

/// Calls are in Hermes's format, and reasoning is between `<think>` tags.
const TEMPLATE: &str = r#"
{%- if tools %}<|system|>{% for tool in tools %}{{ tool | tojson }}{% endfor %}<|end|>{% endif %}
{%- for m in messages %}
  {{- '<|user|>result: ' if m.role == 'tool' else '<|' + m.role + '|>' }}
  {%- if m.name and m.role == 'user' %}{{ m.name }}: {% endif %}
  {%- if m.reasoning_content %}{{ '<think>\n' + m.reasoning_content + '\n</think>\n\n' }}{% endif %}
  {{- m.content or '' }}
  {%- for call in m.tool_calls or [] %}
    {{- '\n' if m.content or not loop.first else '' }}
    {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
    {{- call.function.arguments | tojson }}
    {{- '}\n</tool_call>' }}
  {%- endfor %}<|end|>
{%- endfor %}
{%- if add_generation_prompt %}
  {%- if enable_thinking is false %}<|system|>no thinking<|end|>{% endif %}
  {%- if reasoning_effort %}<|system|>effort {{ reasoning_effort }}<|end|>{% endif %}
  {%- if mood %}<|system|>be {{ mood }}<|end|>{% endif %}<|assistant|>
{%- endif %}"#;

/// A template in Granite's format. Like Granite's own, it leaves earlier calls out.
pub const WITHOUT_CALLS: &str = r"
{#- <|start_of_role|> <|tool_call|> #}
{%- if tools %}<|system|>{{ tools | tojson }}<|end|>{% endif %}
{%- for m in messages %}{{ '<|assistant|>' if m.role == 'assistant' else '<|user|>' }}
  {{- m.content }}<|end|>
{%- endfor %}<|assistant|>";

/// A call as the model writes it.
pub fn call(name: &str, arguments: &str) -> String {
    format!("<tool_call>\n{{\"name\": \"{name}\", \"arguments\": {arguments}}}\n</tool_call>")
}

/// Reasoning as the model writes it.
pub fn think(text: &str) -> String {
    format!("<think>\n{text}\n</think>\n\n")
}

#[derive(Default)]
struct Stage {
    /// What the next requests will say.
    waiting: VecDeque<String>,
    scripts: HashMap<RequestId, String>,
    /// How many rows have gone through the model.
    rows: usize,
}

impl Stage {
    /// Draws the script's next byte, unless a constraint rules it out. The model then prefers
    /// whatever ends the answer soonest, and what avoids reasoning.
    fn sample(&mut self, piece: &Piece) -> Sampled {
        let next = || self.waiting.pop_front().unwrap_or_default();
        let byte =
            self.scripts.entry(piece.id).or_insert_with(next).as_bytes().get(piece.answer.len());
        if byte == Some(&(FAULT as u8)) {
            return Err(Failure::Backend(Fault::step("a bad row")));
        }
        let closers = b"\"}]{,1ao".map(TokenId::from);
        let liked = byte.map(|&byte| byte.into()).into_iter().chain([END]).chain(closers);
        let mut logits = vec![-1000.0_f32; 260];
        for (id, rank) in liked.zip(0_u8..) {
            logits[id as usize] = logits[id as usize].max(-100.0 * f32::from(rank));
        }
        Sampler::default().sample_piece(piece, &logits)
    }
}

struct Actor(Arc<Mutex<Stage>>);

#[async_trait]
impl Backend for Actor {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::new(260, Tokens(CONTEXT));
        (capabilities.page_size, capabilities.pages) = (Tokens::of(PAGE), Pages(2048));
        (capabilities.shared_pages, capabilities.scores_prompts) = (true, true);
        // A tile of 16 by 16 pixels becomes two rows of one number.
        capabilities.picture_row = Some(Bytes(4));
        capabilities.encoder = Some(Encoder::even(Rows(2), Bytes(3 * 16 * 16), 1, 1));
        capabilities
    }

    async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
        let mut stage = self.0.lock();
        stage.rows += step.ids.len();
        step.encoding.iter().for_each(|tile| tile.deliver(vec![0.0; 2]));
        Ok(step.sampled().map(|piece| stage.sample(piece)).collect())
    }
}

/// A server over the scripted model.
pub struct Scripted {
    rig: Rig,
    stage: Arc<Mutex<Stage>>,
}

impl Scripted {
    pub fn new() -> Self {
        Self::with(Tokenizer::from_json(&tiny::tokenizer(), Some(TEMPLATE)).unwrap())
    }

    pub fn with(tokenizer: Tokenizer) -> Self {
        let stage = Arc::<Mutex<Stage>>::default();
        Self { rig: Rig::over(Actor(stage.clone()), tokenizer), stage }
    }

    /// Sets the answer of the next request that has none yet.
    pub fn says(&self, script: &str) -> &Self {
        self.stage.lock().waiting.push_back(script.to_owned());
        self
    }

    /// How many rows the model has computed since the last call.
    pub fn take_rows(&self) -> usize {
        std::mem::take(&mut self.stage.lock().rows)
    }

    /// The last request's prompt, with each special token as its name in brackets.
    pub fn prompt(&self) -> String {
        let spell = |id: &TokenId| match u8::try_from(*id) {
            Ok(byte) => vec![byte],
            Err(_) => ["[system]", "[user]", "[assistant]", "[end]"][*id as usize - 256].into(),
        };
        String::from_utf8(self.last_request().prompt.iter().flat_map(spell).collect()).unwrap()
    }
}

impl Deref for Scripted {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}
