//! A folder gives the tokens that transformers does, as `tests/peers/folders.py` recorded them.

use std::collections::BTreeMap;
use std::fs;

use laneway_core::TokenId;
use laneway_text::{Chat, Message, Tokenizer, Tool};
use serde::Deserialize;
use serde_json::{Value, json};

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

#[test]
fn a_chat_with_tools_gets_the_template_named_tool_use() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, json: Value| fs::write(folder.path().join(name), json.to_string()).unwrap();
    let vocab = json!({"a": 0, "b": 1});
    write("tokenizer.json", json!({"model": {"type": "BPE", "vocab": vocab, "merges": []}}));
    let with_tools = r#"{# <tool_call>"arguments":</tool_call> #}{{ tools[0].function.name }}"#;
    let templates = json!([
        {"name": "default", "template": "{{ messages[0].content }}"},
        {"name": "tool_use", "template": with_tools},
    ]);
    write("tokenizer_config.json", json!({"chat_template": templates}));

    let (tokenizer, chat) =
        (Tokenizer::from_folder(&folder).unwrap(), Chat::new([Message::user("a")]));
    assert_eq!(tokenizer.encode_chat(&chat), Ok(vec![0]));
    assert_eq!(tokenizer.encode_chat(chat.tool(Tool::new("b", json!({})))), Ok(vec![1]));
}
