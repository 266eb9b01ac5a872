//! The second part of a calibration: reads of many sizes while streams decode, as under load.
//!
//! The load comes in waves. In each, the streams have contexts of about one length, and their
//! number rises until the slots or the KV pool are nearly full. At each number, the streams decode
//! alone for a few steps, and then some prompts are read beside them or in mixed steps.

use std::iter;
use std::ops::Range;
use std::time::Duration;

use futures::future::{Either, select};
use futures::stream::SelectAll;
use futures::{StreamExt, TryStreamExt};
use laneway_core::{Cut, Rows, Share, SplitMix, Tokens, Work};
use laneway_engine::{Decode, Error, Read};

use super::requests::Requests;

/// For each wave, the length of the streams' prompts, and the time allowed for reading them all, as a
/// multiple of the calibration's longest read. Chat traffic is most like the third wave, so that one
/// is allowed enough for a slow device to fill its batch.
const WAVES: [(u32, f64); 4] = [(48, 1.0), (384, 1.0), (1536, 3.5), (8192, 1.0)];

/// How many decode steps run with no read beside them, each time that more streams have joined.
const STEPS_ALONE: usize = 6;

/// The most prompts that are read at each number of streams, apart from the streams' own.
const READS: u32 = 8;

const FEWEST_ROWS: u32 = 16;

pub(super) struct Load<'a> {
    requests: &'a mut Requests,
    /// Roughly how long some work takes.
    predict: &'a dyn Fn(&Work) -> Duration,
    /// The longest read of the calibration. A read beside the streams may take a sixteenth of it.
    longest: Duration,
    /// How much of the common text a read may take from the prefix cache.
    deepest: u32,
    streams: SelectAll<Decode>,
    draws: u64,
}

impl<'a> Load<'a> {
    /// A load on a back end that has read the first `text` tokens of the common text.
    pub(super) fn new(
        requests: &'a mut Requests,
        predict: &'a dyn Fn(&Work) -> Duration,
        longest: Duration,
        text: u32,
    ) -> Self {
        let capabilities = requests.capabilities();
        let deepest =
            if capabilities.shared_pages { text.min(capabilities.pool().0 / 3) } else { 0 };
        Self { requests, predict, longest, deepest, streams: SelectAll::new(), draws: 0 }
    }

    pub(super) async fn run(mut self) -> Result<(), Error> {
        for (context, allowance) in WAVES {
            self.wave(context, allowance).await?;
            self.streams.clear();
        }
        Ok(())
    }

    async fn wave(&mut self, context: u32, allowance: f64) -> Result<(), Error> {
        let slots = self.requests.most_at_once();
        let affordable =
            (allowance * self.longest.div_duration_f64(self.time_to_read(0..context))) as u32;
        let fitting = self.quarter_pool() * 2 / context;
        // One slot is left for the reads.
        let most = (slots - 1).max(1).min(affordable).min(fitting.max(1));
        // The streams end in time to leave room for a read, and others take their places.
        let answer = (self.quarter_pool() / most.max(1)).clamp(2 * STEPS_ALONE as u32, 1024);
        let next = |&count: &u32| (count < most).then(|| (count * 4).div_ceil(3).min(most));
        for count in iter::successors((most > 0).then_some(1), next) {
            for _ in self.streams.len()..count as usize {
                let length = self.draw(context / 2..context * 3 / 2);
                let stream = self.read(0..length, answer).await?;
                self.streams.push(stream);
            }
            let tokens = self.streams.by_ref().take(STEPS_ALONE * count as usize);
            tokens.try_for_each(|_| async { Ok(()) }).await?;
            let mut spent = Duration::ZERO;
            for _ in (0..READS).take_while(|_| count < slots) {
                let fresh = self.draw_positions();
                spent += self.time_to_read(fresh.clone());
                drop(self.read(fresh, 1).await?);
                if spent > self.longest / 12 {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Draws the positions of a read that is quick enough. A quarter of the reads come after a
    /// cached prefix, so that much of their time goes to attention.
    fn draw_positions(&mut self) -> Range<u32> {
        let tallest = self.requests.capabilities().largest_chunk().0.saturating_mul(3) / 2;
        let tallest = tallest.min(self.quarter_pool());
        let is_deep = self.deepest > 0 && self.draw(0..4) == 0;
        // The common text was read to powers of two, which is where a hybrid model has snapshots.
        let start =
            if is_deep { 1 << self.deepest.ilog2().saturating_sub(self.draw(0..4)) } else { 0 };
        // With an expert cache even a short read is slow, and a tall one not much slower.
        let limit = (self.longest / 16).max(self.time_to_read(0..4 * FEWEST_ROWS) * 2);
        let is_quick = |&rows: &u32| self.time_to_read(start..start + rows) <= limit;
        let heights = iter::successors(Some(tallest), |rows| Some(rows * 3 / 4));
        let most = heights.take_while(|&rows| rows > FEWEST_ROWS).find(is_quick);
        let octaves = (f64::from(most.unwrap_or(FEWEST_ROWS)) / f64::from(FEWEST_ROWS)).log2();
        // The height is drawn on a logarithmic scale. The exponent below 1 favours tall reads, in
        // which a loaded device spends most of its time.
        let share = (f64::from(self.draw(0..1024)) / 1023.0).powf(0.6);
        start..start + (f64::from(FEWEST_ROWS) * (octaves * share).exp2()) as u32
    }

    /// Reads a prompt in a way that is drawn at random, and takes the streams' tokens meanwhile.
    async fn read(&mut self, fresh: Range<u32>, answer: u32) -> Result<Decode, Error> {
        let (whole, layers) = (Cut::rows(Rows::MAX), self.requests.capabilities().layers());
        let (cut, share) = match self.draw(0..11) {
            0..5 => (whole, Share::Beside),
            5 => (whole.layers(1 + self.draw(0..layers.div_ceil(3))), Share::Beside),
            6 => (Cut::by_layers(), Share::Beside),
            7 => (whole, Share::Blocking),
            _ => (Cut::rows(Rows((fresh.len() as u32).div_ceil(self.draw(1..5)))), Share::Mixed),
        };
        self.requests.cut(cut, share);
        let read: Read = self.requests.submit(fresh, answer)?;
        let tokens = self.streams.by_ref().try_for_each(|_| async { Ok(()) });
        match select(read, std::pin::pin!(tokens)).await {
            Either::Left((decode, _)) => decode,
            Either::Right((ended, read)) => ended.and(read.await),
        }
    }

    fn quarter_pool(&self) -> u32 {
        self.requests.capabilities().pool().0 / 4
    }

    fn time_to_read(&self, positions: Range<u32>) -> Duration {
        let work = Work::through(self.requests.capabilities().layers());
        (self.predict)(&work.with(Tokens(positions.start)..Tokens(positions.end), true))
    }

    fn draw(&mut self, range: Range<u32>) -> u32 {
        self.draws += 1;
        range.start + (SplitMix::at(self.draws) % range.len() as u64) as u32
    }
}
