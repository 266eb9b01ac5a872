//! Printing and parsing undo each other, and no text makes either panic.

use laneway_policies::{PRESETS, Script, Source};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

fn script(text: &str) -> Script {
    Script::parse(&Source::new("policy", text)).unwrap_or_else(|error| panic!("{error}"))
}

fn one_of(words: &'static [&str]) -> BoxedStrategy<String> {
    select(words).prop_map(String::from).boxed()
}

fn joined(part: BoxedStrategy<String>, between: &'static [&str]) -> BoxedStrategy<String> {
    let more = (one_of(between), part.clone()).prop_map(|(between, part)| between + &part);
    let more = prop_oneof![3 => Just(Vec::new()), 1 => vec(more, 1..3)];
    (part, more).prop_map(|(first, more)| first + &more.concat()).boxed()
}

/// Any expression that the grammar allows, in the standard layout. Its types may not match.
fn expression() -> BoxedStrategy<String> {
    let leaf = one_of(&[
        "0",
        "8_192",
        "1.50",
        "150ms",
        "4 steps",
        "4MiB",
        "30%",
        "2 _odd",
        "\"\"",
        "\"a#é)\"",
        "waited",
        "pictures",
        "tenant",
        "priority",
        "true",
        "f()",
    ]);
    let nested = leaf.prop_recursive(3, 24, 4, |inner| {
        let value = (one_of(&["", "", "max", "label", "if"]), inner.clone(), inner.clone())
            .prop_map(|(name, one, other)| match &name[..] {
                "" => format!("({one})"),
                _ => format!("{name}({one}, {other})"),
            });
        let signed = (one_of(&["", "-"]), value).prop_map(|(sign, value)| sign + &value);
        let operand = prop_oneof![signed, one_of(&["1s", "running", "-2"])].boxed();
        let sum = joined(operand, &[" + ", " - ", " * ", " / ", " < ", " <= ", " == ", " != "]);
        let negated = (one_of(&["", "not "]), sum).prop_map(|(not, sum)| not + &sum);
        joined(negated.boxed(), &[" and ", " or "])
    });
    nested.boxed()
}

/// Any policy that the grammar allows, in the standard layout.
fn policy() -> impl Strategy<Value = String> {
    let condition =
        || prop_oneof![Just(String::new()), expression().prop_map(|it| format!(" when {it}"))];
    let argument = (one_of(&["", "ratio: ", "pause: "]), expression()).prop_map(|(a, b)| a + &b);
    let name = one_of(&["give_way", "order_by", "read_beside", "chunk_limit", "default", "x1"]);
    let rule = (name, vec(argument, 0..3)).prop_map(|(name, arguments)| match arguments.len() {
        0 => name,
        _ => format!("{name}({})", arguments.join(", ")),
    });
    let rule = rule.boxed();
    let clause = rule.clone().prop_recursive(3, 12, 3, move |inner| {
        let block = vec(inner, 0..3).prop_map(|clauses| {
            let lines = clauses.iter().flat_map(|clause| clause.lines());
            format!("{{\n{}}}", lines.map(|line| format!("    {line}\n")).collect::<String>())
        });
        let rules = joined(prop_oneof![rule.clone(), block].boxed(), &[" and "]);
        joined((rules, condition()).prop_map(|(a, b)| a + &b).boxed(), &[" or_else "])
    });
    let expect = (expression(), condition())
        .prop_map(|(bound, condition)| format!("expect first_token <= ({bound}){condition}"));
    vec(prop_oneof![4 => clause, 1 => expect].prop_map(|line| line + "\n"), 0..4)
        .prop_map(|lines| lines.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn printing_then_parsing_is_the_identity(text in policy()) {
        let untidy = text.replace(", ", " ,\n").replace(' ', " \t").replace('\n', " # (\r\n\r\n");
        let parsed = script(&untidy);
        prop_assert_eq!(&parsed.to_string(), &text);
        prop_assert_eq!(script(&parsed.to_string()), parsed);
    }

    #[test]
    fn damaged_text_builds_or_gets_a_place(
        text in policy(),
        damage in vec((any::<prop::sample::Index>(), any::<char>()), 0..3),
    ) {
        let mut text: Vec<char> = text.chars().collect();
        for (at, character) in damage {
            text.insert(at.index(text.len() + 1), character);
        }
        if let Err(error) = laneway_policies::parse(&String::from_iter(text)) {
            let (line, column) = error.position().unwrap();
            let place = format!("policy:{line}:{column}: ");
            prop_assert!(error.to_string().starts_with(&place));
        }
    }
}

#[test]
fn scripts_differ_by_more_than_layout() {
    assert_eq!(script("a( 1 )when b"), script("\n# c\na(1) when b"));
    assert_ne!(script("a(1) when b"), script("a(2) when b"));
}

#[test]
fn the_presets_print_and_parse_back() {
    for &preset in PRESETS {
        let parsed = Script::parse(&Source::open(preset).unwrap()).unwrap();
        assert_eq!(script(&parsed.to_string()), parsed);
    }
}
