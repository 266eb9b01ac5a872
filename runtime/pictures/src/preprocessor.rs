//! Resizes and cuts pictures as one model wants them.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::cache::Cache;
use crate::decode::{self, Decoded, Survey};
use crate::resize::Filter;
use crate::settings::Settings;
use crate::{Cancel, Grid, PictureError, PictureFault, PictureFile, SettingsError, Size, Tile};

/// What one picture will come to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    /// How it is cut.
    pub grid: Grid,
    /// The size of its tiles, in bytes.
    pub tiles: u64,
    /// The most memory that making them takes besides, in bytes.
    pub work: u64,
}

/// An Idefics3 model's way with pictures, as in transformers' `Idefics3Processor`.
#[derive(Debug)]
pub struct Preprocessor {
    settings: Settings,
    cache: Cache,
}

impl Preprocessor {
    /// What a chat template writes for a picture, and the token at each of its rows.
    pub const PLACEHOLDER: &str = "<image>";
    /// How much it keeps of the tiles of recent pictures.
    pub const CACHE_BYTES: usize = 128 << 20;

    /// From the contents of `preprocessor_config.json` and `processor_config.json`, which are empty
    /// where a file is absent. `None` if they describe no Idefics3 processor.
    pub fn from_configs(
        preprocessor: &Map<String, Value>,
        processor: &Map<String, Value>,
    ) -> Result<Option<Self>, SettingsError> {
        let settings = Settings::read(preprocessor, processor)?;
        Ok(settings.map(|settings| Self { settings, cache: Cache::new(Self::CACHE_BYTES) }))
    }

    /// How many rows of a prompt one tile takes.
    pub fn rows_per_tile(&self) -> u32 {
        self.settings.rows_per_tile
    }

    /// How a picture of this [size](PictureFile::size) is cut.
    pub fn grid(&self, size: Size) -> Grid {
        let [_, tiled] = self.settings.stages(size);
        Grid::new(tiled, self.settings.tile_side, self.settings.rows_per_tile)
    }

    /// What `file` will come to, from its header alone.
    pub fn plan(&self, file: &PictureFile) -> Result<Plan, PictureError> {
        let Survey { size, memory } =
            decode::survey(&file.bytes).map_err(|fault| fault.of(&file.name))?;
        let ([scaled, tiled], grid) = (self.settings.stages(size), self.grid(size));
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

    /// Is [`tiles`](Self::tiles), but gives up soon after `cancel` is raised.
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
        for stage in self.settings.stages(size) {
            let pixels = filter.resize(&picture, stage, cancel)?;
            picture = Decoded { pixels, is_transposed: false };
        }
        let parts = self.grid(size).parts().map(|at| Tile::cut(&picture.pixels, at, tile_side));
        let whole = filter.resize(&picture, Size::square(tile_side), cancel)?;
        Ok(parts.chain([Tile::cut(&whole, (0, 0), tile_side)]).collect())
    }
}
