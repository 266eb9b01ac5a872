//! Resizes a picture to exactly the same bytes as Pillow, which prepared the models' training data.
//!
//! Matching Pillow dictates the method: one pass per axis, fixed-point weights, and rounding to
//! bytes between the passes.

use std::f64::consts::PI;

use image::RgbImage;

use crate::decode::Decoded;
use crate::{Cancel, PictureFault, Size};

type Result<T> = std::result::Result<T, PictureFault>;

/// The number of fractional bits in a weight. The other bits of an `i32` are needed for a pixel's
/// eight bits and the filter's overshoot.
const FRACTION: u32 = 22;
/// One half, in fixed point. Sums start at this value, so that truncating them rounds to nearest.
const HALF: i32 = 1 << (FRACTION - 1);

/// The resampling filter, which computes an output pixel from the input pixels around it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Filter {
    Bilinear,
    Bicubic,
    Lanczos,
}

impl Filter {
    /// Returns the upright picture, resized to `to`. A transposed `picture` is resized with the two
    /// axes swapped and transposed afterwards, which gives the same bytes.
    pub fn resize(self, picture: &Decoded, to: Size, cancel: &Cancel) -> Result<RgbImage> {
        let &Decoded { ref pixels, is_transposed } = picture;
        let stored = Size::from(pixels.dimensions());
        let (from, target) =
            if is_transposed { (stored.transposed(), to.transposed()) } else { (stored, to) };
        // Shrink a very tall picture vertically first. Otherwise the horizontal pass would waste
        // most of its work on lines that are about to be merged.
        let is_tall =
            u64::from(from.height) > u64::from(from.width) * 100 && to.height < from.height;
        let across = |picture: &RgbImage| self.across(picture, target.width, cancel);
        let down = |picture: &RgbImage| self.down(picture, target.height, cancel);
        let resized = match (stored.width == target.width, stored.height == target.height) {
            (true, true) => pixels.clone(),
            (true, false) => down(pixels)?,
            (false, true) => across(pixels)?,
            _ if is_tall != is_transposed => across(&down(pixels)?)?,
            _ => down(&across(pixels)?)?,
        };
        Ok(match is_transposed {
            true => RgbImage::from_fn(to.width, to.height, |x, y| resized[(y, x)]),
            false => resized,
        })
    }

    /// The most memory that [`resize`](Self::resize) takes, in bytes, including its input.
    pub fn memory(from: Size, to: Size) -> u64 {
        let between = [(to.width, from.height), (from.width, to.height)];
        let between = between.map(|size| Size::from(size).pixels()).into_iter().max().unwrap_or(0);
        let windows = 128 * (u64::from(from.longest()) + u64::from(to.longest()));
        3 * (from.pixels() + between.max(to.pixels()) + to.pixels()) + windows
    }

    fn across(self, picture: &RgbImage, width: u32, cancel: &Cancel) -> Result<RgbImage> {
        let windows: Vec<_> = self.windows(picture.width(), width).collect();
        let mut resized = RgbImage::new(width, picture.height());
        let sources = picture.as_chunks::<3>().0.chunks_exact(picture.width() as usize);
        let lines = resized.as_chunks_mut::<3>().0.chunks_exact_mut(width as usize);
        for (line, source) in lines.zip(sources) {
            cancel.check()?;
            for (pixel, window) in line.iter_mut().zip(&windows) {
                let mut sums = [HALF; 3];
                for (tap, &weight) in source[window.start..].iter().zip(&window.weights) {
                    accumulate(&mut sums, tap, weight);
                }
                *pixel = sums.map(byte);
            }
        }
        Ok(resized)
    }

    fn down(self, picture: &RgbImage, height: u32, cancel: &Cancel) -> Result<RgbImage> {
        let length = picture.width() as usize * 3;
        let mut resized = RgbImage::new(picture.width(), height);
        let mut sums = vec![0; length];
        let windows = self.windows(picture.height(), height);
        for (line, window) in resized.chunks_exact_mut(length).zip(windows) {
            cancel.check()?;
            sums.fill(HALF);
            let sources = picture.chunks_exact(length).skip(window.start);
            for (source, &weight) in sources.zip(&window.weights) {
                accumulate(&mut sums, source, weight);
            }
            line.iter_mut().zip(&sums).for_each(|(out, &sum)| *out = byte(sum));
        }
        Ok(resized)
    }

    /// Yields the input pixels and weights for each output pixel, when one axis is resized from
    /// `from` pixels to `to`.
    fn windows(self, from: u32, to: u32) -> impl Iterator<Item = Window> {
        let scale = f64::from(from) / f64::from(to);
        // When shrinking, the filter is widened so that every input pixel contributes.
        let stretch = scale.max(1.0);
        let reach = self.reach() * stretch;
        (0..to).map(move |index| {
            let centre = (f64::from(index) + 0.5) * scale;
            let edge = |at: f64| ((at + 0.5) as u32).min(from);
            let taps = edge(centre - reach)..edge(centre + reach);
            let distance = |tap| (f64::from(tap) - centre + 0.5) * stretch.recip();
            let weights: Vec<_> = taps.clone().map(|tap| self.weight(distance(tap))).collect();
            let total: f64 = weights.iter().sum();
            let fixed = |weight: &f64| (weight / total * f64::from(1 << FRACTION)).round() as i32;
            Window { start: taps.start as usize, weights: weights.iter().map(fixed).collect() }
        })
    }

    fn reach(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let x = distance.abs();
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (x * PI).sin() / (x * PI) };
        match self {
            _ if x >= self.reach() => 0.0,
            Self::Bilinear => 1.0 - x,
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
            Self::Lanczos => sinc(x) * sinc(x / 3.0),
        }
    }
}

/// The consecutive input pixels that one output pixel is computed from, and their weights.
struct Window {
    start: usize,
    weights: Vec<i32>,
}

/// Adds `bytes * weight` to `sums`. The sums can't overflow: wrapping arithmetic is used only
/// because overflow checks would prevent vectorisation.
#[inline(always)]
fn accumulate(sums: &mut [i32], bytes: &[u8], weight: i32) {
    for (sum, &byte) in sums.iter_mut().zip(bytes) {
        *sum = sum.wrapping_add(weight.wrapping_mul(byte.into()));
    }
}

#[inline(always)]
fn byte(sum: i32) -> u8 {
    (sum >> FRACTION).clamp(0, 255) as u8
}
