//! Receives an HTTP request, prepares it and submits it to the engine. The memory for each phase of
//! that work is charged to the engine's budget before the phase runs, and the work stops if the
//! client disconnects.

use std::sync::Arc;

use axum::body::Body;
use axum::http::HeaderMap;
use laneway_engine::Charge;
use laneway_text::Pool;

use crate::choices::{self, Choices};
use crate::parse::{Api, ParsedBody};
use crate::reply::Reply;
use crate::{ApiError, Caller, Server, body, limits, surrogates};

/// Receives, parses and tokenises a request, and submits its choices.
pub(crate) async fn submit(
    server: &Arc<Server>,
    api: Api,
    caller: Caller,
    headers: &HeaderMap,
    body: &mut Body,
) -> Result<(Reply, Choices), ApiError> {
    let engine = &server.engine;
    let mut arrival = engine.engine().arrive();
    let mut held = arrival.try_charge(limits::PER_REQUEST)?;
    let body = body::receive(headers, body, server.body_limit, &arrival).await?;

    let mut parsed_charge = arrival.charge(body.size.to_parse()).await?;
    let shared = server.clone();
    let parsing = Pool::for_text(body.bytes.len()).run(move |_| {
        // Move the whole struct into the closure, and not just the fields used below, so that the
        // body's charge is held for as long as its bytes are.
        let mut body = body;
        surrogates::replace_lone(&mut body.bytes);
        let parsed = ParsedBody::parse(api, &body.bytes, &shared, &caller)?;
        parsed_charge.shrink_to(body.size.once_parsed());
        Ok::<(ParsedBody, Charge), ApiError>((parsed, parsed_charge))
    });
    let (mut parsed, mut parsed_charge) = arrival.within(parsing).await??;
    parsed.template = parsed.template.stall_timeout(server.stall_timeout);
    parsed.check_parts(engine.engine().capabilities().context)?;

    // Reserve places in the queue before tokenising, so that under overload no CPU time is spent on
    // the prompts and pictures of requests that will be refused.
    arrival.describe(&parsed.template);
    choices::reserve(engine, &mut arrival, parsed.choices())?;
    held.grow_to(limits::PER_REQUEST + parsed.memory_to_answer())?;
    let reply = Reply::new(server.model.clone(), engine.tokenizer().clone(), parsed.format, held);
    let batch = parsed.prepare(engine, &arrival, &mut parsed_charge).await?;
    parsed_charge.shrink_to(batch.memory());
    arrival.prepay(&batch.requests, batch.choices as usize).await?;

    let span = tracing::info_span!("completion", id = reply.id);
    let choices = span.in_scope(|| Choices::start(engine, batch, &mut arrival))?;
    Ok((reply, choices))
}
