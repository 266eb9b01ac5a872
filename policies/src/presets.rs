//! The policies that come with Laneway, each a file in `presets/`.

/// The names of the presets.
pub const PRESETS: &[&str] = &["default", "blocking", "strata", "sliced", "fair"];

/// The text of the preset called `name`.
pub(crate) fn text(name: &str) -> Option<&'static str> {
    Some(match name {
        "default" => include_str!("../presets/default.lane"),
        "blocking" => include_str!("../presets/blocking.lane"),
        "strata" => include_str!("../presets/strata.lane"),
        "sliced" => include_str!("../presets/sliced.lane"),
        "fair" => include_str!("../presets/fair.lane"),
        _ => return None,
    })
}
