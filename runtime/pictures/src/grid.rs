//! How one picture is cut into tiles, and the text that represents those tiles in a prompt.

use std::num::NonZeroU32;

use crate::Size;

/// The layout of one picture's tiles: the cells of a grid, line by line, and then one more tile
/// that holds the whole picture. All have the same size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// The grid's height in tiles. This and `across` are 0 for a picture that gets only one tile.
    down: u32,
    across: u32,
    tile: Size,
    rows_per_tile: u32,
    columns: Option<NonZeroU32>,
}

impl Grid {
    pub(crate) const SQUARES_PLACEHOLDER: &str = "<image>";
    pub(crate) const WHOLE_PLACEHOLDER: &str = "<|image_pad|>";

    /// Idefics3's grid for a resized picture. Each side of `size` is a multiple of `tile_side`.
    pub(crate) fn of_squares(size: Size, tile_side: u32, rows_per_tile: u32) -> Self {
        let tiles = |side| if size.longest() > tile_side { side / tile_side } else { 0 };
        let (down, across, tile) = (tiles(size.height), tiles(size.width), Size::square(tile_side));
        Self { down, across, tile, rows_per_tile, columns: None }
    }

    /// Qwen's single tile, which is `rows` wide and high in squares of `row_side` pixels.
    pub(crate) fn of_whole(rows: Size, row_side: u32) -> Self {
        let tile = Size { width: rows.width * row_side, height: rows.height * row_side };
        let (rows_per_tile, columns) = (rows.width * rows.height, NonZeroU32::new(rows.width));
        Self { down: 0, across: 0, tile, rows_per_tile, columns }
    }

    /// The line and column of each cell of the grid.
    pub(crate) fn cells(self) -> impl Iterator<Item = (u32, u32)> {
        (0..self.down).flat_map(move |line| (0..self.across).map(move |column| (line, column)))
    }

    /// The number of tiles, including the one for the whole picture.
    pub fn tiles(self) -> u64 {
        u64::from(self.down) * u64::from(self.across) + 1
    }

    /// The size of each tile.
    pub fn tile(self) -> Size {
        self.tile
    }

    /// The number of prompt positions that one tile takes.
    pub fn rows_per_tile(self) -> u32 {
        self.rows_per_tile
    }

    /// How many of a tile's rows lie side by side, for a model that is told where each row lies.
    pub fn columns(self) -> Option<NonZeroU32> {
        self.columns
    }

    /// The number of prompt positions that the tiles take, not counting the markers between them.
    pub fn rows(self) -> u64 {
        self.tiles() * u64::from(self.rows_per_tile)
    }

    /// The text that represents the picture in a prompt, with one
    /// [placeholder](crate::Preprocessor::placeholder) for each position that a tile takes.
    pub fn markup(self) -> String {
        const BOUNDARY: &str = "<fake_token_around_image>";
        if self.columns.is_some() {
            // Qwen's template writes the markers around a picture itself.
            return Self::WHOLE_PLACEHOLDER.repeat(self.rows_per_tile as usize);
        }
        let rows = Self::SQUARES_PLACEHOLDER.repeat(self.rows_per_tile as usize);
        let cells = self.cells().map(|(line, column)| {
            let end = if column + 1 == self.across { "\n" } else { "" };
            format!("{BOUNDARY}<row_{}_col_{}>{rows}{end}", line + 1, column + 1)
        });
        let gap = if self.down > 0 { "\n" } else { "" };
        cells.chain([format!("{gap}{BOUNDARY}<global-img>{rows}{BOUNDARY}")]).collect()
    }
}
