//! Arrivals that fall on a coarse tick are spread within it, and no others are moved.

use itertools::Itertools;
use laneway_testkit::trace::Trace;

use crate::parse;

/// One JSON line for each of `times`, in milliseconds. A prompt's length is its line's number.
fn lines(times: impl IntoIterator<Item = u64>) -> String {
    let line =
        |(at, row)| format!(r#"{{"timestamp":{at},"input_length":{row},"output_length":1}}"#);
    times.into_iter().zip(1..).map(line).join("\n")
}

/// Times like Mooncake's: some rows every three seconds, give or take a millisecond.
fn ticking(ticks: u64) -> Vec<u64> {
    let rows = |tick: u64| vec![tick * 3000 - u64::from(tick % 3 == 2); (9 + tick % 5) as usize];
    (0..ticks).filter(|tick| tick % 7 != 4).flat_map(rows).collect()
}

fn times(trace: &Trace) -> Vec<u64> {
    trace.requests().map(|(at, ..)| at.as_millis() as u64).collect()
}

#[test]
fn rows_are_spread_evenly_within_their_tick_whatever_their_length() {
    let written = ticking(400);
    let trace = parse(&lines(written.clone()));
    assert!(trace.notes()[0].starts_with("the times fall on a tick of 3 s"), "{:?}", trace.notes());
    assert!(times(&trace).is_sorted() && times(&trace)[0] == 0);

    let moved = |(at, row, _): (std::time::Duration, laneway_core::Tokens, _)| {
        at.as_millis() as i64 - written[row.get() - 1] as i64
    };
    let moves = trace.requests().map(moved).collect_vec();
    let least = moves.iter().min().unwrap();
    let thirds = moves.iter().counts_by(|it| (it - least) / 1000);
    assert!(moves.iter().all(|it| it - least <= 3000));
    assert!((0..3).all(|third| thirds[&third].abs_diff(moves.len() / 3) < 120), "{thirds:?}");
    let rises = trace.requests().tuple_windows().filter(|(one, next)| one.1 < next.1).count();
    assert!(rises < moves.len() * 6 / 10, "{rises}");
}

#[test]
fn the_spread_depends_on_neither_the_order_of_the_rows_nor_later_rows() {
    let text = lines(ticking(30));
    assert_eq!(parse(&text.lines().rev().join("\n")), parse(&text));
    let longer = parse(&lines(ticking(60)));
    assert!(longer.requests().take(200).eq(parse(&text).requests().take(200)));
}

#[test]
fn arrival_orders_the_rows_of_a_tick() {
    let ranked = |(line, rank): (&str, u32)| line.replace('}', &format!(r#","arrival":{rank}}}"#));
    let trace = parse(&lines(ticking(30)).lines().zip(0..).map(ranked).join("\n"));
    assert!(trace.notes().len() == 1 && trace.requests().is_sorted_by_key(|(_, row, _)| row));
}

#[test]
fn bursts_that_are_meant_stay() {
    let waves =
        |count: u64, rows, gap: u64| (0..count).flat_map(move |wave| vec![wave * gap; rows]);
    let uneven = (0..200).flat_map(|wave: u64| [wave * 1000 + wave * wave % 397; 3]);
    let kept = [
        waves(6, 4, 1000).collect_vec(),
        waves(1, 500, 0).collect(),
        waves(3, 100, 5000).collect(),
        waves(100, 3, 10).collect(),
        waves(24, 10, 3_600_000).collect(),
        waves(600, 1, 1000).chain(waves(6, 50, 100_000)).sorted().collect(),
        uneven.collect(),
    ];
    for written in kept {
        let trace = parse(&lines(written.clone()));
        assert_eq!((times(&trace), trace.notes()), (written, &[][..]));
    }
}

#[test]
fn a_recording_is_never_spread_and_a_reader_can_refuse_to() {
    let (written, text) = (ticking(30), lines(ticking(30)));
    let recording = parse(&format!("{{\"laneway_trace\": 1, \"block\": 64}}\n{text}"));
    let unspread = Trace::reader().spread(false).parse(text.as_bytes()).unwrap();
    for trace in [recording, unspread] {
        assert_eq!((times(&trace), trace.notes()), (written.clone(), &[][..]));
    }
}

#[test]
fn a_slice_starts_at_zero_and_stops_at_the_end() {
    let trace = parse(&lines([0, 10, 30, 70]));
    assert_eq!(times(&trace.slice(1..3)), [0, 20]);
    assert_eq!(times(&trace.slice(2..=99)), [0, 40]);
    assert_eq!((trace.slice(..), trace.slice(9..).requests().len()), (trace, 0));
}
