//! Policies as people save them, and the limits on their size.

use std::fs;

use laneway_policies::{LoadError, PRESETS, Source, load};

use crate::{error, names};

const EXAMPLE: &str = "\
# Long documents beside live chats.
chunk_limit(auto: 16384)
equal_chunks(round_to: 256)
read_beside(pause: 150ms)      # or relative: pause: 4 steps
give_way(ratio: 2, at_most: 2) when not pictures
honor_yield when not pictures
reserve_uploads(pictures: true)
order_by(remaining_tokens - 500 * waited / 1s)

expect longest_pause <= 200ms
";

fn load_saved(bytes: impl AsRef<[u8]>) -> Result<Vec<String>, LoadError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("chat.lane");
    fs::write(&path, bytes).unwrap();
    Ok(load(path.to_str().unwrap())?.names().iter().map(ToString::to_string).collect())
}

#[test]
fn rules_are_named_by_their_text_and_line() {
    let expected = [
        "chunk_limit(auto: 16384) at chat.lane:2",
        "equal_chunks(round_to: 256) at chat.lane:3",
        "read_beside(pause: 150ms) at chat.lane:4",
        "give_way(ratio: 2, at_most: 2) at chat.lane:5",
        "honor_yield at chat.lane:6",
        "reserve_uploads(pictures: true) at chat.lane:7",
        "order_by(remaining_tokens - 500 * waited / 1s) at chat.lane:8",
    ];
    assert_eq!(load_saved(EXAMPLE).unwrap(), expected);
}

#[test]
fn a_file_loads_the_same_however_it_was_saved() {
    let marked = format!("\u{feff}{EXAMPLE}");
    let saved: [Vec<u8>; 10] = [
        marked.clone().into(),
        EXAMPLE.replace('\n', "\r\n").into(),
        EXAMPLE.replace('\n', "\r").into(),
        EXAMPLE.replace(' ', "\t").into(),
        EXAMPLE.replace(' ', "\u{a0}").into(),
        EXAMPLE.replace('\n', "  \n\t").into(),
        EXAMPLE.trim_end().into(),
        [b"# caf\xe9 ", EXAMPLE.as_bytes()].concat(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for bytes in saved {
        assert_eq!(load_saved(&bytes), load_saved(EXAMPLE), "{bytes:?}");
    }
}

#[test]
fn a_mistake_keeps_its_place_however_it_was_saved() {
    let error = load_saved("\u{feff}honor_yield\r\n\r\n\tgiveway\r\n").unwrap_err();
    assert_eq!(error.position(), Some((3, 2)));
}

#[test]
fn text_in_another_encoding_is_refused_and_not_misread() {
    let error = load_saved(b"honor_yield when tenant == \"caf\xe9\"").unwrap_err();
    assert!(error.to_string().contains("UTF-8"), "{error}");
}

#[test]
fn a_line_goes_on_inside_round_brackets() {
    let text = "give_way(\n  ratio: 3,  # thrice\n  at_most: 1,\n)\nhonor_yield()";
    assert_eq!(
        names(text),
        ["give_way(ratio: 3, at_most: 1) at policy:1", "honor_yield at policy:5"]
    );
}

#[test]
fn every_preset_loads_by_name_and_as_a_line() {
    for &preset in PRESETS {
        let alone: Vec<_> = load(preset).unwrap().names().iter().map(ToString::to_string).collect();
        assert!(alone.iter().all(|name| name.contains(&format!(" at {preset}.lane:"))));
        assert_eq!(names(&format!("queue_limit(9)\n{preset}"))[1..], alone);
    }
}

#[test]
fn a_missing_file_is_told_from_a_misspelt_preset() {
    let error = |name| Source::open(name).unwrap_err().to_string();
    assert!(error("stratta").ends_with("`stratta`: did you mean `strata`?"));
    assert!(error("no/such.lane").ends_with("are default, blocking, strata, sliced, fair"));
    assert!(error(".").starts_with(".: can't read this policy: "));
}

#[test]
fn a_policy_may_be_64_kib_and_no_more() {
    let padded = |size: usize| format!("honor_yield\n{}", "#".repeat(size - 12));
    assert_eq!(names(&padded(65_536)).len(), 1);
    assert_eq!(load_saved(padded(65_536)).unwrap().len(), 1);
    assert_eq!(error(&padded(65_537)), "policy: a policy may be at most 64 KiB long");
    let utf16 = format!("\u{feff}{}", padded(40_000));
    let utf16: Vec<_> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [padded(65_537).into(), utf16] {
        assert!(load_saved(bytes).unwrap_err().to_string().ends_with("at most 64 KiB long"));
    }
}

#[test]
fn a_policy_may_nest_32_deep_and_no_more() {
    let nest = |depth, open: &str, middle, close: &str| {
        format!("{}{middle}{}", open.repeat(depth), close.repeat(depth))
    };
    let shapes: [&dyn Fn(usize) -> String; 3] = [
        &|depth| nest(depth, "{", "honor_yield", "} when pictures"),
        &|depth| format!("honor_yield when {}", nest(depth, "not (", "pictures", ")")),
        &|depth| format!("order_by({})", nest(depth - 1, "max(1, -", "priority", ")")),
    ];
    for shape in shapes {
        assert_eq!(names(&shape(32)).len(), 1);
        assert!(error(&shape(33)).contains("at most 32 levels"));
        assert!(error(&shape(3000)).contains("at most 32 levels"));
    }
}

#[test]
fn long_flat_lines_need_no_stack() {
    assert_eq!(names(&format!("order_by(priority{})", "+1".repeat(30_000))).len(), 1);
    assert_eq!(names(&format!("give_way when pictures{}", " or running>1".repeat(4000))).len(), 1);
    assert_eq!(names(&format!("give_way{}", " or_else give_way".repeat(3000))).len(), 3001);
    assert!(error(&format!("give_way when {}", "not ".repeat(10_000))).contains("a condition"));
    assert!(error(&format!("order_by({}1)", "-".repeat(10_000))).contains("a value"));
}
