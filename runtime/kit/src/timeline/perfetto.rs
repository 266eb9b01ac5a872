//! Writes timelines in the JSON trace format that Perfetto opens.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, BufWriter, Write};

use laneway_core::Time;
use serde_json::{Value, json};

use super::{MOST_ROWS, Timeline};

/// Writes every request of `timelines` for <https://ui.perfetto.dev>, each timeline as a process.
///
/// Each request is a bar, which Perfetto calls a slice, with its states nested under it. In a long
/// run, a track is reused once its previous request has ended.
pub fn perfetto(timelines: &[Timeline], out: impl Write) -> io::Result<()> {
    let (mut out, mut separator) = (BufWriter::new(out), "");
    out.write_all(br#"{"displayTimeUnit":"ms","traceEvents":["#)?;
    let mut emit =
        |event: Value| write!(out, "{}\n{event}", std::mem::replace(&mut separator, ","));

    let mut tracks = 0;
    for (pid, run) in (1..).zip(timelines.iter().map(Timeline::snapshot)) {
        let args = json!({ "name": run.title });
        emit(json!({ "ph": "M", "name": "process_name", "pid": pid, "args": args }))?;
        let micros = |time: Time| (time - run.origin).as_micros() as u64;
        // `taken` holds each Perfetto track of this timeline, with the time at which the track's
        // latest request ends.
        let (shares_tracks, mut taken) = (run.rows.len() > MOST_ROWS, BinaryHeap::new());
        for row in &run.rows {
            let is_free = |&Reverse((until, _)): &_| shares_tracks && until < micros(row.arrived);
            let tid = match taken.peek().is_some_and(is_free).then(|| taken.pop()).flatten() {
                Some(Reverse((_, tid))) => tid,
                None => {
                    // Start thread ids above the process ids, because Perfetto shows a thread with
                    // a process's id as its main thread.
                    let tid = timelines.len() + 1 + tracks;
                    tracks += 1;
                    let name = if shares_tracks { "requests".into() } else { row.id.to_string() };
                    let args = json!({ "name": name });
                    emit(
                        json!({ "ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": args }),
                    )?;
                    tid
                }
            };
            taken.push(Reverse((micros(row.until()), tid)));

            let slice = |name: String, start, end| {
                let (ts, dur) = (micros(start), micros(end) - micros(start));
                json!({ "ph": "X", "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur })
            };
            let mut whole = slice(row.id.to_string(), row.arrived, row.until());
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
            emit(whole)?;
            row.spans
                .iter()
                .try_for_each(|it| emit(slice(it.state.to_string(), it.start, it.end)))?;
        }
    }
    out.write_all(b"\n]}\n")?;
    out.flush()
}
