//! Pages that are shared, cached and retained.

use super::rig::*;
use super::rules::*;
use crate::*;

fn sharing_device(pool: u32) -> Capabilities {
    device(pool).shared_pages(true).picture_row(Bytes(8))
}

fn of(id: TokenId, prompt: usize) -> Request {
    Request::new(vec![id; prompt]).max_tokens(Tokens(1))
}

/// How much of `second` is cached after `first` has run.
fn cached(capabilities: Capabilities, first: Request, second: Request) -> u32 {
    let mut rig = Rig::plain(capabilities);
    let estimate = rig.submit([first]).drain().submit([second]).job(1).cached;
    assert_eq!((rig.view().cached(rig.job(1)), rig.decide().job(1).cached), (estimate, estimate));
    assert_eq!(rig.flights[0].1.pieces[0].positions.start, estimate);
    assert_eq!(rig.job(1).uncached(), rig.job(1).prompt - estimate);
    rig.drain();
    estimate.0
}

#[test]
fn whole_pages_are_reused_but_never_the_last_row() {
    assert_eq!(cached(sharing_device(64), ask(10, 1), ask(20, 1)), 8);
    assert_eq!(cached(sharing_device(64), ask(12, 1), ask(12, 1)), 8);
    assert_eq!(cached(sharing_device(64), ask(12, 1), ask(13, 1)), 12);
    assert_eq!(cached(device(64), ask(12, 1), ask(13, 1)), 0);
}

#[test]
fn an_answer_is_part_of_the_next_turns_prefix() {
    let next_turn = Request::new([1, 1, 2, 3, 4, 5, 6, 7, 8, 9]).max_tokens(Tokens(1));
    assert_eq!(cached(sharing_device(64), ask(2, 7), next_turn), 8);
}

#[test]
fn a_page_is_found_only_after_the_same_pages() {
    let swapped = Request::new([2, 2, 2, 2, 1, 1, 1, 1, 1]).max_tokens(Tokens(1));
    assert_eq!(cached(sharing_device(64), ask(12, 1), swapped), 0);
}

#[test]
fn variants_salts_and_pictures_keep_pages_apart() {
    let device = || sharing_device(64);
    assert_eq!(cached(device(), ask(9, 1), ask(9, 1).variant("a")), 0);
    assert_eq!(cached(device(), ask(9, 1).cache_salt("a"), ask(9, 1).variant("a")), 0);
    assert_eq!(cached(device(), ask(9, 1).cache_salt("a"), ask(9, 1).cache_salt("a")), 8);
    let showing =
        |at, rows, hash| ask(17, 1).picture(Picture::new(Tokens(at), Rows(rows), [hash; 32]));
    assert_eq!(cached(device(), showing(8, 4, 1), showing(8, 4, 1)), 16);
    assert_eq!(cached(device(), showing(8, 4, 1), showing(8, 4, 2)), 8);
    assert_eq!(cached(device(), showing(7, 4, 1), showing(7, 4, 2)), 4);
    assert_eq!(cached(device(), showing(8, 3, 1), showing(9, 3, 1)), 8);
}

#[test]
fn tenants_share_no_pages_and_no_salt_stands_in_for_a_tenant() {
    let named = |tenant: Option<&str>, salt: Option<&str>| {
        let mut request = ask(9, 1);
        (request.tenant, request.cache_salt) = (tenant.map(Into::into), salt.map(Into::into));
        request
    };
    let names = [None, Some(""), Some("a"), Some("b"), Some("ab")];
    let owners: Vec<_> =
        names.iter().flat_map(|&tenant| names.map(|salt| (tenant, salt))).collect();
    for first in &owners {
        for second in &owners {
            let requests = [first, second].map(|&(tenant, salt)| named(tenant, salt));
            let scopes = requests.each_ref().map(|it| Settings::default().cache_scope(it));
            assert_eq!(scopes[0] == scopes[1], first == second, "{scopes:?}");
            let [one, other] = requests;
            let expected = if first == second { 8 } else { 0 };
            assert_eq!(cached(sharing_device(64), one, other), expected, "{first:?} {second:?}");
        }
    }
}

#[test]
fn tenants_share_pages_where_the_operator_allows_it_and_salts_still_part_them() {
    let settings = Settings::default().share_cache(true);
    let mut rig = Rig::with(sharing_device(64), Rules::default(), settings);
    let later = [ask(9, 1).tenant("b"), ask(9, 1), ask(9, 1).tenant("a").cache_salt("s")];
    assert_eq!(settings.cache_scope(&later[0]), settings.cache_scope(&later[1]));
    rig.submit([ask(9, 1).tenant("a")]).drain().submit(later);
    assert_eq!([1, 2, 3].map(|id| rig.job(id).cached.0), [8, 8, 0]);
}

#[test]
fn a_read_does_not_start_inside_a_picture_that_must_be_whole() {
    let request = || ask(11, 1).picture(picture(6, 4));
    assert_eq!(cached(sharing_device(64), request(), request()), 8);
    assert_eq!(cached(sharing_device(64).whole_pictures(true), request(), request()), 4);
}

#[test]
fn a_prompt_admitted_beside_its_twin_uses_what_the_twin_has_read() {
    let mut rig = Rig::new(sharing_device(64), chunks(8));
    rig.submit([ask(18, 1), ask(19, 1)]).ticks(2);
    assert_eq!((rig.view().memory().held, rig.job(1).remaining()), (Pages(6), Tokens(3)));
    let log = rig.drain().only(&["read", "started"]);
    let expected =
        "started 0 at 0, read 0:0..8, read 0:8..16, started 1 at 16, read 0:16..18 1:16..19";
    assert_eq!(log, expected);
}

#[test]
fn shared_pages_take_no_room_and_twins_leave_one_copy() {
    let mut rig = Rig::plain(sharing_device(16));
    rig.submit([ask(9, 3)]).ticks(1).submit([ask(9, 1)]).decide();
    assert_eq!(rig.job(1).pages()[..2], rig.job(0).pages()[..2]);

    let mut rig = Rig::plain(sharing_device(64));
    let memory = rig.submit([ask(9, 1), ask(9, 1)]).drain().view().memory();
    assert_eq!((memory.free, memory.cached), (Pages(14), Pages(2)));
}

#[test]
fn the_least_recently_used_prefix_goes_first_from_its_end() {
    let mut rig = Rig::plain(sharing_device(24));
    rig.submit([of(1, 8)]).drain().submit([of(2, 8)]).drain().submit([of(1, 9)]).drain();
    rig.submit([of(3, 12)]).drain().submit([of(1, 9), of(2, 9), of(3, 13)]);
    assert_eq!([4, 5, 6].map(|id| rig.job(id).cached.0), [8, 4, 12]);
}

#[test]
fn a_preempted_request_goes_on_from_what_the_cache_kept() {
    let mut rig = Rig::plain(sharing_device(16));
    let second = Request::new([2; 8]).max_tokens(Tokens(2));
    rig.submit([ask(8, 2), second]).ticks(1).forget().drain();
    assert_eq!(rig.steps(), "decode 0, read 1:4..9");
}

fn retaining(pool: u32) -> Rig {
    let long = retain(|_, job| job.request.conversation.as_ref().map(|_| ms(100 + job.id.0)));
    Rig::new(sharing_device(pool), long.and(retain(|_, _| Some(ms(0)))))
}

#[test]
fn retained_pages_outlast_the_cache_until_they_expire() {
    let mut rig = retaining(16);
    rig.submit([of(1, 8).conversation("a")]).ticks(1);
    rig.submit([of(2, 8)]).ticks(1).submit([of(3, 8)]).ticks(1).decide();
    assert_eq!((rig.view().retained().count(), rig.wake), (2, Some(at(108))));
    assert_eq!(rig.drain().view().now(), at(108));
    assert_eq!(rig.submit([of(1, 9)]).job(3).cached, Tokens(8));
}

#[test]
fn the_next_turn_takes_the_pins_place() {
    let mut rig = retaining(64);
    rig.submit([of(1, 8).conversation("a"), of(2, 4).conversation("b")]).ticks(1);
    rig.submit([of(1, 30).conversation("a")]).decide();
    assert_eq!((rig.view().retained().count(), rig.job(2).cached), (1, Tokens(8)));
    assert_eq!(rig.ticks(1).view().retained().count(), 8);
}

#[test]
fn nobody_else_ends_a_pin_by_naming_its_conversation() {
    let turn = || Request::new([2]).max_tokens(Tokens(1)).conversation("talk");
    let others = [turn(), turn().tenant("b"), turn().tenant("a").cache_salt("s")];
    let mut rig = retaining(64);
    rig.submit([of(1, 8).conversation("talk").tenant("a")]).ticks(1);
    assert_eq!(rig.submit(others).ticks(1).view().retained().count(), 2);
    assert_eq!(rig.submit([turn().tenant("a")]).decide().view().retained().count(), 0);
}

#[test]
fn pins_take_at_most_half_of_the_pool_and_only_for_finished_requests() {
    let mut rig = retaining(24);
    assert_eq!(rig.submit([of(1, 20).conversation("a")]).ticks(1).view().retained().count(), 3);
    assert_eq!(rig.submit([of(2, 4).conversation("b")]).ticks(1).view().retained().count(), 1);
    assert_eq!(rig.submit([of(3, 8).conversation("c")]).ticks(1).view().retained().count(), 3);
    rig.submit([ask(4, 2).conversation("d")]).ticks(1).scheduler.cancel(RequestId(3));
    assert_eq!(rig.view().retained().count(), 3);
    rig.drain();
}

#[test]
fn pins_yield_to_a_growing_stream_and_to_a_prompt_on_an_idle_device() {
    for request in [Request::new([2; 8]).max_tokens(Tokens(3)), of(2, 12)] {
        let mut rig = retaining(16);
        rig.submit([of(1, 8).conversation("a")]).ticks(1).submit([request]).drain();
        assert!(rig.view().now() < at(100));
        assert_eq!(rig.only(&["preempted"]), "");
    }
}

#[test]
fn a_prompt_waits_for_a_pin_while_others_run() {
    let mut rig = retaining(256);
    rig.submit([of(1, 100).conversation("a")]).ticks(1);
    rig.submit([Request::new([2]).max_tokens(Tokens(104))]).ticks(1).submit([of(3, 152)]);
    assert_eq!(rig.ticks(98).decide().job(2).phase, Phase::Waiting);
    assert_eq!(rig.ticks(1).decide().job(2).phase, Phase::Reading);
}
