//! Profile files load whatever their encoding and line endings, and a wrong one is refused with a
//! message that names the cause.

use laneway_core::{Lane, Request, Tokens, Work};
use laneway_engine::Backend;
use laneway_sim::{Profile, Sim};

use crate::rig::{Beside, request, run};

#[test]
fn every_built_in_profile_reads_back_from_its_own_text() {
    for name in Profile::names() {
        let profile = Profile::load(name).unwrap();
        assert_eq!(Profile::parse(&profile.to_string()).unwrap(), profile);
    }
}

#[test]
fn built_in_profiles_jitter_and_mislead_the_scheduler() {
    let work = Work::through(8).with(Tokens(0)..Tokens(100), true);
    // These two are fits to published means, which say nothing of either.
    for name in Profile::names().filter(|it| !["streamed-experts", "two-cards"].contains(it)) {
        let profile = Profile::load(name).unwrap();
        let sim = |seed| Sim::from_profile(&profile).seeded(seed);
        let end = |seed| run(&sim(seed), Beside(u32::MAX), &[(0, request(9, 3))]).steps[2].1;
        assert_ne!(end(1), end(2), "{name}");
        assert_ne!(
            sim(0).costs().predict(&work),
            profile.compute_time(Lane::Read, &work),
            "{name}"
        );
    }
}

#[test]
fn an_encoder_is_declared_and_reads_back() {
    let text = "version = 1\nseconds.row = 1e-5\ndevice.picture_row = 2304\n\
        [encoder]\nrows = 64\ntile = 786432\nparts = 300\ncost = 120";
    let profile = Profile::parse(text).unwrap();
    let encoder = profile.capabilities().encoder.unwrap();
    let work = encoder.work(encoder.rows);
    assert_eq!((work.cost(work.whole()), encoder.hidden_buffers), (36_000, 8));
    assert_eq!(Profile::parse(&profile.to_string()).unwrap(), profile);
    let error = Profile::parse(&text.replace("300", "0")).unwrap_err().to_string();
    assert!(error.contains("encoder.parts is 0"), "{error}");
}

#[test]
fn the_default_has_room_for_a_quarter_of_a_million_tokens_and_an_answer() {
    let request = Request::new(vec![0; 262_144]).max_tokens(Tokens(32_768));
    assert!(Profile::load("default").unwrap().capabilities().fit(&request).is_ok());
}

#[test]
fn a_file_from_windows_is_the_same_profile() {
    let profile = Profile::load("two-cards").unwrap();
    let text = format!("\u{feff}{}", profile.to_string().replace('\n', "\r\n"));
    let wide = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("windows.toml");
    for bytes in [wide, text.into_bytes()] {
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(Profile::load(&path).unwrap(), profile);
    }
}

#[test]
fn a_wrong_profile_names_the_cause() {
    let cases = [
        ("seconds.rows = 1", "unknown field `rows`"),
        ("seconds.row = 1,5", "line 2"),
        ("seconds.row = nan", "seconds.row is NaN"),
        ("seconds.row = -1", "seconds.row is -1"),
        ("[seconds]", "at least a nanosecond"),
        ("seconds.layer_by_rows = [[4, 1], [2, 2]]", "must rise"),
        ("seconds.layer_by_rows = [[2, 2], [4, 1]]", "layer_by_rows at 4 is 1"),
        ("seconds.row = 1\ndevice.page_size = 0", "device.page_size is 0"),
        ("seconds.row = 1\ndevice.layers = []", "device.layers is 0"),
        ("seconds.row = 1\ndevice.lanes = 'both'", "expected `shared` or `parallel`"),
        ("seconds.row = 1\nencoder = {rows = 1, tile = 1, parts = 1, cost = 1}", "picture_row"),
        ("seconds.row = 1\nrecurrence.states = 0", "recurrence.states is 0"),
        ("seconds.row = 1\nrecurrence.size = 1", "missing field `states`"),
        ("seconds.row = 1\nrecurrence.states = 99999\ndevice.layers = [999]", "times the layers"),
        ("seconds.row = 1\ndevice.lookups = [[32, 8]]", "a layer in device.lookups is 32"),
        ("seconds.row = 1\ndevice.lookups = [[31, 0]]", "a size in device.lookups is 0"),
        ("seconds.row = 1\nbeside.read = 0.5", "beside.read is 0.5"),
        ("seconds.row = 1\n[estimate]", "[estimate] must give a step at least a nanosecond"),
        ("seconds.row = 1\ndecode_seconds.layer = -1", "decode_seconds.layer is -1"),
        ("seconds.row = 1\njitter.alone = 5", "jitter.alone is 5"),
        ("seconds.row = 1\nbytes_per_second.decode_link = 0", "decode_link is 0"),
        (
            "seconds.row = 1\nsharing = {rows = [], streams = [1], read = [], decode = []}",
            "sharing.rows",
        ),
        (
            "seconds.row = 1\nsharing = {rows = [1], streams = [2, 2], read = [], decode = []}",
            "sharing.streams",
        ),
        (
            "seconds.row = 1\nsharing = {rows = [1], streams = [1], read = [[1]], decode = []}",
            "2 lines",
        ),
        (
            "seconds.row = 1\nsharing = {rows = [1], streams = [1], read = [[1], [0]], decode = []}",
            "sharing.read is 0",
        ),
    ];
    for (text, cause) in cases {
        let error = Profile::parse(&format!("version = 1\n{text}")).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let error = |text| Profile::parse(text).unwrap_err().to_string();
    assert!(error("version = 2\nnew = true").contains("of version 2"));
    assert!(error("").contains("version = 1"));
    let unknown = Profile::load("defualt").unwrap_err().to_string();
    assert!(unknown.contains("defualt") && unknown.contains("default, streamed-experts"));
}
