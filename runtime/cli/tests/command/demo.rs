//! `laneway demo`, with its output going to a pipe and not a terminal.

use crate::tiny::Tiny;

#[test]
fn logs_both_rounds_and_prints_only_the_table() {
    let (table, log) = Tiny::new().laneway("demo --prompt-tokens 200").succeeds();
    assert!(log.contains("Under blocking") && log.contains("Under default"), "{log}");
    let rows: Vec<Vec<_>> = table
        .lines()
        .map(|line| line.split("   ").map(str::trim).filter(|cell| !cell.is_empty()).collect())
        .collect();
    assert_eq!(rows[0], ["200 tokens beside 4 streams", "blocking", "default"]);
    for name in ["First token, alone", "First token, beside", "Stream 4 meanwhile", "Longest pause"]
    {
        assert!(rows.iter().any(|row| row[0] == name && row.len() == 3), "{table}");
    }
}

#[test]
fn a_prompt_past_the_context_is_refused() {
    Tiny::new().laneway("demo --prompt-tokens 4000000000").fails_with(&["context of 4096"]);
}
