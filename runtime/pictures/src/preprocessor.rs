//! Resizes pictures and cuts them into tiles, according to a model's settings.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::cache::Cache;
use crate::decode::{self, Decoded, HeaderInfo};
use crate::resize::Filter;
use crate::settings::Settings;
use crate::{Cancel, Grid, PictureError, PictureFault, PictureFile, SettingsError, Size, Tile};

/// The tiles that a picture will give and the memory that it will need, known before it is decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    /// How the picture is cut into tiles.
    pub grid: Grid,
    /// The total size of the tiles' pixels, in bytes.
    pub tiles: u64,
    /// The most temporary memory that making the tiles takes, in bytes.
    pub work: u64,
}

/// Prepares pictures for an Idefics3 model, as transformers' `Idefics3Processor` does.
#[derive(Debug)]
pub struct Preprocessor {
    settings: Settings,
    cache: Cache,
}

impl Preprocessor {
    /// The token that a chat template writes for a picture, and that fills each position of a tile.
    pub const PLACEHOLDER: &str = "<image>";
    /// The most bytes of pixels that the cache of recent pictures' tiles holds.
    pub const CACHE_BYTES: usize = 128 << 20;

    /// Builds a preprocessor from the contents of `preprocessor_config.json` and
    /// `processor_config.json`. Pass an empty map for a missing file. Returns `None` if they don't
    /// describe an Idefics3 processor.
    pub fn from_configs(
        preprocessor: &Map<String, Value>,
        processor: &Map<String, Value>,
    ) -> Result<Option<Self>, SettingsError> {
        let settings = Settings::read(preprocessor, processor)?;
        Ok(settings.map(|settings| Self { settings, cache: Cache::new(Self::CACHE_BYTES) }))
    }

    /// The number of prompt positions that one tile takes.
    pub fn rows_per_tile(&self) -> u32 {
        self.settings.rows_per_tile
    }

    fn grid(&self, [_, tiled]: [Size; 2]) -> Grid {
        Grid::new(tiled, self.settings.tile_side, self.settings.rows_per_tile)
    }

    /// The two sizes that `file` is resized to. Low detail is what transformers gives with
    /// `do_image_splitting` off.
    fn stages(&self, file: &PictureFile, size: Size) -> [Size; 2] {
        let [scaled, tiled] = self.settings.stages(size);
        [scaled, if file.is_low_detail { Size::square(self.settings.tile_side) } else { tiled }]
    }

    /// Works out the tiles and memory that `file` will need, reading only its header.
    pub fn plan(&self, file: &PictureFile) -> Result<Plan, PictureError> {
        let HeaderInfo { size, memory } =
            decode::inspect(&file.bytes).map_err(|fault| fault.of(&file.name))?;
        let [scaled, tiled] = self.stages(file, size);
        let grid = self.grid([scaled, tiled]);
        let tile = Size::square(self.settings.tile_side);
        let resizes = [(size, scaled), (scaled, tiled), (tiled, tile)];
        let resizes = resizes.map(|(from, to)| Filter::memory(from, to));
        // `Tile::cut` holds a second copy of the tile that it is making.
        let work = resizes.into_iter().fold(memory, u64::max) + 3 * tile.pixels();
        Ok(Plan { grid, tiles: grid.tiles() * 3 * tile.pixels(), work })
    }

    /// Decodes, resizes and cuts `file`, on the calling thread.
    pub fn tiles(&self, file: &PictureFile) -> Result<Arc<[Tile]>, PictureError> {
        self.tiles_until(file, &Cancel::default())
    }

    /// Like [`tiles`](Self::tiles), but stops with an error soon after `cancel` is raised.
    pub fn tiles_until(
        &self,
        file: &PictureFile,
        cancel: &Cancel,
    ) -> Result<Arc<[Tile]>, PictureError> {
        let tiles = self.cache.get_or_make(file, || self.cut(file, cancel));
        tiles.map_err(|fault| fault.of(&file.name))
    }

    fn cut(&self, file: &PictureFile, cancel: &Cancel) -> Result<Arc<[Tile]>, PictureFault> {
        let Settings { filter, tile_side, .. } = self.settings;
        let mut picture = decode::pixels(&file.bytes, cancel)?;
        let stored = Size::from(picture.pixels.dimensions());
        let size = if picture.is_transposed { stored.transposed() } else { stored };
        let stages = self.stages(file, size);
        for stage in stages {
            let pixels = filter.resize(&picture, stage, cancel)?;
            picture = Decoded { pixels, is_transposed: false };
        }
        let cells = self.grid(stages).cells().map(|at| Tile::cut(&picture.pixels, at, tile_side));
        let whole = filter.resize(&picture, Size::square(tile_side), cancel)?;
        Ok(cells.chain([Tile::cut(&whole, (0, 0), tile_side)]).collect())
    }
}
