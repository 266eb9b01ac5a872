//! vLLM's `/tokenize` and `/detokenize`. They take no place in the engine's queue, but their memory is
//! charged to its budget like any request's.

use std::sync::Arc;

use axum::extract::{Request as HttpRequest, State};
use axum::response::Response;
use laneway_core::{Bytes, Request, TokenId};
use laneway_engine::{Arrival, Charge};
use laneway_text::{Chat, Pool, Tokenizer};
use serde::Serialize;
use serde_json::json;

use crate::completions::{spelled_size, take_chat};
use crate::intake::{self, Intake};
use crate::parse::values::{Field, token_ids};
use crate::parse::{Fields, check_ids, scheduling};
use crate::{ApiError, Caller, Server, limits, reply};

/// The most bytes that making a reply takes for each token's own string, apart from its text.
const PER_STRING: usize = 128;

/// The most bytes that making a reply takes for each byte of text. The text is copied several times,
/// and JSON may write a byte as six.
const PER_BYTE: usize = 16;

/// The most bytes that an id takes, as a number and as JSON in a vector that grows by doubling.
const PER_ID: usize = 32;

struct Tokenize {
    source: Source,
    template: Request,
    add_special_tokens: bool,
    with_names: bool,
}

enum Source {
    Text(String),
    Chat(Box<Chat>),
}

#[derive(Serialize)]
struct Tokenized {
    count: usize,
    max_model_len: u32,
    tokens: Vec<TokenId>,
    token_strs: Option<Vec<Option<String>>>,
}

fn read_tokenize(fields: &mut Fields, server: &Server, caller: &Caller) -> Tokenize {
    let settings = server.engine.engine().settings();
    let template = caller.schedule(scheduling::take(fields), settings);
    let source = if fields.peek("messages").is_some() {
        fields.refuse("prompt", "can't be given together with `messages`");
        Source::Chat(Box::new(take_chat(fields, &settings.cache_scope(&template))))
    } else {
        Source::Text(fields.require("prompt"))
    };
    let add_special_tokens =
        fields.take("add_special_tokens").unwrap_or(matches!(source, Source::Text(_)));
    Tokenize { source, template, add_special_tokens, with_names: fields.flag("return_token_strs") }
}

pub(crate) async fn tokenize(
    State(server): State<Arc<Server>>,
    request: HttpRequest,
) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let intake = intake::receive(&server, &head, body, read_tokenize).await?;
    let Intake { body, mut arrival, body_charge, held, .. } = intake;
    arrival.describe(&body.template);
    let engine = server.engine.clone().add_special_tokens(body.add_special_tokens);
    let tokens = match body.source {
        Source::Text(text) => engine.encode_for(&arrival, text).await?,
        Source::Chat(chat) => engine.count_for(&arrival, *chat).await?,
    };
    drop(body_charge);

    let (count, with_names) = (tokens.len(), body.with_names);
    let names = with_names
        .then(|| count * PER_STRING + PER_BYTE * spelled_size(engine.tokenizer(), &tokens));
    let max_model_len = server.longest_request().0;
    let write = move |tokenizer: &Tokenizer| {
        let name = |&id| tokenizer.token_name(id);
        let token_strs = with_names.then(|| tokens.iter().map(name).collect());
        Ok(Tokenized { count, max_model_len, tokens, token_strs })
    };
    send(&server, &arrival, held, count * PER_ID + names.unwrap_or(0), write).await
}

/// Reads the ids, and measures the text that they spell.
fn read_detokenize(fields: &mut Fields, server: &Server, _: &Caller) -> (Vec<TokenId>, usize) {
    let ids = fields.need("tokens").take_with("tokens", |ids, path| {
        let ids = token_ids(&Vec::read(ids, path)?, path)?;
        let vocabulary = server.engine.engine().capabilities().vocabulary;
        check_ids(path, ids.iter().copied(), vocabulary).map(|()| ids)
    });
    let ids = ids.unwrap_or_default();
    let size = spelled_size(server.engine.tokenizer(), &ids);
    if size > server.reply_limit {
        let limit = server.reply_limit;
        fields.reject("tokens", format!("spell {size} bytes, and a reply may have {limit}"));
    }
    (ids, size)
}

pub(crate) async fn detokenize(
    State(server): State<Arc<Server>>,
    request: HttpRequest,
) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let intake = intake::receive(&server, &head, body, read_detokenize).await?;
    let Intake { body: (ids, size), arrival, body_charge, held, .. } = intake;
    drop(body_charge);
    let memory = ids.len() * PER_STRING + size * PER_BYTE;
    let write = move |tokenizer: &Tokenizer| Ok(json!({"prompt": tokenizer.decode_prompt(&ids)?}));
    send(&server, &arrival, held, memory, write).await
}

/// Makes a reply with `write` on another thread, having grown the connection's charge, `held`, by the
/// `memory` that this takes.
async fn send<T: Serialize>(
    server: &Server,
    arrival: &Arrival,
    mut held: Charge,
    memory: usize,
    write: impl FnOnce(&Tokenizer) -> Result<T, ApiError> + Send + 'static,
) -> Result<Response, ApiError> {
    held.grow_to(limits::PER_REQUEST + Bytes::of(memory))?;
    let tokenizer = server.engine.tokenizer().clone();
    let writing = Pool::for_text(memory / PER_BYTE).run(move |_| {
        let json = serde_json::to_vec(&write(&tokenizer)?).map_err(ApiError::internal)?;
        Ok(reply::json(json, held, limits::PER_REQUEST))
    });
    arrival.within(writing).await?
}
