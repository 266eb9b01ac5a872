//! `laneway demo`: shows a long prompt arriving while four streams decode, once under each policy.

mod screen;

use std::io::{self, Write};

use anyhow::{Result, ensure};
use laneway::backend::Lanes;
use laneway::policies::Registry;
use laneway::{Message, PictureFile, Request, Sampling, TextEngine, TextError, Tokens};
use screen::Screen;

use crate::measure::{self, Prompt, ReadOrder, Stall};
use crate::model::{ModelArgs, drive};
use crate::pictures::PictureArgs;
use crate::{bars, warnings};

const TOPICS: [&str; 4] = ["a lighthouse", "a night train", "an orchard", "a glacier"];

/// The long prompt's default length on a device with parallel lanes, such as a GPU.
const GPU_PROMPT: u32 = 32_768;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  laneway demo
  laneway demo --model HuggingFaceTB/SmolLM2-135M-Instruct --policy mine.lane
  laneway demo --picture screenshot.png")]
pub struct Args {
    /// The long prompt's length [default: 2048 on a CPU and 32768 on a GPU, or half the context]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    prompt_tokens: Option<u32>,
    #[command(flatten)]
    pictures: PictureArgs,
    /// The policy to compare with blocking: a preset's name, or a file
    #[arg(long, value_name = "P", default_value = "default")]
    policy: String,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: Args, registry: &Registry) -> Result<()> {
    let pictures = args.pictures.read()?;
    let mut rounds = vec![("blocking", registry.load("blocking")?)];
    if !pictures.is_empty() {
        rounds.push((measure::TEXT_ONLY, measure::text_only().build()?));
    }
    rounds.push((&args.policy, registry.load(&args.policy)?));
    let limits = args.model.limits(TOPICS.len() as u32 + 1)?;
    let limits =
        limits.job(Stall::job(args.prompt_tokens.unwrap_or(GPU_PROMPT), TOPICS.len() as u32));
    let model = args.model.loader().load()?;
    let (text, driver) = model.start(registry.load("blocking")?, limits)?;
    let _warnings = warnings::at_end(text.engine());
    let prompt = long_prompt(&text, &pictures, args.prompt_tokens)?;
    let streams = TOPICS.iter().zip(1..).map(|(topic, seed)| story(&text, topic, seed));
    let streams = streams.collect::<Result<Vec<_>>>()?;

    bars::note(format_args!("{} on {}", args.model.model.display(), model.weights().device_name()));
    let with = match pictures.len() {
        0 => String::new(),
        1 => " with a picture".to_owned(),
        count => format!(" with {count} pictures"),
    };
    bars::note(format_args!(
        "Four users are being told stories when a fifth sends a prompt of {}{with}.",
        prompt.len()
    ));
    let mut stalls = Vec::new();
    drive(driver, async {
        for (name, policy) in rounds {
            text.engine().set_policy(policy);
            let screen = Screen::new(name, streams.len(), text.tokenizer());
            let watch = |event| screen.show(event);
            let (engine, order) = (text.engine(), ReadOrder::AloneFirst);
            stalls.push(Stall::measure(engine, name, &prompt, &streams, order, &watch).await?);
            screen.close();
        }
        Ok(())
    })?;
    bars::note("");
    Ok(write!(io::stdout(), "{}", Stall::table(&stalls))?)
}

/// One stream's request. Its seed is fixed, so every policy gives the same text and only the timing
/// differs.
fn story(text: &TextEngine, topic: &str, seed: u64) -> Result<Request> {
    let request =
        match text.chat(&[Message::user(format!("Tell a very long story about {topic}."))]) {
            Err(TextError::NoTemplate) => text.complete(&format!("This is the story of {topic}.")),
            chat => chat,
        };
    Ok(request?.sampling(Sampling::default().temperature(0.7).min_p(0.05).seed(seed)))
}

/// The long prompt: `pictures`, followed by a made-up harbour log that is cut to the wanted length.
fn long_prompt(text: &TextEngine, pictures: &[PictureFile], tokens: Option<u32>) -> Result<Prompt> {
    const SHIPS: [&str; 5] = ["Marten", "Solveig", "Blue Heron", "Tamarind", "North Star"];
    const CARGOES: [&str; 7] = ["timber", "salt", "wool", "tea", "copper", "barley", "glass"];

    let capabilities = text.engine().capabilities();
    let context = capabilities.context;
    let usual = if capabilities.lanes == Lanes::Parallel { GPU_PROMPT } else { 2048 };
    let pictures = Prompt::of_files(text, pictures)?;
    let tokens = Tokens(tokens.unwrap_or(usual.min(context.0 / 2).max(pictures.len().0)));
    ensure!(
        tokens < context,
        "--prompt-tokens {} is past the model's context of {context}",
        tokens.0
    );

    // Each line of this made-up harbour log is over ten tokens in any vocabulary, so this many
    // lines are enough to fill the prompt.
    let entries = (1..=tokens.get() / 10 + 1).map(|day| {
        let (ship, cargo) = (SHIPS[day % SHIPS.len()], CARGOES[day % CARGOES.len()]);
        format!("Day {day}. The {ship} came in with {} tons of {cargo}.\n", day * 37 % 90 + 10)
    });
    pictures.filled(tokens, text.tokenizer().encode(&entries.collect::<String>())?)
}
