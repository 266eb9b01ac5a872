//! Resizes a picture to the same bytes as Pillow, which the models were trained behind.
//!
//! That fixes the method: one pass for each axis, weights in fixed point, and bytes in between.

use std::f64::consts::PI;

use image::RgbImage;

use crate::Size;

/// The fractional bits of a weight. A byte and a filter's overshoot fill the rest of an `i32`.
const FRACTION: u32 = 22;
/// Sums start here, so that dropping the fraction rounds.
const HALF: i32 = 1 << (FRACTION - 1);

/// How a pixel is made from those around it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Filter {
    Bilinear,
    Bicubic,
    Lanczos,
}

impl Filter {
    pub fn resize(self, picture: &RgbImage, to: Size) -> RgbImage {
        let (width, height) = picture.dimensions();
        // Widening every line of a very tall picture would waste most of the work.
        let is_tall = u64::from(height) > u64::from(width) * 100 && to.height < height;
        match (width == to.width, height == to.height) {
            (true, true) => picture.clone(),
            (true, false) => self.down(picture, to.height),
            (false, true) => self.across(picture, to.width),
            _ if is_tall => self.across(&self.down(picture, to.height), to.width),
            _ => self.down(&self.across(picture, to.width), to.height),
        }
    }

    fn across(self, picture: &RgbImage, width: u32) -> RgbImage {
        let windows: Vec<_> = self.windows(picture.width(), width).collect();
        let mut resized = RgbImage::new(width, picture.height());
        let sources = picture.as_chunks::<3>().0.chunks_exact(picture.width() as usize);
        let lines = resized.as_chunks_mut::<3>().0.chunks_exact_mut(width as usize);
        for (line, source) in lines.zip(sources) {
            for (pixel, window) in line.iter_mut().zip(&windows) {
                let mut sums = [HALF; 3];
                for (tap, &weight) in source[window.start..].iter().zip(&window.weights) {
                    accumulate(&mut sums, tap, weight);
                }
                *pixel = sums.map(byte);
            }
        }
        resized
    }

    fn down(self, picture: &RgbImage, height: u32) -> RgbImage {
        let length = picture.width() as usize * 3;
        let mut resized = RgbImage::new(picture.width(), height);
        let mut sums = vec![0; length];
        let windows = self.windows(picture.height(), height);
        for (line, window) in resized.chunks_exact_mut(length).zip(windows) {
            sums.fill(HALF);
            let sources = picture.chunks_exact(length).skip(window.start);
            for (source, &weight) in sources.zip(&window.weights) {
                accumulate(&mut sums, source, weight);
            }
            line.iter_mut().zip(&sums).for_each(|(out, &sum)| *out = byte(sum));
        }
        resized
    }

    /// The window of each of `to` pixels over a line of `from`.
    fn windows(self, from: u32, to: u32) -> impl Iterator<Item = Window> {
        let scale = f64::from(from) / f64::from(to);
        // A filter is stretched when shrinking, so that every pixel counts.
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

/// The pixels that one new pixel is made from.
struct Window {
    start: usize,
    weights: Vec<i32>,
}

/// Nothing wraps. Overflow checks would only keep the loop from being vectorised.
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
