//! How one picture is cut, and how a prompt spells that out.

use crate::{Preprocessor, Size};

/// The tiles of one picture: its parts, line by line, and last the whole picture in one tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// Both are 0 for a picture that is only seen whole.
    down: u32,
    across: u32,
    rows_per_tile: u32,
}

impl Grid {
    /// The grid over a picture whose `size` is in whole tiles.
    pub(crate) fn new(size: Size, tile_side: u32, rows_per_tile: u32) -> Self {
        let tiles = |side| if size.longest() > tile_side { side / tile_side } else { 0 };
        Self { down: tiles(size.height), across: tiles(size.width), rows_per_tile }
    }

    /// The line and column of each part.
    pub(crate) fn parts(self) -> impl Iterator<Item = (u32, u32)> {
        (0..self.down).flat_map(move |line| (0..self.across).map(move |column| (line, column)))
    }

    /// How many tiles it has.
    pub fn tiles(self) -> u64 {
        u64::from(self.down) * u64::from(self.across) + 1
    }

    /// How many rows of a prompt its tiles take, without the markers between them.
    pub fn rows(self) -> u64 {
        self.tiles() * u64::from(self.rows_per_tile)
    }

    /// The text that stands for the picture in a prompt, with a
    /// [placeholder](Preprocessor::PLACEHOLDER) for each row.
    pub fn markup(self) -> String {
        const FENCE: &str = "<fake_token_around_image>";
        let rows = Preprocessor::PLACEHOLDER.repeat(self.rows_per_tile as usize);
        let parts = self.parts().map(|(line, column)| {
            let end = if column + 1 == self.across { "\n" } else { "" };
            format!("{FENCE}<row_{}_col_{}>{rows}{end}", line + 1, column + 1)
        });
        let gap = if self.down > 0 { "\n" } else { "" };
        parts.chain([format!("{gap}{FENCE}<global-img>{rows}{FENCE}")]).collect()
    }
}
