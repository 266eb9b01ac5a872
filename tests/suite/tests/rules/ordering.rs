//! Which request is served first, and which loses its slot or pages.

use laneway_testkit::{Call, Cue, Run};

use crate::{device, first_token, ms, order, run, tight};

/// The order in which `calls` are served, when they all queue behind another for one slot.
fn queued(policy: &str, calls: &[Call]) -> Vec<usize> {
    let behind = calls.iter().map(|call| call.clone().at(ms(1)));
    let calls: Vec<_> = [Call::sized(64, 1).sharing(0, 64)].into_iter().chain(behind).collect();
    order(&run(device(1).shared_pages(true), policy, &calls))[1..].iter().map(|it| it - 1).collect()
}

fn urgent(call: Call) -> Call {
    call.with(|request| request.priority(1))
}

#[test]
fn priority_orders_the_queue() {
    let calls = [0, 2, -1, 2].map(|it| Call::sized(8, 1).with(|request| request.priority(it)));
    assert_eq!(queued("priority", &calls), [1, 3, 0, 2]);
}

#[test]
fn priority_takes_as_much_as_it_is_allowed_and_nothing_from_an_equal() {
    let losses = |device, displace: &str, late: Call| {
        let calls = [Call::sized(100, 20), late.on(0, Cue::Tokens(3))];
        let run = run(device, &format!("priority(displace: {displace})"), &calls);
        (run.assert_finished().records[0].parkings, run.records[0].preemptions)
    };
    let late = || Call::sized(100, 1);
    assert_eq!(losses(device(1), "evict", urgent(late())), (1, 0));
    assert_eq!(losses(device(1), "park", urgent(late())), (1, 0));
    assert_eq!(losses(device(1), "no", urgent(late())), (0, 0));
    assert_eq!(losses(device(1), "evict", late()), (0, 0));
    assert_eq!(losses(tight(2, 160), "evict", urgent(late())), (0, 1));
    assert_eq!(losses(tight(2, 160), "park", urgent(late())), (0, 0));
}

#[test]
fn shortest_first_and_order_by_sort_by_their_keys() {
    let calls = [(300, 1), (100, 3), (200, 2)].map(|(prompt, answer)| Call::sized(prompt, answer));
    assert_eq!(queued("shortest_first", &calls), [1, 2, 0]);
    assert_eq!(queued("order_by(max_tokens)", &calls), [0, 2, 1]);
    assert_eq!(queued("order_by(-max_tokens)", &calls), [1, 2, 0]);
    assert_eq!(queued("evict_by(-max_tokens)", &calls), [0, 1, 2]);
    assert_eq!(queued("order_by(0 / (max_tokens - 1))", &calls), [1, 2, 0]);
}

/// Runs the call `one` against a supply of short calls like `many`, which keep the only slot busy.
fn swamped(policy: &str, one: Call, many: Call) -> Run {
    let many = many.repeats(300);
    let calls = [many.clone(), many.clone(), many, one.at(ms(1))];
    run(device(1).shared_pages(true), policy, &calls)
}

#[test]
fn ageing_bounds_the_wait_of_a_long_prompt() {
    let wait = |policy| first_token(&swamped(policy, Call::sized(1000, 1), Call::sized(10, 1)), 3);
    assert!(wait("shortest_first(ageing: 0)") > ms(9000));
    assert!((ms(1000)..ms(1400)).contains(&wait("shortest_first(ageing: 0.1)")));
}

/// In a run from `swamped`, how many later arrivals were admitted before the call `one`.
fn passes(run: &Run) -> usize {
    let one = &run.records[3];
    run.records
        .iter()
        .filter(|it| it.id > one.id && it.admitted.is_some_and(|at| Some(at) < one.admitted))
        .count()
}

#[test]
fn overdue_first_bounds_any_order() {
    let run = swamped("overdue_first(7)\npriority", Call::sized(10, 1), urgent(Call::sized(10, 1)));
    assert_eq!(passes(&run), 7);
    assert_eq!(run.records[3].parkings, 0);
}

#[test]
fn an_overdue_read_is_not_buried_under_the_one_that_it_gave_way_to() {
    let shorts = (1..40).map(|it| Call::sized(10, 1).at(ms(100 * it)));
    let longs = [Call::sized(40_000, 1), Call::sized(20_000, 1).at(ms(1))];
    let calls: Vec<_> = longs.into_iter().chain(shorts).collect();
    let policy = "chunk_limit(500)\noverdue_first(4)\nshortest_first\nexpect passed_over <= 5";
    assert!(run(device(64), policy, &calls).assert_finished().records[1].gave_way > 0);
}

#[test]
fn cached_first_prefers_long_prefixes_within_its_bound() {
    let calls = [0, 32, 64].map(|shared| Call::sized(100, 1).sharing(0, shared));
    assert_eq!(queued("cached_first", &calls), [2, 1, 0]);
    let run = swamped("cached_first(at_most: 5)", calls[0].clone(), calls[2].clone());
    assert_eq!(passes(&run), 5);
}

#[test]
fn earliest_deadline_reads_targets_and_timeouts() {
    let calls = [
        Call::sized(8, 1),
        Call::sized(8, 1).with(|request| request.first_token_target(ms(900))),
        Call::sized(8, 1).with(|request| request.first_token_target(ms(999)).timeout(ms(500))),
        Call::sized(8, 1).with(|request| request.first_token_target(ms(100))),
    ];
    assert_eq!(queued("earliest_deadline", &calls), [3, 2, 1, 0]);
}

#[test]
fn evict_by_chooses_the_victim() {
    let victim = |policy| {
        let run = run(tight(2, 160), policy, &[Call::sized(16, 60), Call::sized(64, 60)]);
        run.assert_finished().records.iter().position(|record| record.preemptions > 0)
    };
    assert_eq!(victim(""), Some(1));
    assert_eq!(victim("evict_by(read_tokens)"), Some(0));
    assert_eq!(victim("order_by(read_tokens)"), Some(1));
}

fn of(tenant: &str, prompt: u32, answer: u32, count: usize) -> Vec<Call> {
    vec![Call::sized(prompt, answer).with(|request| request.tenant(tenant)); count]
}

#[test]
fn fair_share_divides_weighted_tokens() {
    // Counts the first tenant's requests among the first twelve served. All of its requests arrived
    // first.
    let firsts = |policy, second: Vec<Call>| {
        let order = queued(policy, &[of("a", 100, 1, 20), second].concat());
        order[..12].iter().filter(|&&call| call < 20).count()
    };
    assert_eq!(firsts("", of("b", 100, 1, 20)), 12);
    assert_eq!(firsts("fair_share", of("b", 100, 1, 20)), 6);
    assert_eq!(firsts("fair_share", of("b", 304, 1, 20)), 9);
    assert_eq!(firsts("fair_share(answer_cost: 10)", of("b", 100, 23, 20)), 9);
    assert_eq!(firsts("fair_share(weight: if(tenant == \"a\", 2, 1))", of("b", 100, 1, 20)), 8);
}

#[test]
fn a_tenant_saves_up_nothing_while_it_is_away() {
    let late = of("b", 100, 1, 10).into_iter().map(|call| call.after(19, ms(1)));
    let calls: Vec<_> = of("a", 100, 1, 40).into_iter().chain(late).collect();
    let order = order(&run(device(1), "fair_share", &calls));
    let next = order.iter().skip_while(|&&call| call < 40).take(10);
    assert_eq!(next.filter(|&&call| call < 40).count(), 5);
}

#[test]
fn a_backlog_that_is_passed_over_for_long_shuts_nobody_out() {
    let flood = (0..600).map(|_| Call::sized(1, 1).with(|request| request.tenant("flood")));
    let quiet = Call::sized(1, 1).with(|request| request.tenant("quiet").priority(1));
    let quiet = (0..700).map(|index| quiet.clone().at(ms(index * 21 / 2)));
    let calls: Vec<_> = flood.chain(quiet).collect();
    let run = run(device(1), "default", &calls);
    let waits = run.records[600..].iter().filter_map(|record| record.first_token_time());
    assert!(waits.max().unwrap() < ms(100));
}
