//! Each mistake is reported at its place, with its cause and what to do.

use laneway_core::Bytes;
use laneway_policies::{Registry, Source, honor_yield, parse};

use crate::{error, names};

#[test]
fn a_report_gives_the_place_underlines_it_and_suggests_a_name() {
    let error = Source::new("chat.lane", "honor_yield\ngiveway(ratio: 2)\n").build().unwrap_err();
    let expected = "\
chat.lane:2:1: there is no rule called `giveway`
  |
2 | giveway(ratio: 2)
  | ^^^^^^^ did you mean `give_way`?";
    assert_eq!(error.to_string(), expected);
}

/// Each case is a policy with `^` before the mistake, and text that the error must contain.
#[track_caller]
fn assert_reports(cases: &[(&str, &str)]) {
    for (marked, expected) in cases {
        let column = marked.chars().position(|it| it == '^').unwrap() + 1;
        let report = error(&marked.replace('^', ""));
        assert!(report.starts_with(&format!("policy:1:{column}: ")), "{marked}\n{report}");
        assert!(report.contains(expected), "{marked}\n{report}");
    }
}

#[test]
fn unknown_names_get_the_nearest() {
    assert_reports(&[
        ("^honour_yield", "`honor_yield`?"),
        ("^Chunk_Limit(8)", "`chunk_limit`?"),
        ("^defualt", "`default`?"),
        ("^xyzzy", "the choices are batch_alike, "),
        ("give_way(^ration: 2)", "`ratio`?"),
        ("read_beside(^puase: 1s)", "`pause`?"),
        ("chunk_limit(^atuo)", "`auto`?"),
        ("chunk_limit(^atuo: 16384)", "`auto`?"),
        ("honor_yield(^now: true)", "remove it"),
        ("give_way when not ^picture", "`pictures`?"),
        ("give_way when not ^has_pictures", "did you mean `pictures`?"),
        ("give_way when not ^has_pictures()", "did you mean `pictures`?"),
        ("give_way when ^is_decoding", "did you mean `decoding`?"),
        ("give_way when ^has_xyzzy", "the choices are prompt_tokens, "),
        ("order_by(^maxx(1, 2))", "`max`?"),
        ("retain(4^mins)", "`min`?"),
        ("chunk_limit(512 ^tokens)", "a plain number"),
        ("priority(displace: ^parked)", "`park`?"),
        ("expect ^longest_paws <= 1s", "`longest_pause`?"),
    ]);
}

#[test]
fn a_rule_for_snapshots_must_say_where() {
    assert_reports(&[
        ("^snapshot_at", "write `snapshot_at(answer: true)`"),
        ("snapshot_at(^answer)", "did you mean `snapshot_at(answer: true)`?"),
        ("snapshot_at(^answers: true)", "`answer`?"),
        ("snapshot_at(answer: ^1)", "expected a condition"),
        ("snapshot_every(^0)", "a whole number from 1"),
        ("no_snapshots or_else ^no_snapshots", "can never be reached"),
    ]);
}

#[test]
fn a_bare_word_gets_quotes_only_where_text_is_wanted() {
    assert_reports(&[
        ("batch_by(^adapter)", "did you mean `batch_by(\"adapter\")`?"),
        ("batch_by(label: ^adapter)", "did you mean `batch_by(label: \"adapter\")`?"),
        ("batch_by(^varient)", "did you mean `variant`?"),
        ("order_by(^adapter)", "no variable called `adapter`"),
    ]);
}

#[test]
fn reserve_uploads_can_have_no_when_of_its_own() {
    assert_reports(&[
        ("reserve_uploads when ^pictures", "`reserve_uploads` can't have a `when`"),
        ("reserve_uploads(pictures: false) when ^not pictures", "sized once"),
        ("{ reserve_uploads when ^pictures } or_else honor_yield", "sized once"),
        ("priority when ^calls_tool", "only once the answer has finished"),
        (r#"honor_yield when ^pictures or tool != "run""#, "only a rule that retains pages"),
    ]);
    assert_eq!(names("default when pictures"), names("default"));
    assert_eq!(names("{\nreserve_uploads\nhonor_yield\n} when pictures").len(), 2);
    assert_eq!(names("honor_yield and reserve_uploads when pictures").len(), 2);
}

#[test]
fn units_must_match() {
    assert_reports(&[
        ("read_beside(pause: ^150)", "expected a time or steps, found a plain number"),
        ("read_beside(pause: ^4MiB)", "found a size"),
        ("chunk_limit(^150ms)", "expected a plain number, found a time"),
        ("retain(^4 steps)", "expected a time, found a number of steps"),
        ("retain(^1s * 1s / 1B)", "found a number in s^2 B^-1"),
        ("order_by(^remaining_tokens - waited)", "`-` can't mix a plain number with a time"),
        ("order_by(^pictures)", "expected a number, found a condition"),
        ("order_by(if(pictures, 1s, ^2))", "expected a time"),
        ("order_by(min(^waited, 2))", "`min` can't mix"),
        ("give_way when ^priority", "expected a condition"),
        ("give_way when pictures and ^1", "expected a condition"),
        ("give_way when ^waited > 5", "can't mix a time with a plain number"),
        ("give_way when ^tenant == 5", "can't mix text with a plain number"),
        ("give_way when ^tenant < \"b\"", "expected a number, found text"),
        ("give_way when ^1 < priority < 3", "expected a number, found a condition"),
        ("reserve_uploads(pictures: ^1)", "`true`"),
        ("fair_share(weight: ^waited)", "expected a plain number"),
        ("batch_by(^tenant)", "text in quotes"),
        ("expect longest_pause <= ^200", "`150ms`"),
    ]);
}

#[test]
fn a_value_of_the_wrong_type_gets_an_example_of_the_right_one() {
    assert_reports(&[
        ("batch_by(^1)", "like `\"text\"`"),
        ("chunk_limit(^1s)", "like `8_192`"),
        ("order_by(if(pictures, 1B, ^1))", "like `4MiB`"),
        ("order_by(if(pictures, 1 step, ^1))", "like `4 steps`"),
    ]);
}

#[test]
fn what_is_out_of_place_is_underlined_whole_and_alone() {
    assert!(error("honor_yield give_way").ends_with(" ^^^^^^^^"));
    assert!(error("batch_by(“é”)").contains(" ^ text goes between"));
}

#[test]
fn impossible_values_are_refused() {
    assert_reports(&[
        ("chunk_limit(^0)", "from 1 to 4294967295, not 0"),
        ("chunk_limit(^1.5)", "a whole number"),
        ("chunk_limit(auto: ^4_294_967_296)", "a whole number"),
        ("chunk_limit(^prompt_tokens / 2)", "the same for every request"),
        ("equal_chunks(round_to: ^0)", "from 1"),
        ("read_beside(pause: ^0ms)", "above zero"),
        ("read_beside(pause: ^-1s)", "above zero"),
        ("read_beside(pause: ^0.5 steps)", "at least one step"),
        ("retain(^9_999_999h)", "longer than the clock"),
        ("give_way(ratio: ^0.5)", "`ratio` must be at least 1"),
        ("give_way(at_most: ^-1)", "from 0"),
        ("batch_alike(^0)", "at least 1"),
        ("shortest_first(ageing: ^-1)", "at least 0"),
        ("decode_share(^100%)", "below 100%"),
        ("decode_share(^0)", "above 0%"),
        ("fair_share(weight: ^0)", "above zero"),
        ("tenant_limit(^0)", "at least 1"),
        ("slice_layers(^0)", "at least 1"),
        ("gather(wait: ^1min)", "at most 10s"),
        ("order_by(priority / ^(1 - 1))", "divides by zero"),
        (&format!("order_by(^{})", "9".repeat(400)), "too large"),
    ]);
}

#[test]
fn the_extremes_that_are_possible_load() {
    let text = "chunk_limit(1)\nread_beside(1 step)\nretain(1ns)\ngive_way(ratio: 1, at_most: 0)
        gather(10s)\ntenant_limit(1)\nqueue_limit(0)\nshortest_first(0)\nmixed_batch(1) when false";
    assert_eq!(parse(text).unwrap_err().position(), Some((9, 21)));
    assert_eq!(names(text.rsplit_once('\n').unwrap().0).len(), 8);
}

#[test]
fn arguments_must_fit_the_rule() {
    assert_reports(&[
        ("^read_beside", "needs its `pause`"),
        ("^chunk_limit", "takes one argument"),
        ("^chunk_limit(512, auto: 1024)", "takes one argument"),
        ("chunk_limit(8,^192)", "`8_192`"),
        ("give_way(ratio: 2, ^ratio: 3)", "given twice"),
        ("give_way(2, ^ratio: 3)", "given twice"),
        ("honor_yield(^1)", "takes no arguments"),
        ("strata(^1)", "takes no arguments"),
        ("order_by(^min(1))", "min(a, b, ...)"),
        ("order_by(^if(pictures, 1))", "if(condition, a, b)"),
        ("order_by(^max(1))", "max(a, b, ...)"),
        ("give_way when ^label(plan) == \"pro\"", "label(\"name\")"),
    ]);
}

#[test]
fn bad_grammar_says_what_was_expected() {
    assert_reports(&[
        ("^# nothing", "no rules"),
        ("^42", "expected a rule, found `42`"),
        ("honor_yield ^give_way", "expected the end of the line, found `give_way`"),
        ("honor_yield when^", "expected a condition, found the end of the line"),
        ("honor_yield when^\npictures", "expected a condition"),
        ("honor_yield or_else^", "expected a rule"),
        ("honor_yield^)", "found `)`"),
        ("chunk_limit^(512\nhonor_yield", "`(` is never closed"),
        ("^{ honor_yield", "`{` is never closed"),
        ("{ ^expect preemptions <= 1 }", "expected a rule or `}`"),
        ("give_way(ratio: 2 ^3)", "expected `,` or `)`"),
        ("give_way(ratio: ^)", "expected a value"),
        ("give_way(ratio ^= 2)", "name an argument with `:`"),
        ("give_way when ^!pictures", "write `not`"),
        ("give_way when pictures ^&& decoding", "write `and`"),
        ("give_way when pictures ^|| decoding", "write `or`"),
        ("decode_share(^.5)", "digits on both sides"),
        ("^\0", "save the file as UTF-8"),
        ("^@ a note", "comments start with `#`"),
        ("batch_by(^“é”)", "straight double quotes"),
        ("batch_by(^\"adapter)", "on the same line"),
        ("batch_by(\"é\")^;", "a line of its own"),
        ("expect longest_pause ^> 1s", "expected `<=`"),
    ]);
}

#[test]
fn a_registered_rule_reads_and_checks_its_arguments() {
    let registry = Registry::default().rule("mine", |arguments| {
        let size: Bytes = arguments.required("size")?;
        arguments.ensure("size", size == Bytes(4 << 20), "four mebibytes")?;
        Ok(honor_yield())
    });
    let build = |text| registry.build(&Source::new("f", text)).map_err(|it| it.to_string());
    for text in ["mine(4MiB)", "mine(size: 4_096KiB)", "mine(1GiB / 256)", "mine(4194304B)"] {
        assert_eq!(build(text).unwrap().names(), [format!("{text} at f:1").into()]);
    }
    assert!(build("mine(3MiB)").unwrap_err().starts_with("f:1:6: `size` must be four mebibytes"));
    assert!(build("mien(4MiB)").unwrap_err().contains("did you mean `mine`?"));
    assert!(error("mine(4MiB)").contains("no rule called `mine`"));
}

#[test]
fn a_registered_rule_can_have_a_switch() {
    let registry = Registry::default().rule("mine", |arguments| {
        let is_on = arguments.required("on")?;
        arguments.ensure("on", is_on, "true")?;
        Ok(honor_yield())
    });
    let builds = |text| registry.build(&Source::new("f", text)).is_ok();
    assert!(builds("mine(true)") && !builds("mine(false)"));
}

#[test]
fn a_preset_whose_rule_was_replaced_says_so() {
    let registry = Registry::default().rule("equal_chunks", |_| Ok(honor_yield()));
    let error = registry.build(&Source::new("f", "blocking")).unwrap_err().to_string();
    assert!(error.starts_with("f:1:1: this preset") && error.contains("blocking.lane:5:14"));
}
