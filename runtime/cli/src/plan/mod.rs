//! `laneway plan`: shows how a policy would cut a prompt into chunks, where it would take
//! snapshots of a hybrid model's state, and which rules decided that.

mod dry_run;
mod verdict;

use std::io::{self, Write};

use indicatif::HumanCount;
use laneway::policies::Registry;
use laneway::{Rows, Tokens};
use serde_json::json;

use dry_run::{Machine, Plan};
use verdict::{ChunkRun, PlannedSnapshot};

const MOST_TOKENS: i64 = 1 << 24;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  laneway plan --policy strata --tokens 20036
  laneway plan --tokens 20036 --hybrid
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
    /// Plan for a model with recurrent state and pages of 64 tokens, and show where snapshots of
    /// the state are taken
    #[arg(long)]
    hybrid: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, registry: &Registry) -> anyhow::Result<()> {
    let policy = registry.load(&args.policy)?;
    let machine = Machine { lendable: args.lendable_tokens.map(Rows), is_hybrid: args.hybrid };
    let Plan { runs, snapshots } = dry_run::read(policy, Tokens(args.tokens), machine)?;
    let mut out = io::stdout().lock();
    if args.json {
        let chunks = runs.iter().flat_map(|it| std::iter::repeat_n(it.tokens, it.chunks));
        let chunks: Vec<_> = chunks.collect();
        let Args { policy, tokens, .. } = args;
        let mut plan =
            json!({"policy": policy, "tokens": tokens, "chunks": chunks, "reasons": runs});
        if args.hybrid {
            plan["snapshots"] = json!(snapshots);
        }
        return Ok(writeln!(out, "{plan}")?);
    }
    print(&mut out, args.tokens, &runs)?;
    if args.hybrid {
        print_snapshots(&mut out, &snapshots)?;
    }
    Ok(())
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

fn print_snapshots(out: &mut impl Write, snapshots: &[PlannedSnapshot]) -> io::Result<()> {
    writeln!(out, "\n{}", if snapshots.is_empty() { "No snapshots" } else { "Snapshots" })?;
    for PlannedSnapshot { tokens, rule } in snapshots {
        let (tokens, rule) =
            (HumanCount((*tokens).into()), rule.as_deref().unwrap_or("the default"));
        writeln!(out, "  after {:>10} tokens  {rule}", tokens.to_string())?;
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
