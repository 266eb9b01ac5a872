//! Gives a grammar to a request that has already been built.

use laneway_core::{ReplyFormat, Request};
use laneway_engine::Arrival;

use super::{Grammar, Lark};
use crate::engine::at_once;
use crate::prompt::{PromptBuilder, Run};
use crate::reply::Reply;
use crate::{TextEngine, TextError, Tokenizer};

impl TextEngine {
    /// Makes the answer to `request` match `grammar`, in place of any constraint that it had. Set
    /// the request's stop tokens first: they are allowed only where the grammar may end.
    ///
    /// A chat's reply is then all text. To leave room for reasoning or tool calls, use
    /// [`Chat::output`](crate::Chat::output) instead.
    ///
    /// The calling thread waits while the grammar is compiled, and the call fails at once if the
    /// engine's memory for requests is full.
    pub fn constrain(&self, request: Request, grammar: &Grammar) -> Result<Request, TextError> {
        at_once(self.builder(&self.engine().arrive(), Run::Here).constrain(request, grammar))
    }

    /// The async form of [`constrain`](Self::constrain). It compiles on another thread, waits for
    /// memory at the priority of `arrival`, and fails when that arrival's timeout passes.
    pub async fn constrain_for(
        &self,
        arrival: &Arrival,
        request: Request,
        grammar: &Grammar,
    ) -> Result<Request, TextError> {
        self.builder(arrival, Run::OnThreads).constrain(request, grammar).await
    }
}

impl PromptBuilder<'_> {
    async fn constrain(&self, request: Request, grammar: &Grammar) -> Result<Request, TextError> {
        let (size, grammar, stops) = (grammar.size(), grammar.clone(), request.stop_tokens.clone());
        let mut lark = Lark::default();
        let reply = request.reply_format.as_ref().and_then(ReplyFormat::reader::<Reply>);
        lark.continues = reply.as_ref().is_none_or(|reply| reply.continues);
        let request = match reply {
            Some(reply) => request.reply_format(ReplyFormat::new(reply.as_text())),
            None => request,
        };
        let compile = move |tokenizer: &Tokenizer| {
            let name = lark.embed(&grammar)?;
            lark.line(format_args!("start: {name}"));
            lark.compile(tokenizer, &stops)
        };
        Ok(request.constraint(self.compile(size, compile).await?))
    }
}
