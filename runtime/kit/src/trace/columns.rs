//! Recognises a CSV trace's format from its header, and finds each column by name.

use itertools::Itertools;

use super::Format;
use super::keys::{REQUEST, is_known, nearest};
use super::text::{is_named, letters, quoted};

/// Each format, with its column names for the time, the prompt's length and the answer's length. If
/// two formats match a header equally well, the later one is chosen.
const FORMATS: [(Format, [&str; 3]); 3] = [
    (Format::Mooncake, ["timestamp", "input_length", "output_length"]),
    (Format::Azure, ["TIMESTAMP", "ContextTokens", "GeneratedTokens"]),
    (Format::BurstGpt, ["Timestamp", "Request tokens", "Response tokens"]),
];

/// The optional columns of the public formats: Azure's one, and BurstGPT's three.
const EXTRAS: [&str; 4] = ["NumImages", "Session ID", "Model", "Log Type"];

/// A column's name, as its format spells it, and its index.
#[derive(Clone, Copy, Debug)]
pub(super) struct Column {
    pub(super) name: &'static str,
    pub(super) at: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Columns {
    pub(super) format: Format,
    pub(super) time: Column,
    pub(super) prompt: Column,
    pub(super) answer: Column,
    pub(super) images: Option<Column>,
    /// BurstGPT's columns for the session, the model and the log type.
    pub(super) texts: [Option<Column>; 3],
    /// The columns that have the name of an optional key of a JSON trace, such as `tenant`.
    pub(super) fields: Vec<Column>,
    /// The index of every other column, and how to refer to it in a note to the user.
    pub(super) unused: Vec<(usize, String)>,
    /// The number of columns, up to the last one that has a name.
    pub(super) width: usize,
}

impl Columns {
    /// Parses `cells` as a header. Returns `None` if they include fewer than two of any format's
    /// three names, and so are not a header at all.
    pub(super) fn of<'a>(cells: impl Iterator<Item = &'a str>) -> Option<Result<Self, String>> {
        let cells: Vec<_> = cells.collect();
        let has = |name: &&&str| cells.iter().any(|cell| is_named(cell, name));
        let score = |(_, names): &(_, [&str; 3])| names.iter().filter(has).count();
        let (format, names) = FORMATS.into_iter().max_by_key(score).filter(|it| score(it) > 1)?;
        Some(Self::among(&cells, format, names))
    }

    fn among(cells: &[&str], format: Format, names: [&'static str; 3]) -> Result<Self, String> {
        let find = |name: &'static str| {
            let places = cells.iter().positions(|cell| is_named(cell, name));
            let column = places.map(|at| Column { name, at }).at_most_one();
            column.map_err(|_| format!("the header has two columns called {name}"))
        };
        let need = |name| find(name)?.ok_or_else(|| format!("the header has no column {name}"));
        let (time, prompt, answer) = (need(names[0])?, need(names[1])?, need(names[2])?);
        let [images, session, model, log_type] = EXTRAS.map(find);
        let (images, texts) = (images?, [session?, model?, log_type?]);
        let fields = REQUEST[3..].iter().map(|name| find(name)).flatten_ok().try_collect()?;

        let width = cells.iter().rposition(|it| letters(it).count() > 0).map_or(0, |last| last + 1);
        let known = [&names[..], &EXTRAS, &REQUEST[3..]].concat();
        let unused = (0..width).filter(|&at| !is_known(cells[at], &known));
        let unused = unused.map(|at| (at, title(cells[at], at))).collect();
        Ok(Self { format, time, prompt, answer, images, texts, fields, unused, width })
    }

    /// Lists the known headers, for the error when a file has none of them.
    pub(super) fn expected() -> String {
        let [mooncake, azure, burst] = FORMATS.map(|(_, names)| names.join(", "));
        format!("Azure's columns ({azure}), BurstGPT's ({burst}) or Mooncake's ({mooncake})")
    }
}

/// How a note to the user names a column that the trace reader doesn't use. The column is at index
/// `at`, and its header is `cell`.
fn title(cell: &str, at: usize) -> String {
    let name = cell.trim().trim_matches('"');
    match nearest(name, &REQUEST[3..]) {
        _ if name.is_empty() => format!("number {}", at + 1),
        (meant, true) => format!("{} (the nearest known name is {meant})", quoted(name)),
        _ => quoted(name),
    }
}
