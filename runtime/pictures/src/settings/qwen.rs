//! Qwen's processor, which makes a whole picture one tile of about its own size and shape.

use super::{Detail, Fields, Recipe};
use crate::resize::Filter;
use crate::{Grid, PictureFile, SettingsError, Size};

/// The most rows of a picture in low detail: 512 by 512 pixels, where a row is 32 by 32.
const LOW_DETAIL_ROWS: u32 = 256;
/// The most pixels along the side of a patch, and the most patches along the side of a row.
const LONGEST_PATCH: u32 = 64;
const MOST_MERGED: u32 = 16;

#[derive(Clone, Copy, Debug)]
pub(super) struct Qwen {
    /// The side of the square of pixels that becomes one row.
    row_side: u32,
    /// A picture with fewer pixels is scaled up.
    fewest_pixels: u32,
    /// A picture with more pixels is scaled down.
    most_pixels: u32,
}

impl Qwen {
    pub const FILTER: Filter = Filter::Bicubic;

    pub fn published(row_side: u32) -> Self {
        let row_side = row_side.clamp(1, LONGEST_PATCH * MOST_MERGED);
        Self { row_side, fewest_pixels: 256 * 256, most_pixels: 4096 * 4096 }
    }

    pub fn read(image: &Fields) -> Result<Self, SettingsError> {
        image.check_normalisation(false)?;
        image.check_on("do_resize")?;
        // Each bound has three spellings. The two `edge`s are areas too, despite their names.
        let bound = |name: &str, edge: &str, default| {
            let [older, usual] = [name, edge].map(|it| format!("size.{it}"));
            match [name, &usual, &older].into_iter().find(|path| image.has(path)) {
                Some(path) => image.count(path, u32::MAX),
                None if image.has("size") => image.count(&usual, u32::MAX),
                None => Ok(default),
            }
        };
        let patch = image.count_or("patch_size", LONGEST_PATCH, 14)?;
        let most_pixels = bound("max_pixels", "longest_edge", 1280 * 28 * 28)?;
        Ok(Self {
            row_side: patch * image.count_or("merge_size", MOST_MERGED, 2)?,
            fewest_pixels: bound("min_pixels", "shortest_edge", 56 * 56)?,
            most_pixels: most_pixels.min(PictureFile::MOST_PIXELS as u32),
        })
    }

    pub fn recipe(&self, size: Size, detail: Detail) -> Recipe {
        let most_rows =
            detail.most_rows.min(if detail.is_low { LOW_DETAIL_ROWS } else { u32::MAX });
        let rows = match self.shape(size, most_rows) {
            rows if size.width >= size.height => within(rows, most_rows),
            rows => within(rows.transposed(), most_rows).transposed(),
        };
        Recipe { stages: Vec::new(), grid: Grid::of_whole(rows, self.row_side) }
    }

    /// The picture's width and height in rows. The floating-point operations are those of
    /// transformers, because another order can give a side one more row.
    fn shape(&self, size: Size, most_rows: u32) -> Size {
        let (side, pixels) = (f64::from(self.row_side), size.pixels() as f64);
        let most = f64::from(self.most_pixels).min(f64::from(most_rows) * side * side);
        let fewest = f64::from(self.fewest_pixels).min(most);
        let sides = [size.width, size.height].map(f64::from);
        let nearest = sides.map(|it| (it / side).round_ties_even());
        let [width, height] = match nearest[0] * nearest[1] * side * side {
            area if area > most => sides.map(|it| (it / (pixels / most).sqrt() / side).floor()),
            area if area < fewest => sides.map(|it| (it * (fewest / pixels).sqrt() / side).ceil()),
            _ => nearest,
        };
        Size { width: (width as u32).max(1), height: (height as u32).max(1) }
    }
}

/// Shrinks a shape that is at least as wide as it is high, if it has more than `most` rows. Rounding
/// up can cause that, as when a very thin picture's height is raised to one row.
fn within(rows: Size, most: u32) -> Size {
    let height = rows.height.min(most.isqrt());
    Size { width: rows.width.min(most / height), height }
}
