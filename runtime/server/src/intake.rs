//! Receives an HTTP request, prepares it and submits it to the engine. The memory for each phase of
//! that work is charged to the engine's budget before the phase runs, and the work stops if the
//! client disconnects.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::response::Response;
use laneway_engine::{Arrival, Charge};
use laneway_text::Pool;

use crate::choices::{self, Choices};
use crate::operator::Tally;
use crate::parse::json::BodySize;
use crate::parse::{self, Fields, ParsedBody};
use crate::reply::Reply;
use crate::routes::check_health;
use crate::{ApiError, Caller, Server, body, limits};

/// A protocol's reader, which makes a `T` of a body's fields.
pub(crate) type Reader<T> = fn(&mut Fields, &Server, &Caller) -> T;

/// A request whose body has been received and read.
pub(crate) struct Intake<T> {
    pub body: T,
    pub size: BodySize,
    /// The charge for parsing, which covers `body`.
    pub body_charge: Charge,
    /// The charge for the connection, to be held until the reply has been sent.
    pub held: Charge,
    pub arrival: Arrival,
}

/// Checks who sent a request, receives its body, and reads that with `reader`.
pub(crate) async fn receive<T: Send + 'static>(
    server: &Arc<Server>,
    head: &Parts,
    mut body: Body,
    reader: Reader<T>,
) -> Result<Intake<T>, ApiError> {
    let receiving = async {
        let caller = server.authorize(head)?;
        check_health(server)?;
        let arrival = server.engine.engine().arrive();
        let held = arrival.try_charge(limits::PER_REQUEST)?;
        let body = body::receive(&head.headers, &mut body, server.body_limit, &arrival).await?;
        Ok::<_, ApiError>((caller, arrival, held, body))
    };
    let (caller, arrival, held, body) =
        receiving.await.inspect_err(|_| body::discard(&head.headers, body))?;

    let (server, size) = (server.clone(), body.size);
    let charge = arrival.charge(size.to_parse()).await?;
    let parsing = Pool::for_text(body.bytes.len()).run(move |_| {
        // Move the whole struct into the closure, and not just the field used below, so that the
        // body's charge is held for as long as its bytes are.
        let mut body = body;
        let read = |fields: &mut Fields| reader(fields, &server, &caller);
        parse::body(&mut body.bytes, &server.model, read).map(|body| (body, charge))
    });
    let (body, body_charge) = arrival.within(parsing).await??;
    Ok(Intake { body, size, body_charge, held, arrival })
}

/// Has the model answer a request, in the protocol of `reader`. If the client disconnects, this
/// future or the response's body is dropped, which cancels the engine's requests.
pub(crate) async fn answer(
    server: &Arc<Server>,
    request: Request,
    reader: Reader<ParsedBody>,
) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let intake = receive(server, &head, body, reader).await?;
    let (reply, choices) = submit(server, intake, Tally::of(&head)).await?;
    reply.send(choices, server).await
}

/// Tokenises a request, and submits its choices.
async fn submit(
    server: &Server,
    intake: Intake<ParsedBody>,
    tally: Tally,
) -> Result<(Reply, Choices), ApiError> {
    let Intake { body, size, mut body_charge, mut held, mut arrival } = intake;
    let ParsedBody { input, add_special_tokens, generation, template, stream, writer } = body;
    tally.name_tenant(template.tenant.clone());
    let engine = &server.engine.clone().add_special_tokens(add_special_tokens);
    let template = template.stall_timeout(server.stall_timeout);
    let count = input.prompts().saturating_mul(generation.choices as usize);
    limits::CHOICES.check("n", count)?;
    input.check_parts(engine.engine().capabilities().context)?;

    // Reserve places in the queue before tokenising, so that under overload no CPU time is spent on
    // the prompts and pictures of requests that will be refused.
    arrival.describe(&template);
    choices::reserve(engine, &mut arrival, count)?;
    body_charge.shrink_to(size.once_parsed(input.keeps_json()));
    held.grow_to(limits::PER_REQUEST + generation.memory(count) + writer.memory())?;
    let batch = input.prepare(engine, &template, generation, &arrival, &mut body_charge).await?;
    body_charge.shrink_to(batch.memory());
    arrival.prepay(&batch.requests, batch.choices as usize).await?;

    let span = tracing::info_span!("completion", id = writer.id());
    let choices = span.in_scope(|| Choices::start(engine, batch, &mut arrival))?;
    Ok((Reply::new(writer, stream, choices.prompt_tokens, held, tally), choices))
}
