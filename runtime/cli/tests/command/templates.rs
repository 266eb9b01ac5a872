//! `--chat-template FILE` replaces the model's own template.

use std::fs;

use serde_json::{Value, json};

use crate::tiny::{Laneway, Tiny};

const MINE: &str = "{% for m in messages %}\n<|user|>é{{ m.content }}\n{% endfor %}\n";

fn with_template(tiny: &Tiny, words: &str, contents: impl AsRef<[u8]>) -> Laneway {
    tiny.write("mine.jinja", contents);
    tiny.laneway(words).arg("--chat-template").arg(tiny.file("mine.jinja").to_str().unwrap())
}

#[test]
fn it_lays_out_the_prompt_however_it_was_saved_and_messages_stay_text() {
    let tiny = Tiny::new();
    let windows = format!("\u{feff}{}\r\n\r\n", MINE.replace('\n', "\r\n"));
    let expected: Value = [257].into_iter().chain("é<|end|>\n".bytes().map(u32::from)).collect();
    for file in [
        MINE.into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
        json!({"chat_template": MINE}).to_string().into_bytes(),
    ] {
        let answer = with_template(&tiny, "run <|end|> --max-tokens 1", file).json();
        assert_eq!(answer["prompt_ids"], expected);
    }
}

#[test]
fn it_lets_a_model_that_has_none_chat() {
    let tiny = Tiny::new();
    fs::remove_file(tiny.file("chat_template.jinja")).unwrap();
    tiny.laneway("chat").fails_with(&["no chat template", "--chat-template"]);
    let chat = with_template(&tiny, "chat --max-tokens 1", MINE);
    assert!(chat.stdin("hi\n/usage\n").succeeds().1.contains("6 in the prompt"));
}

#[test]
fn one_that_cannot_work_fails_the_start_by_name() {
    let tiny = Tiny::new();
    for (file, cause) in [
        ("", "empty"),
        ("Hello\n{{ if .System }}{{ .System }}{{ end }}", "syntax error"),
        ("{{ messages | wordart }}", "wordart"),
        ("{{ messages }}\n{{ “a” }}", "line 2 has a no-break space or a curly quote"),
        ("{{ bos_token }}", "leaves the messages out"),
    ] {
        with_template(&tiny, "run hi", file).fails_with(&["mine.jinja", cause]);
    }
    #[cfg(unix)]
    with_template(&tiny, "serve --port 0", "{{ 1 +").fails_with(&["mine.jinja", "syntax error"]);
    tiny.laneway("chat --chat-template absent.jinja")
        .fails_with(&["absent.jinja", "chat template"]);
}

#[test]
fn it_replaces_a_template_that_would_fail_the_load() {
    let tiny = Tiny::new();
    tiny.write("chat_template.jinja", "{% for");
    tiny.laneway("run hi").fails_with(&["chat_template.jinja", "syntax error"]);
    assert_eq!(with_template(&tiny, "run hi --max-tokens 1", MINE).json()["prompt_ids"][0], 257);
}

#[test]
fn spaces_at_the_ends_of_lines_get_a_warning_if_they_reach_the_prompt() {
    let tiny = Tiny::new();
    let notes = |file: &str| with_template(&tiny, "run hi --max-tokens 1", file).succeeds().1;
    assert!(notes(&MINE.replace("}}\n", "}} \n")).contains("mine.jinja, from line 2 on"));
    assert!(!notes(&MINE.replace("%}\n<", "-%} \n<")).contains("mine.jinja"));
}

#[test]
fn run_shows_reasoning_apart_from_the_answer() {
    let tiny = Tiny::new();
    let opens_reasoning = format!("{MINE}{{# </think> #}}<think>");
    let run = || with_template(&tiny, "run hi --max-tokens 8 --temperature 0", &opens_reasoning);
    let record = run().json();
    assert_eq!(record["text"], "");
    assert!(record["reasoning"].as_str().is_some_and(|it| !it.is_empty()), "{record}");
    let (out, aside) = run().succeeds();
    assert!(out == "\n" && aside.contains("Thinking:\n"), "{out:?} {aside:?}");
}
