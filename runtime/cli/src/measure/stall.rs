//! Measures how much reading one long prompt stalls the streams that are decoding.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, ensure};
use laneway::{Engine, Request, Tokens};
use serde::Serialize;
use smol::future::FutureExt;

use super::{Event, Prompt, Streams, first_token, median, seconds};
use crate::table::{self, Table};

/// How many tokens each stream decodes undisturbed before the prompt is sent.
const UNDISTURBED: usize = 32;

/// The phases of the measurement.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The long prompt is read with no streams running.
    Alone,
    /// The streams decode with no prompt being read.
    Streams,
    /// The long prompt is read beside the streams.
    Beside,
}

/// Whether the prompt is first read alone, or first read beside the streams.
#[derive(Clone, Copy)]
pub enum ReadOrder {
    AloneFirst,
    /// Read beside the streams first, so that their pauses include any one-time cost of the
    /// engine's first prompt of this kind.
    BesideFirst,
}

/// The figures of a stall measurement under one policy. Times are in seconds, and rates are in
/// tokens per second of one stream.
#[derive(Clone, Serialize)]
pub struct Stall {
    policy: String,
    tokens: u32,
    tiles: usize,
    streams: usize,
    first_token_alone: f64,
    first_token_beside: f64,
    stream_rate_before: f64,
    stream_rate_meanwhile: Vec<f64>,
    longest_pause: f64,
    /// The longest pause in any run. `longest_pause` is a median over runs, which would hide an
    /// outlier.
    worst_pause: f64,
    /// The individual runs, if these figures are medians.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    runs: Vec<Self>,
}

impl Stall {
    /// The KV pool size that a measurement needs: the prompt, plus `streams` that keep decoding for
    /// as long as it is being read.
    pub fn job(prompt: u32, streams: u32) -> Tokens {
        Tokens(prompt) + Tokens(streams.saturating_mul((prompt / 4).max(4096)))
    }

    /// Reads `prompt` once alone and once beside `streams`. `policy` is the name of the policy that
    /// `engine` already has.
    pub async fn measure(
        engine: &Engine,
        policy: &str,
        prompt: &Prompt,
        streams: &[Request],
        order: ReadOrder,
        watch: &impl Fn(Event),
    ) -> Result<Self> {
        let undisturbed = |stream: &Request| stream.prompt_len() + Tokens::of(UNDISTURBED);
        let needed = prompt.len() + streams.iter().map(undisturbed).sum();
        let pool = engine.capabilities().pool();
        ensure!(
            needed < pool,
            "the prompt and the streams need over {needed}, but --kv-tokens gives {pool}"
        );

        let alone = async {
            watch(Event::Phase(Phase::Alone));
            first_token(engine, prompt, watch).await
        };
        let beside = async {
            watch(Event::Phase(Phase::Streams));
            let mut streams = Streams::start(engine, streams, watch)?;
            let settled = streams.settle().await?;
            streams.run_until(UNDISTURBED, settled).await?;

            watch(Event::Phase(Phase::Beside));
            let decoding = async { match streams.run().await? {} };
            let beside = decoding.or(first_token(engine, prompt, watch)).await?;
            // Wait for one more token from each stream, so that a pause that spans the read's end
            // is measured in full.
            streams.run_until(1, beside.end).await?;
            anyhow::Ok((settled, beside, streams.times))
        };
        let (alone, (settled, beside, times)) = match order {
            ReadOrder::AloneFirst => (alone.await?, beside.await?),
            ReadOrder::BesideFirst => {
                let beside = beside.await?;
                (alone.await?, beside)
            }
        };

        let longest_pause = longest_pause(&times, &beside);
        let before = settled..beside.start;
        Ok(Self {
            policy: policy.to_owned(),
            tokens: prompt.len().0,
            tiles: prompt.tiles(),
            streams: times.len(),
            first_token_alone: seconds(&alone),
            first_token_beside: seconds(&beside),
            stream_rate_before: median(times.iter().map(|times| rate(times, &before))),
            stream_rate_meanwhile: times.iter().map(|times| rate(times, &beside)).collect(),
            longest_pause,
            worst_pause: longest_pause,
            runs: Vec::new(),
        })
    }

    /// The median of each figure over `runs`, which must not be empty.
    pub fn median(runs: &[Self]) -> Self {
        let of = |figure: &dyn Fn(&Self) -> f64| median(runs.iter().map(figure));
        let meanwhile = |stream| of(&|run| run.stream_rate_meanwhile[stream]);
        Self {
            first_token_alone: of(&|run| run.first_token_alone),
            first_token_beside: of(&|run| run.first_token_beside),
            stream_rate_before: of(&|run| run.stream_rate_before),
            stream_rate_meanwhile: (0..runs[0].streams).map(meanwhile).collect(),
            longest_pause: of(&|run| run.longest_pause),
            worst_pause: runs.iter().map(|run| run.worst_pause).fold(0.0, f64::max),
            runs: runs.to_vec(),
            ..runs[0].clone()
        }
    }

    /// A table with a column for each of `stalls`.
    pub fn table(stalls: &[Self]) -> Table {
        let (tokens, streams) = stalls.first().map_or((0, 0), |it| (it.tokens, it.streams));
        let plural = if streams == 1 { "" } else { "s" };
        let title = format!("{tokens} tokens beside {streams} stream{plural}");
        let mut table = Table::new(title, stalls.iter().map(|stall| &stall.policy));
        let mut row =
            |name: &str, cell: &dyn Fn(&Self) -> String| table.row(name, stalls.iter().map(cell));
        if stalls.iter().any(|stall| stall.tiles > 0) {
            row("Picture tiles", &|stall| stall.tiles.to_string());
        }
        row("First token, alone", &|stall| table::time(stall.first_token_alone));
        row("First token, beside", &|stall| table::time(stall.first_token_beside));
        row("Each stream before", &|stall| table::rate(stall.stream_rate_before));
        for stream in 0..streams {
            let name = format!("Stream {} meanwhile", stream + 1);
            row(&name, &|stall| table::rate(stall.stream_rate_meanwhile[stream]));
        }
        row("Longest pause", &|stall| table::time(stall.longest_pause));
        if stalls.iter().any(|stall| stall.worst_pause > stall.longest_pause) {
            row("Longest in any run", &|stall| table::time(stall.worst_pause));
        }
        table
    }
}

fn rate(times: &[Instant], span: &Range<Instant>) -> f64 {
    times.iter().filter(|&at| span.contains(at)).count() as f64 / seconds(span)
}

/// The longest gap between two tokens of one stream, among those that overlap `span`.
fn longest_pause(streams: &[Vec<Instant>], span: &Range<Instant>) -> f64 {
    let gaps = streams.iter().flat_map(|times| times.windows(2)).map(|pair| pair[0]..pair[1]);
    let overlapping = gaps.filter(|gap| gap.end > span.start && gap.start < span.end);
    overlapping.map(|gap| seconds(&gap)).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_pause_counts_in_full_if_any_of_it_is_during_the_read() {
        let start = Instant::now();
        let at = |second: u64| start + Duration::from_secs(second);
        let read = at(100)..at(110);
        let pause = |seconds: &[u64]| {
            let steady = (90..120).map(at).collect();
            longest_pause(&[steady, seconds.iter().copied().map(at).collect()], &read)
        };
        assert_eq!(pause(&[0, 94, 101, 106, 111, 200]), 7.0);
        assert_eq!(pause(&[0, 99, 104, 109, 117, 200]), 8.0);
        assert_eq!(pause(&[99, 111]), 12.0);
        assert_eq!(rate(&[99, 104, 109, 117].map(at), &read), 0.2);
    }
}
