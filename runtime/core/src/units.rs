//! Quantities and identifiers, each a type of its own so that they can't be mixed up.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::time::Duration;

/// Defines a count. Its arithmetic saturates, so no number that a user sends can overflow it.
macro_rules! quantity {
    ($(#[$doc:meta])* $name:ident($int:ty), $unit:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $int);

        impl $name {
            /// None at all.
            pub const ZERO: Self = Self(0);
            /// The largest amount.
            pub const MAX: Self = Self(<$int>::MAX);

            /// Converts a collection's length, saturating at [`Self::MAX`].
            pub fn of(len: usize) -> Self {
                Self(len.try_into().unwrap_or(<$int>::MAX))
            }

            /// The amount as an index or a length.
            pub fn get(self) -> usize {
                self.0.try_into().unwrap_or(usize::MAX)
            }
        }

        impl Add for $name {
            type Output = Self;
            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }

        impl Sub for $name {
            type Output = Self;
            fn sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }

        impl AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                *self = *self + other;
            }
        }

        impl SubAssign for $name {
            fn sub_assign(&mut self, other: Self) {
                *self = *self - other;
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
                amounts.fold(Self::ZERO, Add::add)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{} {}{}", self.0, $unit, if self.0 == 1 { "" } else { "s" })
            }
        }
    };
}

quantity!(
    /// A length of, or a position in, one request's sequence.
    Tokens(u32), "token"
);
quantity!(
    /// A number of rows in a step. A row is one token position of any request.
    Rows(u32), "row"
);
quantity!(
    /// A number of KV pages.
    Pages(u32), "page"
);
quantity!(
    /// An amount of memory.
    Bytes(u64), "byte"
);

impl Tokens {
    /// The rows that these tokens take in a step.
    pub const fn rows(self) -> Rows {
        Rows(self.0)
    }

    /// How many whole pages of `page_size` lie before this position, which is also the index of the
    /// page that holds it.
    #[inline]
    pub fn full_pages(self, Self(page_size): Self) -> usize {
        // This runs many times for each token, and a shift is much quicker than a division.
        let is_power_of_two = page_size & page_size.wrapping_sub(1) == 0;
        (if is_power_of_two { self.0 >> page_size.trailing_zeros() } else { self.0 / page_size })
            as usize
    }

    /// How many pages of `page_size` these tokens take.
    #[inline]
    pub fn pages(self, page_size: Self) -> Pages {
        Pages::of(self.0.checked_sub(1).map_or(0, |last| Self(last).full_pages(page_size) + 1))
    }
}

impl Rows {
    /// The tokens that these rows advance one request by.
    pub const fn tokens(self) -> Tokens {
        Tokens(self.0)
    }

    /// Splits these rows into the fewest equal slices of at most `most` rows, and returns their
    /// size.
    pub(crate) const fn even_slice(self, most: Self) -> Self {
        Self(self.0.div_ceil(self.0.div_ceil(most.0)))
    }
}

/// An entry of the model's vocabulary.
pub type TokenId = u32;

/// Names a request. Later arrivals have larger ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("request {_0}")]
pub struct RequestId(pub u64);

/// Names a step. Later steps have larger ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(pub u64);

/// One of the back end's slots, counted from 0. Each running request holds one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SlotId(pub u32);

/// One of the back end's KV pages, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageId(pub u32);

/// One of the back end's recurrent states, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StateId(pub u32);

/// A reading of the engine's clock, real or virtual, in nanoseconds since it started.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display,
)]
#[display("{:.3}s", self.since_start().as_secs_f64())]
pub struct Time(pub u64);

impl Time {
    /// When the clock started.
    pub const ZERO: Self = Self(0);
    /// A time that never comes.
    pub const NEVER: Self = Self(u64::MAX);

    /// The time since the clock started.
    pub fn since_start(self) -> Duration {
        Duration::from_nanos(self.0)
    }
}

impl Add<Duration> for Time {
    type Output = Self;
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub for Time {
    type Output = Duration;
    /// The time since `earlier`, or zero if `earlier` is after `self`.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}
