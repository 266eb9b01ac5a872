//! Lays out figures in plain aligned columns.

use std::fmt;

use console::{Alignment, measure_text_width, pad_str, style};

/// A table of text cells. The first row is the heading. The first column is aligned left, and the
/// others right.
pub struct Table(Vec<Vec<String>>);

impl Table {
    /// A table that has only its heading: `title`, and then the name of each other column.
    pub fn new(title: impl ToString, columns: impl IntoIterator<Item = impl ToString>) -> Self {
        let mut table = Self(Vec::new());
        table.row(title, columns);
        table
    }

    /// Adds a row, with `label` in the first column.
    pub fn row(&mut self, label: impl ToString, cells: impl IntoIterator<Item = impl ToString>) {
        let cells = cells.into_iter().map(|cell| cell.to_string());
        self.0.push([label.to_string()].into_iter().chain(cells).collect());
    }

    fn width(&self, column: usize) -> usize {
        let cells = self.0.iter().filter_map(|row| row.get(column));
        cells.map(|cell| measure_text_width(cell)).max().unwrap_or(0)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, row) in self.0.iter().enumerate() {
            let cells = row.iter().enumerate().map(|(column, cell)| {
                let alignment = if column == 0 { Alignment::Left } else { Alignment::Right };
                pad_str(cell, self.width(column), alignment, None)
            });
            let line = style(cells.collect::<Vec<_>>().join("   "));
            writeln!(f, "{}", if index == 0 { line.bold() } else { line })?;
        }
        Ok(())
    }
}

/// Formats a time, in milliseconds if it is under a second.
pub fn time(seconds: f64) -> String {
    if seconds < 1.0 { figure(seconds * 1e3, "ms") } else { figure(seconds, "s") }
}

/// Formats a rate in tokens per second.
pub fn rate(tokens_per_second: f64) -> String {
    figure(tokens_per_second, "tok/s")
}

/// Formats a rate in requests per second, which may be far below one.
pub fn per_second(requests_per_second: f64) -> String {
    let zeros = match requests_per_second {
        small @ 1e-12..0.1 => -small.log10().floor() as usize - 1,
        _ => 0,
    };
    match requests_per_second {
        ..1.0 => format!("{requests_per_second:.*} req/s", 3 + zeros),
        _ => figure(requests_per_second, "req/s"),
    }
}

/// Formats a share from 0 to 1. It rounds down, so that a share that falls short of a goal such as
/// 99% or 100% never seems to reach it.
pub fn percent(share: f64) -> String {
    // The small addition keeps a share such as 0.57, whose product is just under 5,700, whole.
    format!("{:.2}%", (share * 1e4 + 1e-9).floor() / 100.0)
}

/// Formats `value` with about three significant digits, which is as precise as a timing gets.
fn figure(value: f64, unit: &str) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {unit}")
}
