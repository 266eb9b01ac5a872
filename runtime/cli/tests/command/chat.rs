//! `laneway chat` with its input from a pipe.

use crate::tiny::Tiny;

/// The figures of each `/usage`: the tokens in the prompt, in the cache and in the answer.
pub fn usages(notes: &str) -> Vec<[usize; 3]> {
    let figures = |line: &str| line.split(' ').filter_map(|it| it.parse().ok()).collect::<Vec<_>>();
    let lines = notes.lines().filter_map(|line| line.split_once("Tokens: "));
    lines.map(|(_, line)| figures(line).try_into().unwrap()).collect()
}

/// Runs a chat, and returns its answers and its notes.
fn chat(tiny: &Tiny, flags: &str, input: impl Into<Vec<u8>>) -> (String, String) {
    tiny.laneway(&format!("chat --max-tokens 4 {flags}")).stdin(input).succeeds()
}

#[test]
fn a_later_turn_has_the_earlier_ones_in_its_prompt_and_takes_them_from_the_cache() {
    let long = "a".repeat(200);
    let (_, notes) = chat(&Tiny::new(), "", format!("{long}\n/usage\nand?\n/usage\n"));
    let [first, second] = usages(&notes)[..] else { panic!("{notes}") };
    assert_eq!(first, [203, 0, 4]);
    assert!(second[0] > 203 + 7 && second[1] >= 192, "{notes}");
}

#[test]
fn commands_change_what_the_next_prompt_holds() {
    let script = "one\n/undo\nhi\n/usage\n/retry\n/usage\n/clear\n/system\nhi\n/usage\n\
        /clear\n/system Be.\n\"\"\"\n/x\n\ny\n\"\"\"\n/usage\n/quit\n/nonsense\n";
    let (_, notes) = chat(&Tiny::new(), "--system Hello", script);
    let prompts = Vec::from_iter(usages(&notes).into_iter().map(|[prompt, ..]| prompt));
    assert_eq!(prompts, [7 + 5, 7 + 5, 5, 5 + 8]);
}

#[test]
fn input_gives_the_same_answers_however_it_was_saved() {
    let (tiny, windows) = (Tiny::new(), "\u{feff}naïve\r\n\r\nand?\r\n/usage");
    let expected = chat(&tiny, "", "naïve\nand?\n/usage\n");
    let same = |(answers, notes): (String, String)| (answers, usages(&notes));
    for input in [windows.into(), Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes))]
    {
        assert_eq!(same(chat(&tiny, "", input)), same(expected.clone()));
    }
}

#[test]
fn a_full_context_forgets_the_oldest_turns_several_at_a_time() {
    let turn = "a".repeat(20) + "\n/usage\n";
    let (_, notes) = chat(&Tiny::new(), "--context 256 --system Hello", turn.repeat(24));
    let prompts = Vec::from_iter(usages(&notes).into_iter().map(|[prompt, ..]| prompt));
    let shrunk = Vec::from_iter(prompts.windows(2).filter(|it| it[1] < it[0]).map(|it| it[1]));
    assert!(prompts.len() == 24 && prompts.iter().all(|&prompt| prompt <= 252), "{notes}");
    assert!(shrunk.len() >= 2 && shrunk.iter().all(|it| (80..=128).contains(it)), "{notes}");
    assert_eq!(notes.matches("The context is full").count(), shrunk.len());
}

#[test]
fn a_script_stops_at_its_first_mistake() {
    let tiny = Tiny::new();
    for (input, cause) in [
        ("a".repeat(64).into_bytes(), "too long for a context of 64"),
        (b"/claer\nhi\n".into(), "/claer is no command"),
        (b"/retry\n".into(), "nothing to retry"),
        (b"\"\"\"\nhi\n".into(), "closing"),
        (b"na\xefve\n".into(), "not UTF-8"),
    ] {
        let output = tiny.laneway("chat --context 64").stdin(input).output();
        let notes = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && notes.contains(cause), "{notes}");
        assert_eq!(output.stdout, b"");
    }
}

#[test]
fn the_models_control_characters_are_not_passed_on() {
    // At this temperature the model draws bytes almost evenly, so some are escapes.
    let (tiny, flags) = (Tiny::new(), "--temperature 100 --seed 1 --max-tokens 2000");
    let raw = tiny.laneway(&format!("run hi {flags}")).succeeds().0;
    let shown = tiny.laneway(&format!("chat {flags}")).stdin("hi").succeeds().0;
    let printable = |text: &str| text.replace(|it: char| !it.is_ascii_graphic(), "");
    assert!(raw.contains('\x1b') && printable(&raw) == printable(&shown));
    assert!(!shown.contains(|it: char| it.is_control() && !"\n\t".contains(it)));
}

#[test]
fn reasoning_is_shown_apart_from_the_answers_and_can_be_switched_off() {
    let tiny = Tiny::new();
    let opening = "<think>\n{% if enable_thinking is false %}</think>\n{% endif %}";
    tiny.write("chat_template.jinja", [laneway_suite::tiny::TEMPLATE, opening].concat());
    // The tiny model never closes its thoughts, so all that it writes is reasoning.
    let chat = |input| tiny.laneway("chat --max-tokens 40 --temperature 100 --seed 1").stdin(input);
    let (answers, notes) = chat("hi").succeeds();
    assert!(answers.is_empty() && notes.split_once("Thinking:\n").unwrap().1.len() > 20, "{notes}");
    let (answers, notes) = chat("/think off\nhi").succeeds();
    assert!(answers.len() > 20 && !notes.contains("Thinking"), "{notes}");
}
