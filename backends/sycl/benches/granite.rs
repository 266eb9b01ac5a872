//! Times Granite 3.1 1B-A400M on the first SYCL device, with its experts one by one and in sorted
//! batches. Its argument is the model's folder.
//!
//! The prompt is the start of the longest case in `tests/cases/granite.json`.

use std::error::Error;
use std::time::Instant;

use laneway_device::Device;
use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_device::{Rows, Tokens};
use laneway_models::{Checkpoint, Model};
use laneway_sycl::Sycl;
use serde_json::Value;

const READ: usize = 512;
const DECODED: usize = 8;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = std::env::args().skip(1).find(|word| word != "--bench");
    let checkpoint = Checkpoint::open(folder.ok_or("name the folder that holds Granite")?)?;
    let cases: Value = serde_json::from_str(include_str!("../../../tests/cases/granite.json"))?;
    let ids: Vec<u32> = serde_json::from_value(cases["cases"][3]["prompt_ids"].clone())?;

    println!("| Experts | Slack | Read | Layers with no room | Padding | Decode |");
    for (matmul, slack) in [
        (ExpertMatmul::OneByOne, Slack(0)),
        (ExpertMatmul::Sorted, Slack(60)),
        (ExpertMatmul::Sorted, Slack(300)),
    ] {
        let mut device = Sycl::new(0)?;
        device.group_experts(matmul, slack)?;
        let model = Model::load(device, &checkpoint, |_| {})?;
        let mut probe = model.probe(Tokens::of(READ + DECODED), Rows::of(READ))?;
        probe.feed(&ids[..1])?;
        probe.reset();

        let (before, start) = (model.device().counts(), Instant::now());
        probe.feed(&ids[..READ])?;
        let (read, after) = (READ as f64 / start.elapsed().as_secs_f64(), model.device().counts());
        let start = Instant::now();
        ids[READ..][..DECODED].iter().try_for_each(|&id| probe.feed(&[id]).map(drop))?;
        let decode = DECODED as f64 / start.elapsed().as_secs_f64();

        assert_eq!(after.failed_batches, 0, "oneMKL refused a batch");
        let padding = after.padding_rows as f64 / (after.routed_rows - before.routed_rows) as f64;
        print!("| {matmul} | {}% | {read:.0} tokens/s | {} ", slack.0, after.no_room);
        println!("| {:.2}× | {decode:.1} tokens/s |", 1.0 + padding);
    }
    Ok(())
}
