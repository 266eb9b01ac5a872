//! A benchmark's figures, as JSON and as tables.

use std::fmt;
use std::path::Path;

use laneway::Weights;
use serde::Serialize;

use super::counters::Counters;
use super::experts::Experts;
use crate::measure::{Stall, Turns, median};
use crate::table::{Table, rate, time};

#[derive(Default, Serialize)]
pub struct Report {
    model: String,
    weights: &'static str,
    seed: u64,
    device: String,
    repeat: u32,
    pub read: Vec<Read>,
    pub decode: Vec<Decode>,
    pub stall: Vec<Stall>,
    pub counters: Counters,
    pub pictures: Vec<Stall>,
    pub turns: Option<Turns>,
    pub experts: Option<Experts>,
}

impl Report {
    pub fn new(model: &Path, weights: &Weights, seed: u64, repeat: u32) -> Self {
        Self {
            model: model.display().to_string(),
            weights: if weights.is_random() { "random" } else { "real" },
            seed,
            device: weights.device_name(),
            repeat,
            ..Self::default()
        }
    }
}

#[derive(Serialize)]
pub struct Read {
    tokens: u32,
    seconds: f64,
    tokens_per_second: f64,
    /// Each run's time to first token, in seconds.
    runs: Vec<f64>,
}

impl Read {
    pub fn new(tokens: u32, runs: Vec<f64>) -> Self {
        let seconds = median(runs.iter().copied());
        Self { tokens, seconds, tokens_per_second: f64::from(tokens) / seconds, runs }
    }
}

#[derive(Serialize)]
pub struct Decode {
    streams: u32,
    context: u32,
    step_seconds: f64,
    /// The total rate of all the streams.
    tokens_per_second: f64,
    /// The time of a decode step in each repetition of the benchmark, in seconds.
    runs: Vec<f64>,
}

impl Decode {
    pub fn new(streams: u32, context: u32, runs: Vec<f64>) -> Self {
        let step_seconds = median(runs.iter().copied());
        let tokens_per_second = f64::from(streams) / step_seconds;
        Self { streams, context, step_seconds, tokens_per_second, runs }
    }
}

/// Formats the range of `runs`, from the shortest time to the longest.
fn spread(runs: &[f64]) -> String {
    let [least, most] = [f64::min, f64::max].map(|pick| runs.iter().copied().fold(f64::NAN, pick));
    format!("{} to {}", time(least), time(most))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { model, weights, seed, device, repeat, .. } = self;
        writeln!(f, "Model:  {model}, {weights} weights")?;
        writeln!(f, "Device: {device}")?;
        writeln!(f, "Runs:   median of {repeat}, seed {seed}")?;
        if !self.read.is_empty() {
            let mut table = Table::new("Read", ["First token", "Spread", "Rate"]);
            for Read { tokens, seconds, tokens_per_second: speed, runs } in &self.read {
                table.row(format!("{tokens} tokens"), [time(*seconds), spread(runs), rate(*speed)]);
            }
            write!(f, "\n{table}")?;
        }
        if !self.decode.is_empty() {
            let mut table = Table::new("Decode", ["Context", "Step", "Spread", "Rate in all"]);
            for it in &self.decode {
                let (step, speed) = (time(it.step_seconds), rate(it.tokens_per_second));
                let cells = [it.context.to_string(), step, spread(&it.runs), speed];
                table.row(format!("{} at once", it.streams), cells);
            }
            write!(f, "\n{table}")?;
        }
        for stalls in [&self.stall, &self.pictures].into_iter().filter(|it| !it.is_empty()) {
            write!(f, "\n{}", Stall::table(stalls))?;
        }
        write!(f, "{}", self.counters)?;
        self.turns.iter().try_for_each(|turns| write!(f, "\n{}", turns.table()))?;
        self.experts.iter().try_for_each(|experts| write!(f, "\n{experts}"))
    }
}
