//! `--timeline`, and the flags that say what it shows.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use laneway_testkit::timeline::{self, Timeline};

use crate::output;

/// The units of a window's times, in seconds.
const UNITS: [(&str, f64); 6] =
    [("", 1.0), ("us", 1e-6), ("ms", 1e-3), ("s", 1.0), ("min", 60.0), ("h", 3600.0)];

#[derive(clap::Args)]
pub struct TimelineArgs {
    /// Write a timeline of the requests, the steps, the queue and the KV pool: FILE.svg for an
    /// image, FILE.json for Perfetto. May be given twice, for both
    #[arg(long = "timeline", value_name = "FILE", value_parser = TimelineFile::parse)]
    timelines: Vec<TimelineFile>,
    /// The time that the timeline shows, since the first arrival, such as 120s..150s or 2min.. for
    /// all after that. With --explain, the default is that request's life
    #[arg(long, value_name = "FROM..TO", value_parser = window, requires = "timelines")]
    window: Option<Range<Duration>>,
    /// Show pauses longer than this as stalls in the timeline
    #[arg(long, value_name = "MS", default_value_t = 500)]
    stall_ms: u64,
}

impl TimelineArgs {
    pub fn outputs(&self) -> impl Iterator<Item = &Path> {
        self.timelines.iter().map(|timeline| &*timeline.path)
    }

    /// An empty timeline for one run, if any file is to be written.
    pub fn timeline(&self, title: String) -> Option<Timeline> {
        let timeline = Timeline::new(title).stall(Duration::from_millis(self.stall_ms));
        let timeline = self.window.iter().cloned().fold(timeline, Timeline::window);
        (!self.timelines.is_empty()).then_some(timeline)
    }

    /// Writes every file, even if an earlier one fails.
    pub fn write(&self, timelines: &[Timeline]) -> Result<()> {
        let results: Vec<_> = self.timelines.iter().map(|file| file.write(timelines)).collect();
        results.into_iter().collect()
    }
}

/// A timeline's file. Its extension decides the format.
#[derive(Clone)]
struct TimelineFile {
    path: PathBuf,
    is_svg: bool,
}

impl TimelineFile {
    fn parse(path: &str) -> Result<Self, &'static str> {
        let ending = Path::new(path).extension().unwrap_or_default().to_ascii_lowercase();
        let is_svg = match ending.to_str() {
            Some("svg") => true,
            Some("json" | "trace" | "pftrace" | "perfetto" | "perfetto-trace") => false,
            _ => return Err("it must end in .svg for a picture, or in .json for Perfetto"),
        };
        Ok(Self { path: path.into(), is_svg })
    }

    fn write(&self, timelines: &[Timeline]) -> Result<()> {
        let draw = if self.is_svg { timeline::svg } else { timeline::perfetto };
        output::replace(&self.path, |file| draw(timelines, file))
    }
}

/// Parses a range of time, such as `120s..150s`. Either end may be left out.
fn window(text: &str) -> Result<Range<Duration>, &'static str> {
    let time = |text: &str, open| {
        let number = text.trim_end_matches(char::is_alphabetic);
        let (_, unit) = UNITS.iter().find(|(name, _)| *name == &text[number.len()..])?;
        let seconds =
            || Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * unit).ok();
        if text.is_empty() { Some(open) } else { seconds() }
    };
    let ends = text.split_once("..").filter(|_| !text.contains("...")).and_then(|(from, to)| {
        Some(time(from.trim(), Duration::ZERO)?..time(to.trim(), Duration::MAX)?)
    });
    match ends {
        None => Err("a window is two times in us, ms, s, min or h, as in 120s..150s"),
        Some(window) if window.is_empty() => Err("a window must end after it begins"),
        Some(window) => Ok(window),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_two_times_of_which_either_may_be_left_out() {
        let ms = Duration::from_millis;
        assert_eq!(window("120s..2.5min"), Ok(ms(120_000)..ms(150_000)));
        assert_eq!(window("1.5 .. 2000 ms"), Ok(ms(1500)..ms(2000)));
        assert_eq!(window("..1h"), Ok(ms(0)..ms(3_600_000)));
        assert_eq!(window("500us.."), Ok(Duration::from_micros(500)..Duration::MAX));
        for text in ["", "5s", "2s..1s", "1s..1s", "-1s..", "s..", "0...5", "1m..", "..1e30", "..é"]
        {
            assert!(window(text).is_err(), "{text}");
        }
    }
}
