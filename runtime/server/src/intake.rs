//! A request's way from its first byte into the engine. Each stage is charged to the engine's
//! budget before it runs, and stops if the client leaves.

use axum::body::Body;
use axum::http::HeaderMap;
use laneway_engine::Charge;
use laneway_text::Pool;

use crate::choices::Choices;
use crate::order::{Api, Order};
use crate::reply::Reply;
use crate::{ApiError, Caller, Server, body, limits, surrogates};

/// Receives, parses and tokenises a request, and submits its choices.
pub(crate) async fn take_in(
    server: &Server,
    api: Api,
    caller: Caller,
    headers: &HeaderMap,
    body: Body,
) -> Result<(Reply, Choices), ApiError> {
    let engine = &server.engine;
    let mut arrival = engine.engine().arrive();
    let mut held = match arrival.try_charge(limits::EXCHANGE) {
        Ok(charge) => charge,
        Err(error) => {
            body::discard(headers, body);
            return Err(error.into());
        }
    };
    let body = body::receive(headers, body, server.body_limit, &arrival).await?;

    let mut parsed = arrival.charge(body.weight.to_parse()).await?;
    let (model, settings) = (server.model.clone(), engine.engine().settings());
    let parse = Pool::for_text(body.bytes.len()).run(move |_| {
        // The whole of it moves here, so that its charge lasts as long as its bytes.
        let mut body = body;
        surrogates::replace_lone(&mut body.bytes);
        let order = Order::parse(api, &body.bytes, &model, &caller, settings)?;
        parsed.shrink_to(body.weight.once_parsed());
        Ok::<(Order, Charge), ApiError>((order, parsed))
    });
    let (order, mut parsed) = arrival.within(parse).await??;
    let order = order.stall_timeout(server.stall_timeout);
    order.screen(engine.engine().capabilities().context)?;

    // Under overload, no core goes to the prompts and pictures of requests that are turned away.
    arrival.describe(order.terms());
    Choices::reserve(engine, &mut arrival, order.choices())?;
    held.grow_to(limits::EXCHANGE + order.memory_to_answer())?;
    let reply = Reply::new(server.model.clone(), engine.tokenizer().clone(), order.format, held);
    let batch = order.prepare(engine, &arrival, &mut parsed).await?;
    parsed.shrink_to(batch.memory());
    arrival.prepay(&batch.requests, batch.choices as usize).await?;

    let span = tracing::info_span!("completion", id = reply.id);
    let choices = span.in_scope(|| Choices::start(engine, batch, &mut arrival))?;
    Ok((reply, choices))
}
