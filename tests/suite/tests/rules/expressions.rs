//! The values of expressions and conditions, for a request that is being run.

use laneway_core::{Bytes, Compose, Picture, Rows, Rules, Tokens};
use laneway_policies::chunk_limit;
use laneway_policies::conditions::*;
use laneway_testkit::{Call, Cue, Trial};

use crate::{device, ms, rules, sim};

/// Whether `policy` cuts a first chunk of 40 rows from a prompt that arrives during another
/// request's decoding.
fn limits(policy: Rules) -> bool {
    let call = Call::sized(100, 7).sharing(0, 32).on(0, Cue::Tokens(2)).with(|request| {
        let request = request.picture(Picture::new(Tokens(40), Rows(16), [1; 32])).priority(-2);
        let request = request.tenant("acme").conversation("c").label("plan", "pro");
        request.first_token_target(ms(250)).timeout(ms(60_000))
    });
    let device = device(5).picture_row(Bytes(1024)).shared_pages(true);
    let run = Trial::new(sim(device))
        .policy(policy)
        .run([Call::sized(33, 9).sharing(0, 32).with(|it| it.tenant("acme")), call]);
    run.assert_sound().chunks(1)[0] == 40
}

#[test]
fn conditions_in_text_read_the_request_and_the_engine() {
    for condition in [
        "prompt_tokens == 100 and cached_tokens == 32 and read_tokens == 32",
        "remaining_tokens == 68 and generated_tokens == 0 and max_tokens == 7",
        "priority == -2 and preemptions == 0 and passed_over == 0",
        "waited > 10ms and waited < 10_200us and since_last_token == waited and service == 0s",
        "first_token_target == 0.25s and timeout == 1min and per_token_target > 999h",
        "pictures and not decoding and picture_bytes == 16KiB",
        "queue_length == 0 and running == 2 and streams == 1 and free_slots == 3",
        "free_pages == 8_192 - 8",
        "not recurrent and free_states == 0 and snapshots == 0",
        "tenant == \"acme\" and conversation != \"d\" and variant == \"\"",
        "label(\"plan\") == \"pro\" and label(\"other\") == \"\"",
        "1 + max_tokens * 2 - 6 / 3 - 1 == 12 and (1 + max_tokens) * -priority == 16",
        "min(max_tokens, 9, 8) == 7 and max(priority, -5) == -2 and if(pictures, 1, 2) == 1",
        "prompt_tokens * 50% >= 50 and prompt_tokens <= 100",
        "pictures or decoding and priority > 0",
    ] {
        assert!(limits(rules(&format!("chunk_limit(40) when {condition}"))), "{condition}");
        assert!(!limits(rules(&format!("chunk_limit(40) when not ({condition})"))), "{condition}");
    }
}

#[test]
fn conditions_in_rust_do_too() {
    let limit = || chunk_limit(Tokens(40));
    assert!(limits(limit().when(has_pictures().and(tenant_is("acme")))));
    assert!(limits(limit().when(longer_than(Tokens(99)).and(priority_at_least(-2)))));
    assert!(limits(limit().when(not(has_pictures()).or(label_is("plan", "pro")))));
    assert!(!limits(limit().when(has_pictures().and(tenant_is("other")))));
    assert!(!limits(limit().when(longer_than(Tokens(100)).or(priority_at_least(-1)))));
    assert!(!limits(limit().when(label_is("plan", "free"))));
    assert!(limits(limit().when(not(tenant_is("other")))));
    assert!(!limits(limit().when(not(has_pictures()))));
}

#[test]
fn a_fallback_is_asked_only_without_an_opinion() {
    assert!(limits(rules("chunk_limit(40) when pictures or_else chunk_limit(20)")));
    assert!(limits(rules("chunk_limit(20) when not pictures or_else chunk_limit(40)")));
    assert!(!limits(rules("chunk_limit(40) and honor_yield when not pictures")));
    assert!(limits(rules("{\n honor_yield\n chunk_limit(40)\n} when pictures")));
}
