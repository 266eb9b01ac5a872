//! The turns of a chat, and which of them still fit the context.

use anyhow::{Result, bail};
use laneway::{Chat, Message, Request, TextEngine, TextError, Tokens};

/// The room that is kept for an answer, unless `--max-tokens` is given or the context is small.
const ANSWER_ROOM: Tokens = Tokens(4096);

#[derive(Default)]
pub struct Conversation {
    pub system: Option<String>,
    pub reasoning: Option<bool>,
    /// Each of the user's messages, with its answer.
    pub turns: Vec<[Message; 2]>,
}

/// A request for the next answer.
pub struct Fitted {
    pub request: Request,
    /// How many of the oldest turns were left out, to make room.
    pub forgotten: usize,
}

impl Conversation {
    /// Builds the request that answers `question`, with as many earlier turns as leave room for the
    /// answer.
    pub fn fit(
        &self,
        engine: &TextEngine,
        question: &Message,
        max_tokens: Option<Tokens>,
    ) -> Result<Fitted> {
        let capabilities = engine.engine().capabilities();
        let context = capabilities.context.min(capabilities.pool());
        let room = max_tokens.unwrap_or(ANSWER_ROOM).min(Tokens(context.0.div_ceil(4)));
        let within = |most: Tokens, forgotten: usize| match engine
            .chat(self.chat(forgotten, question))
        {
            Ok(request) if request.prompt_len() <= most => Ok(Some(Fitted { request, forgotten })),
            Ok(_) | Err(TextError::PastContext { .. }) => Ok(None),
            Err(error) => Err(error),
        };
        if let Some(whole) = within(context - room, 0)? {
            return Ok(whole);
        }
        // Forgetting a turn changes the prompt's start, so all of it must be read again. Going down
        // to half of the context lets the next several turns come from the prefix cache.
        let is_over_half =
            |&forgotten: &usize| matches!(within(Tokens(context.0 / 2), forgotten), Ok(None));
        let forgotten = Vec::from_iter(0..self.turns.len()).partition_point(is_over_half);
        match within(context - Tokens(1), forgotten)? {
            Some(fitted) => Ok(fitted),
            None => bail!(
                "even with no earlier turns, the message is too long for a context of {context}"
            ),
        }
    }

    fn chat(&self, forgotten: usize, question: &Message) -> Chat {
        let turns = self.turns[forgotten..].iter().flatten().chain([question]).cloned();
        let mut chat =
            Chat::new(Vec::from_iter(self.system.iter().map(Message::system).chain(turns)));
        chat.reasoning = self.reasoning;
        chat
    }
}
