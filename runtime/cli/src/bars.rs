//! Progress bars and notes on standard error. Bars are drawn only on a terminal, and are cleared
//! when dropped.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{Either, select};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use laneway::{Answer, Delta, LoadProgress, Progress};
use parking_lot::Mutex;
use smol::Timer;

use crate::stderr::Stderr;

/// How often progress is polled and redrawn.
pub const TICK: Duration = Duration::from_millis(100);

/// Writes a line to standard error. A failure to write is ignored, since nobody may be reading.
pub fn note(line: impl Display) {
    let _ = Stderr.write_all(format!("{line}\n").as_bytes());
}

/// A progress bar, laid out by `template` in indicatif's template language.
pub fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are our own");
    ProgressBar::no_length()
        .with_style(style.progress_chars("━╸─"))
        .with_finish(ProgressFinish::AndClear)
}

/// A bar that counts up to `total`, with `unit` shown after the count.
pub fn counting(task: impl Into<String>, total: u64, unit: &str) -> ProgressBar {
    let count = "{msg} {bar:30.cyan/dim} {human_pos}/{human_len}";
    let bar = bar(&[count, " ", unit, " {elapsed:.dim}"].concat()).with_message(task.into());
    bar.set_length(total);
    bar.enable_steady_tick(TICK);
    bar
}

/// A spinner, for work of unknown length.
pub fn spinner(task: impl Into<String>) -> ProgressBar {
    let bar = bar("{spinner} {msg} {elapsed:.dim}").with_message(task.into());
    // Redraw rarely, because benchmarks are timed while the spinner runs.
    bar.enable_steady_tick(Duration::from_millis(250));
    bar
}

/// A bar for a prompt's read, which [`show_read`] updates.
pub fn reading() -> ProgressBar {
    bar("{msg} {bar:30.cyan/dim} {human_pos}/{human_len} tokens")
}

/// Sets `bar` to how much of the prompt has been read.
pub fn show_read(bar: &ProgressBar, progress: Progress) {
    bar.set_length(progress.prompt.0.into());
    bar.set_position(progress.read.0.into());
}

/// Waits for the answer's first delta, and shows the read's progress meanwhile.
pub async fn first_delta(answer: &mut Answer) -> Option<Result<Delta, laneway::Error>> {
    let bar = reading().with_message("Reading the prompt");
    loop {
        if let Either::Left((delta, _)) = select(answer.next(), Timer::after(TICK)).await {
            return delta;
        }
        if let Some(progress) = answer.progress() {
            show_read(&bar, progress);
        }
    }
}

/// A progress callback for a [`Loader`](laneway::Loader). It shows a bar for each download, and
/// then one for loading the weights.
pub fn loading() -> impl Fn(LoadProgress) + Send + Sync {
    let current = Mutex::new(None::<ProgressBar>);
    move |progress| {
        let mut current = current.lock();
        if let Some(line) = &progress.notice {
            return match &*current {
                Some(bar) => bar.suspend(|| note(line)),
                None => note(line),
            };
        }
        let (task, pace) = match &progress.download {
            Some(file) => (format!("Downloading {file}"), " {bytes_per_sec}, {eta} left"),
            None => ("Loading the weights".to_owned(), ""),
        };
        current.take_if(|bar| bar.message() != task);
        let bar = current.get_or_insert_with(|| {
            // When standard error is not a terminal no bar is drawn, so print a line to explain why
            // the first run takes minutes.
            if progress.download.is_some() && !console::user_attended_stderr() {
                note(&task);
            }
            bar(&["{msg} {bar:20.cyan/dim} {bytes}/{total_bytes}", pace].concat())
                .with_message(task)
        });
        bar.set_length(progress.total.0);
        bar.set_position(progress.done.0);
    }
}
