//! Reserving the upload rings.

use super::rig::*;
use super::rules::*;
use crate::*;

const TEXT: Bytes = Bytes(64 << 10);
const RUN: Bytes = Bytes(409 * 10_240);

fn two_stages() -> Capabilities {
    device(256).picture_row(Bytes(10_240)).stages([Stage::new(1), Stage::new(1)])
}

fn reserving(size: Bytes) -> Rules {
    reserve(move |_, _| Some(size))
}

fn with_picture(rows: u32) -> Request {
    ask(9, 1).picture(picture(1, rows))
}

#[test]
fn with_no_opinion_the_first_stage_has_room_for_pictures() {
    let mut rig = Rig::plain(two_stages());
    assert_eq!(rig.decide().view().ring(), [RUN, TEXT]);
    assert_eq!(rig.submit([with_picture(8)]).drain().reservations.len(), 1);
}

#[test]
fn the_largest_answer_wins_whatever_its_condition() {
    let large = reserving(Bytes(256 << 20)).when(|_: &View, _: &Job| false);
    let mut rig = Rig::new(two_stages(), reserving(TEXT).or_else(large).and(reserving(RUN)));
    assert_eq!(rig.decide().view().ring(), [Bytes(256 << 20); 2]);
    assert_eq!(rig.only(&["corrected"]), "");
}

#[test]
fn too_little_and_absurdly_much_are_corrected() {
    let wrong = [
        (TEXT - Bytes(1), TEXT, "upload_fits_ring"),
        (Bytes((256 << 20) + 1), RUN, "memory_conserved"),
    ];
    for (asked, size, invariant) in wrong {
        let mut rig = Rig::new(two_stages(), reserving(asked));
        assert_eq!(rig.decide().view().ring(), [size, TEXT]);
        let log = rig.only(&["corrected"]);
        assert!(
            log.starts_with(&format!("corrected: reserve would have broken {invariant}")),
            "{log}"
        );
    }
}

#[test]
fn a_picture_grows_the_ring_which_is_a_fault_only_beside_streams() {
    let fault = "corrected: reserve would have broken upload_fits_ring: request 1 sends a picture's run of 71680 bytes to a slot of 65536 bytes, reserved";
    let cases = [
        (Share::Beside, 9, 7, fault),
        (Share::Beside, 9, 6, ""),
        (Share::Beside, 1, 7, "reserved"),
        (Share::Blocking, 9, 7, "reserved"),
    ];
    for (how, answer, rows, expected) in cases {
        let mut rig =
            Rig::new(two_stages().lanes(Lanes::Parallel), reserving(TEXT).and(sharing(how)));
        rig.submit([ask(1, answer)])
            .ticks(1)
            .decide()
            .forget()
            .submit([with_picture(rows)])
            .drain();
        assert_eq!(rig.only(&["corrected", "reserved"]), expected);
        assert_eq!(rig.view().ring(), [if expected.is_empty() { TEXT } else { RUN }, TEXT]);
    }
}

#[test]
fn a_run_that_fills_its_slot_exactly_fits() {
    let mut rig = Rig::new(two_stages(), reserving(Bytes(71_680)));
    assert_eq!(rig.submit([with_picture(7)]).drain().reservations.len(), 1);
}

#[test]
fn a_new_policy_grows_the_ring_between_steps_and_never_shrinks_it() {
    let mut rig = Rig::new(two_stages(), reserving(TEXT));
    rig.submit([ask(1, 2)]).decide().forget().scheduler.set_policy(Rules::default());
    assert_eq!(rig.drain().only(&["reserved", "decode"]), "reserved, decode 0");
    rig.scheduler.set_policy(reserving(TEXT));
    assert_eq!(rig.decide().reservations, [[TEXT, TEXT], [RUN, TEXT]]);
}

#[test]
fn a_policy_that_comes_during_a_reservation_is_asked_after_it() {
    let mut rig = Rig::new(two_stages(), reserving(TEXT));
    rig.scheduler.decide();
    assert!(matches!(rig.scheduler.order(), Some(Order::Reserve(_))));
    rig.scheduler.set_policy(Rules::default());
    assert!(rig.submit([ask(1, 1)]).decide().flights.is_empty());
    rig.scheduler.reserved(Ok(()));
    assert_eq!(rig.drain().reservations, [[RUN, TEXT]]);
}

#[test]
fn a_failed_allocation_fails_only_those_that_needed_it() {
    let (fault, finished) = (Fault::step("no memory"), Ending::Finished(Finish::Length));
    let failed = Ending::Failed(Failure::Backend(fault.clone()));
    let mut rig = Rig::new(two_stages(), reserving(TEXT).and(chunks(9)));
    rig.reservation_results.extend([Err(fault.clone()), Ok(()), Err(fault.clone()), Err(fault)]);
    assert_eq!(rig.submit([ask(1, 1)]).drain().reservations.len(), 1);
    rig.submit([ask(1, 3), with_picture(8)]).drain().scheduler.set_policy(sharing(Share::Beside));
    rig.submit([ask(1, 3)]).ticks(1).submit([with_picture(8)]).drain();
    assert_eq!(rig.only(&["corrected"]), "");
    let endings: Vec<_> = rig.endings.values().collect();
    assert_eq!(endings, [&failed, &finished, &failed, &finished, &finished]);
}

#[test]
fn a_device_lost_while_the_ring_grows_fails_everyone() {
    let mut rig = Rig::new(two_stages(), reserving(TEXT));
    rig.reservation_results.extend([Ok(()), Err(Fault::lost("gone"))]);
    rig.submit([ask(1, 3), with_picture(8)]).drain();
    assert!(rig.endings.values().all(|ending| matches!(ending, Ending::Failed(_))));
}

#[test]
fn each_stage_has_room_for_the_rows_that_its_layers_look_up_on_either_lane() {
    let row = Bytes(1 << 20);
    for (slots, max_rows, run) in [(1, 2, 2), (3, 2, 3), (6, 8, 4)] {
        let device = two_stages().lookups([Lookup::new(1, row)]).coordinates(true);
        let device = device.slots(slots).max_rows(Rows(max_rows));
        let mut rig = Rig::new(device.clone(), reserving(TEXT));
        rig.submit([(); 6].map(|()| ask(5, 20)));
        assert_eq!(rig.decide().view().ring(), [TEXT, Bytes(run * row.0)]);
        let mut largest = [Bytes::ZERO; 2];
        while rig.tick() {
            for (_, step) in &rig.decide().flights {
                for (stage, largest) in largest.iter_mut().enumerate() {
                    let uploads = plan::uploads::of(step, &device, stage);
                    *largest = uploads.iter().map(|it| it.size(&device)).fold(*largest, Bytes::max);
                }
            }
        }
        assert!(largest[0] <= TEXT && largest[1] == Bytes(run * row.0), "{largest:?}");
        assert_eq!(rig.reservations.len(), 1);
    }
}
