//! `laneway plan`: shows how a policy would cut a prompt into chunks, and which rules decided that.

mod dry_run;
mod verdict;

use std::io::{self, Write};

use indicatif::HumanCount;
use laneway::{Rows, Tokens, policies};
use serde_json::json;

use verdict::ChunkRun;

const MOST_TOKENS: i64 = 1 << 24;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  laneway plan --policy strata --tokens 20036
  laneway plan --policy mine.lane --tokens 50000 --lendable-tokens 6000 --json")]
pub struct Args {
    /// A preset's name or a .lane file
    #[arg(long, default_value = "default")]
    policy: String,
    /// The length of the prompt, in tokens
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_TOKENS))]
    tokens: u32,
    /// The largest chunk whose buffers the expert cache can lend (the lend cap) [default:
    /// unlimited]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    lendable_tokens: Option<u32>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let policy = policies::load(&args.policy)?;
    let runs = dry_run::read(policy, Tokens(args.tokens), args.lendable_tokens.map(Rows))?;
    let mut out = io::stdout().lock();
    if args.json {
        let chunks = runs.iter().flat_map(|it| std::iter::repeat_n(it.tokens, it.chunks));
        let chunks: Vec<_> = chunks.collect();
        let Args { policy, tokens, .. } = args;
        let plan = json!({"policy": policy, "tokens": tokens, "chunks": chunks, "reasons": runs});
        return Ok(writeln!(out, "{plan}")?);
    }
    Ok(print(&mut out, args.tokens, &runs)?)
}

fn print(out: &mut impl Write, tokens: u32, runs: &[ChunkRun]) -> io::Result<()> {
    let sizes: Vec<_> = runs.iter().map(size).collect();
    writeln!(out, "{} = {}", HumanCount(tokens.into()), sizes.join(" + "))?;
    let verdicts = runs.iter().flat_map(|run| &run.verdicts);
    let width = verdicts.map(|verdict| verdict.advice.len()).max().unwrap_or(0);
    for (run, size) in runs.iter().zip(&sizes) {
        writeln!(out, "\n{size}")?;
        for it in &run.verdicts {
            writeln!(out, "  {:9}  {:width$}  {}", it.outcome, it.advice, it.rule)?;
        }
    }
    Ok(())
}

fn size(run: &ChunkRun) -> String {
    let tokens = HumanCount(run.tokens.into());
    match run.chunks {
        1 => tokens.to_string(),
        chunks => format!("{} × {tokens}", HumanCount(chunks as u64)),
    }
}
