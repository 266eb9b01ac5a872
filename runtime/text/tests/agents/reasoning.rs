//! Reasoning is kept apart from the answer, within its budget, and goes back into the prompt.

use laneway_core::Tokens;
use laneway_text::{Chat, Grammar, Message};

use crate::families;
use crate::rig::{Family, Rig};

fn question() -> Chat {
    Chat::new([Message::user("Hi")])
}

/// A model whose markers are added tokens, one whose are special, and one that spells them out.
fn spellings() -> [Family; 3] {
    let added = families::hermes();
    let special = [&added.special[..], &added.markers].concat();
    let spelled = Family { markers: vec![], ..added.clone() };
    [added, Family { special, ..spelled.clone() }, spelled]
}

/// A template that opens the reasoning itself, and can't switch it off.
fn always_reasons(family: Family) -> Family {
    let template = r"{% for m in messages %}{{ m.content }}{% endfor %}{{ '<think>\n' }}".into();
    Family { template, ..family }
}

#[test]
fn reasoning_is_apart_from_the_text_however_the_stream_is_cut() {
    for family in spellings() {
        let reply = "\n<think>\n1 </ 2\n\n北\n</think>\n\nYes. \n";
        let said = Rig::new(&family, reply).say_every_way(&question(), reply);
        assert_eq!(said.parts(), ("1 </ 2\n\n北", "Yes. \n".into(), vec![]));

        let said = Rig::new(&always_reasons(family.clone()), reply)
            .say_every_way(&question(), &reply[9..]);
        assert_eq!(said.parts(), ("1 </ 2\n\n北", "Yes. \n".into(), vec![]));

        let said = Rig::new(&family, "").say(&question(), "<think>Cut off ");
        assert_eq!(said.parts(), ("Cut off", String::new(), vec![]));
    }
}

#[test]
fn only_the_start_of_a_reply_opens_reasoning() {
    let (rig, text) = (Rig::new(&families::hermes(), ""), " Write <think>a</think> first");
    assert_eq!(rig.say(&question(), text).parts(), ("", text.into(), vec![]));
}

#[test]
fn a_spent_budget_closes_the_reasoning_between_two_characters() {
    for family in spellings() {
        for (budget, thought) in [(0, ""), (2, "ab"), (3, "ab北"), (6, "ab北c")] {
            let chat = question().reasoning_budget(Tokens(budget)).output(Grammar::choice(["Yes"]));
            let said = Rig::new(&family, "").say(&chat, "<think>ab北cdefgh");
            assert_eq!(said.parts(), (thought, "Yes".into(), vec![]));
        }
    }
}

#[test]
fn a_budget_that_is_not_reached_changes_nothing() {
    let (rig, chat) = (Rig::new(&families::hermes(), ""), question().reasoning_budget(Tokens(3)));
    let said = rig.say(&chat, "<think>ab</think>A long answer");
    assert_eq!(said.parts(), ("ab", "A long answer".into(), vec![]));
    assert_eq!(said.answer.reasoning_tokens(), Tokens(4));
    assert_eq!(rig.say(&chat, "No reasoning at all").message.text(), "No reasoning at all");
}

#[test]
fn a_budget_forgets_wrong_guesses() {
    let rig = Rig::new(&families::hermes(), "");
    let constraint =
        rig.engine.chat(question().reasoning_budget(Tokens(2))).unwrap().constraint.unwrap();
    let allowed = |answer, guesses| {
        let mask =
            constraint.mask_after(&rig.cut(answer, || 1), &rig.cut(guesses, || 1), 9 * 32).unwrap();
        mask.iter().map(|word| word.count_ones()).sum::<u32>()
    };
    assert_eq!(allowed("<think>", "</think>abc"), 9 * 32);
    assert_eq!(allowed("<think>", "ab"), 1);
    assert_eq!(allowed("<think>a", ""), 9 * 32);
    assert_eq!(allowed("<think>ab", ""), 1);
}

#[test]
fn reasoning_is_switched_off_by_the_template_or_else_by_closing_it() {
    let off = question().reasoning_effort("none").output(Grammar::choice(["Yes"]));
    let rig = Rig::new(&families::hermes(), "");
    assert!(rig.prompt(&off).unwrap().ends_with("<think>\n\n</think>\n\n"));
    assert!(rig.prompt(&off.clone().reasoning(true)).unwrap().ends_with("assistant:\n"));
    for rig in [rig, Rig::new(&always_reasons(families::hermes()), "")] {
        assert_eq!(rig.say(&off, "<think>Hm").parts(), ("", "Yes".into(), vec![]));
    }
}

#[test]
fn each_turn_of_a_tool_loop_with_reasoning_reads_only_its_new_tokens() {
    let reply = "<think>\nHm\n</think>\n\n<tool_call>\n{\"name\": \"clock\", \"arguments\": {}}\n</tool_call>";
    let (rig, mut chat, mut known) = (Rig::new(&families::hermes(), ""), families::chat(), 0);
    for _ in 0..10 {
        let said = rig.say(&chat, reply);
        // The last token of an answer is never computed, and the cache holds whole pages of 16.
        assert_eq!(said.answer.cached_tokens().get(), known / 16 * 16);
        known = said.answer.prompt_tokens().get() + said.ids().len() - 1;
        let result = Message::tool_result(&said.message.calls[0].id, "Noon");
        chat.messages.extend([said.message, result]);
    }
}

#[test]
fn a_closing_marker_that_is_spelled_out_ends_the_reasoning_for_the_grammar_too() {
    for family in spellings() {
        let rig = Rig::new(&always_reasons(family), "");
        let request = rig.engine.chat(question().output(Grammar::choice(["Yes"]))).unwrap();
        let said = rig.say_ids(request, &b"Hm</think>No".map(u32::from), &[]);
        assert_eq!(said.parts(), ("Hm", "Yes".into(), vec![]));
    }
}

#[test]
fn an_output_that_allows_the_opening_marker_does_not_limit_the_reasoning() {
    for family in spellings() {
        let chat = question().output(Grammar::regex("[^!]{1,12}"));
        let said = Rig::new(&family, "").say(&chat, "<think>A long thought</think>Yes");
        assert_eq!(said.parts(), ("A long thought", "Yes".into(), vec![]));
    }
}

#[test]
fn a_request_that_is_constrained_afterwards_answers_in_text() {
    let rig = Rig::new(&always_reasons(families::hermes()), "");
    let request = rig.engine.chat(question()).unwrap();
    let request = rig.engine.constrain(request, &Grammar::choice(["Yes"])).unwrap();
    assert_eq!(rig.say_ids(request, &[], &[]).parts(), ("", "Yes".into(), vec![]));
}
