//! A constrained answer is the same to the bit under any policy, batch, preemption or guesses.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use laneway::policies::{self, PRESETS};
use laneway::{Event, Grammar, Limits, Request, Token, TokenId, Tokens, View};
use serde_json::json;

use crate::{generator, rig};

/// Requests whose prompts start with their numbers, and whose answers grow into a second page.
fn requests() -> Vec<Request> {
    let grammar = |seed: u32| {
        let mut schema = generator::schema(seed.into());
        let definitions = schema.as_object_mut().unwrap().remove("$defs");
        let list = json!({"type": "array", "items": schema, "minItems": 4, "$defs": definitions});
        Grammar::json_schema(list)
    };
    let request = |number| rig::request(&grammar(number), number).unwrap().max_tokens(Tokens(120));
    (0..5).map(request).collect()
}

fn alone(requests: &[Request]) -> Vec<(Vec<Token>, bool)> {
    requests.chunks(1).flat_map(|one| rig::answers(rig::builder(Limits::default()), one)).collect()
}

#[test]
fn under_each_policy_in_a_batch_and_preempted() {
    let requests = requests();
    let wanted = alone(&requests);
    for preset in PRESETS {
        let builder = |limits| rig::builder(limits).policy(policies::load(preset).unwrap());
        assert!(rig::answers(builder(Limits::default()), &requests) == wanted, "{preset}");
    }

    let preemptions = Arc::new(AtomicUsize::new(0));
    let count = preemptions.clone();
    let observer = move |_: &View, event: &Event<'_>| {
        count.fetch_add(matches!(event, Event::Preempted(_)).into(), Ordering::Relaxed);
    };
    // The pool has one page for each request.
    let tight = rig::builder(Limits::default().pool(Tokens(5 * 64))).observer(observer);
    assert!(rig::answers(tight, &requests) == wanted, "preemption changed an answer");
    assert!(preemptions.load(Ordering::Relaxed) > 0);
}

#[test]
fn with_right_wrong_and_forbidden_guesses() {
    let requests = requests();
    let wanted = alone(&requests);
    for right in [0, 1, 4] {
        let (truths, originals) = (wanted.clone(), requests.clone());
        let guessed = Arc::new(AtomicUsize::new(0));
        let count = guessed.clone();
        // After the right guesses come two that the grammar allows, which the matcher must take
        // back, and then a special token, which it forbids.
        let guesser = move |request: &Arc<Request>, answer: &[TokenId], most: usize| {
            let number = request.prompt[0] as usize;
            let truth = truths[number].0[answer.len()..].iter().take(right);
            let mut ids: Vec<_> = answer.iter().copied().chain(truth.map(|it| it.id)).collect();
            for _ in 0..2 {
                let allowed = rig::allowed(&originals[number], &ids);
                ids.push(allowed[ids.len() % allowed.len()]);
            }
            count.fetch_add(1, Ordering::Relaxed);
            ids.drain(answer.len()..).chain([256]).take(most).collect::<Vec<_>>()
        };
        let builder = rig::builder(Limits::default().max_guesses(4)).guesser(guesser);
        assert!(rig::answers(builder, &requests) == wanted, "{right} right guesses");
        assert!(guessed.load(Ordering::Relaxed) > 50);
    }
}
