//! A rule that can never be reached is an error, and a rule that can be reached is accepted.

use laneway_core::{Cut, Job, Policy, Question, Questions, Rows, View};
use laneway_policies::{Registry, Source};

use crate::{error, names};

#[test]
fn a_condition_that_never_holds_is_an_error() {
    for condition in [
        "false",
        "1s < 150ms",
        "1 < 1 or 1 > 1 or 2 <= 1 or 1 >= 2 or 1 != 1",
        "1h != 60min or 1min != 60s or 1us != 1_000ns or 1µs != 1us or 1MiB != 1_024KiB",
        "\"a\" == \"b\"",
        "pictures and not pictures",
        "not (pictures or decoding) and decoding",
        "prompt_tokens < 0",
        "prompt_tokens > 100 and 50 > prompt_tokens",
        "waited >= 1s and waited < 1000ms",
        "tenant == \"a\" and tenant == \"b\"",
        "label(\"x\") == \"a\" and label(\"x\") != \"a\"",
        "priority + 1 > 2 and priority + 1 < 2",
    ] {
        let report = error(&format!("give_way when {condition}"));
        assert!(report.starts_with("policy:1:15: this line can never be reached"), "{report}");
    }
    assert!(error("{ give_way when pictures } when not pictures").starts_with("policy:1:17:"));
    assert!(error("expect preemptions <= 0 when false").contains("never be reached"));
}

#[test]
fn a_condition_that_can_hold_is_not() {
    for condition in [
        "true",
        "priority < 0",
        "prompt_tokens <= 0",
        "prompt_tokens - 10 < 0",
        "prompt_tokens >= 100 and prompt_tokens <= 100",
        "50 < prompt_tokens and prompt_tokens < 100",
        "waited > 1s and waited < 1001ms",
        "pictures and not decoding",
        "pictures or not pictures",
        "tenant == \"a\" and variant == \"b\"",
        "tenant != \"a\" and tenant != \"b\"",
        "not timeout - timeout < 1s and not timeout - timeout >= 1s",
    ] {
        assert_eq!(names(&format!("give_way when {condition}")).len(), 1);
    }
}

#[test]
fn a_rule_that_an_earlier_one_always_answers_for_is_an_error() {
    for (text, place) in [
        ("equal_chunks\nequal_chunks(512)", "2:1"),
        ("equal_chunks\nslice_layers(1) when pictures", "2:1"),
        ("read_beside(1s)\nmixed_batch(512)", "2:1"),
        ("strata\nmixed_batch(512)", "2:1"),
        ("mixed_batch(512) or_else mixed_batch(256)", "1:26"),
        ("order_by(waited / 1s - 2 * priority) or_else shortest_first", "1:46"),
        ("equal_chunks when pictures\nequal_chunks when not pictures\nslice_layers(1)", "3:1"),
        ("equal_chunks when running > 1\nslice_layers(1) when running > 2", "2:1"),
        ("chunk_limit(512) or_else chunk_limit(1024)", "1:26"),
        ("shortest_first or_else give_way or_else order_by(priority)", "1:41"),
        ("retain(1s) when pictures or_else { retain(2s) when pictures }", "1:36"),
    ] {
        let report = error(text);
        assert!(report.starts_with(&format!("policy:{place}: ")), "{report}");
        assert!(report.contains("can never be reached") && report.contains("answers first"));
    }
}

#[test]
fn a_rule_that_still_has_a_say_is_not() {
    for text in [
        "chunk_limit(512)\nchunk_limit(1024)",
        "read_beside(1s)\nread_beside(50ms) when priority > 0",
        "mixed_batch(512) when pictures\nread_beside(1s)",
        "equal_chunks when running > 2\nslice_layers(1) when running > 1",
        "chunk_limit(512) when pictures or_else chunk_limit(1024)",
        "order_by(priority) or_else evict_by(priority)",
        "chunk_limit(512)\ngive_way or_else chunk_limit(256)",
        "chunk_limit(512) or_else give_way\nchunk_limit(256)",
        "give_way or_else { retain(1s) and retain(2s) }",
        "earliest_deadline or_else shortest_first",
        "mixed_batch(512)\ndefault",
        // In each of the next four policies, an earlier rule decides how reads share the device.
        // The later rule can still be reached, because it also limits the step.
        "mixed_batch(16384)\nread_beside(pause: 49ms)",
        "mixed_batch(512) or_else read_beside(1s)",
        "default\nmixed_batch(512)",
        "mixed_batch(512) when pictures\nread_beside(1s)\nmixed_batch(256)",
        // An expression that evaluates to NaN gives no opinion, so a later rule can be reached.
        "order_by(timeout - first_token_target) or_else shortest_first",
        "evict_by(cached_tokens / read_tokens) or_else evict_by(priority)",
        // The preset `strata` can still be reached under `when pictures`, because only two of its
        // lines say `when not pictures`.
        "strata when pictures",
    ] {
        assert!(names(text).len() >= 2);
    }
}

#[test]
fn a_registered_rule_can_be_shadowed_too() {
    struct Halves;
    impl Policy for Halves {
        fn answers(&self) -> Questions {
            [Question::Split, Question::Observe].into()
        }
        fn split(&self, _: &View, read: &Job, _: Rows) -> Option<Cut> {
            Some(Cut::rows(Rows(read.prompt.0.div_ceil(2))))
        }
    }
    let registry = Registry::default().rule("halves", |_| Ok(Halves));
    assert!(registry.build(&Source::new("f", "halves\ndefault")).is_ok());
    let error = registry.build(&Source::new("f", "default\nhalves")).unwrap_err();
    assert!(error.to_string().contains("equal_chunks(round_to: 256) at default.lane:"), "{error}");
}

#[test]
fn a_condition_too_tangled_to_judge_is_let_through() {
    let atoms: Vec<_> = (0..200).map(|it| format!("label(\"{it}\") == \"x\"")).collect();
    let line = format!("equal_chunks when {}\n", atoms.join(" and "));
    assert_eq!(names(&line.repeat(10)).len(), 10);
}
