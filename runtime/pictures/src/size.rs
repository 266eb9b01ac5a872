//! A picture's size, and scaling that keeps its aspect ratio.

use derive_more::{Display, From};

/// A width and a height, in pixels.
#[derive(Clone, Copy, Debug, Display, From, PartialEq, Eq)]
#[display("{width}×{height}")]
pub struct Size {
    /// The width in pixels.
    pub width: u32,
    /// The height in pixels.
    pub height: u32,
}

impl Size {
    pub(crate) fn square(side: u32) -> Self {
        Self { width: side, height: side }
    }

    pub(crate) fn pixels(self) -> u64 {
        u64::from(self.width) * u64::from(self.height)
    }

    pub(crate) fn transposed(self) -> Self {
        Self { width: self.height, height: self.width }
    }

    pub(crate) fn longest(self) -> u32 {
        self.width.max(self.height)
    }

    /// Scales the size so that its longest side is `long`, and keeps its aspect ratio. The shorter
    /// side's scaled length is then adjusted by `round`.
    ///
    /// The floating-point operations are exactly those of transformers, because one more pixel can
    /// mean another line of tiles in the grid.
    pub(crate) fn scaled(self, long: u32, round: impl Fn(u32) -> u32) -> Self {
        let aspect = f64::from(self.width) / f64::from(self.height);
        let short = |side: f64| round(side as u32).max(1);
        if self.width >= self.height {
            Self { width: long, height: short(f64::from(long) / aspect) }
        } else {
            Self { width: short(f64::from(long) * aspect), height: long }
        }
    }
}
