//! `laneway devices`: lists the back ends that are built in and the devices that were found, and
//! tests their arithmetic.

use anyhow::{Result, bail, ensure};
use laneway::device::{CheckOutcome as Outcome, DeviceCheck as Check, DeviceKind};
use laneway::{DeviceChoice, FoundDevice};
use serde_json::{Value, json};

use crate::{bars, output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  laneway devices
  laneway devices --test --device hip")]
pub struct Args {
    /// Test each device that is found, by comparing every operation with a float64 reference
    #[arg(long)]
    test: bool,
    /// Test only this device: cpu, cuda, hip or sycl, optionally with an index (cuda:1)
    #[arg(long, requires = "test")]
    device: Option<DeviceChoice>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// The checks that ran on one device.
struct Tested {
    choice: DeviceChoice,
    checks: Vec<Check>,
}

pub fn run(args: Args) -> Result<()> {
    let kinds = laneway::devices();
    let to_test = if args.test { chosen(&kinds, args.device)? } else { Vec::new() };
    let tested = to_test.into_iter().map(test).collect::<Result<Vec<_>>>()?;
    let report = match args.json {
        true => format!("{:#}\n", to_json(&kinds, &tested)),
        false => to_text(&kinds, &tested),
    };
    output::conclude(report, verdict(&tested))
}

fn verdict(tested: &[Tested]) -> Result<()> {
    let has_failed = |check: &Check| matches!(check.outcome, Outcome::Failed(_));
    let failed = tested.iter().filter(|device| device.checks.iter().any(has_failed));
    let failed: Vec<_> = failed.map(|device| device.choice.to_string()).collect();
    ensure!(failed.is_empty(), "checks failed on {}", failed.join(" and "));
    Ok(())
}

/// The devices to test: all that were found, or only `wanted`, which must be among them.
fn chosen(kinds: &[DeviceKind], wanted: Option<DeviceChoice>) -> Result<Vec<&FoundDevice>> {
    let mut found = kinds.iter().flat_map(|kind| &kind.found);
    let Some(wanted) = wanted.filter(|&wanted| wanted != DeviceChoice::Auto) else {
        return Ok(found.collect());
    };
    if let Some(device) = found.find(|device| device.choice == wanted) {
        return Ok(vec![device]);
    }
    let kind = kinds.iter().filter(|kind| wanted.to_string().starts_with(kind.name));
    match kind.flat_map(|kind| &kind.faults).next() {
        Some(fault) => bail!("there is no {wanted} to test: {fault}"),
        None => bail!(
            "there is no {wanted} to test; `{} devices` lists those that there are",
            crate::program::name()
        ),
    }
}

fn test(device: &FoundDevice) -> Result<Tested> {
    let _bar = bars::spinner(format!("Testing {}", device.choice));
    Ok(Tested { choice: device.choice, checks: device.test()? })
}

fn checks_of<'a>(device: &FoundDevice, tested: &'a [Tested]) -> Option<&'a [Check]> {
    tested.iter().find(|it| it.choice == device.choice).map(|it| &it.checks[..])
}

fn to_text(kinds: &[DeviceKind], tested: &[Tested]) -> String {
    let mut lines = Vec::new();
    for kind in kinds {
        for device in &kind.found {
            let free = device.free_memory.map(|free| format!(", {free} free")).unwrap_or_default();
            lines.push(format!("{:8}{}{free}", device.choice.to_string(), device.name));
            let checks = checks_of(device, tested).unwrap_or_default();
            let width = checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
            lines.extend(
                checks.iter().map(|it| format!("{:8}{:width$}  {}", "", it.name, it.outcome)),
            );
        }
        lines.extend(kind.faults.iter().map(|fault| format!("{:8}{fault}", kind.name)));
    }
    lines.join("\n") + "\n"
}

fn to_json(kinds: &[DeviceKind], tested: &[Tested]) -> Value {
    let check = |check: &Check| {
        let (outcome, cause) = match &check.outcome {
            Outcome::Passed => ("passed", None),
            Outcome::Failed(cause) => ("failed", Some(cause)),
            Outcome::Skipped(cause) => ("skipped", Some(cause)),
        };
        json!({"name": check.name, "outcome": outcome, "cause": cause})
    };
    let device = |device: &FoundDevice| {
        json!({
            "device": device.choice.to_string(),
            "name": device.name,
            "free_memory": device.free_memory.map(|free| free.0),
            "checks": checks_of(device, tested).map(|all| Value::from_iter(all.iter().map(check))),
        })
    };
    let kind = |kind: &DeviceKind| {
        json!({
            "kind": kind.name,
            "built_in": kind.built_in,
            "found": Value::from_iter(kind.found.iter().map(device)),
            "faults": Value::from_iter(kind.faults.iter().map(ToString::to_string)),
        })
    };
    json!({"version": env!("CARGO_PKG_VERSION"), "kinds": Value::from_iter(kinds.iter().map(kind))})
}
