//! Fuzzes the engine with events in any order, under each preset.

#![no_main]

use std::sync::LazyLock;

use laneway_policies::{PRESETS, Source};
use laneway_testkit::{Check, fuzz};

static SOURCES: LazyLock<Vec<Source>> =
    LazyLock::new(|| PRESETS.iter().map(|name| Source::open(name).unwrap()).collect());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&preset, bytes)) = bytes.split_first() else { return };
    let source = &SOURCES[usize::from(preset) % SOURCES.len()];
    fuzz::events(bytes, &Check::new(|| source.build().unwrap()));
});
