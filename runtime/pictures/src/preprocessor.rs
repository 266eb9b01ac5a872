//! Resizes and cuts pictures as one model wants them.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::cache::Cache;
use crate::settings::Settings;
use crate::{Grid, PictureError, PictureFile, SettingsError, Size, Tile, decode};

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
    pub const CACHE_BYTES: usize = 256 << 20;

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

    /// Decodes, resizes and cuts `file`, on the calling thread.
    pub fn tiles(&self, file: &PictureFile) -> Result<Arc<[Tile]>, PictureError> {
        self.cache.get_or_make(file, || {
            let Settings { filter, tile_side, .. } = self.settings;
            let mut picture = decode::pixels(&file.bytes).map_err(|fault| fault.of(&file.name))?;
            let size = Size::from(picture.dimensions());
            for stage in self.settings.stages(size) {
                picture = filter.resize(&picture, stage);
            }
            let parts = self.grid(size).parts().map(|at| Tile::cut(&picture, at, tile_side));
            let whole = filter.resize(&picture, Size::square(tile_side));
            Ok(parts.chain([Tile::cut(&whole, (0, 0), tile_side)]).collect())
        })
    }
}
