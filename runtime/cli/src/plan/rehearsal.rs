//! Takes one prompt through the real scheduler, on a back end that computes nothing.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use laneway::backend::{CostModel, Lending, Stage};
use laneway::policy::{Ending, Observer, Opinion};
use laneway::{
    Bytes, Capabilities, Event, Pages, Request, Rows, Rules, Settings, Token, Tokens, View, Work,
};
use laneway_core::{Order, Scheduler};

use super::verdict::Stretch;

const MOST_CHUNKS: usize = 1 << 16;

/// The chunks that `policy` reads a prompt of `tokens` in, on an idle engine.
pub fn read(policy: Rules, tokens: Tokens, lendable: Option<Rows>) -> anyhow::Result<Vec<Stretch>> {
    let (capabilities, settings) = (back_end(tokens, lendable), Settings::default().explain(true));
    let mut scheduler = Scheduler::new(capabilities, Arc::new(Instant), policy, settings)?;
    let (chunks, heard) = mpsc::channel();
    scheduler.observe(Box::new(Listener { opinions: Vec::new(), chunks }));
    scheduler.arrive(Arc::new(Request::new(vec![0; tokens.get()]).max_tokens(Tokens(1))));

    let (mut stretches, mut count) = (Vec::<Stretch>::new(), 0);
    loop {
        let wake = scheduler.decide();
        for chunk in heard.try_iter() {
            let chunk = chunk?;
            match stretches.last_mut() {
                Some(last) if last.is_like(&chunk) => last.chunks += 1,
                _ => stretches.push(chunk),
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
                Order::End(..) => return Ok(stretches),
                _ => {}
            }
        }
    }
}

/// Its one limit is the lend cap: a single slot of its expert cache, with a byte for each row.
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

/// Steps take no time, so no limit on time cuts a chunk.
#[derive(Debug)]
struct Instant;

impl CostModel for Instant {
    fn predict(&self, _: &Work) -> Duration {
        Duration::ZERO
    }
}

struct Listener {
    /// What the rules have said in this decision.
    opinions: Vec<Opinion>,
    chunks: mpsc::Sender<anyhow::Result<Stretch>>,
}

impl Observer for Listener {
    fn observe(&mut self, view: &View, event: &Event<'_>) {
        let chunk = match *event {
            Event::Advised(opinion) => return self.opinions.push(opinion.clone()),
            Event::Decided { .. } => return self.opinions.clear(),
            Event::Launched { step, limit, .. } => {
                Ok(Stretch::of(view, step, limit, &self.opinions))
            }
            Event::Ejected(ejection) => Err(anyhow::anyhow!("the policy is ejected: {ejection}")),
            _ => return,
        };
        // The receiver outlives every decision.
        let _ = self.chunks.send(chunk);
    }
}
