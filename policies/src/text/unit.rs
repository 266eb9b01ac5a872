//! Units, and the types of expressions.

use std::fmt;

use super::Mistake;
use super::syntax::Name;

/// The type of an expression's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Truth,
    Text,
    Number(Unit),
}

/// A number's dimension: the exponents of nanoseconds, bytes and decode steps. A count of tokens
/// has no dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Unit([i32; 3]);

impl Type {
    pub(super) const PLAIN: Self = Self::Number(Unit([0, 0, 0]));
    pub(super) const TIME: Self = Self::Number(Unit([1, 0, 0]));
    pub(super) const SIZE: Self = Self::Number(Unit([0, 1, 0]));
    pub(super) const STEPS: Self = Self::Number(Unit([0, 0, 1]));

    /// An example of how a value of this type is written, for error messages.
    pub(super) fn example(self) -> Option<&'static str> {
        Some(match self {
            Self::Truth => "`true` or `prompt_tokens > 100`",
            Self::Text => "`\"text\"`",
            Self::PLAIN => "`8_192` or `waited / 1s`",
            Self::TIME => "`150ms`",
            Self::SIZE => "`4MiB`",
            Self::STEPS => "`4 steps`",
            Self::Number(_) => return None,
        })
    }
}

impl Unit {
    /// The unit of `self * other` if `power` is 1, or of `self / other` if it is -1.
    pub(super) fn times(self, other: Self, power: i32) -> Self {
        Self([0, 1, 2].map(|at| self.0[at] + other.0[at] * power))
    }
}

const UNITS: &[(&str, Type, f64)] = &[
    ("ns", Type::TIME, 1.0),
    ("us", Type::TIME, 1e3),
    ("µs", Type::TIME, 1e3),
    ("ms", Type::TIME, 1e6),
    ("s", Type::TIME, 1e9),
    ("min", Type::TIME, 60e9),
    ("h", Type::TIME, 3600e9),
    ("B", Type::SIZE, 1.0),
    ("KiB", Type::SIZE, 1024.0),
    ("MiB", Type::SIZE, 1_048_576.0),
    ("GiB", Type::SIZE, 1_073_741_824.0),
    ("%", Type::PLAIN, 0.01),
    ("step", Type::STEPS, 1.0),
    ("steps", Type::STEPS, 1.0),
];

/// Looks up `unit`. Returns its type, and the factor that converts it to that type's base unit.
pub(super) fn find(unit: &Name) -> Result<(Type, f64), Mistake> {
    let found = UNITS.iter().find(|(name, ..)| *name == unit.text);
    found.map(|&(_, kind, scale)| (kind, scale)).ok_or_else(|| {
        let mistake = Mistake::unknown("unit", unit, UNITS.iter().map(|&(name, ..)| name));
        match unit.text.starts_with("token") {
            true => mistake.help("a count of tokens is a plain number"),
            false => mistake,
        }
    })
}

/// Whether `unit` is written without a space before it.
pub(super) fn is_symbol(unit: &str) -> bool {
    UNITS.iter().any(|&(name, kind, _)| name == unit && kind != Type::STEPS)
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::Truth => "a condition",
            Self::Text => "text",
            Self::PLAIN => "a plain number",
            Self::TIME => "a time",
            Self::SIZE => "a size",
            Self::STEPS => "a number of steps",
            Self::Number(Unit(powers)) => {
                write!(f, "a number in")?;
                let mut parts = ["s", "B", "steps"].into_iter().zip(powers).filter(|it| it.1 != 0);
                return parts.try_for_each(|(unit, power)| write!(f, " {unit}^{power}"));
            }
        })
    }
}
