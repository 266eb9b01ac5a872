//! Writes timelines in the JSON trace format that Perfetto opens.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::time::Duration;

use itertools::Itertools;
use laneway_core::{Lane, Time};
use serde_json::{Value, json};

use super::gauges::{Gauge, levels};
use super::lanes::{Bar, Kind, Lanes};
use super::recording::Recording;
use super::row::Row;
use super::scene::{self, ALL_TIME};
use super::series::coarsened;
use super::{MOST_ROWS, Timeline};

/// The most slices on one track of steps, and the most changes of one counter.
const MOST_STEPS: usize = 10_000;
const MOST_CHANGES: usize = 4_000;

/// Writes `timelines` for <https://ui.perfetto.dev>, each as a process.
///
/// Each request in the window is a bar, which Perfetto calls a slice, with its states nested under
/// it. In a long run, a track is reused once its previous request has ended. Each lane has a track
/// of steps, and the queue and the KV pool have counters. Of more than 10,000 steps on a track, or
/// 4,000 changes of a counter, neighbours are merged.
pub fn perfetto(timelines: &[Timeline], out: impl Write) -> io::Result<()> {
    let runs = timelines.iter().map(Timeline::snapshot).collect_vec();
    // Start thread ids above the process ids, because Perfetto shows a thread with a process's id
    // as its main thread.
    let mut file = File { out: BufWriter::new(out), separator: "", last_tid: runs.len() };
    file.out.write_all(br#"{"displayTimeUnit":"ms","traceEvents":["#)?;
    for (pid, run) in (1..).zip(&runs) {
        let window = scene::window(run, &runs).unwrap_or(ALL_TIME);
        let args = json!({ "name": run.title });
        file.emit(json!({ "ph": "M", "name": "process_name", "pid": pid, "args": args }))?;
        let mut process = Process { file: &mut file, pid, run, times: run.times(&window), window };
        Lanes::NAMED.into_iter().try_for_each(|(lane, name)| process.lane(lane, name))?;
        Gauge::ALL.into_iter().try_for_each(|gauge| process.counter(gauge))?;
        process.requests()?;
    }
    file.out.write_all(b"\n]}\n")?;
    file.out.flush()
}

struct File<W: Write> {
    out: BufWriter<W>,
    separator: &'static str,
    last_tid: usize,
}

impl<W: Write> File<W> {
    fn emit(&mut self, event: Value) -> io::Result<()> {
        write!(self.out, "{}\n{event}", std::mem::replace(&mut self.separator, ","))
    }
}

/// Writes the events of one timeline.
struct Process<'a, W: Write> {
    file: &'a mut File<W>,
    pid: u32,
    run: &'a Recording,
    window: Range<Duration>,
    /// The window, on the run's clock.
    times: Range<Time>,
}

impl<W: Write> Process<'_, W> {
    /// The timestamp of `time`. A time outside the window is at its edge.
    fn micros(&self, time: Time) -> u64 {
        self.run.offset(time).clamp(self.window.start, self.window.end).as_micros() as u64
    }

    /// Adds a track, and returns its thread id.
    fn track(&mut self, name: &str) -> io::Result<usize> {
        self.file.last_tid += 1;
        let (pid, tid, args) = (self.pid, self.file.last_tid, json!({ "name": name }));
        let event =
            json!({ "ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": args });
        self.file.emit(event).map(|()| tid)
    }

    fn slice(&self, tid: usize, category: &str, name: &str, times: Range<Time>) -> Value {
        let (pid, ts) = (self.pid, self.micros(times.start));
        let dur = self.micros(times.end) - ts;
        json!({ "ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur })
    }

    fn lane(&mut self, lane: Lane, name: &str) -> io::Result<()> {
        for track in self.run.lanes.tracks(lane) {
            let tid = self.track(name)?;
            for bar in coarsened(track.bars(&self.times), MOST_STEPS) {
                let (name, args) = described(&bar);
                let mut slice = self.slice(tid, "step", &name, bar.start..bar.end);
                slice["args"] = args;
                self.file.emit(slice)?;
            }
        }
        Ok(())
    }

    fn counter(&mut self, gauge: Gauge) -> io::Result<()> {
        let (name, unit) = match gauge {
            Gauge::Queue => ("queued", "requests"),
            Gauge::Waiting => ("waiting", "requests"),
            Gauge::Held => ("held KV", "pages"),
            Gauge::Filled => ("filled KV", "pages"),
        };
        let changes = coarsened(self.run.gauges.changes(gauge, &self.times), MOST_CHANGES);
        for (time, level) in levels(&changes) {
            let (pid, ts, args) = (self.pid, self.micros(time), json!({ unit: level }));
            self.file
                .emit(json!({ "ph": "C", "name": name, "pid": pid, "ts": ts, "args": args }))?;
        }
        Ok(())
    }

    fn requests(&mut self) -> io::Result<()> {
        let rows = self.run.rows_in(&self.window).collect_vec();
        let focus = self.run.focus.as_ref().map(|focus| focus.request);
        let (marked, rows): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|it| Some(it.id) == focus);
        for row in marked {
            let tid = self.track(&format!("{} (explained)", row.id))?;
            self.request(tid, row)?;
        }
        // `taken` holds each track of requests, with the time at which its latest request ends.
        let (shares_tracks, mut taken) = (rows.len() > MOST_ROWS, BinaryHeap::new());
        for row in rows {
            let arrived = self.micros(row.arrived);
            let is_free = |&Reverse((until, _)): &_| shares_tracks && until < arrived;
            let tid = match taken.peek().is_some_and(is_free).then(|| taken.pop()).flatten() {
                Some(Reverse((_, tid))) => tid,
                None if shares_tracks => self.track("requests")?,
                None => self.track(&row.id.to_string())?,
            };
            taken.push(Reverse((self.micros(row.until()), tid)));
            self.request(tid, row)?;
        }
        Ok(())
    }

    fn request(&mut self, tid: usize, row: &Row) -> io::Result<()> {
        let mut whole = self.slice(tid, "request", &row.id.to_string(), row.arrived..row.until());
        whole["args"] = json!({
            "prompt_tokens": row.prompt.0,
            "labels": row.labels,
            "outcome": row.outcome,
            "longest_pause_seconds": row.longest_pause.as_secs_f64(),
        });
        if let Some(snapshots) = row.snapshots {
            whole["args"]["restored_tokens"] = snapshots.restored.0.into();
            whole["args"]["snapshots"] = snapshots.taken.into();
        }
        self.file.emit(whole)?;
        for span in row.spans_in(&self.times) {
            let slice = self.slice(tid, "state", &span.state.to_string(), span.start..span.end);
            self.file.emit(slice)?;
        }
        Ok(())
    }
}

/// The name and the arguments of a bar's slice.
fn described(bar: &Bar) -> (String, Value) {
    let mut args = json!({ "steps": bar.steps, "rows": bar.rows });
    if bar.steps > 1 {
        args["busy_seconds"] = bar.busy.as_secs_f64().into();
        return ("merged steps".into(), args);
    }
    if bar.kind != Kind::Decode {
        args["request"] = bar.request.0.into();
        args["layers"] = format!("{}..{}", bar.layers.0, bar.layers.1).into();
    }
    (format!("{} step", bar.kind), args)
}
