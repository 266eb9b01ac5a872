//! `laneway perplexity`: how well a model predicts a text, measured as `llama-perplexity` does.

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::model::ModelArgs;
use crate::{bars, prompt};

#[derive(clap::Args)]
#[command(after_help = "Example:
  laneway perplexity --model granite-Q4_K_M.gguf wiki.test.raw")]
pub struct Args {
    /// A file of text, or - to read it from standard input
    text: PathBuf,
    /// The context length: the text is cut into windows of this many tokens, and the second half of
    /// each is scored
    #[arg(long, value_name = "N", default_value_t = 512)]
    #[arg(value_parser = clap::value_parser!(u32).range(4..))]
    window: u32,
    /// Stop after this many windows [default: as many as the text fills]
    #[arg(long, value_name = "N")]
    windows: Option<NonZeroUsize>,
    /// Print one JSON object with perplexity, standard_error, tokens and windows
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Serialize)]
struct Report {
    perplexity: f64,
    standard_error: f64,
    /// How many tokens were scored.
    tokens: usize,
    windows: usize,
}

pub fn run(args: Args) -> Result<()> {
    let text = match args.text.to_str() {
        Some("-") => prompt::read(io::stdin().lock()),
        _ => File::open(&args.text).map_err(Into::into).and_then(prompt::read),
    };
    let text = text.with_context(|| args.text.display().to_string())?;
    let model = args.model.loader().load()?;
    let (window, context) = (args.window as usize, model.weights().config().context().get());
    ensure!(window <= context, "--window {window} is past the model's context of {context}");
    let (ids, start) = (model.tokenizer().encode(&text)?, model.tokenizer().start_tokens());
    let len = ids.len();
    ensure!(len >= window, "the text has {len} tokens, too few to fill a --window of {window}");

    let windows = args.windows.map_or(usize::MAX, NonZeroUsize::get).min(len / window);
    let bar = bars::counting("Scoring", windows as u64, "windows");
    let mut logprobs = Vec::new();
    for ids in ids.chunks_exact(window).take(windows) {
        // If the model has a start token, it replaces each window's first token, as in llama.cpp.
        let ids = Vec::from_iter(start.iter().chain(ids.iter().skip(start.len())).copied());
        logprobs.extend(model.weights().logprobs(&ids, window / 2 + 1)?);
        bar.inc(1);
    }
    bar.finish_and_clear();

    let report = Report::new(&logprobs, windows);
    let Report { perplexity, standard_error, tokens, .. } = report;
    ensure!(!perplexity.is_nan(), "the model's logits are not numbers: its weights are damaged");
    let line = match args.json {
        true => serde_json::to_string(&report)?,
        false => format!(
            "perplexity {perplexity:.4} ± {standard_error:.4}, over {tokens} tokens in {windows} × {window}"
        ),
    };
    Ok(writeln!(io::stdout(), "{line}")?)
}

impl Report {
    fn new(logprobs: &[f32], windows: usize) -> Self {
        let (tokens, losses) = (logprobs.len(), logprobs.iter().map(|&x| -f64::from(x)));
        let mean = losses.clone().sum::<f64>() / tokens as f64;
        let variance = losses.map(|loss| (loss - mean).powi(2)).sum::<f64>() / tokens as f64;
        let standard_error = mean.exp() * (variance / (tokens - 1).max(1) as f64).sqrt();
        Self { perplexity: mean.exp(), standard_error, tokens, windows }
    }
}
