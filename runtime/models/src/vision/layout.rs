//! Where a block's patches lie in their tile, and the pixels and learnt positions that go with them.

use std::ops::Range;

use laneway_device::{Result, check};

use super::config::{CHANNELS, Family, Vision};

/// The shape of one tile.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    vision: Vision,
    /// How many of the tile's rows lie side by side, and how many above each other.
    columns: usize,
    lines: usize,
    /// The tile's width in pixels, with any that lie past its last whole patch.
    pixels_across: usize,
}

impl Layout {
    /// The layout of a tile of `bytes` that becomes `rows` rows, `columns` of them side by side.
    pub(super) fn new(vision: Vision, bytes: usize, rows: usize, columns: usize) -> Result<Self> {
        let square = vision.patch * vision.merge;
        let (columns, [pixels_across, pixels_down]) = match vision.family {
            Family::Idefics3 { side } => (side / square, [side; 2]),
            Family::Qwen { .. } => (columns, [columns * square, rows / columns.max(1) * square]),
        };
        let lines = pixels_down / square;
        check::equal("the size of a tile", bytes, CHANNELS * pixels_across * pixels_down)?;
        check::equal("the number of a tile's rows", rows, lines * columns)?;
        Ok(Self { vision, columns, lines, pixels_across })
    }

    /// The line and the column of each of the patches that make a block of the tile's `rows`.
    ///
    /// Attention doesn't depend on the order of the patches, so they come in the order that suits
    /// the connector: the top left patch of each row's square, then the patch to the right of each
    /// of those, and so on.
    pub(super) fn patches(&self, rows: Range<usize>) -> impl Iterator<Item = [usize; 2]> + use<> {
        let (merge, columns) = (self.vision.merge, self.columns);
        (0..merge * merge).flat_map(move |corner| {
            let (down, across) = (corner / merge, corner % merge);
            rows.clone()
                .map(move |row| [row / columns * merge + down, row % columns * merge + across])
        })
    }

    /// Replaces `out` with the pixels of the patches of `rows`. A patch's red bytes come first, then
    /// green, then blue, which is the order of the patch embedding's weights.
    pub(super) fn gather(&self, tile: &[u8], rows: Range<usize>, out: &mut Vec<u8>) {
        let (patch, bytes) = (self.vision.patch, self.vision.patch_bytes());
        out.resize(rows.len() * self.vision.patches_per_row() * bytes, 0);
        for ([down, across], out) in self.patches(rows).zip(out.chunks_mut(bytes)) {
            let corner = (down * self.pixels_across + across) * patch;
            for y in 0..patch {
                let line = &tile[CHANNELS * (corner + y * self.pixels_across)..];
                for x in 0..patch {
                    let (from, to) = (CHANNELS * x, y * patch + x);
                    out[to] = line[from];
                    out[to + patch * patch] = line[from + 1];
                    out[to + 2 * patch * patch] = line[from + 2];
                }
            }
        }
    }

    /// Replaces `out` with the learnt position of each patch of `rows`. The square `table` is
    /// stretched so that its corners are the tile's, and read by bilinear interpolation.
    pub(super) fn interpolate(&self, table: &[f32], rows: Range<usize>, out: &mut Vec<f32>) {
        let Vision { across: side, width, merge, .. } = self.vision;
        // The two nearest of the table's lines or columns, and the share of the second.
        let nearest = |index: usize, squares: usize| {
            let at = (index * (side - 1)) as f32 / (squares * merge - 1).max(1) as f32;
            (at as usize, (at as usize + 1).min(side - 1), at.fract())
        };
        let entry = |line: usize, column: usize| &table[(line * side + column) * width..][..width];
        let mix = |first: f32, second: f32, share: f32| first + share * (second - first);
        out.clear();
        for [down, across] in self.patches(rows) {
            let (top, bottom, low) = nearest(down, self.lines);
            let (left, right, far) = nearest(across, self.columns);
            let along = |line| {
                entry(line, left).iter().zip(entry(line, right)).map(move |(&a, &b)| mix(a, b, far))
            };
            out.extend(along(top).zip(along(bottom)).map(|(above, below)| mix(above, below, low)));
        }
    }
}
