//! Resizes pictures and cuts them into tiles, according to a model's settings.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::cache::Cache;
use crate::decode::{self, Decoded, HeaderInfo};
use crate::resize::Filter;
use crate::settings::{Detail, Recipe, Settings};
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

/// Prepares pictures for a model, as its processor in transformers does. Clones share a cache.
#[derive(Clone, Debug)]
pub struct Preprocessor {
    settings: Settings,
    most_rows: u32,
    cache: Arc<Cache>,
}

impl Preprocessor {
    /// The most bytes of pixels that the cache of recent pictures' tiles holds.
    pub const CACHE_BYTES: usize = 128 << 20;

    /// Builds a preprocessor from the contents of `preprocessor_config.json` and
    /// `processor_config.json`. Pass an empty map for a missing file. Returns `None` if they
    /// describe neither Idefics3's processor nor Qwen's.
    pub fn from_configs(
        preprocessor: &Map<String, Value>,
        processor: &Map<String, Value>,
    ) -> Result<Option<Self>, SettingsError> {
        Ok(Settings::read(preprocessor, processor)?.map(Self::new))
    }

    /// Qwen's processor with the settings that its models are published with, for a checkpoint that
    /// has no config. The encoder makes one row of each square of `row_side` pixels.
    pub fn qwen(row_side: u32) -> Self {
        Self::new(Settings::qwen(row_side))
    }

    fn new(settings: Settings) -> Self {
        Self { settings, most_rows: u32::MAX, cache: Arc::new(Cache::new(Self::CACHE_BYTES)) }
    }

    /// Scales pictures down so that no tile has more than `most_rows` rows, which is all that the
    /// encoder has room for. It changes nothing if the model's tiles all have one size.
    #[must_use]
    pub fn within(self, most_rows: u32) -> Self {
        Self { most_rows: most_rows.max(1), ..self }
    }

    /// The token that a chat template writes for a picture, and that fills each position of a tile.
    pub fn placeholder(&self) -> &'static str {
        self.settings.placeholder()
    }

    fn detail(&self, file: &PictureFile) -> Detail {
        Detail { is_low: file.is_low_detail, most_rows: self.most_rows }
    }

    /// Works out the tiles and memory that `file` will need, reading only its header.
    pub fn plan(&self, file: &PictureFile) -> Result<Plan, PictureError> {
        let HeaderInfo { size, memory } =
            decode::inspect(&file.bytes).map_err(|fault| fault.of(&file.name))?;
        let Recipe { stages, grid } = self.settings.recipe(size, self.detail(file));
        let sizes = [&[size], &stages[..], &[grid.tile()]].concat();
        let resizes = sizes.windows(2).map(|pair| Filter::memory(pair[0], pair[1]));
        // `Tile::cut` holds a second copy of the tile that it is making.
        let tile = 3 * grid.tile().pixels();
        Ok(Plan { grid, tiles: grid.tiles() * tile, work: resizes.fold(memory, u64::max) + tile })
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
        let tiles = self.cache.get_or_make(file, self.detail(file), || self.cut(file, cancel));
        tiles.map_err(|fault| fault.of(&file.name))
    }

    fn cut(&self, file: &PictureFile, cancel: &Cancel) -> Result<Arc<[Tile]>, PictureFault> {
        let filter = self.settings.filter;
        let mut picture = decode::pixels(&file.bytes, cancel)?;
        let stored = Size::from(picture.pixels.dimensions());
        let size = if picture.is_transposed { stored.transposed() } else { stored };
        let Recipe { stages, grid } = self.settings.recipe(size, self.detail(file));
        for stage in stages {
            let pixels = filter.resize(&picture, stage, cancel)?;
            picture = Decoded { pixels, is_transposed: false };
        }
        let cells = grid.cells().map(|at| Tile::cut(&picture.pixels, at, grid.tile()));
        let whole = filter.resize(&picture, grid.tile(), cancel)?;
        Ok(cells.chain([Tile::cut(&whole, (0, 0), grid.tile())]).collect())
    }
}
