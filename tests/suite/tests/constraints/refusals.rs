//! A grammar that can't be enforced is refused when the request is built, with its place.

use laneway::{Grammar, Request, TextError};
use serde_json::{Map, Value, json};

use crate::rig;

#[track_caller]
fn refusal(grammar: Grammar) -> (String, String) {
    match rig::request(&grammar, 0) {
        Err(TextError::Grammar { path, cause }) => (path, cause),
        other => panic!("{:?} for {:.200}", other.map(drop), format!("{grammar:?}")),
    }
}

#[test]
fn a_fault_in_a_schema_is_named_by_its_path() {
    let cases = json!([
        ["minimum", {"type": "integer", "minimum": 5, "maximum": 3}],
        ["minimum", {"type": "integer", "minimum": 0.2, "maximum": 0.8}],
        ["minimum", {"minimum": "5"}],
        ["minimum", {"type": "integer", "minimum": 1e300}],
        ["minimum", {"type": "integer", "format": "uint8", "minimum": 256}],
        ["multipleOf", {"multipleOf": 10, "minimum": 1, "maximum": 9}],
        ["multipleOf", {"multipleOf": 0}],
        ["multipleOf", {"multipleOf": 86400}],
        ["multipleOf", {"multipleOf": 1e300}],
        ["multipleOf", {"multipleOf": 1e-300}],
        ["minLength", {"type": "string", "minLength": 3, "maxLength": 2}],
        ["minItems", {"type": "array", "minItems": 1_000_000}],
        ["pattern", {"pattern": "(a"}],
        ["pattern", {"pattern": r"(a)\1"}],
        ["pattern", {"pattern": "^a{3}$", "maxLength": 2}],
        ["format", {"type": "string", "format": "isbn"}],
        ["type", {"type": "float"}],
        ["enum", {"type": "string", "enum": [1, 2]}],
        ["not", {"not": {"type": "string"}}],
        ["items.if", {"items": {"if": {}, "then": false}}],
        ["anyOf[1].uniqueItems", {"anyOf": [{}, {"uniqueItems": true}]}],
        ["oneOf[0]", {"oneOf": [{"type": "integer"}, {"type": "number"}]}],
        ["oneOf[1]", {"oneOf": [{"const": "a"}, {"type": "string", "enum": ["b", "c"]}, {"const": "c"}]}],
        ["minProperties", {"minProperties": 2}],
        ["patternProperties", {"patternProperties": {"a": {}, "b": {}}}],
        ["additionalProperties", {"required": ["a"], "additionalProperties": false}],
        ["$ref", {"$ref": "other.json#/a"}],
        ["$ref", {"$ref": "#/$defs/missing"}],
    ]);
    for case in cases.as_array().unwrap() {
        let schema = json!({"properties": {"age": case[1]}, "required": ["age"]});
        let (path, cause) = refusal(Grammar::json_schema(schema).at("tools[0]"));
        assert_eq!(
            path,
            format!("tools[0].properties.age.{}", case[0].as_str().unwrap()),
            "{cause}"
        );
    }
}

#[test]
fn so_is_one_in_an_optional_property_or_behind_a_reference() {
    let age = json!({"type": "integer", "minimum": 5, "maximum": 3});
    let schema = json!({"properties": {"age": {"$ref": "#/$defs/Age"}}, "$defs": {"Age": age}});
    let error = rig::request(&Grammar::json_schema(schema), 0).unwrap_err().to_string();
    assert_eq!(
        error,
        "can't follow the grammar at $defs.Age.minimum: no number is between 5 and 3"
    );
}

/// A schema whose definitions are made by `link` from a reference to the next one.
fn chain(length: usize, link: impl Fn(Value) -> Value) -> Grammar {
    let link = |at: usize| (at.to_string(), link(json!({"$ref": format!("#/$defs/{}", at + 1)})));
    let links: Map<_, _> = (0..length).map(link).chain([(length.to_string(), json!({}))]).collect();
    Grammar::json_schema(json!({"$ref": "#/$defs/0", "$defs": links}))
}

fn object(properties: usize, schema: impl Fn(usize) -> Value) -> Value {
    json!({"properties": Map::from_iter((0..properties).map(|at| (format!("p{at}"), schema(at))))})
}

#[test]
fn endless_deep_and_huge_grammars_are_refused() {
    let schema = Grammar::json_schema;
    let deep = (0..100).fold(json!({}), |inner, _| json!({"items": inner}));
    let unions = vec![json!({"anyOf": [{"minimum": 1}, {"maximum": 9}]}); 40];
    let doubling: String = (0..60).map(|at| format!("A{at}: A{0} A{0}\n", at + 1)).collect();
    let cases = [
        ("refers to itself", schema(json!({"anyOf": [{"$ref": "#"}, {"type": "null"}]}))),
        ("without end", schema(json!({"properties": {"a": {"$ref": "#"}}, "required": ["a"]}))),
        ("no type of value", schema(json!(false))),
        ("nested more than 64", schema(deep)),
        ("past the limit", schema(json!({"const": "a".repeat(Grammar::MOST_BYTES)}))),
        ("20000 subschemas", schema(object(30_000, |_| json!({})))),
        ("1000 properties", schema(object(1001, |_| json!({})))),
        ("1000 alternatives", schema(json!({"allOf": unions}))),
        ("too large", chain(60, |next| json!({"allOf": [next, next]}))),
        ("no choices", Grammar::choice([""; 0])),
        ("unclosed group", Grammar::regex("(a")),
        ("nested", Grammar::regex(format!("{}a{}", "(".repeat(9000), ")".repeat(9000)))),
        ("past the limit", Grammar::regex("a".repeat(Grammar::MOST_SOURCE_BYTES + 1))),
        ("no answer can start", Grammar::regex("((a{1000}){1000}){1000}")),
        ("no answer can start", Grammar::lark("start: \"a\" start")),
        ("too big", Grammar::lark(format!("start: A0\n{doubling}A60: /a|b/"))),
        ("nested", Grammar::lark(format!("start: {}", "(".repeat(9000)))),
    ];
    for (words, grammar) in cases {
        let (path, cause) = refusal(grammar.at("here"));
        assert!(path.starts_with("here") && cause.contains(words), "{words}: {path}: {cause}");
    }
}

#[test]
fn grammars_just_within_the_limits_work_without_overflowing_the_stack() {
    let accepts =
        |grammar, text: &str| assert!(rig::accepts(&rig::request(&grammar, 0).unwrap(), text));
    accepts(chain(9000, |next| json!({"type": "array", "items": next})), "[[[]]]");
    let wide = object(1000, |at| json!({"type": "integer", "maximum": at % 50}));
    accepts(Grammar::json_schema(wide), r#"{"p0": 0, "p2": 1, "p999": 49}"#);
    accepts(Grammar::choice((0..20_000).map(|at| format!("choice {at}"))), "choice 1234");
    let rules: String = (0..3000).map(|at| format!("r{at}: (((r{})))\n", at + 1)).collect();
    accepts(Grammar::lark(format!("start: r0\n{rules}r3000: \"a\"")), "a");
}

#[test]
fn lark_may_not_name_tokens_or_other_grammars_or_need_backtracking() {
    let cases = [
        ("can't name tokens", "start: <|end|>"),
        ("can't name tokens", "start: \"a\" <[0-300]>"),
        ("can't name tokens", "start: %lark { start: <[*]>\n}"),
        ("unknown grammar", "start: @lark_grammar"),
        ("stop=", "start[stop=\"b\"]: /a*/"),
        ("max_tokens=", "start[max_tokens=3]: /a*/"),
        ("temperature=", "start[temperature=0.5]: /a*/"),
        ("uniqueItems", r#"start: %json {"uniqueItems": true, "x-guidance": {"lenient": true}}"#),
    ];
    for (words, lark) in cases {
        let (_, cause) = refusal(Grammar::lark(lark));
        assert!(cause.contains(words), "{lark}: {cause}");
    }
}

#[test]
fn a_grammar_needs_a_stop_token_and_is_charged_until_its_request_is_dropped() {
    let (engine, _driver) = rig::idle(&rig::TOKENIZER);
    let error = engine.constrain(Request::new([1]), &Grammar::json()).unwrap_err();
    assert!(error.to_string().contains("no stop token"), "{error}");

    let charged = || engine.engine().report().request_memory.0;
    let request = engine.constrain(engine.ids([1]), &Grammar::json()).unwrap();
    assert!((1..1 << 20).contains(&charged()), "{}", charged());
    drop(request);
    assert_eq!(charged(), 0);

    // The lexer needs a new state for each character of this answer.
    let request = engine.constrain(engine.ids([1]), &Grammar::regex("[a-z]{0,30000}")).unwrap();
    let (before, running) = (charged(), request.constraint.as_ref().unwrap().fork());
    running.mask_after(&[b'x'.into(); 20_000], &[], rig::IDS).unwrap();
    assert!(charged() > before);
    drop(running);
    assert_eq!(charged(), before);
    drop(request);
    assert_eq!(charged(), 0);
}
