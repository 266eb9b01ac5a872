//! `laneway chat`: a conversation with a model in the terminal.

mod command;
mod conversation;
mod input;
mod session;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use laneway::policies::Registry;
use laneway::{Bytes, Engine, Health, Message, TextError, Tokens};

use self::command::Command;
use self::input::{Entry, Input};
use self::session::Session;
use crate::model::{ChatModelArgs, note_memory, spawn_driver};
use crate::sampling::SamplingArgs;
use crate::{bars, explain, is_closed_pipe, screen, warnings};

#[derive(clap::Args)]
#[command(after_help = "Type /help for the commands. Ctrl-C stops an answer, and Ctrl-D leaves.
If standard input is a pipe or a file, each of its lines is a message.

Examples:
  laneway chat
  laneway chat HuggingFaceTB/SmolLM2-135M-Instruct --system 'Answer in one sentence.'
  laneway chat --temperature 0 < questions.txt")]
pub struct Args {
    /// The model to talk with, in place of --model
    #[arg(value_name = "MODEL", conflicts_with = "model")]
    named: Option<PathBuf>,
    /// A system message, to replace the model's default one
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// The most tokens in each answer [default: until the model stops, or fills the context]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_tokens: Option<u32>,
    /// A preset's name, or a policy file
    #[arg(long, value_name = "P", default_value = "default")]
    policy: String,
    /// Neither read nor save the history of the lines that you type
    #[arg(long)]
    no_history: bool,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    model: ChatModelArgs,
}

pub fn run(mut args: Args, registry: &Registry) -> Result<()> {
    args.model.choose(args.named.take());
    let (policy, limits) = (registry.load(&args.policy)?, args.model.limits(1)?);
    let model = args.model.load()?;
    if let Err(TextError::NoTemplate) = model.tokenizer().encode_chat([Message::user("Hello.")]) {
        return Err(anyhow!("this model has no chat template: give it one with --chat-template"));
    }
    let backend = model.weights().backend(limits)?;
    note_memory(backend.memory());
    // No memory budget is needed, since the only requests are the user's own.
    let builder = Engine::builder(backend).request_memory(Bytes::MAX);
    let (engine, driver) = builder.policy(policy).build()?;
    let _warnings = warnings::at_end(&engine);
    // The driver gets its own thread, so that it can cancel a request while this one waits for keys.
    spawn_driver(driver)?;

    let mut input = Input::open(!args.no_history)?;
    let (text_engine, max_tokens) =
        (model.text_engine(engine.clone()), args.max_tokens.map(Tokens));
    let mut session = Session::new(text_engine, args.sampling, max_tokens, input.is_terminal())?;
    session.obey(Command::System(args.system))?;
    if input.is_terminal() {
        let (name, device) = (args.model.name(), model.weights().device_name());
        bars::note(format_args!("{name} on {device}. Type /help for the commands."));
    }
    while let Some(entry) = input.next()? {
        let command = match entry {
            Entry::Line(line) => Command::parse(&line),
            Entry::Block(text) => Ok(Command::Say(text)),
            Entry::Interrupt => {
                bars::note("Ctrl-D or /quit leaves.");
                continue;
            }
        };
        if let Ok(Command::Quit) = command {
            break;
        }
        if let Err(error) = command.and_then(|command| session.obey(command)) {
            // A person can try again. A script must not go on as if the turn had happened.
            if !input.is_terminal() || is_closed_pipe(&error) || engine.health() != Health::Serving
            {
                return Err(error);
            }
            bars::note(format_args!("error: {}", screen::harmless(&explain(&error))));
        }
    }
    Ok(())
}
