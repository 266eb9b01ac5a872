//! Tests of the types for units, the cost model, and the text of messages.

use std::sync::Arc;
use std::time::Duration;

use super::rig::*;
use crate::cost::Calibrated;
use crate::*;

fn rows(rows: u32) -> Work {
    Work::through(1).with(Tokens(0)..Tokens(rows), false)
}

#[test]
fn quantities_and_times_saturate() {
    assert_eq!((Tokens::MAX + Tokens(1), Tokens(1) - Tokens(2)), (Tokens::MAX, Tokens::ZERO));
    assert_eq!((Tokens::of(usize::MAX), at(1) + Duration::MAX), (Tokens::MAX, Time::NEVER));
    assert_eq!((at(1) - at(2), at(3).since_start()), (Duration::ZERO, ms(3)));
}

#[test]
fn work_counts_the_pairs_that_attention_visits() {
    let work = Work::through(2).with(Tokens(10)..Tokens(14), true).with(Tokens(5)..Tokens(6), true);
    assert_eq!((work.rows, work.attended, work.context, work.samples), (Rows(5), 56, 20, 2));
    let costs = LinearCosts {
        step: 3.0,
        layer: 5.0,
        row: 7.0,
        attended: 11.0,
        context: 13.0,
        sample: 17.0,
    };
    assert_eq!(costs.predict(&work), Duration::from_secs(3 + 2 * (5 + 35 + 616 + 260) + 34));
    assert_eq!(LinearCosts { step: f64::INFINITY, ..costs }.predict(&work), Duration::MAX);
}

#[test]
fn a_prediction_is_scaled_by_the_nearest_height_that_its_lane_has_run() {
    let mut costs = Calibrated::new(Arc::new(Costs));
    costs.learn(Lane::Read, &rows(4), ms(8));
    costs.learn(Lane::Read, &rows(1000), ms(3000));
    costs.learn(Lane::Read, &rows(1000), ms(0));
    let predicted = [1, 20, 250, 5000].map(|height| costs.predict(Lane::Read, &rows(height)));
    assert_eq!(predicted, [2, 40, 750, 15_000].map(ms));
    assert_eq!(costs.predict(Lane::Decode, &rows(4)), ms(4));

    costs.learn(Lane::Read, &rows(4), ms(128));
    assert_eq!(costs.predict(Lane::Read, &rows(4)), ms(16));
}

#[test]
fn a_request_keeps_what_it_is_given() {
    let request = Request::new([1]).label("plan", "gold").tenant("acme");
    assert_eq!((&*request.labels["plan"], request.tenant.as_deref()), ("gold", Some("acme")));
    let mut rig = Rig::plain(device(64).picture_row(Bytes(1)));
    rig.submit([request, ask(2, 1).picture(picture(0, 1))]);
    assert_eq!([0, 1].map(|id| rig.job(id).has_pictures()), [false, true]);
    assert_eq!(
        [3, 4, 5, 6].map(|at| picture(3, 3).is_cut_at(Tokens(at))),
        [false, true, true, false]
    );
}

#[test]
fn failures_name_their_cause() {
    assert_eq!(Failure::TimedOut(ms(5)).to_string(), "it did not end within its timeout of 5ms");
    assert_eq!(Failure::Backend(Fault::lost("fire")).to_string(), "the back end is lost: fire");
}
