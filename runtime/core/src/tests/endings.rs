//! Every way in which a request ends, and when its memory comes back.

use std::sync::Arc;

use super::rig::*;
use super::rules::*;
use crate::*;

fn failed(fault: &Fault) -> Ending {
    Ending::Failed(Failure::Backend(fault.clone()))
}

fn fence(rig: &mut Rig, result: Result<Vec<Token>, Fault>) {
    let (_, step) = rig.decide().flights.remove(0);
    rig.scheduler.fence(step.id, result.map(|it| it.into_iter().map(Ok).collect()));
}

#[test]
fn an_answer_can_end_at_a_length_that_rules_do_not_see() {
    let mut rig = Rig::plain(device(64));
    rig.submit([ask(3, 9).stop_after(Tokens(2))]);
    assert_eq!(rig.job(0).most_allowed, Tokens(9));
    assert_eq!(rig.drain().steps(), "read 0:0..3, decode 0");
    assert_eq!(rig.endings[&0], Ending::Finished(Finish::Stop));
}

#[test]
fn a_stop_token_is_delivered_and_then_ends_the_answer() {
    let mut rig = Rig::plain(device(64));
    rig.submit([ask(3, 9).stop_tokens([77])]);
    fence(&mut rig, Ok(vec![Token::new(77, -0.5)]));
    let Some(Order::Report { read, token, .. }) = rig.scheduler.order() else {
        panic!("no report")
    };
    assert_eq!((read, token), (Tokens(3), Some(Token::new(77, -0.5))));
    assert_eq!(rig.drain().endings[&0], Ending::Finished(Finish::Stop));
    assert_eq!(rig.released, [0]);
}

#[test]
fn a_request_in_flight_ends_at_once_and_is_freed_at_its_fence() {
    let mut rig = Rig::plain(device(64));
    rig.submit([ask(5, 9), ask(1, 2)]).decide().scheduler.cancel(RequestId(0));
    rig.scheduler.stop(RequestId(0));
    assert_eq!(rig.decide().endings[&0], Ending::Cancelled);
    assert_eq!(
        (rig.view().free_slots(), rig.view().memory().held, rig.released.len()),
        (2, Pages(3), 0)
    );
    assert_eq!((rig.ticks(1).view().free_slots(), rig.view().memory().held), (3, Pages(1)));
    assert_eq!(rig.decide().flights[0].1.ids, [1]);
}

#[test]
fn a_caller_can_finish_its_answer_and_one_that_never_ran_leaves_nothing_to_release() {
    let mut rig = Rig::plain(device(64).slots(1));
    rig.submit([ask(5, 9), ask(1, 1)]).ticks(2).scheduler.stop(RequestId(0));
    rig.scheduler.cancel(RequestId(1));
    assert_eq!(rig.drain().endings[&0], Ending::Finished(Finish::Stop));
    assert_eq!(rig.released, [0]);
}

#[test]
fn a_timeout_ends_a_request_wherever_it_is_and_is_forgotten_otherwise() {
    let mut rig = Rig::plain(device(64).slots(1));
    rig.scheduler.advance(at(10));
    rig.submit([ask(9, 1).timeout(ms(5)), ask(1, 1).timeout(ms(3)), ask(1, 1).timeout(ms(500))]);
    assert_eq!(rig.ticks(1).view().now(), at(13));
    assert_eq!(rig.drain().endings[&0], Ending::Failed(Failure::TimedOut(ms(5))));
    assert_eq!(rig.endings[&1], Ending::Failed(Failure::TimedOut(ms(3))));
    assert_eq!((&rig.endings[&2], rig.view().now()), (&Ending::Finished(Finish::Length), at(20)));
    assert_eq!(rig.submit([ask(1, 1).timeout(std::time::Duration::MAX)]).decide().wake, None);
}

#[test]
fn a_failed_step_fails_its_own_requests() {
    let fault = Fault::step("bad luck");
    let mut rig = Rig::new(device(64), chunks(4));
    rig.submit([ask(2, 1), ask(2, 1), ask(2, 1)]).decide().scheduler.cancel(RequestId(1));
    fence(&mut rig, Err(fault.clone()));
    let endings: Vec<_> = rig.submit([ask(1, 1)]).drain().endings.values().cloned().collect();
    let finished = Ending::Finished(Finish::Length);
    assert_eq!(endings, [failed(&fault), Ending::Cancelled, finished.clone(), finished]);
    assert_eq!(rig.only(&["failed"]), "failed: a step failed: bad luck");
}

#[test]
fn a_lost_back_end_fails_all_that_are_live_and_all_that_come() {
    let fault = Fault::lost("unplugged");
    let mut rig = Rig::plain(device(64).slots(1));
    rig.submit([ask(2, 1), ask(2, 1)]);
    fence(&mut rig, Err(fault.clone()));
    rig.submit([ask(1, 1)]).drain();
    assert_eq!(rig.endings.into_values().collect::<Vec<_>>(), vec![failed(&fault); 3]);
}

#[test]
fn tokens_that_do_not_fit_the_step_fail_it() {
    let wrong =
        [(vec![], "gave 0 tokens for 1"), (vec![Token::new(1000, 0.0)], "unknown token 1000")];
    for (tokens, cause) in wrong {
        let mut rig = Rig::plain(device(64));
        fence(rig.submit([ask(2, 1)]), Ok(tokens));
        assert!(rig.drain().only(&["failed"]).ends_with(cause));
    }
}

#[test]
fn a_request_that_can_never_run_is_refused_with_the_cause() {
    let pictures = || device(64).picture_row(Bytes(8)).max_rows(Rows(4));
    let setting = |sampling| ask(1, 1).sampling(sampling);
    let greedy = Sampling::greedy;
    let cases = [
        (device(64), ask(0, 1), "the prompt is empty"),
        (device(64), ask(1, 0), "max_tokens must be 1 or more"),
        (
            device(64),
            ask(65, 6),
            "65 tokens and an answer of 1 token can never fit the KV pool of 64",
        ),
        (
            device(8192),
            Request::new([1; 4096]),
            "an answer of 1 token don't fit the model's context of 4096",
        ),
        (
            device(64),
            Request::new([999, 1000]),
            "token id 1000 at position 1, but the model's ids are below 1000",
        ),
        (device(64), ask(4, 1).picture(picture(0, 1)), "takes no pictures"),
        (pictures(), ask(4, 1).picture(picture(0, 0)), "picture 0 is empty"),
        (pictures(), ask(4, 1).picture(picture(2, 3)), "picture 0 is empty"),
        (pictures(), ask(4, 1).picture(picture(0, 2)).picture(picture(1, 2)), "picture 1 is empty"),
        (
            pictures().whole_pictures(true),
            ask(9, 1).picture(picture(0, 5)),
            "has 5 rows that must be read together",
        ),
        (device(64), setting(greedy().temperature(f32::NAN)), "temperature must be"),
        (device(64), setting(greedy().top_k(0)), "top_k must be"),
        (device(64), setting(greedy().top_p(0.0)), "top_p must be"),
        (device(64), setting(greedy().min_p(1.5)), "min_p must be"),
        (device(64), setting(greedy().repetition_penalty(0.0)), "repetition_penalty must be"),
        (device(64), setting(greedy().presence_penalty(f32::INFINITY)), "presence_penalty must be"),
        (device(64), setting(greedy().frequency_penalty(f32::NAN)), "frequency_penalty must be"),
        (device(64), setting(greedy().top_logprobs(65)), "top_logprobs must be"),
    ];
    for (capabilities, request, cause) in cases {
        let mut rig = Rig::plain(capabilities.shared_pages(true));
        let Ending::Refused(refusal) = &rig.submit([request]).drain().endings[&0] else {
            panic!("{cause}")
        };
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
}

#[test]
fn a_request_that_just_fits_is_taken() {
    assert_eq!(device(64).fit(&ask(60, 5)), Ok(Tokens(5)));
    assert_eq!(device(8192).fit(&Request::new([1; 4095])), Ok(Tokens(1)));
    let pictures = device(64).picture_row(Bytes(8)).max_rows(Rows(4));
    assert!(pictures.fit(&ask(9, 1).picture(picture(0, 9))).is_ok());
    let touching = ask(8, 1).picture(picture(0, 4)).picture(picture(4, 4));
    assert!(pictures.whole_pictures(true).fit(&touching).is_ok());
}

#[test]
fn max_tokens_is_a_cap_that_the_context_and_the_pool_may_lower() {
    assert_eq!(device(8192).fit(&ask(96, 32_000)), Ok(Tokens(4000)));
    assert_eq!(device(64).fit(&ask(64, u32::MAX)), Ok(Tokens(1)));
    let mut rig = Rig::plain(device(64));
    assert_eq!(rig.submit([ask(60, 32_000)]).job(0).most_allowed, Tokens(5));
    assert_eq!(rig.drain().endings[&0], Ending::Finished(Finish::Length));
}

#[test]
fn a_back_end_with_no_room_is_refused_by_name() {
    let new = |it| Scheduler::new(it, Arc::new(Costs), Rules::default(), Settings::default());
    let message = new(device(64).slots(0)).unwrap_err().to_string();
    assert_eq!(message, "nothing can run on this back end: it declares slots as 0");
    assert!(new(device(64).stages([])).unwrap_err().to_string().contains("layers"));
    assert!(format!("{:?}", new(device(64)).unwrap()).starts_with("Scheduler"));
}

#[test]
fn nothing_is_kept_of_a_request_that_has_ended() {
    let (mut rig, request) = (Rig::plain(device(64)), Arc::new(ask(2, 9)));
    let id = rig.scheduler.arrive(request.clone());
    rig.ticks(1).scheduler.set_stalled(id, true);
    rig.scheduler.cancel(id);
    assert_eq!(rig.drain().view().jobs.stalled.ids().len(), 0);
    assert_eq!(Arc::strong_count(&request), 1);
}
