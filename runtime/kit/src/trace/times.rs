//! Parses a CSV column of times. A first pass over the column infers its format, which a single
//! cell often leaves ambiguous.

use std::ops::Range;
use std::time::Duration;

use super::Format;
use super::date::{DateOrder, Stamp};
use super::number::Numbers;
use super::text::quoted;

/// The years 2020 to 2100 as a spreadsheet stores dates, in days since 1900.
const SPREADSHEET_DAYS: Range<f64> = 43_831.0..73_051.0;

/// What the cells seen so far reveal about the column's format.
#[derive(Debug, Default)]
pub(super) struct Times {
    /// The date in the first cell. `None` if the column holds plain numbers.
    first_date: Option<String>,
    cells: usize,
    has_other_dates: bool,
    /// The order of day and month, once some date has been valid in only one order.
    order: Option<DateOrder>,
    has_seconds: bool,
    /// Whether some number lies outside [`SPREADSHEET_DAYS`], and so is not a spreadsheet's date.
    has_other_than_days: bool,
}

impl Times {
    pub(super) fn learn(&mut self, cell: &str, numbers: &mut Numbers) {
        self.cells += 1;
        let Some(stamp) = Stamp::split(cell) else {
            numbers.learn(cell, false);
            let is_day = numbers.amount(cell).is_ok_and(|it| SPREADSHEET_DAYS.contains(&it));
            self.has_other_than_days |= !is_day;
            return;
        };
        if self.cells == 1 {
            self.first_date = Some(stamp.date.to_owned());
        }
        self.has_other_dates |= self.first_date.as_deref() != Some(stamp.date);
        self.has_seconds |= stamp.has_seconds();
        self.order = self.order.or_else(|| {
            match (stamp.day(DateOrder::MonthFirst), stamp.day(DateOrder::DayFirst)) {
                (Some(_), None) => Some(DateOrder::MonthFirst),
                (None, Some(_)) => Some(DateOrder::DayFirst),
                _ => None,
            }
        });
    }

    /// Whether the timestamps have no seconds, as happens in a spreadsheet's default date format.
    pub(super) fn lack_seconds(&self) -> bool {
        self.first_date.is_some() && !self.has_seconds
    }

    /// Parses `cell` as a time since some origin that is the same for the whole column.
    pub(super) fn read(
        &self,
        cell: &str,
        numbers: Numbers,
        of: Format,
    ) -> Result<Duration, String> {
        let wrong = |how: &str| Err(format!("is {}, {how}", quoted(cell)));
        if self.first_date.is_none() {
            let value = numbers.amount(cell)?;
            if of == Format::Azure && !self.has_other_than_days {
                return wrong("a spreadsheet's count of days: save it as yyyy-mm-dd hh:mm:ss.000");
            }
            if of == Format::Mooncake {
                return Ok(microseconds(value / 1e3));
            }
            // Guess the unit. A Unix time in milliseconds or smaller, read as seconds, would be
            // thousands of years away.
            let per_second = [1.0, 1e3, 1e6, 1e9].into_iter().find(|unit| value / unit < 1e11);
            return per_second.map_or(wrong("which is no time"), |it| Ok(microseconds(value / it)));
        }
        let stamp = Stamp::split(cell);
        let read = |order| stamp?.read(self.order.unwrap_or(order));
        match (read(DateOrder::MonthFirst), read(DateOrder::DayFirst)) {
            // An ambiguous date is an error only if the trace has other dates. Within a single day,
            // it doesn't matter which day it is.
            (Some(one), Some(other)) if one != other && self.has_other_dates => {
                wrong("and no row shows whether the day or the month is first: write yyyy-mm-dd")
            }
            (Some(time), _) | (_, Some(time)) => Ok(time),
            _ if stamp.is_some_and(|stamp| stamp.date.is_empty()) => {
                wrong("which has no date: save the column as yyyy-mm-dd hh:mm:ss.000")
            }
            _ => wrong("which is not a date and time such as 2023-11-16 18:15:46.68"),
        }
    }
}

/// Converts seconds to a duration, rounded to microseconds to drop the rounding noise of large
/// floats.
pub(super) fn microseconds(seconds: f64) -> Duration {
    Duration::from_micros((seconds * 1e6).round() as u64)
}
