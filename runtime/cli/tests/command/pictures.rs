//! `--picture`, and the parts of `laneway bench` that have pictures.

use std::fs;

use serde_json::{Value, json};

use crate::bench::column;
use crate::tiny::{Laneway, Tiny};

const RED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/cases/red-circle.png");
const BLUE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/cases/blue-square.png");
const PLACEHOLDER: u32 = 260;
/// The prompt positions of each test picture: three tiles of four rows.
const ROWS: usize = 12;

fn showing(tiny: &Tiny, words: &str, pictures: &[&str]) -> Laneway {
    pictures.iter().fold(tiny.laneway(words), |command, file| command.arg("--picture").arg(file))
}

#[test]
fn run_puts_pictures_before_the_text_in_their_order() {
    let tiny = Tiny::with_encoder();
    let run = |pictures: &[&str]| showing(&tiny, "run <image> --max-tokens 3", pictures).json();
    let (answer, swapped) = (run(&[RED, BLUE]), run(&[BLUE, RED]));
    let ids: Vec<u32> = serde_json::from_value(answer["prompt_ids"].clone()).unwrap();
    assert_eq!(ids.iter().filter(|&&id| id == PLACEHOLDER).count(), 2 * ROWS);
    assert!(ids[..ids.len() - 2].ends_with(&b"<image>".map(u32::from)), "{ids:?}");
    assert_eq!(answer["prompt_ids"], swapped["prompt_ids"]);
    assert_ne!(answer["logprobs"], swapped["logprobs"]);

    let misnamed = tiny.file("red.jpg");
    fs::copy(RED, &misnamed).unwrap();
    assert_eq!(run(&[misnamed.to_str().unwrap(), BLUE]), answer);
    showing(&tiny, "run --max-tokens 1", &[RED]).arg("").succeeds();
}

#[test]
fn a_picture_that_cannot_be_used_is_named() {
    let tiny = Tiny::with_encoder();
    let fails = |name: &str, cause: &str| {
        let file = tiny.file(name);
        showing(&tiny, "run hi", &[RED, file.to_str().unwrap()]).fails_with(&[name, cause]);
    };
    tiny.write("cut.png", &fs::read(RED).unwrap()[..500]);
    fails("cut.png", "can't be decoded");
    fails("config.json", "not a PNG, JPEG, WebP or GIF");
    fails("absent.png", "can't be read");
    showing(&Tiny::new(), "run hi", &[RED]).fails_with(&["takes no pictures"]);
    fs::remove_file(tiny.file("processor_config.json")).unwrap();
    showing(&tiny, "run hi", &[RED]).fails_with(&["pictures need", "preprocessor_config.json"]);
}

#[test]
fn the_demo_has_a_round_in_which_only_text_is_read_beside() {
    let tiny = Tiny::with_encoder();
    let (table, log) = showing(&tiny, "demo --prompt-tokens 200", &[RED]).succeeds();
    assert!(log.contains("200 tokens with a picture") && log.contains("Under text only"), "{log}");
    let rows: Vec<_> =
        table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>()).collect();
    assert!(rows[0].ends_with(&["blocking", "text", "only", "default"]), "{table}");
    assert_eq!(rows[1], ["Picture", "tiles", "3", "3", "3"]);
    showing(&tiny, "demo --prompt-tokens 9", &[RED]).fails_with(&["pictures take", "9 tokens"]);
}

fn check_report(report: &Value, tiles: u32) {
    let stalls = &report["pictures"];
    assert_eq!(column(stalls, "policy"), json!(["blocking", "text only", "default", "default"]));
    assert_eq!(column(stalls, "tiles"), json!([tiles, tiles, tiles, 0]));
    assert_eq!(column(stalls, "tokens"), json!([200, 200, 200, 200]));
    assert!(stalls[2]["worst_pause"].as_f64() >= stalls[2]["longest_pause"].as_f64());

    let counts = ["tiles", "first_tokens", "second_tokens", "second_cached_tokens"];
    // The first turn and its answer fill five whole pages, so 320 tokens are cached.
    assert_eq!(counts.map(|count| &report["turns"][count]), [tiles, 300, 364, 320]);
}

#[test]
fn bench_measures_a_file_or_tiles_of_noise() {
    let tiny = Tiny::with_encoder();
    let small = "bench --repeat 2 --stall-tokens 200 --stall-streams 1 --turn-tokens 300";
    let report = showing(&tiny, small, &[RED]).json();
    check_report(&report, 3);
    assert_eq!(report["read"], json!([]));
    let stall = showing(&tiny, &format!("{small} --parts stall"), &[RED]).json();
    assert_eq!(column(&stall["stall"], "tiles"), json!([3, 3]));
    let noise = format!("{small} --random-weights --parts pictures,turns --picture-tiles 2");
    check_report(&Laneway::new(&noise, tiny.file("config.json")).json(), 2);
}

#[test]
fn bench_refuses_pictures_that_it_cannot_measure() {
    let (tiny, for_text) = (Tiny::with_encoder(), Tiny::new());
    for_text.laneway("bench --parts pictures --stall-tokens 99").fails_with(&["takes no pictures"]);
    showing(&tiny, "bench --parts read", &[RED]).fails_with(&["--picture", "--parts"]);
    tiny.laneway("bench --parts turns --picture-tiles 4000000000").fails_with(&["context of 4096"]);
    tiny.laneway("bench --parts turns --turn-tokens 4090").fails_with(&["--turn-tokens"]);
}

#[test]
fn a_model_for_text_has_a_second_turn_too() {
    let (table, _) = Tiny::new().laneway("bench --parts turns --turn-tokens 100").succeeds();
    let cached = table.lines().find(|row| row.starts_with("From the cache"));
    assert!(cached.is_some_and(|row| row.ends_with(" 128")) && !table.contains("tiles"), "{table}");
}
