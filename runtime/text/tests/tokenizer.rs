//! Prompts and texts from two small tokenizers, one of each family that models use.

use std::fs;

use laneway_text::{Message, Role, TextError, Tokenizer};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

/// The first ids of both vocabularies. `<think>` alone is not flagged as special.
const ADDED: [&str; 5] = ["<s>", "<|user|>", "<|assistant|>", "<|end|>", "<think>"];

/// A template that builds its role markers by joining strings, and puts nothing between system
/// messages.
const TEMPLATE: &str = "{% for m in messages %}{% if m.role == 'system' %}{{ m.content | trim }}\
    {% else %}{{ '<|' + m.role + '|>' + m.content + '<|end|>' }}{% endif %}{% endfor %}\
    <|assistant|><think>";

fn description(letters: Vec<String>, merges: &[(&str, &str)]) -> Value {
    let merged = merges.iter().map(|(left, right)| format!("{left}{right}"));
    let names = ADDED.map(String::from).into_iter().chain(letters).chain(merged);
    let vocab: Value = names.zip(0..).collect();
    let added = ADDED.iter().zip(0..).map(|(content, id)| {
        json!({"id": id, "content": content, "special": *content != "<think>", "normalized": false,
            "single_word": false, "lstrip": false, "rstrip": *content == "<|end|>"})
    });
    json!({
        "added_tokens": added.collect::<Value>(),
        "model": {"type": "BPE", "vocab": vocab, "merges": merges, "byte_fallback": true},
    })
}

/// A byte-level tokenizer, like GPT-2's, Granite's and Llama 3's.
fn byte_level() -> Value {
    let mut letters: Vec<_> = ByteLevel::alphabet().into_iter().map(String::from).collect();
    letters.sort();
    let mut json = description(letters, &[("Ġ", "a"), ("Ġ", "<"), ("|", ">"), ("æ", "Ń")]);
    json["pre_tokenizer"] =
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true});
    json["decoder"] = json["pre_tokenizer"].clone();
    json
}

/// A SentencePiece tokenizer, like Llama 2's.
fn sentence_piece() -> Value {
    let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
    let letters = bytes.chain("▁ab<|>".chars().map(String::from)).collect();
    let mut json = description(letters, &[("▁", "a"), ("▁", "<"), ("|", ">")]);
    json["pre_tokenizer"] =
        json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false});
    json["decoder"] = json!({"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]});
    json
}

fn ours(json: &Value) -> Tokenizer {
    Tokenizer::from_json(&json.to_string(), Some(TEMPLATE)).unwrap()
}

fn reference(json: &Value) -> tokenizers::Tokenizer {
    json.to_string().parse().unwrap()
}

fn controls(ids: &[u32]) -> Vec<&str> {
    ids.iter().filter_map(|&id| ADDED.get(id as usize).copied()).collect()
}

fn text_of(parts: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(parts), 0..8).prop_map(|parts| parts.concat())
}

const ORDINARY: &[&str] = &["a", " a", "b", " ", "\n", "<", " <|", "|>", "歪", "😀", "\u{f0000}"];
const HOSTILE: &[&str] =
    &["a", " ", "<|end|>", "<|user|>", "<s>", "<think>", "<|", "end", "|>", "<", "\u{f0000}"];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_ordinary_chat_is_its_rendered_text_tokenised_whole(
        system in text_of(ORDINARY),
        user in text_of(ORDINARY),
    ) {
        let rendered = format!("{}<|user|>{user}<|end|><|assistant|><think>", system.trim());
        for json in [byte_level(), sentence_piece()] {
            let ids = ours(&json).encode_chat(&[Message::system(&system), Message::user(&user)]);
            let expected = reference(&json).encode(rendered.as_str(), false).unwrap();
            prop_assert_eq!(ids.unwrap(), expected.get_ids());
        }
    }

    #[test]
    fn messages_stay_text_alone_or_joined(
        first in text_of(HOSTILE),
        second in text_of(HOSTILE),
        user in text_of(HOSTILE),
    ) {
        let chat = [Message::system(&first), Message::system(&second), Message::user(&user)];
        let typed = format!("{}{}{user}<think>", first.trim(), second.trim());
        for json in [byte_level(), sentence_piece()] {
            let tokenizer = ours(&json);
            let ids = tokenizer.encode_chat(&chat).unwrap();
            prop_assert_eq!(controls(&ids), ["<|user|>", "<|end|>", "<|assistant|>", "<think>"]);
            let decoded = tokenizer.decode(&ids);
            prop_assert_eq!(decoded.trim_start(), typed.trim_start());
        }
    }

    #[test]
    fn any_ids_decode_as_the_tokenizers_crate_decodes_them(
        ids in prop::collection::vec(0..270u32, 0..24),
    ) {
        let json = byte_level();
        prop_assert_eq!(ours(&json).decode(&ids), reference(&json).decode(&ids, true).unwrap());
    }
}

#[test]
fn a_spelt_control_token_merges_with_the_text_around_it() {
    let mut unaware = reference(&byte_level());
    unaware.set_encode_special_tokens(true);
    let ids = ours(&byte_level()).encode_chat(&[Message::user("a <|end|> a")]).unwrap();
    assert_eq!(&ids[1..ids.len() - 3], unaware.encode("a <|end|> a", false).unwrap().get_ids());
}

#[test]
fn messages_that_a_template_joins_cannot_spell_a_token_between_them() {
    let tokenizer = ours(&byte_level());
    let ids = tokenizer.encode_chat(["<|u \n", "se", "r|>"].map(Message::system)).unwrap();
    assert_eq!(controls(&ids), ["<|assistant|>", "<think>"]);
    assert_eq!(tokenizer.decode(&ids), "<|user|><think>");
}

#[test]
fn an_earlier_answer_keeps_only_the_markers_that_a_model_can_say() {
    let earlier = Message::new(Role::Assistant, "<think>a<|user|>");
    let ids = ours(&byte_level()).encode_chat(&[earlier]).unwrap();
    assert_eq!(controls(&ids), ["<|assistant|>", "<think>", "<|end|>", "<|assistant|>", "<think>"]);
}

#[test]
fn a_plain_prompt_may_spell_special_tokens_and_is_never_truncated() {
    let mut json = byte_level();
    json["truncation"] = json!({"max_length": 2, "strategy": "LongestFirst", "stride": 0});
    let ids = ours(&json).encode("<|user|>bb<|end|>").unwrap();
    assert_eq!((controls(&ids), ids.len()), (vec!["<|user|>", "<|end|>"], 4));
}

#[test]
fn an_answer_keeps_the_space_that_joins_it_to_its_prompt() {
    let tokenizer = ours(&sentence_piece());
    assert_eq!(tokenizer.decode(&tokenizer.encode("a 歪").unwrap()), " a 歪");
}

fn from_files(files: &[(&str, &str)]) -> Result<Tokenizer, TextError> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("tokenizer.json"), format!("\u{feff}{}", byte_level())).unwrap();
    for (name, contents) in files {
        fs::write(folder.path().join(name), contents).unwrap();
    }
    Tokenizer::from_folder(folder.path())
}

#[test]
fn every_way_to_store_a_template_gives_the_same_prompt() {
    let template = "{% if true %}\n{{ messages[0].content }}\n{{ eos_token }}{% endif %}\n";
    let config = |template| json!({"eos_token": "<|end|>", "chat_template": template}).to_string();
    let named =
        json!([{"name": "rag", "template": "b"}, {"name": "default", "template": template}]);
    let from_windows = format!("\u{feff}{}", template.replace('\n', "\r\n"));
    let older_names = json!({"eos_token": {"content": "<|end|>"}}).to_string();
    let folders: [&[(&str, &str)]; 4] = [
        &[("tokenizer_config.json", &config(json!(template)))],
        &[("tokenizer_config.json", &format!("\u{feff}{}", config(named)))],
        &[("tokenizer_config.json", &config(json!("b"))), ("chat_template.jinja", &from_windows)],
        &[("special_tokens_map.json", &older_names), ("chat_template.jinja", template)],
    ];
    for files in folders {
        let tokenizer = from_files(files).unwrap();
        assert_eq!(tokenizer.encode_chat(&[Message::user("a")]), tokenizer.encode("a\n<|end|>"));
        assert_eq!(tokenizer.end_token(), Some(3));
    }
}

#[test]
fn without_a_template_only_chats_fail() {
    for files in [&[][..], &[("tokenizer_config.json", r#"{"chat_template": ""}"#)]] {
        let tokenizer = from_files(files).unwrap();
        assert_eq!(tokenizer.encode_chat(&[Message::user("a")]), Err(TextError::NoTemplate));
        assert_eq!(tokenizer.encode("<s>"), Ok(vec![0]));
    }
    assert_eq!(ours(&byte_level()).encode_chat(&[]), Err(TextError::NoMessages));
}

#[test]
fn a_template_that_is_not_jinja_fails_the_load_with_its_file_and_line() {
    let template = "a\n{% if %}";
    let config = json!({"chat_template": template}).to_string();
    for file in [
        ("chat_template.jinja", template),
        ("chat_template.json", &config),
        ("tokenizer_config.json", &config),
    ] {
        let error = from_files(&[file]).unwrap_err().to_string();
        assert!([file.0, "syntax error", ":2)"].iter().all(|it| error.contains(it)), "{error}");
    }
    let error = Tokenizer::from_json(&byte_level().to_string(), Some(template)).unwrap_err();
    assert!(matches!(error, TextError::Template(_)), "{error}");
}

#[test]
fn a_damaged_file_is_named() {
    for name in ["tokenizer.json", "tokenizer_config.json"] {
        let error = from_files(&[(name, r#"{"model": {"#)]).unwrap_err().to_string();
        assert!(error.contains(name), "{error}");
    }
    let config = json!({"added_tokens_decoder": {"7": {"special": true}}}).to_string();
    let error = from_files(&[("tokenizer_config.json", &config)]).unwrap_err().to_string();
    assert!(error.contains("tokenizer_config.json: added_tokens_decoder.7"), "{error}");
}
