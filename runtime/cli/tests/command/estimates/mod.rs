//! `laneway profile`.

mod accuracy;
mod models;

use std::fs;
use std::process::Command;

use laneway::Tokens;
use laneway_suite::cases::CASES;
use laneway_suite::tiny;
use laneway_testkit::sim::Profile;
use serde_json::Value;

use crate::tiny::{Laneway, Tiny};

const H100: &str = "--device-rates flops=990T,bandwidth=3.35TB/s,memory=80GB,link=64GB/s";
const SMALL: &str = "--device-rates flops=165T,bandwidth=1008GB/s,memory=24GB";

/// The bytes that a position of Qwen3-30B-A3B takes in the KV pool, and that one of its experts takes.
const POSITION: u64 = 96 << 10;
const EXPERT: u64 = 9 << 20;

/// Calls `run` with the command for a model of which there is only this `config`.
fn with_config<T>(config: &Value, flags: &str, run: impl FnOnce(Laneway) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, config.to_string()).unwrap();
    run(Laneway::new(&format!("profile {flags}"), &file))
}

fn estimate(config: &Value, flags: &str) -> Profile {
    Profile::parse(&with_config(config, flags, Laneway::succeeds).0).unwrap()
}

#[test]
fn the_file_and_every_report_on_it_say_that_it_is_an_estimate() {
    let tiny = Tiny::with_long_context();
    let file = tiny.file("card.toml");
    let (out, _) = tiny.laneway(&format!("profile {H100} --output {}", file.display())).succeeds();
    let text = fs::read_to_string(&file).unwrap();
    assert!(out.is_empty() && text.starts_with("# This profile is an estimate"), "{text}");
    let about = Profile::parse(&text).unwrap().about().to_owned();
    assert!(about.starts_with("An estimate of") && about.contains("990 TFLOP/s"), "{about}");

    let traffic = "--generate 8 --first-token-target 20ms";
    for words in [
        &format!("simulate {traffic}"),
        &format!("simulate {traffic} --json"),
        &format!("capacity {traffic}"),
        &format!("capacity {traffic} --json"),
        "check default --cases 1",
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_laneway"));
        let output = command.args(words.split(' ')).arg("--profile").arg(&file).output().unwrap();
        let out = String::from_utf8_lossy(&output.stdout);
        assert!(out.contains("card.toml (an estimate)"), "{words}: {output:?}");
    }
}

#[test]
fn the_pool_gets_its_share_of_what_the_weights_leave() {
    let pool = |flags: &str| {
        let device = estimate(&models::qwen3_30b(), &format!("{H100} {flags}")).capabilities();
        assert!(device.stages[0].lending.is_none());
        (u64::from(device.pool().0) * POSITION) as f64 / f64::from(1 << 30)
    };
    // The weights take 56.9 GiB in bf16, and 16.0 in 4.5 bits. The driver and the buffers take
    // about 3, and the pool takes half of the rest.
    for (flags, left) in [("", 80.0 - 56.9), ("--weight-bits 4.5", 80.0 - 16.0)] {
        assert!((left - 3.5..left - 2.5).contains(&(2.0 * pool(flags))), "{}", pool(flags));
    }
    let flags = format!("{H100} --slots 9 --kv-tokens 6400 --context 2000");
    let device = estimate(&models::qwen3_30b(), &flags).capabilities();
    assert_eq!((device.slots, device.pool(), device.context), (9, Tokens(6400), Tokens(2000)));
}

#[test]
fn experts_that_do_not_fit_get_a_cache() {
    let memory = |flags: &str| {
        let device = estimate(&models::qwen3_30b(), flags).capabilities();
        let lending = device.stages[0].lending.unwrap();
        assert_eq!((lending.per_layer, lending.experts), (128, 48 * 128));
        [u64::from(lending.slots) * EXPERT, u64::from(device.pool().0) * POSITION]
    };
    // The other weights take 2.9 GiB.
    let [cache, pool] = memory(&format!("{SMALL},link=32GB/s"));
    assert!(cache > 3 * pool && (16 << 30..21 << 30).contains(&(cache + pool)), "{cache}, {pool}");
    let [cache, _] = memory(&format!("{H100} --expert-memory 10GiB"));
    assert!((9 << 30..10 << 30).contains(&cache), "{cache}");
}

#[test]
fn a_hybrid_model_gets_states_and_a_model_of_pictures_an_encoder() {
    let flags = format!("{H100} --weight-bits 8.5 --slots 16 --snapshot-memory 1GiB");
    let recurrence = estimate(&models::qwen3_5_35b(), &flags).capabilities().recurrence.unwrap();
    assert_eq!((recurrence.states, recurrence.size.0), (16 + 16, 65_863_680));

    let encoder = |flags: &str| estimate(&tiny::idefics3(), flags).capabilities().encoder;
    assert!(encoder(H100).is_some() && encoder(&format!("{H100} --text-only")).is_none());
}

#[test]
fn a_gguf_file_has_its_own_bits_unless_others_are_given() {
    let (folder, mut file) = (tempfile::tempdir().unwrap(), CASES["mixtral"].gguf.file());
    // Q8_0 is type 8, and takes 34 bytes for 32 weights.
    for tensor in file.tensors.iter_mut().filter(|it| it.shape.len() > 1) {
        (tensor.kind, tensor.bytes) = (8, vec![0; tensor.bytes.len() / 4 / 32 * 34]);
    }
    let path = file.write(&folder);
    for (flags, bits) in [("", "in 8.5 bits"), ("--weight-bits 3", "in 3 bits")] {
        let (text, _) = Laneway::new(&format!("profile {H100} {flags}"), &path).succeeds();
        assert!(text.contains(bits), "{text}");
    }
}

#[test]
fn what_cannot_be_estimated_is_refused_with_the_flag_to_change() {
    let refused = |flags: &str, causes| {
        with_config(&models::qwen3_30b(), flags, |laneway| laneway.fails_with(causes));
    };
    refused(SMALL, &["only some of the experts", "link="]);
    refused(&SMALL.replace("24GB", "3GB"), &["the weights take 56.87 GiB", "--weight-bits"]);
    refused(&format!("{H100} --kv-tokens 1000000"), &["has room for", "--kv-tokens"]);
    refused(&format!("{H100} --expert-memory 1MiB"), &["--expert-memory"]);
    refused(&format!("{H100} --output no/such.toml"), &["no such folder"]);

    let tiny = Tiny::new();
    let over_input = format!("profile {H100} --output {}", tiny.file("config.json").display());
    tiny.laneway(&over_input).fails_with(&["would be overwritten"]);
}
