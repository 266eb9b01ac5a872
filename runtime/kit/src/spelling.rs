//! Spells numbers and users' texts for pictures, tables and terminals.

/// `number` with commas between its thousands.
pub(crate) fn grouped(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// `number` and then `noun`, in the plural unless there is one.
pub(crate) fn counted(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// `text` in at most `most` characters.
pub(crate) fn clipped(text: &str, most: usize) -> String {
    match text.chars().nth(most) {
        Some(_) => text.chars().take(most - 1).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

/// `text` with any character that could control a terminal spelt out.
pub fn printable(text: &str) -> String {
    let spelt = |it: char| match it {
        '\'' | '"' | '\\' => it.to_string(),
        _ => it.escape_debug().to_string(),
    };
    text.chars().map(spelt).collect()
}

/// `text` for a CSV cell, in which neither a terminal nor a spreadsheet will act on it.
pub(crate) fn cell(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{}", if is_formula { "'" } else { "" }, printable(text))
}
