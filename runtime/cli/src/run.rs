//! `laneway run`: streams a model's answer to one prompt.

use std::io::{self, Write};

use anyhow::{Result, anyhow, ensure};
use clap::builder::NonEmptyStringValueParser;
use futures::future::{Either, select};
use futures::{StreamExt, TryStreamExt, stream};
use laneway::{
    Answer, Bytes, Delta, Engine, Finish, Message, Part, PictureFile, Refusal, Request, Role,
    Sampling, TextError, TokenId, Tokens, policies,
};
use serde::Serialize;
use smol::Timer;

use crate::model::{ModelArgs, drive, note_memory};
use crate::pictures::PictureArgs;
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
    #[arg(long, conflicts_with_all = ["system", "picture"])]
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
    model: ModelArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling", allow_negative_numbers = true)]
struct SamplingArgs {
    /// Divide the logits by this. 0 always takes the likeliest token [default: the model's, or 0]
    #[arg(long, value_name = "T")]
    temperature: Option<f32>,
    /// Keep only this many of the likeliest tokens. 0 keeps all [default: the model's, or 0]
    #[arg(long, value_name = "K")]
    top_k: Option<u32>,
    /// Keep the smallest set of likeliest tokens whose probabilities add up to this [default: the
    /// model's, or 1]
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// Drop tokens whose probability is below this share of the likeliest token's [default: the
    /// model's, or 0]
    #[arg(long, value_name = "P")]
    min_p: Option<f32>,
    /// Scale down, by this factor, the logit of each token that is already in the prompt or the
    /// answer [default: the model's, or 1]
    #[arg(long, value_name = "X")]
    repetition_penalty: Option<f32>,
    /// Subtract this from the logit of each token that is already in the answer
    #[arg(long, value_name = "X", default_value_t = 0.0)]
    presence_penalty: f32,
    /// Subtract this from a token's logit for each time that it is already in the answer
    #[arg(long, value_name = "X", default_value_t = 0.0)]
    frequency_penalty: f32,
    /// The seed for sampling, which makes an answer repeatable [default: a new one each time]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl SamplingArgs {
    /// Overrides the model's recommended settings with the flags that were given.
    fn apply(&self, sampling: &mut Sampling) {
        for (flag, setting) in [
            (self.temperature, &mut sampling.temperature),
            (self.top_p, &mut sampling.top_p),
            (self.min_p, &mut sampling.min_p),
            (self.repetition_penalty, &mut sampling.repetition_penalty),
        ] {
            *setting = flag.unwrap_or(*setting);
        }
        sampling.top_k = self.top_k.or(sampling.top_k).filter(|&top_k| top_k > 0);
        sampling.presence_penalty = self.presence_penalty;
        sampling.frequency_penalty = self.frequency_penalty;
        sampling.seed = self.seed;
    }
}

/// What `--json` prints.
#[derive(Default, Serialize)]
struct Record {
    prompt_ids: Vec<TokenId>,
    token_ids: Vec<TokenId>,
    logprobs: Vec<f32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    top_logprobs: Vec<Vec<(TokenId, f32)>>,
    text: String,
    finish_reason: &'static str,
}

impl Record {
    fn add(&mut self, delta: Delta) {
        self.text += &delta.text;
        if let Some(token) = delta.token {
            self.token_ids.push(token.id);
            self.logprobs.push(token.logprob);
            self.top_logprobs.extend(Some(token.top).filter(|top| !top.is_empty()));
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    let prompt = if args.prompt == "-" { prompt::read(io::stdin())? } else { args.prompt.clone() };
    let pictures = args.pictures.read()?;
    // Check for an empty prompt here, because once the chat template wraps it the engine can't
    // tell.
    ensure!(!prompt.trim().is_empty() || !pictures.is_empty(), Refusal::EmptyPrompt);
    let (policy, limits) = (policies::load(&args.policy)?, args.model.limits(1)?);
    let model = args.model.loader().load()?;
    let bytes = prompt.len() + args.system.as_ref().map_or(0, String::len);
    let (chat, context) = (args.chat(pictures, &prompt), model.weights().config().context());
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
    drive(driver, async {
        let first = first_delta(&mut answer).await;
        let mut deltas = stream::iter(first).chain(&mut answer);
        while let Some(delta) = deltas.try_next().await? {
            if !args.json {
                out.write_all(delta.text.as_bytes())?;
                out.flush()?;
            }
            record.add(delta);
        }
        Ok(())
    })?;

    let is_cut_short = answer.finish() == Some(Finish::Length);
    record.finish_reason = if is_cut_short { "length" } else { "stop" };
    if args.json {
        writeln!(out, "{}", serde_json::to_string(&record)?)?;
    } else if !record.text.ends_with('\n') {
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

/// Waits for the answer's first delta, and shows the read's progress meanwhile.
async fn first_delta(answer: &mut Answer) -> Option<Result<Delta, laneway::Error>> {
    let bar = bars::reading().with_message("Reading the prompt");
    loop {
        if let Either::Left((delta, _)) = select(answer.next(), Timer::after(bars::TICK)).await {
            return delta;
        }
        if let Some(progress) = answer.progress() {
            bars::show_read(&bar, progress);
        }
    }
}
