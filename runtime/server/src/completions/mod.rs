//! OpenAI's `/v1/chat/completions` and `/v1/completions`, with the fields that vLLM adds to them.

mod choice;
mod echo;
mod history;
mod logprobs;
mod prompts;
mod read;
mod scores;
mod structured;
mod write;

pub(crate) use self::echo::spelled_size;
pub(crate) use self::read::{read_chat, read_text, take_chat};
use self::scores::AboutPrompt;

/// Which route was called: `/v1/chat/completions` or `/v1/completions`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Api {
    Chat,
    Text,
}

/// The format that the caller wants the reply in.
#[derive(Clone, Copy, Debug)]
struct Format {
    api: Api,
    /// How many alternatives each token's log-probability comes with, if those are wanted.
    logprobs: Option<u32>,
    about_prompt: AboutPrompt,
    /// Whether the reply has the model's reasoning.
    reasoning: bool,
    stream: bool,
    /// Whether a streamed reply ends with an event that reports token usage.
    last_usage: bool,
    /// Whether every event of a streamed reply reports the usage so far.
    running_usage: bool,
}
