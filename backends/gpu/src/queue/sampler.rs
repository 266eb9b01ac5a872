//! Carries out draws on the GPU, so that their rows of logits need not be copied to the host.
//!
//! The kernel reads its orders from pinned host memory, and writes its tokens there. That needs no
//! copy engine, which the other lane's uploads may be keeping busy.

use std::sync::Arc;

use laneway_device::{Draw, Drawn, NoToken, Result, Sampling, Token};
use laneway_kernels::{MOST_LOGITS, MOST_TOP_K, MOST_TOP_LOGPROBS, SampleRowsArgs};

use super::launcher::Launcher;
use crate::buffers::Grid;
use crate::handles::{Buffer, Context, HostArray};
use crate::require;

/// A step has room for this many penalised tokens for each row that it could have. The rows share
/// that room, and any that no longer fit in it are left to the host.
const PENALISED_PER_ROW: usize = 8192;

/// What the kernel is to do for one row. It has the layout of `Order` in `sampling.cu`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct Order {
    rng_state: u64,
    temperature: f32,
    /// Zero if the draw is not from a list of the likeliest tokens.
    top_k: u32,
    top_p: f32,
    min_p: f32,
    /// The repetition, presence and frequency penalties.
    penalties: [f32; 3],
    top_logprobs: u32,
    row: u32,
    is_masked: u32,
    first_penalised: u32,
    penalised: u32,
    /// The token to score in place of drawing one, or -1.
    scored: i32,
}

/// What the kernel found for one row. It has the layout of `Outcome` in `sampling.cu`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct Outcome {
    /// The sum of `exp(logit - highest logit)` over the row, or zero if no token could be chosen.
    total: f64,
    /// Whether the row had a token to choose before its mask was applied.
    had_tokens: u32,
    top_count: u32,
    chosen: Weighed,
    top: [Weighed; MOST_TOP_LOGPROBS],
}

/// A token, with its logit minus the row's highest.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct Weighed {
    id: u32,
    log_weight: f32,
}

impl Outcome {
    fn drawn(&self) -> Drawn {
        if self.total == 0.0 {
            return Err(if self.had_tokens == 0 { NoToken::BadLogits } else { NoToken::AllMasked });
        }
        let log_total = self.total.ln() as f32;
        let mut token = Token::new(self.chosen.id, self.chosen.log_weight - log_total);
        let top = self.top.iter().take(self.top_count as usize);
        token.top = top.map(|it| (it.id, it.log_weight - log_total)).collect();
        Ok(token)
    }
}

/// The sampling kernel's memory, for the largest step.
#[derive(Debug)]
pub struct Sampler {
    orders: HostArray<Order>,
    /// A mask for each row of logits.
    masks: HostArray<u32>,
    /// Each penalised token's id and count.
    penalised: HostArray<[u32; 2]>,
    /// Where the kernel keeps each penalised token's id and its logit from before the penalties.
    unpenalised: Buffer,
    outcomes: HostArray<Outcome>,
}

impl Sampler {
    /// Allocates for steps whose logits fit in `logits`.
    pub fn new(context: &Arc<Context>, logits: &Grid<4>) -> Result<Self> {
        const PURPOSE: &str = "sampling";
        let (rows, vocabulary) = (logits.rows, logits.width);
        let penalised = vocabulary.max(rows * vocabulary.min(PENALISED_PER_ROW));
        Ok(Self {
            orders: HostArray::zeroed(context, PURPOSE, rows)?,
            masks: HostArray::zeroed(context, PURPOSE, rows * vocabulary.div_ceil(32))?,
            penalised: HostArray::zeroed(context, PURPOSE, penalised)?,
            unpenalised: Buffer::zeroed(context, PURPOSE, &[penalised, 8])?,
            outcomes: HostArray::zeroed(context, PURPOSE, rows)?,
        })
    }

    /// Carries out each of `draws` that the kernel can, and waits for the tokens. That spoils those
    /// rows of `logits`, and leaves the others as they are.
    ///
    /// # Safety
    ///
    /// `logits` must be the grid that the sampler was made for, and have a row for each draw.
    pub unsafe fn draw(
        &mut self,
        launcher: &Launcher,
        logits: &Grid<4>,
        draws: &[Option<&Draw>],
    ) -> Result<Vec<Option<Drawn>>> {
        let (rows, mut drawn) = (self.write_orders(draws, logits.width)?, vec![None; draws.len()]);
        if rows.is_empty() {
            return Ok(drawn);
        }
        let arguments = SampleRowsArgs {
            logits: logits.buffer.address(),
            vocabulary: logits.width as i32,
            orders: self.orders.address(),
            masks: self.masks.address(),
            penalised: self.penalised.address(),
            unpenalised: self.unpenalised.address(),
            outcomes: self.outcomes.address(),
        };
        // SAFETY: each order names a row of `logits` and of `masks`, and a range of both lists of
        // penalised tokens. `outcomes` is as long as `orders`, and no host buffer is borrowed.
        let launched = unsafe { launcher.launch(rows.len(), arguments) };
        launcher.wait().and(launched)?;
        // SAFETY: the kernel is done, and any bits are a valid `Outcome`.
        for (row, outcome) in rows.into_iter().zip(unsafe { &*self.outcomes.items() }) {
            drawn[row] = Some(outcome.drawn());
        }
        Ok(drawn)
    }

    /// Writes an order for each of `draws` that the kernel can carry out, and returns their rows.
    fn write_orders(&mut self, draws: &[Option<&Draw>], vocabulary: usize) -> Result<Vec<usize>> {
        // SAFETY: only the kernel reads these buffers, and `draw` always waits for it.
        let (orders, masks, penalised) = unsafe {
            (&mut *self.orders.items(), &mut *self.masks.items(), &mut *self.penalised.items())
        };
        let (words, mut rows, mut used) = (vocabulary.div_ceil(32), Vec::new(), 0);
        for (row, (draw, mask)) in draws.iter().zip(masks.chunks_mut(words)).enumerate() {
            let Some(draw) = draw else { continue };
            let Sampling { temperature, top_k, top_p, min_p, top_logprobs, .. } = draw.sampling;
            let top_k = top_k.filter(|&count| temperature > 0.0 && (count as usize) < vocabulary);
            let is_within_limits = vocabulary <= MOST_LOGITS
                && top_k.is_none_or(|count| count as usize <= MOST_TOP_K)
                && top_logprobs as usize <= MOST_TOP_LOGPROBS
                && draw.scored.is_none_or(|id| (id as usize) < vocabulary)
                && used + draw.penalised.len() <= penalised.len();
            if !is_within_limits {
                continue;
            }
            if let Some(allowed) = &draw.allowed {
                let given = allowed.len();
                require!(given == words, "a mask has {given} words for {vocabulary} tokens");
                mask.copy_from_slice(allowed);
            }
            for (to, &from) in penalised[used..].iter_mut().zip(&draw.penalised) {
                *to = from.into();
            }
            let Sampling { repetition_penalty, presence_penalty, frequency_penalty, .. } =
                draw.sampling;
            orders[rows.len()] = Order {
                rng_state: draw.rng_state,
                temperature,
                top_k: top_k.unwrap_or(0),
                top_p,
                min_p,
                penalties: [repetition_penalty, presence_penalty, frequency_penalty],
                top_logprobs,
                row: row as u32,
                is_masked: draw.allowed.is_some().into(),
                first_penalised: used as u32,
                penalised: draw.penalised.len() as u32,
                scored: draw.scored.map_or(-1, |id| id as i32),
            };
            rows.push(row);
            used += draw.penalised.len();
        }
        Ok(rows)
    }
}
