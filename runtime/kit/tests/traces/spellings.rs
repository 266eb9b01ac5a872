//! A file gives the same trace however it was saved.

use laneway_testkit::trace::{Format, Trace};

use crate::parse;

const AZURE: &str = "TIMESTAMP,ContextTokens,GeneratedTokens
2024-01-31 23:59:58.2500000,1200,7
2024-01-31 23:59:59.0000000,2000,30
2024-01-31 23:59:59.0000000,90,4
2024-02-01 00:00:01.5000000,15,1100
";

/// Each request's arrival time in milliseconds, and the lengths of its prompt and its answer.
fn rows(trace: &Trace) -> Vec<(u128, u32, u32)> {
    trace.requests().map(|(at, prompt, answer)| (at.as_millis(), prompt.0, answer.0)).collect()
}

const ROWS: [(u128, u32, u32); 4] = [(0, 1200, 7), (750, 90, 4), (750, 2000, 30), (3250, 15, 1100)];

#[track_caller]
fn assert_same(text: &str) {
    assert_eq!(rows(&parse(text)), ROWS, "{text}");
}

#[test]
fn each_format_is_told_by_its_content() {
    let burst = "Timestamp,Session ID,Model,Request tokens,Response tokens,Total tokens,Log Type
        5,a,ChatGPT,1200,7,1207,API log
        5.75,,GPT-4,2000,30,2030,API log
        5.75,a,GPT-4,90,4,94,Conversation log
        8.25,b,ChatGPT,15,1100,1115,API log";
    let mooncake = r#"{"timestamp": 10, "input_length": 1200, "output_length": 7, "hash_ids": [0, 1, 2]}
        {"timestamp": 760, "input_length": 2000, "output_length": 30, "hash_ids": [0, 3, 4, 5]}
        {"Timestamp": "760", "Input Length": 9e1, "output_length": 4.0, "extra": true},

        {"timestamp": 3260, "input_length": 15, "output_length": 1100, "hash_ids": []}"#;
    for (text, format, notes) in [
        (AZURE, Format::Azure, ""),
        (burst, Format::BurstGpt, r#"line 1: these columns are not used: "Total tokens""#),
        (mooncake, Format::Mooncake, r#"line 3: the key "extra" is not used"#),
    ] {
        assert_same(text);
        assert_eq!((parse(text).format(), &parse(text).notes().concat()[..]), (format, notes));
        assert_same(&format!("Monday's traffic\n\n```text\n{text}\n```\n"));
    }
}

#[test]
fn encodings_and_line_ends_change_nothing() {
    let marked = format!("\u{feff}{}", AZURE.replace('\n', "\r\n"));
    let files: [Vec<u8>; 5] = [
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        AZURE.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        AZURE.replace('\n', "\r").into_bytes(),
        marked.into_bytes(),
    ];
    for bytes in files {
        assert_eq!(Trace::parse(&bytes).unwrap(), parse(AZURE));
    }
    assert_eq!(rows(&Trace::parse(&[b"Caf\xe9\n", AZURE.as_bytes()].concat()).unwrap()), ROWS);
}

#[test]
fn layout_changes_nothing() {
    let (header, body) = AZURE.split_once('\n').unwrap();
    let each_line =
        |change: fn(&str) -> String| AZURE.lines().map(change).collect::<Vec<_>>().join("\n");
    for separator in [";", "\t", "|", " , "] {
        assert_same(&AZURE.replace(',', separator));
    }
    assert_same(&AZURE.to_lowercase().replace("tokens", "_tokens "));
    assert_same(&AZURE.replace('\n', ",\n\n  \n,,,\n"));
    assert_same(&format!("{header}\n{}", body.lines().rev().collect::<Vec<_>>().join("\n")));
    assert_same(&each_line(|line| line.rsplit(',').collect::<Vec<_>>().join(",")));
    assert_same(&each_line(|line| format!("\"{}\"", line.replace(',', "\", \""))));
    assert_same(&each_line(|line| format!("\"a, b\",{line}").replace("\"a, b\",T", "note,T")));
}

#[test]
fn what_is_skipped_is_said() {
    let (header, _) = AZURE.split_once('\n').unwrap();
    let trace = parse(&format!("sep=,\nExported 2024-02-02\n\n{AZURE}\n{header}\n"));
    assert_eq!(rows(&trace), ROWS);
    let notes = [
        "line 1 and 1 more: skipped, as it stands above the header",
        "line 10: skipped, as it repeats the header",
    ];
    assert_eq!(trace.notes(), notes);
}

#[test]
fn dates_may_be_spelled_in_many_ways() {
    let dates = [
        ("2024-01-31T", "2024-02-01T"),
        ("2024/01/31 ", "2024/2/1 "),
        ("31/01/2024 ", "01/02/2024 "),
        ("1/31/24 ", "2/1/24 "),
        ("31.01.2024 ", "01.02.2024 "),
        ("31-Jan-24 ", "1-Feb-24 "),
        ("Wed January 31 2024 ", "Thu February 1 2024 "),
    ];
    for (first, second) in dates {
        assert_same(&AZURE.replace("2024-01-31 ", first).replace("2024-02-01 ", second));
    }
    let last = "2024-02-01 00:00:01.5000000";
    let others =
        ["2024-02-01T00:00:01.5Z", "2024-02-01 05:30:01.5+05:30", "2024-01-31 19:00:01.5 -05"];
    for other in others.into_iter().chain(["2/1/2024 12:00:01.5 AM"]) {
        assert_same(&AZURE.replace("2024-01-31", "1/31/2024").replace(last, other));
    }
    let one_day =
        parse("timestamp,contexttokens,generatedtokens\n2/3/2024 9:00,1,1\n2/3/2024 9:01,1,1");
    assert_eq!(rows(&one_day), [(0, 1, 1), (60_000, 1, 1)]);
    assert!(one_day.notes()[0].contains("no seconds"));
}

#[test]
fn numbers_may_be_spelled_in_many_ways() {
    assert_same(
        &AZURE.replace("1200", "1.2E+03").replace("2000", "\"2,000\"").replace(",7", ",7.0"),
    );
    let german = AZURE.replace(',', ";").replace('.', ",");
    assert_same(&german.replace("1200", "1.200").replace("2000", "2.000"));
    assert_same(&german.replace("1200", "1\u{a0}200").replace("2000", "2'000,00"));
    let header = "Timestamp;Request tokens;Response tokens";
    assert_same(&format!("{header}\n1,250;1200;7\n2;90;4\n2;2000;30\n4,5;15;1100"));
    let times = [1_706_745_598_250u64, 1_706_745_599_000, 1_706_745_601_500];
    let [first, second, third] = times;
    assert_same(&format!(
        "{header}\n{first};1200;7\n{second};90;4\n{second};2000;30\n{third};15;1100"
    ));
}
