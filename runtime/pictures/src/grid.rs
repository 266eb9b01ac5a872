//! How one picture is cut into tiles, and the text that represents those tiles in a prompt.

use crate::{Preprocessor, Size};

/// The layout of one picture's tiles: the cells of a grid, line by line, and then one more tile
/// that holds the whole picture scaled down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// The grid's height in tiles. This and `across` are 0 for a picture that gets only one tile.
    down: u32,
    across: u32,
    rows_per_tile: u32,
}

impl Grid {
    /// Makes the grid for a resized picture. Each side of `size` is a multiple of `tile_side`.
    pub(crate) fn new(size: Size, tile_side: u32, rows_per_tile: u32) -> Self {
        let tiles = |side| if size.longest() > tile_side { side / tile_side } else { 0 };
        Self { down: tiles(size.height), across: tiles(size.width), rows_per_tile }
    }

    /// The line and column of each cell of the grid.
    pub(crate) fn cells(self) -> impl Iterator<Item = (u32, u32)> {
        (0..self.down).flat_map(move |line| (0..self.across).map(move |column| (line, column)))
    }

    /// The number of tiles, including the one for the whole picture.
    pub fn tiles(self) -> u64 {
        u64::from(self.down) * u64::from(self.across) + 1
    }

    /// The number of prompt positions that the tiles take, not counting the markers between them.
    pub fn rows(self) -> u64 {
        self.tiles() * u64::from(self.rows_per_tile)
    }

    /// The text that represents the picture in a prompt, with one
    /// [placeholder](Preprocessor::PLACEHOLDER) for each position that a tile takes.
    pub fn markup(self) -> String {
        const BOUNDARY: &str = "<fake_token_around_image>";
        let rows = Preprocessor::PLACEHOLDER.repeat(self.rows_per_tile as usize);
        let cells = self.cells().map(|(line, column)| {
            let end = if column + 1 == self.across { "\n" } else { "" };
            format!("{BOUNDARY}<row_{}_col_{}>{rows}{end}", line + 1, column + 1)
        });
        let gap = if self.down > 0 { "\n" } else { "" };
        cells.chain([format!("{gap}{BOUNDARY}<global-img>{rows}{BOUNDARY}")]).collect()
    }
}
