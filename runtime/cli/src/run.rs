//! `laneway run`: streams a model's answer to one prompt.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, anyhow, ensure};
use clap::builder::NonEmptyStringValueParser;
use futures::{StreamExt, TryStreamExt, stream};
use laneway::policies::Registry;
use laneway::{
    Bytes, Delta, Engine, Finish, Message, Part, PictureFile, Refusal, Request, Role, TextError,
    TokenId, Tokens,
};
use serde::Serialize;

use crate::model::{ChatModelArgs, drive, note_memory};
use crate::pictures::PictureArgs;
use crate::sampling::SamplingArgs;
use crate::screen::Screen;
use crate::{bars, prompt, warnings};

/// The KV pool tokens reserved for the answer, if `--max-tokens` is not given.
const ANSWER_TOKENS: Tokens = Tokens(16_384);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  laneway run 'Why is the sky blue?'
  laneway run --system 'Summarise this.' --max-tokens 200 - < report.txt
  laneway run --picture screenshot.png 'What does the dialog say?'")]
pub struct Args {
    /// The prompt, or - to read it from standard input
    prompt: String,
    #[command(flatten)]
    pictures: PictureArgs,
    /// A system message, to replace the model's default one
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// Continue the prompt as it is, with no chat template
    #[arg(long, conflicts_with_all = ["system", "picture", "chat_template"])]
    raw: bool,
    /// The most tokens to generate [default: until the model stops, or fills the context or the KV
    /// cache, which allows for 16384]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_tokens: Option<u32>,
    /// End the answer just before this text. May be given several times
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    stop: Vec<String>,
    /// A preset's name, or a policy file
    #[arg(long, value_name = "P", default_value = "default")]
    policy: String,
    /// Print one JSON object with prompt_ids, token_ids, logprobs, text and finish_reason
    #[arg(long)]
    json: bool,
    /// Add top_logprobs to the JSON: this many of the likeliest tokens at each position
    #[arg(long, value_name = "N", requires = "json")]
    top_logprobs: Option<u32>,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    model: ChatModelArgs,
}

/// What `--json` prints.
#[derive(Default, Serialize)]
struct Record {
    prompt_ids: Vec<TokenId>,
    token_ids: Vec<TokenId>,
    logprobs: Vec<f32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    top_logprobs: Vec<Vec<(TokenId, f32)>>,
    #[serde(skip_serializing_if = "String::is_empty")]
    reasoning: String,
    text: String,
    finish_reason: &'static str,
}

impl Record {
    fn add(&mut self, delta: Delta) {
        self.reasoning += &delta.reasoning;
        self.text += &delta.text;
        if let Some(token) = delta.token {
            self.token_ids.push(token.id);
            self.logprobs.push(token.logprob);
            self.top_logprobs.extend(Some(token.top).filter(|top| !top.is_empty()));
        }
    }
}

pub fn run(args: Args, registry: &Registry) -> Result<()> {
    let prompt = if args.prompt == "-" { prompt::read(io::stdin())? } else { args.prompt.clone() };
    let pictures = args.pictures.read()?;
    // Check for an empty prompt here, because once the chat template wraps it the engine can't
    // tell.
    ensure!(!prompt.trim().is_empty() || !pictures.is_empty(), Refusal::EmptyPrompt);
    let (policy, limits) = (registry.load(&args.policy)?, args.model.limits(1)?);
    let model = args.model.load()?;
    let bytes = prompt.len() + args.system.as_ref().map_or(0, String::len);
    let chat = args.chat(pictures, &prompt);
    let context = limits.context.unwrap_or(model.weights().config().context());
    // Count the prompt's tokens to size the KV pool. An error is reported later, when the request
    // is built. A very long text will fill the context or be refused, so the slow count is skipped.
    let count = |ids: Result<Vec<_>, _>| Tokens::of(ids.map_or(0, |ids| ids.len()));
    let length = match &chat {
        _ if bytes / 8 > context.get() => context,
        Some(messages) => count(model.tokenizer().encode_chat(messages)),
        None => count(model.tokenizer().encode(&prompt)),
    };
    let answer_tokens = args.max_tokens.map_or(ANSWER_TOKENS, Tokens);
    let backend = model.weights().backend(limits.job(length + answer_tokens))?;
    let memory = backend.memory().to_vec();
    // No memory budget is needed, since the only request is the user's own.
    let builder = Engine::builder(backend).request_memory(Bytes::MAX);
    let (engine, driver) = builder.policy(policy).build()?;
    let engine = model.text_engine(engine);
    let _warnings = warnings::at_end(engine.engine());

    let request = chat.map_or_else(|| engine.complete(&prompt), |messages| engine.chat(&messages));
    let request = args.configure(request.map_err(|error| match error {
        TextError::NoTemplate => anyhow!("{error}, with --raw"),
        error => error.into(),
    })?);
    let mut record = Record { prompt_ids: request.prompt.clone(), ..Record::default() };
    let mut answer = engine.submit(request)?.stop_at(&args.stop);
    note_memory(&memory);
    let mut out = io::stdout();
    let mut screen = Screen::new(io::stdout(), io::stderr()).verbatim(!out.is_terminal());
    drive(driver, async {
        let first = bars::first_delta(&mut answer).await;
        let mut deltas = stream::iter(first).chain(&mut answer);
        while let Some(delta) = deltas.try_next().await? {
            if !args.json {
                screen.reasoning(&delta.reasoning)?;
                screen.text(&delta.text)?;
            }
            record.add(delta);
        }
        Ok(screen.end_line()?)
    })?;

    let is_cut_short = answer.finish() == Some(Finish::Length);
    record.finish_reason = if is_cut_short { "length" } else { "stop" };
    if args.json {
        writeln!(out, "{}", serde_json::to_string(&record)?)?;
    } else if record.text.is_empty() {
        writeln!(out)?;
    }
    if is_cut_short && args.max_tokens.is_none_or(|most| record.token_ids.len() < most as usize) {
        bars::note("The answer is cut short: it filled the context or the KV pool.");
        let capabilities = engine.engine().capabilities();
        if capabilities.pool() < capabilities.context {
            bars::note("For a longer one, raise --kv-tokens.");
        }
    }
    Ok(())
}

impl Args {
    /// The messages for the chat template. `None` with `--raw`, which uses no template.
    fn chat(&self, pictures: Vec<PictureFile>, prompt: &str) -> Option<Vec<Message>> {
        let system = self.system.iter().map(Message::system);
        let parts = pictures.into_iter().map(Part::Picture).chain([Part::Text(prompt.into())]);
        (!self.raw).then(|| system.chain([Message::from_parts(Role::User, parts)]).collect())
    }

    /// Applies the flags for the answer's length and its sampling to `request`.
    fn configure(&self, mut request: Request) -> Request {
        request.max_tokens = self.max_tokens.map(Tokens);
        self.sampling.apply(&mut request.sampling);
        request.sampling.top_logprobs = self.top_logprobs.unwrap_or(0);
        request
    }
}
