//! Parses dates with a time of day, in the formats that programs and spreadsheets write.

use std::time::Duration;

use chrono::{Month, NaiveDate, NaiveTime, TimeDelta, Weekday};

/// Whether the month or the day comes first in an ambiguous date such as `01/02/2024`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DateOrder {
    MonthFirst,
    DayFirst,
}

/// A timestamp that has been split into its date and its time, neither of them parsed yet.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stamp<'a> {
    pub(super) date: &'a str,
    time: &'a str,
}

impl<'a> Stamp<'a> {
    pub(super) fn split(cell: &'a str) -> Option<Self> {
        let date = cell[..cell.find(':')?].trim_end_matches(|it: char| it.is_ascii_digit());
        let time = &cell[date.len()..];
        Some(Self { date: date.trim_end_matches(['T', 't']).trim_end(), time })
    }

    pub(super) fn has_seconds(self) -> bool {
        self.time.split(['+', '-']).next().is_some_and(|clock| clock.matches(':').count() > 1)
    }

    /// Parses the timestamp as the time since the start of the year 0. If it has a UTC offset, it
    /// is converted to UTC.
    pub(super) fn read(self, order: DateOrder) -> Option<Duration> {
        let (time, offset) = time(self.time)?;
        let origin = NaiveDate::from_yo_opt(0, 1)?.and_time(NaiveTime::MIN);
        (self.day(order)?.and_time(time) - origin - offset).to_std().ok()
    }

    pub(super) fn day(self, order: DateOrder) -> Option<NaiveDate> {
        let words = self.date.split(|mark: char| !mark.is_alphanumeric());
        let mut words = words.filter(|word| !word.is_empty() && word.parse::<Weekday>().is_err());
        let (first, second, third) = (words.next()?, words.next()?, words.next()?);
        let is_named = |word: &str| word.parse::<Month>().is_ok();
        let (year, month, day) = match order {
            _ if words.next().is_some() => return None,
            _ if is_named(first) => (third, first, second),
            _ if first.len() == 4 => (first, second, third),
            // Dates with dots, as in `01.02.2024`, always have the day first.
            _ if is_named(second) || self.date.contains('.') => (third, second, first),
            DateOrder::DayFirst => (third, second, first),
            DateOrder::MonthFirst => (third, first, second),
        };
        let year = match year.len() {
            2 => 2000 + year.parse::<i32>().ok()?,
            4 => year.parse().ok()?,
            _ => return None,
        };
        let named = month.parse::<Month>().map(|month| month.number_from_month());
        NaiveDate::from_ymd_opt(year, named.or(month.parse()).ok()?, day.parse().ok()?)
    }
}

/// Parses a time of day, and its offset from UTC.
fn time(text: &str) -> Option<(NaiveTime, TimeDelta)> {
    let is_clock = |mark: char| mark.is_ascii_digit() || ":.,".contains(mark);
    let (clock, rest) = text.split_at(text.find(|mark| !is_clock(mark)).unwrap_or(text.len()));
    let (clock, rest) = (clock.replace(',', "."), rest.trim().to_ascii_uppercase());
    let (clock, formats, zone) = match rest.split_at_checked(2) {
        Some((half @ ("AM" | "PM"), zone)) => (clock + half, ["%I:%M:%S%.f%p", "%I:%M%p"], zone),
        _ => (clock, ["%H:%M:%S%.f", "%H:%M"], &rest[..]),
    };
    let time = formats.iter().find_map(|it| NaiveTime::parse_from_str(&clock, it).ok())?;
    Some((time, offset(zone.trim())?))
}

fn offset(zone: &str) -> Option<TimeDelta> {
    let zone = ["UTC", "GMT", "Z"].iter().find_map(|it| zone.strip_prefix(it)).unwrap_or(zone);
    let (sign, digits) = match zone.split_at_checked(1) {
        _ if zone.is_empty() => return Some(TimeDelta::zero()),
        Some(("+", digits)) => (1, digits.replace(':', "")),
        Some(("-", digits)) => (-1, digits.replace(':', "")),
        _ => return None,
    };
    let number = i64::from(digits.parse::<u16>().ok()?);
    let minutes = if digits.len() > 2 { number / 100 * 60 + number % 100 } else { number * 60 };
    (minutes < 24 * 60).then(|| TimeDelta::minutes(sign * minutes))
}
