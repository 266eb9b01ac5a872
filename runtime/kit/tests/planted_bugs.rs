//! Bugs planted in the back end, which `check` must find by itself.

use laneway_core::plan::uploads::{self, PICTURE_RUN};
use laneway_core::{Bytes, Capabilities, Cut, Job, Policy, Rows, Share, Tokens, View};
use laneway_sim::{Bug, run_is_full};
use laneway_testkit::{Breach, Check, CheckError};

struct Beside;

impl Policy for Beside {
    fn share(&self, _: &View, _: &Job) -> Option<Share> {
        Some(Share::Beside)
    }

    fn split(&self, _: &View, read: &Job, _: Rows) -> Option<Cut> {
        (read.prompt.0 % 2 == 1).then(Cut::by_layers)
    }
}

#[test]
fn each_is_found_named_and_shrunk() {
    for &bug in Bug::ALL {
        let Err(CheckError::Broken(found)) =
            Check::new(|| Beside).adapt(|case| case.bug = Some(bug)).run()
        else {
            panic!("{bug:?} was not found");
        };
        assert_eq!(found.violation.breach, Breach::Broken(bug.breaks()), "{bug:?} {found}");
        assert!(found.case.calls.len() <= 2, "{bug:?} {found}");
    }
}

#[test]
fn a_run_is_full_and_fits_its_slot_at_every_row_width() {
    let mut device = Capabilities::new(1000, Tokens::MAX).max_rows(Rows(8192));
    for row in (1..=2 * PICTURE_RUN.0).map(Bytes) {
        let rows = uploads::run_rows(row);
        assert!(run_is_full(row, rows, false), "{rows} of {row}");
        assert!(!run_is_full(row, Rows(rows.0 + 1), false), "one more than {rows} of {row}");
        assert!(!run_is_full(row, Rows(rows.0 - 1), false), "one less than {rows} of {row}");
        device.picture_row = Some(row);
        let slot = uploads::largest(&device, 0, true);
        assert!(u64::from(rows.0.min(8192)) * row.0 <= slot.0, "{rows} of {row} in {slot}");
    }
}
