//! Expressions that give each request a latency target.

use std::time::Duration;

use laneway_core::Request;
use laneway_policies::Target;

#[test]
fn a_target_reads_what_the_caller_knows() {
    let request = Request::new(vec![0; 8000]).tenant("acme").priority(2).label("plan", "pro");
    let cases = [
        ("500ms", 500),
        ("max(1s, prompt_tokens * 250us)", 2000),
        ("max(3s, prompt_tokens * 250us)\n", 3000),
        ("1s / priority", 500),
        (r#"if(tenant == "acme" and label("plan") != "free", 1ms, 1h)"#, 1),
        (r#"if(pictures or variant != "" or conversation != "", 1h, 2ms)"#, 2),
        ("1s - prompt_tokens * 1ms", 0),
    ];
    for (text, millis) in cases {
        let target: Target = text.parse().unwrap();
        assert_eq!(target.of(&request), Duration::from_millis(millis), "{text}");
    }
}

#[test]
fn what_is_no_target_is_refused_at_its_place() {
    let cases = [
        ("500", 1, "expected a time, found a plain number"),
        ("prompt_tokens / 4", 1, "expected a time, found a plain number"),
        ("max(1s, 2)", 5, "can't mix a time with a plain number"),
        ("0s", 1, "must be above zero"),
        ("4 steps", 1, "expected a time, found a number of steps"),
        ("1s + queue_length * 1ms", 6, "can't read `queue_length`"),
        ("max(1s, -(waited))", 11, "can't read `waited`"),
        (r#"if(tool == "ls", 1s, 2s)"#, 4, "can't read `tool`"),
        ("prompt_token * 1ms", 1, "did you mean `prompt_tokens`?"),
        ("1s 2s", 4, "expected an operator or the end"),
        ("", 1, "expected a value"),
    ];
    for (text, column, cause) in cases {
        let error = text.parse::<Target>().expect_err(text);
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(error.position(), Some((1, column)), "{error}");
    }
}
