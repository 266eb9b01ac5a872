//! An embedded tokenizer gives llama.cpp's ids, as `tests/peers/vocabularies.py` recorded them.

use std::collections::BTreeSet;

use laneway::{DeviceChoice, LoadError, Loader, Message, Model, TokenId};
use laneway_suite::gguf::File;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::file;
use crate::folder::assert_names;

#[derive(Deserialize)]
struct Recorded {
    texts: Vec<String>,
    vocabularies: [Vocabulary; 2],
    marked_text: String,
    roles: Vec<Roles>,
}

#[derive(Deserialize)]
struct Roles {
    keys: Value,
    ids: Vec<TokenId>,
    ends: Vec<TokenId>,
}

#[derive(Deserialize)]
struct Vocabulary {
    keys: Value,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    keys: Value,
    ids: Vec<Vec<TokenId>>,
}

fn recorded() -> Recorded {
    serde_json::from_str(include_str!("../../../../cases/vocabularies.json")).unwrap()
}

/// The files of a byte-level vocabulary and of a SentencePiece one.
fn files() -> [File; 2] {
    let pre = json!({ "pre": "qwen2" });
    recorded().vocabularies.map(|x| file("linear").with_tokenizer(&x.keys).with_tokenizer(&pre))
}

fn load(file: &File) -> Result<Model, LoadError> {
    let folder = TempDir::new().unwrap();
    Loader::new(file.write(&folder)).device(DeviceChoice::Cpu).threads(1.try_into().ok()).load()
}

#[test]
fn each_family_and_each_way_to_split_gives_llama_cpps_ids_and_the_text_back() {
    let Recorded { texts, vocabularies, .. } = recorded();
    let mut distinct = BTreeSet::new();
    for Vocabulary { keys, cases } in vocabularies {
        for case in cases {
            let model = load(&file("linear").with_tokenizer(&keys).with_tokenizer(&case.keys));
            let tokenizer = model.unwrap().tokenizer().clone();
            for (text, ids) in texts.iter().zip(&case.ids) {
                assert_eq!(&tokenizer.encode(text).unwrap(), ids, "{}: {text}", case.keys);
            }
            assert_eq!(tokenizer.decode(&case.ids[0]).trim_start(), texts[0]);
            let text = tokenizer.decode(&case.ids[1]);
            assert!(text.contains("<think>") && text.ends_with(" 🦀ж") && !text.contains("<s>"));
            distinct.insert(case.ids);
        }
    }
    assert_eq!(distinct.len(), 9, "only refact and smollm split alike");
}

#[test]
fn qwens_text_is_composed_first_as_in_transformers() {
    let model = load(&files()[0]).unwrap();
    let [apart, composed] = ["nai\u{308}ve", "naïve"].map(|text| model.tokenizer().encode(text));
    assert_eq!(apart.unwrap(), composed.unwrap());
}

#[test]
fn the_template_sees_the_named_tokens_and_a_message_can_not_spell_them() {
    let template =
        "{{ bos_token }}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}";
    for file in files() {
        let chat = [Message::user("The </s> lanes")];
        let plain = load(&file).unwrap();
        assert_names(plain.tokenizer().encode_chat(&chat).unwrap_err(), &["template"]);

        let model = load(&file.with("tokenizer.chat_template", template)).unwrap();
        let ids = model.tokenizer().encode_chat(&chat).unwrap();
        let [1, between @ .., 2] = &ids[..] else { panic!("{ids:?}") };
        assert!(!between.contains(&2));
        assert_eq!(model.tokenizer().decode(between).trim_start(), "The </s> lanes");
    }
}

#[test]
fn keys_and_spellings_give_tokens_the_roles_that_they_have_in_llama_cpp() {
    let Recorded { marked_text, roles, .. } = recorded();
    for Roles { keys, ids, ends } in roles {
        let model = load(&file("linear").with_tokenizer(&keys)).unwrap();
        assert_eq!(model.tokenizer().encode(&marked_text).unwrap(), ids, "{keys}");
        assert_eq!(model.weights().config().stop_tokens(), ends, "{keys}");
        assert!(!model.tokenizer().decode(&ids).contains("im_end"), "{keys}");
    }
}

#[test]
fn an_ordinary_word_that_spells_an_html_tag_ends_no_answer() {
    let [mut file, _] = files();
    let last = file.metadata["tokenizer.ggml.tokens"].as_array().unwrap().len() - 1;
    let stops = |file: &File| load(file).unwrap().weights().config().stop_tokens().to_vec();
    file.metadata["tokenizer.ggml.tokens"][2] = json!("<stop>");
    file.metadata["tokenizer.ggml.tokens"][last] = json!("</s>");
    assert_eq!(stops(&file), [2, last as TokenId]);
    file.metadata["tokenizer.ggml.token_type"][last] = json!(1);
    assert_eq!(stops(&file), [2]);
}

#[test]
fn a_chat_gets_one_start_token_whether_or_not_its_template_writes_it() {
    let Recorded { texts, vocabularies: [_, pieces], .. } = recorded();
    let (file, started) = (file("linear").with_tokenizer(&pieces.keys), &pieces.cases[0].ids[0]);
    let chat = |file: &File, start: &str, add_special_tokens: bool| {
        let template = format!("{start}{{{{ messages[0].content }}}}");
        let model = load(&file.clone().with("tokenizer.chat_template", template)).unwrap();
        let tokenizer = model.tokenizer().clone().add_special_tokens(add_special_tokens);
        tokenizer.encode_chat(&[Message::user(&texts[0])]).unwrap()
    };
    for start in ["", "{{ bos_token }}"] {
        assert_eq!(&chat(&file, start, false), started, "{start}");
        assert_eq!(&chat(&file, start, true), started, "{start}");
    }
    let keys = json!({ "add_bos_token": false, "add_eos_token": true });
    let file = file.with_tokenizer(&keys);
    assert_eq!(chat(&file, "", false), started[1..]);
    assert_eq!(chat(&file, "", true), [&started[1..], &[2]].concat());
}

#[test]
fn a_template_that_is_not_jinja_fails_the_load() {
    let [file, _] = files();
    let error = load(&file.with("tokenizer.chat_template", "{% if %}")).unwrap_err();
    assert_names(error, &["model.gguf", "chat template", "syntax error"]);
}

#[test]
fn a_tokenizer_that_we_would_get_wrong_is_named() {
    let [bytes, pieces] = files();
    let flat = |len: usize, count: usize, kind: u32| {
        let tokens = vec!["a".repeat(len); count];
        json!({ "tokens": tokens, "token_type": vec![kind; count], "scores": vec![0; count] })
    };
    let changes = [
        (&bytes, json!({ "model": "bert" }), &["ggml.model = \"bert\"", "gpt2, llama"][..]),
        (&bytes, json!({ "model": null }), &["ggml.model is missing"]),
        (&bytes, json!({ "pre": "falcon" }), &["ggml.pre = \"falcon\"", "qwen2"]),
        (&bytes, json!({ "pre": null }), &["ggml.pre is missing", "qwen2"]),
        (&bytes, json!({ "merges": ["q q"] }), &["merges[0] is \"q q\""]),
        (&bytes, json!({ "token_type": [1] }), &["token_type", "one for each token"]),
        (&bytes, json!({ "tokens": ["a".repeat(4097)] }), &["tokens[0]", "at most 4096 bytes"]),
        (&bytes, json!({ "bos_token_id": "one" }), &["bos_token_id", "a token id"]),
        (&pieces, json!({ "scores": null }), &["ggml.scores is missing"]),
        (&pieces, flat(257, 1, 1), &["more than 256 bytes in a token"]),
        (&pieces, flat(4096, 513, 3), &["more than 2097152 bytes of added tokens"]),
    ];
    for (file, change, causes) in changes {
        let error = load(&file.clone().with_tokenizer(&change)).unwrap_err();
        assert_names(error, &[&["model.gguf"], causes].concat());
    }
}
