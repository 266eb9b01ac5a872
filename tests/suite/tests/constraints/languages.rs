//! Exactly which texts and tokens a grammar allows.

use laneway::{Grammar, Message, Request, Tokenizer};
use serde_json::{Value, json};

use crate::rig::{self, STOPS, TOKENIZER};

#[track_caller]
fn check(grammar: Grammar, allowed: &[&str], forbidden: &[&str]) {
    let request = rig::request(&grammar, 0).unwrap();
    allowed.iter().for_each(|text| assert!(rig::accepts(&request, text), "{text} is forbidden"));
    forbidden.iter().for_each(|text| assert!(!rig::accepts(&request, text), "{text} is allowed"));
}

#[test]
fn regexes_choices_and_lark() {
    check(Grammar::regex(r"\d+/é?"), &["10/", "7/é"], &["", "10", "10/éé", "٣/"]);
    check(
        Grammar::lark("start: temperature\ntemperature: \"temperature=1\""),
        &["temperature=1"],
        &[""],
    );
    check(Grammar::regex(""), &[""], &["a"]);
    let choices = ["yes", "yes\"\n\u{7f}", ""];
    check(Grammar::choice(choices), &choices, &["y", "yesyes"]);
    check(Grammar::lark("start: \"(\" start* \")\""), &["()", "(()())"], &["(()", "())"]);
}

#[test]
fn objects_have_their_properties_in_order_with_pythons_spacing() {
    let properties = json!({"b": {"type": "null"}, "a": {"const": 1}, "c": {"type": "boolean"}});
    let schema = json!({"properties": properties, "required": ["a"]});
    let allowed = [r#"{"a": 1}"#, r#"{"b": null, "a": 1, "c": true}"#];
    let forbidden = ["{}", r#"{"a":1}"#, r#"{"a": 1, "b": null}"#, r#"{"a": 1, "d": 1}"#, "1"];
    check(Grammar::json_schema(schema), &allowed, &forbidden);

    let schema = json!({"properties": {"a": {"const": 1}}, "additionalProperties": {"const": 2}});
    let forbidden = [r#"{"a": 2}"#, r#"{"a": 1, "a": 2}"#, r#"{"\u0061": 2}"#];
    check(Grammar::json_schema(schema), &["{}", r#"{"a": 1, "b": 2, "ab": 2}"#], &forbidden);
}

#[test]
fn a_number_is_allowed_exactly_if_it_is_in_range() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut number = || f64::from(random.i32(-120..120)) / [1.0, 10.0, 100.0][random.usize(..3)];
    for case in 0..32 {
        let (one, other) = (number(), if case % 5 == 0 { 0.0 } else { number() });
        let lower = ["minimum", "exclusiveMinimum"][case % 2];
        let upper = ["maximum", "exclusiveMaximum"][case / 2 % 2];
        let kind = ["number", "integer"][case / 4 % 2];
        let (least, most) = (one.min(other), one.max(other) + [0.0, 2.0][case / 4 % 2]);
        let schema = json!({"type": kind, lower: least, upper: most});
        let request = rig::request(&Grammar::json_schema(schema.clone()), 0).unwrap();
        let validate = rig::validator(&schema);
        let near = [least, most].into_iter().flat_map(|end| {
            [-1.0, -0.1, -0.001, 0.0, 0.001, 0.1, 1.0].map(|off| ((end + off) * 1e3).round() / 1e3)
        });
        for value in near.chain([0.0, least.ceil(), most.floor(), number(), 1000.0]) {
            let text = (value + 0.0).to_string();
            let is_valid = validate(&serde_json::from_str(&text).unwrap()).is_ok();
            assert_eq!(rig::accepts(&request, &text), is_valid, "{text} under {schema}");
        }
    }
}

#[test]
fn numbers_are_those_that_serde_reads() {
    let ends = ["-9223372036854775808", "9223372036854775807"];
    check(Grammar::of::<i64>(), &ends, &["-9223372036854775809", "9223372036854775808", "-0"]);
    check(Grammar::of::<u64>(), &["0", "18446744073709551615"], &["18446744073709551616", "01"]);
    check(Grammar::of::<f64>(), &["6.02e23", "-1E-5"], &["1e999", "1.", ".5"]);
    check(Grammar::of::<f32>(), &["9.9e37"], &["4e38"]);
    let draft_4 = json!({"type": "number", "maximum": 1000, "exclusiveMaximum": true});
    check(Grammar::json_schema(draft_4), &["999.9999"], &["1000", "999.999999999999999"]);
    let cents = json!({"type": "number", "multipleOf": 0.01, "minimum": 0, "maximum": 99.99});
    check(Grammar::json_schema(cents), &["0", "0.07", "19.99"], &["0.001", "100"]);
    let prime = json!({"type": "integer", "multipleOf": 997, "maximum": 2_000_000});
    check(Grammar::json_schema(prime), &["0", "-1994", "1994000"], &["998", "2991000"]);
}

#[test]
fn look_aheads_at_the_start_of_a_pattern_are_enforced() {
    let string = |pattern| Grammar::json_schema(json!({"type": "string", "pattern": pattern}));
    let decimal = r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$";
    check(string(decimal), &[r#""-1.5""#, r#"".5""#], &[r#""""#, r#""-.""#, r#""a""#]);
    let dotted = r"^(?!\.)(?!.*\.\.)(?=.*b)[ab.]+$";
    check(string(dotted), &[r#""a.b""#], &[r#"".b""#, r#""a..b""#, r#""a.a""#]);
}

#[test]
fn tuples_and_references_of_older_drafts() {
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#", "type": "array",
        "items": [{"$ref": "#/definitions/a~1b"}, {"anyOf": [{"not": {}}, {"$ref": "#/items/0"}]}],
        "additionalItems": {"const": 2}, "definitions": {"a/b": {"const": 1}},
    });
    check(Grammar::json_schema(schema), &["[]", "[1]", "[1, 1, 2, 2]"], &["[2]", "[1, 1, 1]"]);
}

#[test]
fn stop_tokens_are_allowed_exactly_at_an_end_and_other_special_ids_never() {
    // A negated terminal matches any bytes, even those that llguidance spells special tokens with.
    let request = rig::request(&Grammar::lark("start: \"x\" REST\nREST: ~\"y\""), 0).unwrap();
    let textless = |text: &str| {
        let allowed = rig::allowed(&request, &TOKENIZER.encode(text).unwrap());
        Vec::from_iter(allowed.into_iter().filter(|&id| TOKENIZER.bytes(id).is_empty()))
    };
    assert!(textless("").is_empty() && textless("xy").is_empty());
    assert_eq!(textless("xz"), STOPS);
}

/// The answer to `request`, if the grammar leaves the model no choice of token.
fn forced(request: &Request) -> Vec<u32> {
    let mut answer = Vec::new();
    while let [only] = rig::allowed(request, &answer)[..] {
        answer.push(only);
    }
    assert_eq!(rig::allowed(request, &answer), STOPS, "the model had a choice after {answer:?}");
    answer
}

#[test]
fn forced_text_gets_the_tokenizers_own_tokens_unless_it_spells_a_special_one() {
    let text = r#"{"name": "a name", "é": []}"#;
    let grammar =
        Grammar::json_schema(json!({"const": serde_json::from_str::<Value>(text).unwrap()}));
    assert_eq!(forced(&rig::request(&grammar, 0).unwrap()), TOKENIZER.encode(text).unwrap());

    let answer = forced(&rig::request(&Grammar::choice(["a<|end|>"]), 0).unwrap());
    assert_eq!(TOKENIZER.decode(&answer), "a<|end|>");
}

#[test]
fn a_reply_has_the_same_ids_in_the_next_turn_although_sentencepiece_adds_spaces() {
    let mut json: Value = serde_json::from_str(&laneway_suite::tiny::tokenizer()).unwrap();
    for (name, id) in ["▁", "a", "b", "▁a", "ab", "bb"].into_iter().zip(260..) {
        json["model"]["vocab"][name] = json!(id);
    }
    // Greedy matching would give `ab` and `b` for "abb", where the merges give `a` and `bb`.
    json["model"]["merges"] = json!([["b", "b"], ["▁", "a"], ["a", "b"]]);
    let replace = |from, to| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let normalizers = [json!({"type": "Prepend", "prepend": "▁"}), replace(" ", "▁")];
    json["normalizer"] = json!({"type": "Sequence", "normalizers": normalizers});
    json["decoder"] =
        json!({"type": "Sequence", "decoders": [replace("▁", " "), {"type": "ByteFallback"}]});
    let tokenizer =
        Tokenizer::from_json(&json.to_string(), Some(laneway_suite::tiny::TEMPLATE)).unwrap();
    let ((engine, _driver), reply) = (rig::idle(&tokenizer), "abbabb a");
    let (question, grammar) = (Message::user("b"), Grammar::choice([reply]));

    let request = engine.constrain(engine.chat([question.clone()]).unwrap(), &grammar).unwrap();
    let next = tokenizer.encode_chat([question.clone(), Message::assistant(reply), question]);
    assert!(next.unwrap().starts_with(&[request.prompt.to_vec(), forced(&request)].concat()));

    // A plain prompt's answer has no separator.
    let request = engine.constrain(engine.complete("b").unwrap(), &grammar).unwrap();
    assert_eq!(forced(&request), [261, 265, 261, 265, 263]);
}
