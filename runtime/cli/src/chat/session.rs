//! Carries out what the user enters in a chat: streams an answer, or changes the conversation.

use std::io;

use anyhow::{Context, Result};
use async_signal::{Signal, Signals};
use futures::{FutureExt as _, StreamExt, TryStreamExt, stream};
use laneway::{Answer, Finish, Message, TextEngine, Tokens};
use smol::future::{self, FutureExt as _};

use super::command::{Command, HELP};
use super::conversation::{Conversation, Fitted};
use crate::bars;
use crate::sampling::SamplingArgs;
use crate::screen::Screen;

pub struct Session {
    engine: TextEngine,
    sampling: SamplingArgs,
    max_tokens: Option<Tokens>,
    conversation: Conversation,
    /// Hears Ctrl-C. `None` if the input is a pipe: Ctrl-C then ends the process, as scripts expect.
    interrupts: Option<Signals>,
    usage: Option<Usage>,
}

/// The tokens of one turn.
#[derive(Clone, Copy)]
struct Usage {
    prompt: Tokens,
    cached: Tokens,
    answer: Tokens,
}

/// An answer, as far as it came.
struct Reply {
    message: Message,
    tokens: Tokens,
    is_interrupted: bool,
}

impl Session {
    pub fn new(
        engine: TextEngine,
        sampling: SamplingArgs,
        max_tokens: Option<Tokens>,
        is_interactive: bool,
    ) -> Result<Self> {
        let interrupts = is_interactive.then(|| Signals::new([Signal::Int])).transpose()?;
        let conversation = Conversation::default();
        Ok(Self { engine, sampling, max_tokens, conversation, interrupts, usage: None })
    }

    /// Carries out `command`. If it fails, the conversation is as it was before.
    pub fn obey(&mut self, command: Command) -> Result<()> {
        let conversation = &mut self.conversation;
        match command {
            Command::Say(text) if text.trim().is_empty() => {}
            Command::Say(text) => drop(self.ask(Message::user(text))?),
            Command::Retry => {
                let turn = conversation.turns.pop().context("there is nothing to retry")?;
                let asked = self.ask(turn[0].clone());
                if !matches!(asked, Ok(true)) {
                    self.conversation.turns.push(turn);
                }
                asked?;
            }
            Command::Undo => drop(conversation.turns.pop().context("there is nothing to undo")?),
            Command::Clear => conversation.turns.clear(),
            Command::System(text) => conversation.system = text,
            Command::Think(is_on) => conversation.reasoning = Some(is_on),
            Command::Usage => {
                let Usage { prompt, cached, answer } =
                    self.usage.context("nothing has been answered yet")?;
                let (prompt, cached, answer) = (prompt.0, cached.0, answer.0);
                bars::note(format_args!(
                    "Tokens: {prompt} in the prompt, {cached} of them cached, {answer} in the answer."
                ));
            }
            Command::Help => bars::note(HELP),
            Command::Quit => {}
        }
        Ok(())
    }

    /// Streams the answer to `question`, and returns whether the turn joined the conversation. It
    /// does not if it was stopped before any text came.
    fn ask(&mut self, question: Message) -> Result<bool> {
        // Forget a Ctrl-C that came too late for the last answer.
        while self.interrupted().now_or_never().is_some() {}
        let Fitted { mut request, forgotten } =
            self.conversation.fit(&self.engine, &question, self.max_tokens)?;
        if forgotten > 0 {
            let turns = self.conversation.turns.len();
            bars::note(format_args!(
                "The context is full. Earlier turns forgotten: {forgotten} of {turns}."
            ));
        }
        self.sampling.apply(&mut request.sampling);
        request.max_tokens = self.max_tokens;
        let mut answer = self.engine.submit(request)?;
        let reply = smol::block_on(self.stream(&mut answer))?;

        let (prompt, cached) = (answer.prompt_tokens(), answer.cached_tokens());
        self.usage = Some(Usage { prompt, cached, answer: reply.tokens });
        let is_kept = !(reply.is_interrupted && reply.message.text().is_empty());
        if reply.is_interrupted {
            bars::note(if is_kept {
                "Stopped."
            } else {
                "\nStopped, and the message is taken back."
            });
        } else if answer.finish() == Some(Finish::Length) && Some(reply.tokens) != self.max_tokens {
            bars::note("The answer is cut short: it filled the context or the KV pool.");
        }
        if self.interrupts.is_some() {
            bars::note("");
        }
        if is_kept {
            self.conversation.turns.drain(..forgotten);
            self.conversation.turns.push([question, reply.message]);
        }
        Ok(is_kept)
    }

    /// Shows `answer` as it comes, until it ends or Ctrl-C is pressed.
    async fn stream(&self, answer: &mut Answer) -> Result<Reply> {
        let (mut message, mut tokens) = (Message::assistant(""), Tokens::ZERO);
        let mut screen = Screen::new(io::stdout(), io::stderr());
        let show = async {
            let first = bars::first_delta(answer).await;
            let mut deltas = stream::iter(first).chain(answer);
            while let Some(delta) = deltas.try_next().await? {
                screen.reasoning(&delta.reasoning)?;
                screen.text(&delta.text)?;
                message.push(&delta);
                tokens += Tokens(delta.token.is_some().into());
                // Let Ctrl-C be heard even if tokens come faster than they can be shown.
                future::yield_now().await;
            }
            anyhow::Ok(false)
        };
        let is_interrupted = self.interrupted().map(|()| Ok(true)).or(show).await;
        screen.end_line()?;
        Ok(Reply { message, tokens, is_interrupted: is_interrupted? })
    }

    /// Resolves when Ctrl-C is pressed.
    async fn interrupted(&self) {
        match self.interrupts.as_ref() {
            Some(mut signals) => drop(signals.next().await),
            None => future::pending().await,
        }
    }
}
