//! Idefics3's processor, which cuts a picture into a grid of squares of one size.

use super::{Detail, Fields, Recipe};
use crate::resize::Filter;
use crate::{Grid, SettingsError, Size};

/// transformers never scales a picture's longest side beyond this, whatever the config says.
const LONGEST_EDGE: u32 = 4096;
/// The largest number that a config may give.
const MOST: u32 = 65_535;

#[derive(Clone, Copy, Debug)]
pub(super) struct Idefics3 {
    /// If set, every picture is first scaled up or down so that its longest side is this long.
    longest_edge: Option<u32>,
    /// Whether pictures are cut into a grid of tiles. If not, each is scaled to a single tile.
    splits: bool,
    tile_side: u32,
    rows_per_tile: u32,
}

impl Idefics3 {
    pub const FILTER: Filter = Filter::Lanczos;

    pub fn read(image: &Fields, processor: &Fields) -> Result<Self, SettingsError> {
        image.check_normalisation(true)?;
        let edge = |name, default| match image.has(name) {
            true => image.count(&format!("{name}.longest_edge"), MOST),
            false => Ok(default),
        };
        Ok(Self {
            longest_edge: image
                .get("do_resize", true)?
                .then(|| edge("size", 4 * 364))
                .transpose()?,
            splits: image.get("do_image_splitting", true)?,
            tile_side: edge("max_image_size", 364)?.min(LONGEST_EDGE),
            rows_per_tile: processor.count_or("image_seq_len", MOST, 169)?,
        })
    }

    /// The picture is resized twice, and each side of the second size is a multiple of a tile's.
    /// Low detail is what transformers gives with `do_image_splitting` off.
    pub fn recipe(&self, size: Size, detail: Detail) -> Recipe {
        let mut scaled = size;
        if let Some(edge) = self.longest_edge {
            scaled = size.scaled(edge, |short| short.next_multiple_of(2));
            if scaled.longest() > LONGEST_EDGE {
                scaled = scaled.scaled(LONGEST_EDGE, |short| short);
            }
        }
        let in_tiles = |side: u32| side.max(1).next_multiple_of(self.tile_side);
        let tiled = match self.splits && !detail.is_low {
            true => scaled.scaled(in_tiles(scaled.longest()), in_tiles),
            false => Size::square(self.tile_side),
        };
        let grid = Grid::of_squares(tiled, self.tile_side, self.rows_per_tile);
        Recipe { stages: vec![scaled, tiled], grid }
    }
}
