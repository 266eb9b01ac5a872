//! Snapshots of recurrent state: where they are taken, who starts from them, and how long they last.

use Landmark::{Answer, Branch, Prompt};

use super::rig::*;
use super::rules::*;
use crate::*;

/// A prompt of `length` ids, of which the first `shared` are their positions, as the rig's answers
/// are. The rest are `own`.
fn branch(shared: u32, own: TokenId, length: u32) -> Request {
    let ids = (0..length).map(|at| if at < shared { at } else { own });
    Request::new(Vec::from_iter(ids)).max_tokens(Tokens(1))
}

fn counting(length: u32) -> Request {
    branch(length, 0, length)
}

/// Submits `request`, checks that it starts where the scheduler estimated, and returns where.
fn start_of(rig: &mut Rig, request: Request) -> u32 {
    let id = rig.scheduler.arrive(request.into()).0;
    let estimate = rig.job(id).cached;
    assert_eq!(rig.view().cached(rig.job(id)), estimate);
    rig.forget();
    while rig.view().job(RequestId(id)).is_some() {
        rig.ticks(1);
    }
    assert_eq!(rig.only(&["started"]), format!("started {id} at {}", estimate.0));
    estimate.0
}

#[test]
fn a_second_turn_gets_every_full_page_that_it_shares_with_the_first_prompt() {
    for page in [1, 4, 16] {
        for (prompt, dropped) in (32..48).flat_map(|it| (0..=8).map(move |dropped| (it, dropped))) {
            let device = hybrid(16).page_size(Tokens(page)).pages(Pages(256 / page));
            let mut rig = Rig::new(device, chunks(7).and(snapshots_of_answers()));
            rig.submit([counting(prompt).max_tokens(Tokens(20))]).drain();
            let shared = prompt - dropped;
            let start = start_of(&mut rig, branch(shared, 999, 80));
            assert_eq!(start, shared / page * page, "{prompt} less {dropped}, in pages of {page}");
        }
    }
}

#[test]
fn a_hit_is_cut_back_to_the_last_snapshot_and_the_branch_gets_one() {
    let mut rig = Rig::plain(hybrid(16));
    assert_eq!(rig.submit([counting(30)]).drain().steps(), "read 0:0..30@20@24@28");
    assert_eq!(rig.submit([branch(13, 900, 30)]).drain().steps(), "read 1:0..30@12@20@24@28");
    assert_eq!(start_of(&mut rig, branch(18, 901, 30)), 12);
    assert_eq!(start_of(&mut rig, branch(18, 902, 30)), 16);
}

#[test]
fn an_answer_keeps_one_snapshot_at_its_last_full_page() {
    // With two states the snapshot is overwritten in place, and with more it is replaced.
    for states in [2, 8] {
        let mut rig = Rig::new(hybrid(states), snapshots_of_answers());
        rig.submit([counting(3).max_tokens(Tokens(11))]).drain();
        assert_eq!(rig.steps().matches('@').count(), 3);
        assert_eq!((rig.states().snapshots, rig.states().dropped), (1, 2));
        assert_eq!(start_of(&mut rig, counting(30)), 12);
    }
    let mut rig = Rig::plain(hybrid(8));
    rig.submit([counting(6).max_tokens(Tokens(11))]).drain();
    assert_eq!(start_of(&mut rig, counting(30)), 4, "with no opinion, only the prompt has one");
}

#[test]
fn a_rolling_snapshot_stays_once_another_request_has_started_from_it() {
    let mut rig = Rig::new(hybrid(8), snapshots_at(&[Some(Answer)]));
    rig.submit([counting(3).max_tokens(Tokens(20))]).ticks(2);
    assert_eq!(start_of(&mut rig, branch(4, 900, 6)), 4);
    assert_eq!(start_of(rig.drain(), branch(4, 901, 6)), 4);
    assert_eq!(rig.states().snapshots, 2);
}

#[test]
fn a_preempted_stream_goes_on_from_its_rolling_snapshot() {
    let policy = snapshots_at(&[Some(Answer)]).and(urgent_may(Displace::Evict));
    let mut rig = Rig::new(hybrid(3).pages(Pages(5)), policy);
    rig.submit([counting(3).max_tokens(Tokens(15))]).ticks(8).forget();
    rig.submit([branch(0, 900, 9).priority(1)]).drain();
    assert_eq!(rig.only(&["preempted", "read"]), "preempted 0, read 1:0..9, read 0:8..11");
    assert_eq!(rig.states().snapshots, 1, "the snapshot that it started from still rolls");
}

#[test]
fn followers_read_what_they_share_once() {
    let mut rig = Rig::plain(hybrid(6));
    rig.submit([(); 4].map(|()| counting(14))).drain();
    assert_eq!(rig.steps(), "read 0:0..14@4@12, read 1:12..14 2:12..14 3:12..14");

    // The followers wait through chunks that leave no snapshot, and one of them is in the queue.
    let mut rig = Rig::new(hybrid(8).slots(2), chunks(8).and(snapshots_at(&[Some(Branch)])));
    rig.submit([counting(22), branch(17, 900, 19), branch(13, 901, 14)]).drain();
    let leader = "read 0:0..8, read 0:8..16@12@16, read 0:16..22";
    assert_eq!(rig.steps(), format!("{leader}, read 1:16..19 2:12..14"));
}

#[test]
fn a_leader_reads_for_an_urgent_follower_only_if_it_will_leave_a_snapshot() {
    let steps = |states, landmarks| {
        let policy = chunks(8).and(urgent_first()).and(snapshots_at(landmarks));
        let mut rig = Rig::new(hybrid(states), policy);
        rig.submit([counting(24)]).ticks(1).forget().submit([branch(12, 900, 14).priority(1)]);
        rig.ticks(2).steps()
    };
    assert_eq!(steps(3, &[Some(Branch)]), "read 0:8..12@12, read 1:12..14");
    assert_eq!(steps(3, &[Some(Prompt)]), "read 1:0..8@4, read 1:8..14");
    assert_eq!(steps(2, &[Some(Branch)]), "read 1:0..8, read 1:8..14");
}

#[test]
fn a_snapshot_is_used_only_once_every_layer_has_written_it() {
    let by_layer = || split(|_, _, limit| Some(Cut::rows(limit).layers(1)));
    let follower = |shared| {
        let mut rig = Rig::new(hybrid(8), by_layer().and(urgent_first()));
        rig.submit([counting(17)]).ticks(1).submit([branch(shared, 900, shared + 1).priority(1)]);
        assert_eq!((rig.states().unfinished, rig.job(1).cached), (3, Tokens(0)));
        rig.forget().ticks(2).steps()
    };
    assert_eq!(follower(16), "read[1..2] 0:0..17@8@12@16, read[0..1] 1:16..17");
    // The first layer has passed this branch, so it is too late to leave a snapshot there.
    assert_eq!(follower(4), "read[0..1] 1:0..5@4, read[1..2] 1:0..5@4");
}

#[test]
fn a_step_that_fails_or_whose_request_has_ended_leaves_no_snapshot() {
    type Mishap = fn(&mut Scheduler);
    let mishaps: [Mishap; 2] =
        [|it| it.cancel(RequestId(0)), |it| it.fence(StepId(0), Err(Fault::step("planted")))];
    for befall in mishaps {
        let mut rig = Rig::plain(hybrid(8));
        assert_eq!(rig.submit([counting(9)]).decide().states().unfinished, 2);
        befall(&mut rig.scheduler);
        assert_eq!(rig.drain().states().free, 8);
    }
}

#[test]
fn snapshots_are_scoped_like_pages() {
    let scopes: [fn(Request) -> Request; 4] =
        [|it| it, |it| it.tenant("a"), |it| it.cache_salt("a"), |it| it.variant("a")];
    let mut rig = Rig::plain(hybrid(16));
    for expected in [0, 8] {
        assert_eq!(scopes.map(|scope| start_of(&mut rig, scope(counting(9)))), [expected; 4]);
    }
    let mut rig = Rig::plain(hybrid(16).shared_pages(false));
    assert_eq!(rig.submit([counting(9)]).drain().steps(), "read 0:0..9");
}

#[test]
fn continuations_of_one_context_start_where_their_scores_do() {
    let mut rig = Rig::plain(hybrid(16).scores_prompts(true));
    let scored = |own| branch(10, own, 40).score_prompt_from(Tokens(10), 0);
    assert_eq!([900, 901].map(|own| start_of(&mut rig, scored(own))), [0, 8]);
    assert_eq!(start_of(&mut rig, branch(10, 900, 40).score_prompt(0)), 0);
}

#[test]
fn no_snapshot_lies_inside_a_picture_that_must_be_read_whole() {
    let mut rig = Rig::plain(hybrid(16).picture_row(Bytes(8)).whole_pictures(true));
    let showing = |own| branch(22, own, 23).picture(picture(6, 15));
    assert_eq!(rig.submit([showing(900)]).drain().steps(), "read 0:0..23@4");
    assert_eq!(start_of(&mut rig, showing(901)), 4);
}

#[test]
fn the_least_recently_used_snapshot_is_evicted_first() {
    let mut rig = Rig::plain(hybrid(3));
    let starts = [900, 901, 900, 902, 900, 901].map(|own| start_of(&mut rig, branch(0, own, 5)));
    assert_eq!(starts, [0, 0, 4, 0, 4, 0]);
}

#[test]
fn a_snapshot_goes_when_its_page_is_evicted() {
    let mut rig = Rig::new(hybrid(8).pages(Pages(4)), snapshots_at(&[Some(Prompt)]));
    assert_eq!(rig.submit([counting(9)]).drain().states().snapshots, 2);
    assert_eq!(rig.submit([branch(0, 900, 9)]).decide().states().snapshots, 1);
    assert_eq!(start_of(rig.drain(), counting(9)), 4);
}

#[test]
fn pages_that_were_read_again_keep_the_snapshots_after_them_within_reach() {
    let mut rig = Rig::new(hybrid(8).pages(Pages(12)), snapshots_at(&[Some(Prompt)]));
    // The second prompt reads its own copy of the first's first page, and the third evicts all
    // that is older than the second, and the second's last page.
    for request in [counting(20), branch(4, 900, 21), branch(0, 901, 32)] {
        assert_eq!(start_of(&mut rig, request), 0);
    }
    assert_eq!(start_of(&mut rig, branch(4, 900, 21)), 16);
}

#[test]
fn a_prompts_snapshot_outlasts_those_of_requests_that_come_and_go_during_its_answer() {
    let mut rig = Rig::plain(hybrid(4));
    rig.submit([counting(5).max_tokens(Tokens(30))]).ticks(1);
    assert_eq!(
        [900, 901, 902].map(|own| rig.submit([branch(0, own, 5)]).ticks(2).states().taken),
        [2, 3, 4]
    );
    assert_eq!(start_of(rig.drain(), branch(4, 999, 9)), 4);
}

#[test]
fn a_running_prompts_second_snapshot_gives_way_to_anothers_first() {
    let mut rig = Rig::plain(hybrid(4));
    rig.submit([counting(9).max_tokens(Tokens(30))]).ticks(1);
    assert_eq!([(); 2].map(|()| start_of(&mut rig, branch(0, 900, 5))), [0, 4]);
    assert_eq!(start_of(rig.drain(), counting(9)), 4);
}

#[test]
fn a_prompt_that_gets_no_snapshot_keeps_the_one_that_it_started_from() {
    let mut rig = Rig::new(hybrid(2).page_size(Tokens(16)), snapshots_of_answers());
    let turns = [counting(28), branch(26, 900, 60).max_tokens(Tokens(20)), branch(26, 900, 90)];
    assert_eq!(turns.map(|turn| start_of(&mut rig, turn)), [0, 16, 16]);
}

/// A conversation whose template rewrites all that follows a question once the next one is asked.
/// Its ids are their positions, except at `questions`, where each such rewriting began.
fn conversation(questions: &[u32], length: u32) -> Request {
    let ids = (0..length).map(|at| if questions.contains(&at) { 999 } else { at });
    Request::new(Vec::from_iter(ids)).max_tokens(Tokens(20))
}

/// Runs a question of `length` ids and eight rounds of tools, checking that each round starts from
/// the answer before it. Calls `between` after each, and returns where the question started.
fn tool_loop(
    rig: &mut Rig,
    questions: &[u32],
    length: u32,
    mut between: impl FnMut(&mut Rig),
) -> u32 {
    let starts = Vec::from_iter((0..=8).map(|round| {
        let mut request = conversation(questions, length + 32 * round);
        request.reply_format = (round < 8).then(|| ReplyFormat::calling("search"));
        let start = start_of(rig, request);
        between(rig);
        start
    }));
    assert_eq!(
        starts[1..],
        Vec::from_iter((0..8).map(|round| (length + 19) / 16 * 16 + 32 * round))
    );
    starts[0]
}

#[test]
fn a_question_after_a_tool_loop_starts_from_the_question_before_it() {
    // With more states, the snapshots of other requests pass through the cache meanwhile.
    for (states, has_others) in [(4, false), (8, true)] {
        let device = hybrid(states).page_size(Tokens(16)).pages(Pages(256));
        let (mut rig, mut others) = (Rig::new(device, snapshots_of_answers()), 900..);
        let mut between = |rig: &mut Rig| {
            if has_others {
                start_of(rig, branch(0, others.next().unwrap(), 28));
            }
        };
        let turns: [(&[u32], u32); 3] = [(&[], 44), (&[42], 108), (&[42, 106], 172)];
        let starts = turns.map(|(asked, length)| tool_loop(&mut rig, asked, length, &mut between));
        assert_eq!(starts, [0, 32, 96], "with {states} states");
    }
}

#[test]
fn a_tool_loop_evicts_its_own_earlier_rounds_before_another_conversation() {
    let device = hybrid(6).page_size(Tokens(16)).pages(Pages(256));
    let mut rig = Rig::new(device, snapshots_of_answers());
    start_of(&mut rig, branch(0, 900, 28));
    tool_loop(&mut rig, &[], 44, |_| {});
    assert_eq!(start_of(&mut rig, branch(0, 900, 60)), 16);
}

#[test]
fn a_pin_keeps_its_snapshots_until_a_request_needs_their_states() {
    let pinned = || {
        let policy = retain(|_, job| (job.id.0 == 0).then_some(ms(10_000)));
        let mut rig = Rig::new(hybrid(3), policy);
        start_of(&mut rig, counting(5).max_tokens(Tokens(9)).conversation("talk"));
        // The answer's pages have no snapshot, so they are not pinned.
        assert_eq!((rig.states().retained, rig.view().retained().count()), (1, 1));
        rig
    };
    let mut rig = pinned();
    assert_eq!([900, 901, 902].map(|own| start_of(&mut rig, branch(0, own, 5))), [0; 3]);
    assert_eq!(start_of(&mut rig, branch(4, 999, 9).conversation("talk")), 4);
    assert_eq!(rig.states().retained, 0);

    let mut rig = pinned();
    rig.submit([900, 901, 902].map(|own| branch(0, own, 3))).decide();
    assert_eq!((rig.view().running().len(), rig.view().retained().count()), (3, 0));
}

#[test]
fn pins_keep_at_most_half_of_the_states() {
    let mut rig = Rig::new(hybrid(5), retain(|_, _| Some(ms(10_000))));
    let retained = [900, 901, 902].map(|own| {
        start_of(&mut rig, branch(0, own, 5));
        rig.states().retained
    });
    assert_eq!(retained, [1, 2, 2]);
}

#[test]
fn any_no_wins_and_one_request_gets_a_quarter_of_the_states_off_landmarks() {
    let steps = |policy| Rig::new(hybrid(8), policy).submit([counting(30)]).drain().steps();
    let everywhere = || snapshot(|_, _, _| Some(true));
    assert_eq!(steps(everywhere()), "read 0:0..30@4@8@20@24@28");
    let not_early = || snapshot(|_, _, it| (it.at < Tokens(24)).then_some(false));
    assert_eq!(steps(everywhere().and(not_early())), "read 0:0..30@24@28");
    assert_eq!(steps(not_early().and(everywhere())), "read 0:0..30@24@28");
}

#[test]
fn opinions_on_snapshots_are_explained_and_a_panic_ejects_the_policy() {
    let refuses = snapshot(|_, _, it| it.landmark.map(|_| false));
    let mut rig = Rig::with(hybrid(8), refuses, Settings::default().explain(true));
    let advice = "advised: snapshot #0 no snapshot after 4 tokens, for the prompt";
    assert_eq!(rig.submit([counting(5)]).drain().only(&["advised"]), advice);

    let mut rig = Rig::new(hybrid(8), snapshot(|_, _, _| panic!("planted")));
    let log = rig.submit([counting(5)]).drain().only(&["read", "ejected"]);
    assert_eq!(log, "read 0:0..5@4, ejected: snapshot panicked: planted");
}
