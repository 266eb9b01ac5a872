//! Runs one prompt through the real scheduler, with a back end that computes nothing.

use std::sync::{Arc, mpsc};

use anyhow::{Context, bail, ensure};
use laneway::backend::{Lending, Recurrence, Stage};
use laneway::policy::{Ending, Observer};
use laneway::{
    Bytes, Capabilities, Event, LinearCosts, Pages, Request, Rows, Rules, Settings, Token, Tokens,
    View,
};
use laneway_core::{Order, Scheduler};

use super::verdict::{ChunkRun, PlannedSnapshot};

const MOST_CHUNKS: usize = 1 << 16;

/// The recurrent states of a hybrid machine. One prompt's snapshots may take a quarter of them.
const STATES: u32 = 1 << 12;

/// What a plan assumes about the back end.
#[derive(Clone, Copy)]
pub struct Machine {
    /// The tallest chunk whose buffers the expert cache can lend.
    pub lendable: Option<Rows>,
    pub is_hybrid: bool,
}

/// How a prompt is read.
#[derive(Default)]
pub struct Plan {
    pub runs: Vec<ChunkRun>,
    pub snapshots: Vec<PlannedSnapshot>,
}

/// One step: its chunk, and the snapshots that it takes.
type Launch = (ChunkRun, Vec<PlannedSnapshot>);

/// How `policy` reads a prompt of `tokens` on an idle engine.
pub fn read(policy: Rules, tokens: Tokens, machine: Machine) -> anyhow::Result<Plan> {
    let (capabilities, settings) = (back_end(tokens, machine), Settings::default().explain(true));
    // Steps take no time, so that no time limit cuts a chunk.
    let costs = LinearCosts::default().layer(0.0).row(0.0);
    let mut scheduler = Scheduler::new(capabilities, Arc::new(costs), policy, settings)?;
    let (chunks, heard) = mpsc::channel();
    scheduler.observe(Box::new(listener(chunks)));
    scheduler.arrive(Arc::new(Request::new(vec![0; tokens.get()]).max_tokens(Tokens(1))));

    let (mut plan, mut count) = (Plan::default(), 0);
    loop {
        let wake = scheduler.decide();
        for chunk in heard.try_iter() {
            let (chunk, snapshots) = chunk?;
            plan.snapshots.extend(snapshots);
            match plan.runs.last_mut() {
                Some(last) if last.is_like(&chunk) => last.chunks += 1,
                _ => plan.runs.push(chunk),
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
                Order::End(..) => return Ok(plan),
                _ => {}
            }
        }
    }
}

/// The capabilities of a back end on which only `lendable` limits a chunk's rows. To get that
/// limit, its expert cache lends one expert slot of `lendable` bytes, and each row needs one byte.
fn back_end(tokens: Tokens, Machine { lendable, is_hybrid }: Machine) -> Capabilities {
    let lending = |rows: Rows| Lending::new(2, Bytes(rows.0.into()), Bytes(1)).kept(1);
    let stage = lendable.map_or(Stage::new(1), |rows| Stage::new(1).lending(lending(rows)));
    let context = tokens + Tokens(1);
    let plain = Capabilities::new(1, context)
        .slots(8)
        .page_size(context)
        .pages(Pages(8))
        .max_rows(Rows::MAX)
        .stages([stage]);
    if !is_hybrid {
        return plain;
    }
    // Snapshots lie on page boundaries, so the pages have the size that real devices' do.
    let paged = plain.page_size(Tokens(64)).pages(Pages(8 * context.0.div_ceil(64)));
    paged.shared_pages(true).recurrence(Recurrence::new(STATES, Bytes::ZERO))
}

/// An observer that sends each chunk that is launched to `chunks`, with the reasons for its size.
fn listener(chunks: mpsc::Sender<anyhow::Result<Launch>>) -> impl Observer {
    // The rules' opinions during the current decision.
    let mut opinions = Vec::new();
    move |view: &View, event: &Event<'_>| {
        let chunk = match *event {
            Event::Advised(opinion) => return opinions.push(opinion.clone()),
            Event::Decided { .. } => return opinions.clear(),
            Event::Launched { step, limit, .. } => Ok((
                ChunkRun::of(view, step, limit, &opinions),
                PlannedSnapshot::of(step, &opinions),
            )),
            Event::Ejected(ejection) => Err(anyhow::anyhow!("the policy is ejected: {ejection}")),
            _ => return,
        };
        // Sending can't fail, because the receiver outlives every decision.
        let _ = chunks.send(chunk);
    }
}
