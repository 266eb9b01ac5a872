//! The real Granite model gives the same tokens and log-probabilities under each setting of the
//! expert cache.

use laneway_core::Rows;
use laneway_device::groups::ExpertMatmul::{Auto, OneByOne, Sorted};
use laneway_models::Checkpoint;

use crate::matrix::Case;
use crate::matrix::Reading::{ByLayers, Routed, StreamAll};
use crate::rig;

#[test]
#[ignore = "needs Granite's weights"]
fn no_setting_changes_a_bit_of_granites_answer() {
    let cases: serde_json::Value =
        serde_json::from_str(include_str!("../../../cases/granite.json")).unwrap();
    let checkpoint =
        Checkpoint::open(laneway::locate(cases["model"].as_str().unwrap(), drop).unwrap()).unwrap();
    let ids = |field| serde_json::from_value::<Vec<u32>>(cases["cases"][0][field].clone()).unwrap();
    let (prompt, reference) = (ids("prompt_ids"), ids("greedy_ids"));
    // The prompt takes two steps, so that reading by layers uploads less than reading in chunks.
    let (rows, requests) = (Rows::of(prompt.len().div_ceil(2)), [rig::request(prompt, 4)]);

    let wanted = Case::RESIDENT.run(&checkpoint, rows, &requests);
    assert!(wanted[0].iter().map(|token| token.0).eq(reference.into_iter().take(4)));
    let [quarter, eighth] = [4, 8].map(|parts| Some(rig::share(&checkpoint, parts)));
    let least = Some(rig::least(&checkpoint));
    for (memory, reading, matmul, stages) in [
        (None, Routed, Sorted, 1),
        (None, Routed, OneByOne, 1),
        (quarter, Routed, Sorted, 1),
        (quarter, StreamAll, Sorted, 1),
        (quarter, ByLayers, OneByOne, 1),
        (least, Routed, Auto, 1),
        (least, StreamAll, OneByOne, 1),
        (None, Routed, Auto, 3),
        (eighth, ByLayers, Auto, 2),
    ] {
        let case = Case { memory, reading, matmul, stages };
        assert!(case.run(&checkpoint, rows, &requests) == wanted, "{case:?}");
        println!("the same with {case:?}");
    }
}
