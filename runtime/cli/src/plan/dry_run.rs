//! Runs one prompt through the real scheduler, with a back end that computes nothing.

use std::sync::{Arc, mpsc};

use anyhow::{Context, bail, ensure};
use laneway::backend::{Lending, Stage};
use laneway::policy::{Ending, Observer};
use laneway::{
    Bytes, Capabilities, Event, LinearCosts, Pages, Request, Rows, Rules, Settings, Token, Tokens,
    View,
};
use laneway_core::{Order, Scheduler};

use super::verdict::ChunkRun;

const MOST_CHUNKS: usize = 1 << 16;

/// The chunks in which `policy` reads a prompt of `tokens` on an idle engine.
pub fn read(
    policy: Rules,
    tokens: Tokens,
    lendable: Option<Rows>,
) -> anyhow::Result<Vec<ChunkRun>> {
    let (capabilities, settings) = (back_end(tokens, lendable), Settings::default().explain(true));
    // Steps take no time, so that no time limit cuts a chunk.
    let costs = LinearCosts::default().layer(0.0).row(0.0);
    let mut scheduler = Scheduler::new(capabilities, Arc::new(costs), policy, settings)?;
    let (chunks, heard) = mpsc::channel();
    scheduler.observe(Box::new(listener(chunks)));
    scheduler.arrive(Arc::new(Request::new(vec![0; tokens.get()]).max_tokens(Tokens(1))));

    let (mut runs, mut count) = (Vec::<ChunkRun>::new(), 0);
    loop {
        let wake = scheduler.decide();
        for chunk in heard.try_iter() {
            let chunk = chunk?;
            match runs.last_mut() {
                Some(last) if last.is_like(&chunk) => last.chunks += 1,
                _ => runs.push(chunk),
            }
            count += 1;
            ensure!(count <= MOST_CHUNKS, "this policy makes more than {MOST_CHUNKS} chunks of it");
        }
        let orders: Vec<_> = std::iter::from_fn(|| scheduler.order()).collect();
        if orders.is_empty() {
            scheduler.advance(wake.context("this policy never reads the prompt")?);
        }
        for order in orders {
            match order {
                Order::Reserve(_) => scheduler.reserved(Ok(())),
                Order::Run(step) => {
                    let tokens = step.sampled().map(|_| Ok(Token::new(0, 0.0)));
                    scheduler.fence(step.id, Ok(tokens.collect()));
                }
                Order::End(_, Ending::Refused(refusal)) => bail!("it is refused: {refusal}"),
                Order::End(..) => return Ok(runs),
                _ => {}
            }
        }
    }
}

/// The capabilities of a back end on which only `lendable` limits a chunk's rows. To get that
/// limit, its expert cache lends one expert slot of `lendable` bytes, and each row needs one byte.
fn back_end(tokens: Tokens, lendable: Option<Rows>) -> Capabilities {
    let lending = |rows: Rows| Lending::new(2, Bytes(rows.0.into()), Bytes(1)).kept(1);
    let stage = lendable.map_or(Stage::new(1), |rows| Stage::new(1).lending(lending(rows)));
    let context = tokens + Tokens(1);
    Capabilities::new(1, context)
        .slots(8)
        .page_size(context)
        .pages(Pages(8))
        .max_rows(Rows::MAX)
        .stages([stage])
}

/// An observer that sends each chunk that is launched to `chunks`, with the reasons for its size.
fn listener(chunks: mpsc::Sender<anyhow::Result<ChunkRun>>) -> impl Observer {
    // The rules' opinions during the current decision.
    let mut opinions = Vec::new();
    move |view: &View, event: &Event<'_>| {
        let chunk = match *event {
            Event::Advised(opinion) => return opinions.push(opinion.clone()),
            Event::Decided { .. } => return opinions.clear(),
            Event::Launched { step, limit, .. } => Ok(ChunkRun::of(view, step, limit, &opinions)),
            Event::Ejected(ejection) => Err(anyhow::anyhow!("the policy is ejected: {ejection}")),
            _ => return,
        };
        // Sending can't fail, because the receiver outlives every decision.
        let _ = chunks.send(chunk);
    }
}
