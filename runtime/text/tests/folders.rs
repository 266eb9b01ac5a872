//! A folder gives the tokens that transformers does, as `tests/peers/folders.py` recorded them.

use std::collections::BTreeMap;
use std::fs;

use laneway_core::TokenId;
use laneway_text::{Message, Tokenizer};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct Recorded {
    texts: Vec<String>,
    template: String,
    chat: Vec<Message>,
    tokenizers: Value,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    base: String,
    files: BTreeMap<String, Value>,
    #[serde(flatten)]
    expected: Reading,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Reading {
    /// The token ids of each text.
    ids: Vec<Vec<TokenId>>,
    /// The token ids of the first text, without added special tokens.
    bare: Vec<TokenId>,
    chat: Vec<TokenId>,
    special: Vec<TokenId>,
    end: Option<TokenId>,
}

impl Recorded {
    fn read(&self, case: &Case) -> Reading {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: String| fs::write(folder.path().join(name), text).unwrap();
        write("tokenizer.json", self.tokenizers[&case.base].to_string());
        write("chat_template.jinja", self.template.clone());
        case.files.iter().for_each(|(name, contents)| write(name, contents.to_string()));
        let tokenizer = Tokenizer::from_folder(&folder).unwrap();

        let ids = Vec::from_iter(self.texts.iter().map(|text| tokenizer.encode(text).unwrap()));
        let last = ids.concat().into_iter().max().unwrap();
        Reading {
            ids,
            bare: tokenizer.clone().add_special_tokens(false).encode(&self.texts[0]).unwrap(),
            chat: tokenizer.encode_chat(&self.chat).unwrap(),
            special: (0..=last).filter(|&id| tokenizer.decode(&[id]).is_empty()).collect(),
            end: tokenizer.end_token(),
        }
    }
}

#[test]
fn wherever_a_folder_declares_its_tokens_we_agree_with_transformers() {
    let recorded = include_str!("../../../tests/cases/folders.json");
    let recorded: Recorded = serde_json::from_str(recorded).unwrap();
    let differences = Vec::from_iter(recorded.cases.iter().filter_map(|case| {
        let (ours, theirs) = (recorded.read(case), &case.expected);
        let files = serde_json::to_string(&case.files).unwrap();
        (ours != *theirs).then(|| format!("{files}\n  ours:   {ours:?}\n  theirs: {theirs:?}"))
    }));
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
