//! The Rust types that a rule's arguments can have.

use std::time::Duration;

use laneway_core::{Bytes, Job, Mark, Quantity, Tokens, View};

use super::Mistake;
use super::node::{Node, Text};
use super::typing::Typed;
use super::unit::Type;
use crate::{Formula, Interval};

/// A type that [`Arguments`](super::Arguments) can read.
///
/// | Type | Written |
/// |---|---|
/// | `bool` | `true` |
/// | `u32` | a whole number from 0 |
/// | [`Tokens`] | a whole number from 1 |
/// | `f64` | `1.5`, `30%` |
/// | [`Duration`] | `150ms`, above zero |
/// | [`Interval`] | `150ms`, `4 steps` |
/// | [`Bytes`] | `4MiB` |
/// | `String` | `"text"` |
/// | [`Formula`] | any expression that gives a number, with times in nanoseconds |
pub trait Argument: Sized {
    /// Whether values of this type are written in quotes.
    #[doc(hidden)]
    const IS_QUOTED: bool = false;

    /// Converts a type-checked expression. `Typed` is not exported, which seals this trait.
    #[doc(hidden)]
    fn read(value: Typed) -> Result<Self, Mistake>;

    /// A value for `laneway check` to test around, because the rule probably compares requests with
    /// this argument. `None` if the type doesn't show what the argument is compared with.
    #[doc(hidden)]
    fn mark(&self) -> Option<Mark> {
        None
    }
}

impl Argument for bool {
    fn read(value: Typed) -> Result<Self, Mistake> {
        Ok(constant(value, Type::Truth)? != 0.0)
    }
}

impl Argument for f64 {
    fn read(value: Typed) -> Result<Self, Mistake> {
        constant(value, Type::PLAIN)
    }
}

impl Argument for u32 {
    fn read(value: Typed) -> Result<Self, Mistake> {
        Ok(whole(value, Type::PLAIN, 0, u32::MAX.into())? as u32)
    }
}

impl Argument for Tokens {
    fn read(value: Typed) -> Result<Self, Mistake> {
        Ok(Self(whole(value, Type::PLAIN, 1, u32::MAX.into())? as u32))
    }

    fn mark(&self) -> Option<Mark> {
        Some(Mark::Number(Quantity::Prompt, self.0.into()))
    }
}

impl Argument for Bytes {
    fn read(value: Typed) -> Result<Self, Mistake> {
        whole(value, Type::SIZE, 0, 1 << 53).map(Self)
    }
}

impl Argument for Duration {
    fn read(value: Typed) -> Result<Self, Mistake> {
        let span = value.span;
        match constant(value, Type::TIME)?.round() {
            ..1.0 => Err(Mistake::new(span, "this time must be above zero")),
            1e19.. => Err(Mistake::new(span, "this time is longer than the clock can count")),
            nanos => Ok(Self::from_nanos(nanos as u64)),
        }
    }

    fn mark(&self) -> Option<Mark> {
        Some(Mark::Number(Quantity::Time, self.as_nanos() as f64))
    }
}

impl Argument for Interval {
    fn read(value: Typed) -> Result<Self, Mistake> {
        let span = value.span;
        match value.kind {
            Type::TIME => Duration::read(value).map(Self::Time),
            Type::STEPS => match constant(value, Type::STEPS)? {
                ..1.0 => Err(Mistake::new(span, "this must be at least one step")),
                steps => Ok(Self::Steps(steps)),
            },
            kind => Err(Mistake::new(span, format!("expected a time or steps, found {kind}"))
                .help("write something like `150ms` or `4 steps`")),
        }
    }

    fn mark(&self) -> Option<Mark> {
        if let Self::Time(time) = self { time.mark() } else { None }
    }
}

impl Argument for String {
    const IS_QUOTED: bool = true;

    fn read(value: Typed) -> Result<Self, Mistake> {
        let span = value.span;
        match value.require(Type::Text)? {
            Node::Text(Text::Literal(text)) => Ok(text),
            _ => Err(Mistake::new(span, "expected text in quotes")),
        }
    }
}

impl Argument for Formula {
    fn read(value: Typed) -> Result<Self, Mistake> {
        let node = value.number()?.node;
        Ok(Box::new(move |view: &View, job: &Job| node.value(view, job)))
    }
}

fn constant(value: Typed, wanted: Type) -> Result<f64, Mistake> {
    let span = value.span;
    match value.require(wanted)? {
        Node::Constant(value) => Ok(value),
        _ => Err(Mistake::new(span, "this must be the same for every request")
            .help("write the rule once for each case, with `when`")),
    }
}

fn whole(value: Typed, wanted: Type, least: u64, most: u64) -> Result<u64, Mistake> {
    let span = value.span;
    let number = constant(value, wanted)?;
    if number.fract() == 0.0 && (least as f64..=most as f64).contains(&number) {
        return Ok(number as u64);
    }
    Err(Mistake::new(span, format!("expected a whole number from {least} to {most}, not {number}")))
}
