//! Tests that a policy reports the values that it compares requests with, wherever in its text they
//! are written.

use laneway_core::{Attribute, Mark, Quantity};

fn marks(text: &str) -> Vec<Mark> {
    let thresholds = laneway_policies::parse(text).unwrap().thresholds();
    thresholds.into_iter().flat_map(|threshold| threshold.marks).collect()
}

#[test]
fn a_number_is_found_however_the_comparison_is_written() {
    for (text, quantity, value) in [
        ("honor_yield when prompt_tokens > 30_000", Quantity::Prompt, 30_000.0),
        ("honor_yield when 32 <= queue_length", Quantity::Queue, 32.0),
        ("honor_yield when waited / 1s - 5 > 25", Quantity::Time, 30e9),
        ("honor_yield when -priority == 7", Quantity::Priority, -7.0),
        ("honor_yield when streams * streams > 1_000", Quantity::Slots, 31.0),
        ("order_by(if(max_tokens < 4_096, 0, 1))", Quantity::MaxTokens, 4096.0),
        ("order_by(min(generated_tokens, 900))", Quantity::Answer, 900.0),
        ("honor_yield\nexpect preemptions <= 1 when timeout < 1min", Quantity::Timeout, 60e9),
        ("queue_limit(200)", Quantity::Queue, 200.0),
        ("honor_yield or_else { tenant_limit(9) when pictures }", Quantity::Slots, 9.0),
        ("wait_limit(10min)", Quantity::Time, 600e9),
        ("mixed_batch(50_000)", Quantity::Prompt, 50_000.0),
    ] {
        assert_eq!(marks(text), [Mark::Number(quantity, value)], "{text}");
    }
}

#[test]
fn a_share_is_solved_for_each_of_its_variables() {
    let found = marks("honor_yield when cached_tokens / prompt_tokens > 50%");
    assert!(found.contains(&Mark::Number(Quantity::Cached, 50.0)), "{found:?}");
    assert!(found.contains(&Mark::Number(Quantity::Prompt, 200.0)), "{found:?}");
}

#[test]
fn an_attribute_gets_a_text_that_a_request_without_it_lacks() {
    let text = |attribute, value: &str| Mark::Text(attribute, value.into());
    let label = || Attribute::Label("x".into());
    assert_eq!(
        marks(r#"honor_yield when "c" == conversation"#),
        [text(Attribute::Conversation, "c")]
    );
    assert_eq!(marks(r#"honor_yield when label("x") != """#), [text(label(), "a")]);
    assert_eq!(marks(r#"batch_by("x")"#), [text(label(), "a"), text(label(), "b")]);
}
