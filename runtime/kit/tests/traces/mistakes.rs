//! A trace with an invalid row is refused, with the row's line number and the cause.

use laneway_testkit::trace::Trace;

#[track_caller]
fn assert_refused(text: impl AsRef<[u8]>, start: &str) {
    let error = Trace::parse(text.as_ref()).unwrap_err().to_string();
    assert!(error.starts_with(start), "{error}");
}

#[test]
fn a_wrong_row_is_named() {
    let cases = [
        ("2024-03-04 10:00:01,n/a,5,0", "ContextTokens is \"n/a\", which is not a number"),
        ("2024-03-04 10:00:01,NaN,5,0", "ContextTokens is \"NaN\", which is not a number"),
        ("2024-03-04 10:00:01,-3,5,0", "ContextTokens is \"-3\", which is negative"),
        ("2024-03-04 10:00:01,3.125,5,0", "ContextTokens is \"3.125\", which is not a whole"),
        ("2024-03-04 10:00:01,1e10,5,0", "ContextTokens is \"1e10\", which is more than"),
        ("2024-03-04 10:00:01,3", "GeneratedTokens is empty"),
        ("2024-03-04 10:00:01,1,200,5,0", "it has 5 cells, and the header has 4"),
        ("2024-03-04 10:00:01,3,5,999999", "NumImages is 999999"),
        ("2024-02-30 10:00:01,3,5,0", "TIMESTAMP is \"2024-02-30 10:00:01\", which is not a date"),
        ("00:01.5,3,5,0", "TIMESTAMP is \"00:01.5\", which has no date"),
        ("17,3,5,0", "TIMESTAMP is \"17\", which is not a date"),
        ("Total,3,5,0", "TIMESTAMP is \"Total\""),
        ("05/03/2024 10:00,3,5,0", "TIMESTAMP is \"05/03/2024 10:00\", and no row shows"),
        ("\"\u{1b}[2J\",3,5,0", "TIMESTAMP is \"\\u{1b}[2J\""),
    ];
    let start = "Title\r\nTIMESTAMP,ContextTokens,GeneratedTokens,NumImages\r\n\r\n";
    for (row, cause) in cases {
        let text = format!("{start}2024-03-04 10:00:00,9,9,0\r\n\r\n\r\n{row}\r\n");
        assert_refused(text, &format!("line 7: {cause}"));
    }
}

#[test]
fn no_row_goes_missing() {
    let header = "Timestamp,Request tokens,Response tokens,Log Type";
    assert_refused(format!("{header}\n1,2,3,\"API\n4,5,6,API\n"), "line 2: a quote opens");
    assert_refused(format!("1,2,3,API\n{header}\n4,5,6,API\n"), "line 1: a request stands above");
    let line = r#"{"timestamp": 0, "input_length": 5, "output_length": 5}"#;
    assert_refused(format!("{}\n{line}", &line[9..]), "line 1: it is not one whole JSON object");
    assert_refused(format!("{line}\n{}", &line[..20]), "line 2: it is not one whole JSON object");
    assert_refused(format!("{line}{line}"), "line 1: it is not one whole JSON object");
}

#[test]
fn what_is_ambiguous_is_not_guessed() {
    let header = "Timestamp;ContextTokens;GeneratedTokens";
    assert_refused(
        format!("{header}\n5;2.000;1"),
        "line 2: ContextTokens is \"2.000\", which could be 2 or 2000",
    );
    assert_refused(
        format!("{header}\n45246.76;2;1"),
        "line 2: TIMESTAMP is \"45246.76\", a spreadsheet's",
    );
}

#[test]
fn a_wrong_object_is_named() {
    let cases = [
        (r#"{"timestamp": 0, "input_length": 5}"#, "it has no output_length"),
        (r#"{"timestamp": -1, "input_length": 5, "output_length": 5}"#, "timestamp is \"-1\""),
        (r#"{"timestamp": 0, "input_length": 1e99, "output_length": 5}"#, "input_length is"),
        (
            r#"{"timestamp": 0, "input_length": 5, "output_length": 5, "hash_ids": [[]]}"#,
            "hash_ids",
        ),
        (r#"[{"timestamp": 0}]"#, "this is a JSON array"),
        (r#"{"laneway_trace": 2}"#, "the recording is of version 2"),
        (r#"{"laneway_trace": 1, "block": 0}"#, "block must be"),
    ];
    for (line, cause) in cases {
        assert_refused(format!("\n{line}"), &format!("line 2: {cause}"));
    }
}

#[test]
fn a_misspelt_key_is_an_error_in_a_recording_and_a_note_elsewhere() {
    let header = r#"{"laneway_trace": 1, "block": 64}"#;
    let line = |key| format!(r#"{{"timestamp":0,"input_length":5,"output_length":5,"{key}":2}}"#);
    let notes = |text: String| Trace::parse(text.as_bytes()).unwrap().notes().to_vec();
    let remark = r#""priorty" is not a key; the nearest is priority"#;

    assert_refused(format!("{header}\n{}", line("priorty")), &format!("line 2: {remark}"));
    assert_refused(format!("{header}\n{}", line("model")), r#"line 2: "model" is not a key"#);
    assert_refused(header.replace("block", "blokc"), r#"line 1: "blokc" is not a key"#);
    assert_eq!(notes(format!("{header}\n{}", line("Priority"))), [""; 0]);

    let mooncake = ["model", "priorty", "priorty"].map(line).join("\n");
    assert_eq!(
        notes(mooncake),
        [r#"line 1: the key "model" is not used"#.into(), format!("line 2 and 1 more: {remark}")]
    );
}

#[test]
fn a_file_that_is_no_trace_says_what_it_is() {
    assert_refused("\u{feff}\n", "it is empty");
    assert_refused(b"\x1f\x8b\x08", "it is compressed");
    assert_refused(b"PK\x03\x04", "it is a workbook");
    assert_refused("a,b,c\n1,2,3", "line 1: no trace begins here");
    assert_refused(
        "TIMESTAMP,ContextTokens\n1,2",
        "line 1: the header has no column GeneratedTokens",
    );
    let header = "Timestamp,Request tokens,Response tokens";
    assert_refused(format!("{header},timestamp"), "line 1: the header has two columns");
    assert_refused(header, "it has a header, but no requests");
    assert_refused(format!("{header}\n0,1,1\n9e10,1,1"), "its times span more than 100 years");
}
