//! `check` generates cases on both sides of each value that a policy compares with, and counts the
//! decisions that each rule changed.

use laneway::Settings;
use laneway::policies::parse;
use laneway_testkit::{Check, CheckError, Summary};

fn check(text: &str, cases: u64) -> Result<Summary, CheckError> {
    Check::new(|| parse(text).unwrap()).cases(cases).run()
}

/// How many decisions the first rule whose name starts with `rule` changed.
#[track_caller]
fn changes(summary: &Summary, rule: &str) -> u64 {
    summary.changes.iter().find(|(name, _)| name.starts_with(rule)).unwrap().1
}

#[test]
fn a_policy_that_starves_only_past_a_threshold_fails() {
    for key in [
        "prompt_tokens > 30000",
        "priority < -100",
        "priority < 100",
        "max_tokens >= 8192",
        "timeout == 1h",
    ] {
        let text = format!("order_by(if({key}, 1, 0))");
        let check = Check::new(|| parse(&text).unwrap());
        let outcome = check.settings(Settings::default().patience(32)).run();
        let Err(CheckError::Broken(found)) = outcome else { panic!("{key}: {outcome:?}") };
        assert_eq!(found.violation.name(), "no_starvation", "{found}");
    }
}

#[test]
fn each_variable_is_taken_to_both_sides_of_its_number() {
    for condition in [
        "prompt_tokens == 77_777",
        "read_tokens > 50_000",
        "remaining_tokens / 1000 > 50",
        "cached_tokens > 25_000",
        "cached_tokens / prompt_tokens > 98%",
        "generated_tokens >= 300",
        "max_tokens > 100_000",
        "priority > 50",
        "preemptions > 6",
        "waited > 1h",
        "service > 10min",
        "since_last_token > 10min",
        "first_token_target == 7s",
        "per_token_target < 1ms",
        "timeout < 100ns",
        "unencoded_tokens > 20_000",
        "picture_bytes > 900MiB",
        "queue_length > 500",
        "running > 40",
        "streams > 40",
        "free_slots > 40",
        "free_pages > 20_000",
        "conversation == \"x\"",
        "label(\"plan\") != \"\"",
    ] {
        let summary = check(&format!("chunk_limit(2) when {condition}"), 12).unwrap();
        assert_eq!(summary.unreached, [""; 0], "{condition}");
    }
}

#[test]
fn a_rule_acts_under_a_condition_or_an_argument_that_small_cases_never_meet() {
    for (text, rule) in [
        ("sliced when queue_length > 32 or_else default", "mixed_batch"),
        ("queue_limit(0) when priority > 9 and prompt_tokens > 5000 and tenant == \"x\"", "queue"),
        ("queue_limit(200)", "queue_limit"),
        ("tenant_limit(20)", "tenant_limit"),
        ("wait_limit(10min)", "wait_limit"),
        ("chunk_limit(25_000)", "chunk_limit"),
        ("chunk_limit(150)", "chunk_limit"),
        ("slice_layers(40)", "slice_layers"),
        ("batch_by(\"adapter\")", "batch_by"),
    ] {
        let summary = check(text, if text.contains("default") { 64 } else { 128 }).unwrap();
        assert!(changes(&summary, rule) > 0, "{text} {summary}");
    }
}

#[test]
fn a_number_that_no_case_reaches_is_named() {
    let summary = check("queue_limit(1_000_000) when prompt_tokens < 4_000_000_000", 4).unwrap();
    let text = summary.to_string();
    assert!(text.contains("warning: `prompt_tokens < 4_000_000_000` was never false"), "{text}");
    assert!(
        text.contains("warning: no case is large enough for `queue_limit(1_000_000)`"),
        "{text}"
    );
}

#[test]
fn a_rule_that_is_always_overruled_is_warned_of() {
    // The policy's second line breaks none of its first line's ties, and its fourth line is a
    // looser limit than its third. So neither changes a decision.
    let text = "priority(displace: no)\norder_by(-priority)\nchunk_limit(2)\nchunk_limit(3)";
    let summary = check(text, 12).unwrap();
    assert!(summary.opinions.iter().all(|(_, count)| *count > 0), "{summary}");
    assert!(changes(&summary, "chunk_limit(2)") > 0, "{summary}");
    assert_eq!([changes(&summary, "order_by"), changes(&summary, "chunk_limit(3)")], [0, 0]);
    let warning = "warning: chunk_limit(3) at policy:4 changed no decision";
    assert!(summary.to_string().contains(warning), "{summary}");
}

#[test]
fn each_kind_of_decision_is_counted() {
    let text = "queue_limit(1)\nevict_by(read_tokens)\nretain(1s)\nhonor_yield\nreserve_uploads\nbatch_by(variant)";
    let summary = check(text, 256).unwrap();
    assert!(summary.changes.iter().all(|(_, count)| *count > 0), "{summary}");
}
