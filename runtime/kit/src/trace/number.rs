//! Parses numbers as spreadsheets write them, with a decimal point or comma and thousands
//! separators.

use super::text::quoted;

/// A number parser for one file. `decimal` is the file's decimal mark, `.` or `,`, once that is
/// known. The other mark separates thousands.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Numbers {
    decimal: Option<char>,
}

impl Numbers {
    pub(super) const PLAIN: Self = Self { decimal: Some('.') };

    /// Infers the decimal mark from `cell`, if only one mark makes it a valid number. `is_whole`
    /// says that the cell must be a whole number.
    pub(super) fn learn(&mut self, cell: &str, is_whole: bool) {
        if self.decimal.is_none() && cell.contains(['.', ',']) {
            let fits = |&mark: &char| spelled(cell, mark).is_some_and(|it| !is_whole || whole(it));
            let mut marks = ['.', ','].into_iter().filter(fits);
            self.decimal = marks.next().filter(|_| marks.next().is_none());
        }
    }

    /// Parses a finite number that is not negative.
    pub(super) fn amount(self, cell: &str) -> Result<f64, String> {
        match self.signed(cell)? {
            ..0.0 => Err(format!("is {}, which is negative", quoted(cell))),
            value => Ok(value),
        }
    }

    /// Parses a finite number of either sign.
    pub(super) fn signed(self, cell: &str) -> Result<f64, String> {
        let wrong = |how: &str| Err(format!("is {}, {how}", quoted(cell)));
        let readings = match self.decimal {
            Some(mark) => [spelled(cell, mark); 2],
            None => [spelled(cell, '.'), spelled(cell, ',')],
        };
        match readings {
            _ if cell.is_empty() => Err("is empty".into()),
            [Some(one), Some(other)] if one != other => {
                wrong(&format!("which could be {one} or {other}: save it without thousands marks"))
            }
            [Some(value), _] | [_, Some(value)] => Ok(value),
            [None, None] => wrong("which is not a number"),
        }
    }

    /// Parses a whole number that fits a `u32`.
    pub(super) fn count(self, cell: &str) -> Result<u32, String> {
        let how = match self.amount(cell)? {
            value if !whole(value) => "not a whole number",
            value if value > u32::MAX.into() => "more than 4,294,967,295",
            value => return Ok(value as u32),
        };
        Err(format!("is {}, which is {how}", quoted(cell)))
    }
}

fn whole(value: f64) -> bool {
    value.fract() == 0.0
}

/// Parses `cell` as a finite number with `decimal` as its decimal mark.
fn spelled(cell: &str, decimal: char) -> Option<f64> {
    if let Ok(plain) = cell.parse::<u32>() {
        return Some(plain.into());
    }
    let (integer, rest) = cell.split_at(cell.find([decimal, 'e', 'E']).unwrap_or(cell.len()));
    let groups_thousands = |mark: char| mark.is_whitespace() || ".,'’".contains(mark);
    let groups: Vec<_> = integer.split(groups_thousands).collect();
    if let [first, later @ ..] = &groups[..]
        && !later.is_empty()
    {
        let first = first.trim_start_matches(['-', '+']);
        let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
        if !leads || later.iter().any(|group| group.len() != 3) {
            return None;
        }
    }
    if rest.contains(|mark| mark != decimal && groups_thousands(mark)) {
        return None;
    }
    let plain = groups.concat() + &rest.replace(',', ".");
    plain.parse().ok().filter(|value: &f64| value.is_finite())
}
