//! The numbers that fit a case, as Lark.
//!
//! A range is held in fixed point, so that its ends are exact: as a count of ones for integers, and
//! of 10^-15 for other numbers.

use serde_json::{Number, json};

use super::case::Case;
use super::node::{FRACTION, Fault, Id, fault};
use super::rules::Production;
use crate::grammar::checks;

/// The most digits after the point, in a number that has a range.
const DECIMALS: u32 = 15;
/// The largest `multipleOf`, as a whole number without its decimal point.
const LARGEST_STEP: i128 = 1000;

/// One end of a range.
pub(super) struct Bound {
    pub value: Number,
    pub is_upper: bool,
    pub is_exclusive: bool,
    /// The keyword that it came from.
    pub keyword: &'static str,
}

impl Bound {
    fn allows(&self, number: &Number) -> bool {
        let order = match (number.as_i128(), self.value.as_i128()) {
            (Some(number), Some(bound)) => number.cmp(&bound),
            // Adding zero turns -0 into 0.
            _ => (float(number) + 0.0).total_cmp(&(float(&self.value) + 0.0)),
        };
        if order.is_eq() { !self.is_exclusive } else { order.is_lt() == self.is_upper }
    }

    /// The last value within the bound that has at most this many decimals, in fixed point.
    fn fixed(&self, decimals: u32) -> i128 {
        let inwards = if self.is_upper { -1 } else { 1 };
        let (value, is_exact) = fixed(&self.value, decimals);
        // `fixed` rounds towards zero, which may be outwards.
        let is_outside =
            if is_exact { self.is_exclusive } else { (float(&self.value) < 0.0) == self.is_upper };
        // A parser must not round a number that is just inside onto an exclusive bound.
        let margin = if self.is_exclusive && decimals > 0 { value.abs() >> 48 } else { 0 };
        value + inwards * (i128::from(is_outside) + margin)
    }
}

fn float(number: &Number) -> f64 {
    number.as_f64().unwrap_or_default()
}

/// `number` in fixed point, rounded towards zero and kept below 10^37, and whether that is exact.
fn fixed(number: &Number, decimals: u32) -> (i128, bool) {
    const LARGEST: i128 = 10_i128.pow(37);
    let text = number.as_i128().map_or_else(|| float(number).to_string(), |it| it.to_string());
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let decimals = decimals as usize;
    let saturated = if whole.starts_with('-') { -LARGEST } else { LARGEST };
    let value = format!("{whole}{fraction:0<decimals$.decimals$}").parse().unwrap_or(saturated);
    let value = value.clamp(-LARGEST, LARGEST);
    (value, fraction.len() <= decimals && value.abs() < LARGEST)
}

fn bounds<'n>(case: &Case<'n, '_>) -> impl Iterator<Item = (Id, &'n Bound)> + Clone {
    case.each().flat_map(|(id, node)| node.bounds.iter().map(move |bound| (id, bound)))
}

/// Whether a constant fits `case`.
pub(super) fn fits(case: &Case<'_, '_>, number: &Number) -> bool {
    let is_multiple = |of: &Number| match (fixed(number, DECIMALS), fixed(of, DECIMALS)) {
        ((value, true), (step, true)) => value % step == 0,
        _ => (float(number) / float(of)).fract() == 0.0,
    };
    bounds(case).all(|(_, bound)| bound.allows(number))
        && case.each().all(|(_, node)| node.multiple_of.is_none_or(is_multiple))
        && !(float(number) == 0.0 && case.each().any(|(_, node)| node.is_nonzero))
}

/// The fault, if a lower bound of `case` is above an upper one.
pub(super) fn contradiction(case: &Case<'_, '_>) -> Option<Fault> {
    let ends = |is_upper| bounds(case).filter(move |(_, bound)| bound.is_upper == is_upper);
    let order = |a: &Bound, b: &Bound| float(&a.value).total_cmp(&float(&b.value));
    let (id, lower) = ends(false).max_by(|a, b| order(a.1, b.1))?;
    let (_, upper) = ends(true).min_by(|a, b| order(a.1, b.1))?;
    let cause = || format!("no number is between {} and {}", lower.value, upper.value);
    let is_empty = !lower.allows(&upper.value) || !upper.allows(&lower.value);
    is_empty.then(|| fault(id, lower.keyword, cause()))
}

/// The production for the numbers that fit `case`.
pub(super) fn production(case: &Case<'_, '_>) -> Result<Production, Fault> {
    if let Some(fault) = contradiction(case) {
        return Ok(Production::Empty(fault));
    }
    let decimals = if case.types() & FRACTION == 0 { 0 } else { DECIMALS };
    let one = 10_i128.pow(decimals);
    let end = |is_upper| {
        let ends = bounds(case).filter(move |(_, bound)| bound.is_upper == is_upper);
        ends.map(|(_, bound)| bound.fixed(decimals))
    };
    let (least, most) = (end(false).max(), end(true).min());
    // serde_json holds no integer beyond these exactly.
    let (lowest, highest) = (i128::from(i64::MIN) * one, i128::from(u64::MAX) * one);
    let (low, high) = (
        least.unwrap_or(lowest).clamp(lowest, highest + 1),
        most.unwrap_or(highest).clamp(lowest - 1, highest),
    );
    // The magnitudes for each sign. Zero has none, since serde reads `-0` as a float.
    let smallest = i128::from(case.each().any(|(_, node)| node.is_nonzero));
    let halves = [("", low.max(smallest), high), ("-", (-high).max(1), -low)];
    if let Some((id, _)) = case.each().find(|(_, node)| node.multiple_of.is_some()) {
        return multiples(case, id, halves, decimals);
    }
    let is_whole_half = [most.is_none() && low <= 0, least.is_none() && high >= 0];
    let halves = halves.into_iter().zip(is_whole_half).filter(|((_, low, high), _)| low <= high);
    let halves = halves.map(|((sign, low, high), is_whole_half)| {
        if is_whole_half && decimals > 0 && smallest == 0 {
            return format!("/{sign}{}/", unsigned(case));
        }
        let fraction =
            if decimals > 0 { format!(r"(\.[0-9]{{1,{decimals}}})?") } else { String::new() };
        let (at_least, at_most) = (beyond(low, decimals, true), beyond(high, decimals, false));
        format!(r#""{sign}" (/(0|[1-9][0-9]*){fraction}/ & /{at_least}/ & /{at_most}/)"#)
    });
    let halves: Vec<_> = halves.collect();
    if halves.is_empty() {
        let (id, keyword) =
            bounds(case).next().map_or((case.last(), ""), |it| (it.0, it.1.keyword));
        let cause = match decimals {
            0 => "the range holds no integer of at most 64 bits",
            _ => "the range holds no number of at most 19 digits and 15 decimals",
        };
        return Ok(Production::Empty(fault(id, keyword, cause)));
    }
    Ok(Production::Terminal(halves.join(" | ")))
}

/// A regex for any number that isn't negative. Its digits are counted, so that it fits an `f64`, or
/// an `f32` if the format says so.
fn unsigned(case: &Case<'_, '_>) -> String {
    const DIGITS: &str = r"(\.[0-9]{1,30})?";
    let is_f32 = case.each().any(|(_, node)| node.is_f32);
    let up = if is_f32 { "[0-2]?[0-9]|3[0-7]" } else { "[12]?[0-9]{1,2}" };
    format!(r"((0|[1-9][0-9]{{0,29}}){DIGITS}|[0-9]{DIGITS}[eE](-[0-9]{{1,3}}|\+?({up})))")
}

/// A regex for the unsigned decimals that equal `bound`, or are above it if `upwards` and below it
/// otherwise. It is built from the last digit: a number either has the bound's digit there, or is
/// decided by that digit whatever follows.
fn beyond(bound: i128, decimals: u32, upwards: bool) -> String {
    const ANY_FRACTION: &str = r"(\.[0-9]*)?";
    let (one, width) = (10_i128.pow(decimals), decimals as usize);
    let (whole, fraction) = ((bound / one).to_string(), format!("{:0width$}", bound % one));
    let fraction = fraction.trim_end_matches('0');
    let place = |digit: char, any_rest: &str, rest: &str| match (upwards, digit) {
        (true, '9') | (false, '0') => format!("({digit}{rest})"),
        (true, _) => format!("([{}-9]{any_rest}|{digit}{rest})", (digit as u8 + 1) as char),
        (false, _) => format!("([0-{}]{any_rest}|{digit}{rest})", (digit as u8 - 1) as char),
    };
    // A number that ends before the bound does is below it.
    let may_end = if upwards && !fraction.is_empty() { "" } else { "?" };
    let mut regex = String::from(if upwards { "[0-9]*" } else { "0*" });
    for digit in fraction.chars().rev() {
        regex = place(digit, "[0-9]*", &regex) + may_end;
    }
    regex = format!(r"(\.{regex}){may_end}");
    for (after, digit) in whole.chars().rev().enumerate() {
        regex = place(digit, &format!("[0-9]{{{after}}}{ANY_FRACTION}"), &regex);
    }
    match upwards {
        true => format!("{regex}|[0-9]{{{},}}{ANY_FRACTION}", whole.len() + 1),
        false => format!("{regex}|[0-9]{{0,{}}}{ANY_FRACTION}", whole.len() - 1),
    }
}

/// The production for a case with `multipleOf`, the first of which is in the node `id`. Only
/// llguidance's own translator can make its automaton for remainders.
fn multiples(
    case: &Case<'_, '_>,
    id: Id,
    halves: [(&str, i128, i128); 2],
    decimals: u32,
) -> Result<Production, Fault> {
    let refuse = |cause: &str| fault(id, "multipleOf", cause);
    let one = 10_i128.pow(DECIMALS);
    let scale = 10_i128.pow(DECIMALS - decimals);
    let mut step = scale;
    for of in case.each().filter_map(|(_, node)| node.multiple_of) {
        let multiple = Some(fixed(of, DECIMALS)).filter(|(_, is_exact)| *is_exact);
        let multiple = multiple.and_then(|(of, _)| (step / gcd(step, of)).checked_mul(of));
        step = multiple.ok_or_else(|| refuse("it has too many digits"))?;
    }
    // The translator takes its bounds as floats, which hold 15 digits exactly.
    let zeros = (0..=DECIMALS).rfind(|&zeros| step % 10_i128.pow(zeros) == 0).unwrap_or(0);
    // The automaton has a state for each remainder.
    if step / 10_i128.pow(zeros) > LARGEST_STEP {
        return Err(refuse(&format!(
            "without its decimal point, it may be at most {LARGEST_STEP}"
        )));
    }
    let largest = 10_i128.pow(zeros + 15) - 1;
    let float = |value: i128| format!("{value}e-{DECIMALS}").parse::<f64>().unwrap_or_default();
    let kind = if step % one == 0 { "integer" } else { "number" };
    let sides = halves.into_iter().filter_map(|(sign, low, high)| {
        let (low, high) = (
            (low * scale + step - 1) / step * step,
            (high * scale).min(largest).div_euclid(step) * step,
        );
        let (least, most) = if sign.is_empty() { (low, high) } else { (-high, -low) };
        let (least, most, step) = (float(least), float(most), float(step));
        (low <= high)
            .then(|| json!({"type": kind, "minimum": least, "maximum": most, "multipleOf": step}))
    });
    let sides: Vec<_> = sides.collect();
    if sides.is_empty() {
        return Ok(Production::Empty(refuse("the range holds no multiple of at most 15 digits")));
    }
    case.nodes.spend(id, 2000)?;
    checks::json(json!({"anyOf": sides})).map(Production::Json).map_err(|cause| refuse(&cause))
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a } else { gcd(b, a % b) }
}
