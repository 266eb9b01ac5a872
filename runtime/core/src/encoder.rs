//! A model's picture encoder, and the steps that run it.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::{Bytes, Picture, PictureContent, Rows, TileWork};

/// What a back end declares about the encoder that turns a tile of pixels into a picture's rows.
///
/// A tile is a rectangle of pixels that the encoder sees at once. Some encoders take squares of one
/// size, and others a whole picture of any size up to a limit.
///
/// The encoder works on patches, which are small squares of pixels, and takes them a block at a
/// time. One task on one block is a *part*. A step runs as many parts as the policy's limits allow,
/// so the encoder is sliced like the rest of a read. [`Encoder::work`] lists a tile's parts, which
/// depend on nothing but its size.
#[derive(Clone, Debug, PartialEq, Eq, derive_setters::Setters)]
#[non_exhaustive]
pub struct Encoder {
    /// How many rows the largest tile becomes.
    #[setters(skip)]
    pub rows: Rows,
    /// The size of the largest tile's pixels. A smaller tile's are in proportion to its rows.
    #[setters(skip)]
    pub tile: Bytes,
    /// The passes over a tile, in order. In a pass, each block in turn goes through all of the
    /// pass's tasks. So a task that needs other blocks' results, as attention does, starts a pass.
    #[setters(skip)]
    pub passes: Vec<Vec<EncoderTask>>,
    /// How many rows the smallest tile becomes.
    pub fewest_rows: Rows,
    /// Whether tiles come in many shapes, so that each must have
    /// [`columns`](Picture#structfield.columns) that divide its rows.
    pub needs_columns: bool,
    /// How many patches make one row.
    pub patches_per_row: u32,
    /// How many patches a block has. A tile's last block may have fewer.
    pub block: u32,
    /// How much of the tasks' work is one unit of cost: as much as takes the time of one row of
    /// text in one layer.
    pub unit: u64,
    /// How many hidden buffers the encoder has. They keep half-encoded tiles between steps, and a
    /// tile waits while too few are free. With none, every tile is encoded in one step. Otherwise
    /// they must be enough for the largest tile.
    pub hidden_buffers: u32,
    /// How many of a tile's rows one hidden buffer has room for. A larger tile takes several.
    pub buffer_rows: Rows,
    /// The most encoded tiles that are cached for later requests, which may have them at any
    /// position.
    pub cached_tiles: u32,
    /// The most rows that the cached tiles have together.
    pub cached_rows: Rows,
}

/// Something that an [`Encoder`] does to every block of a tile's patches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_setters::Setters)]
#[non_exhaustive]
pub struct EncoderTask {
    /// The work for each patch, in any measure, such as multiply-adds.
    #[setters(skip)]
    pub per_patch: u64,
    /// The further work for each pair of a patch of the block and a patch of the tile.
    pub per_pair: u64,
    /// Whether the task uploads the block's pixels, which it does in one copy.
    pub takes_pixels: bool,
}

impl EncoderTask {
    /// A task whose work doesn't depend on the tile's size, and that uploads nothing.
    pub fn new(per_patch: u64) -> Self {
        Self { per_patch, per_pair: 0, takes_pixels: false }
    }
}

impl Encoder {
    /// An encoder whose tiles all have one size. It takes a tile as one block with a patch for each
    /// row, and has no hidden buffers and no cache.
    pub fn new(rows: Rows, tile: Bytes, passes: impl Into<Vec<Vec<EncoderTask>>>) -> Self {
        Self {
            rows,
            tile,
            passes: passes.into(),
            fewest_rows: rows,
            needs_columns: false,
            patches_per_row: 1,
            block: u32::MAX,
            unit: 1,
            hidden_buffers: 0,
            buffer_rows: rows,
            cached_tiles: 0,
            cached_rows: Rows::MAX,
        }
    }

    /// Like [`Encoder::new`], with `parts` parts of equal `cost`, of which the first uploads the
    /// whole `tile`.
    pub fn even(rows: Rows, tile: Bytes, parts: u32, cost: u32) -> Self {
        let task = |index| EncoderTask::new(cost.into()).takes_pixels(index == 0);
        Self::new(rows, tile, [(0..parts).map(task).collect()]).unit(rows.0.into())
    }

    /// The parts of the work on a tile of `rows` rows.
    pub fn work(&self, rows: Rows) -> TileWork<'_> {
        TileWork::new(self, rows)
    }

    /// The size of the pixels of a tile of `rows` rows.
    pub fn pixels(&self, rows: Rows) -> Bytes {
        self.pixels_of(self.patches(rows))
    }

    /// How many hidden buffers a tile of `rows` rows takes.
    pub fn buffers_for(&self, rows: Rows) -> u32 {
        rows.0.div_ceil(self.buffer_rows.0.max(1))
    }

    /// Whether some tile becomes `rows` rows.
    pub fn makes(&self, rows: Rows) -> bool {
        (self.fewest_rows..=self.rows).contains(&rows)
    }

    /// Whether `picture` must be encoded. A simulated picture has no content, and counts as a tile
    /// if it has as many rows as one.
    pub fn takes(&self, picture: &Picture) -> bool {
        self.makes(picture.rows) && !matches!(picture.content, Some(PictureContent::Rows(_)))
    }

    /// The most pixels that one part of any tile uploads.
    pub(crate) fn largest_upload(&self) -> Bytes {
        let uploads = self.tasks().any(|task| task.takes_pixels);
        self.pixels_of(if uploads { self.block.min(self.patches(self.rows)) } else { 0 })
    }

    /// Names the first declared size that leaves nothing to run some tile with, if any does.
    pub(crate) fn zero_size(&self) -> Option<&'static str> {
        let least_work = self.tasks().map(|task| task.per_patch.max(task.per_pair)).min();
        let has_room =
            self.hidden_buffers == 0 || self.hidden_buffers >= self.buffers_for(self.rows);
        let sizes = [
            ("encoder.parts", self.passes.iter().map(Vec::len).min().unwrap_or(0) as u64),
            ("encoder's cost", least_work.unwrap_or(1)),
            ("encoder.rows", self.rows.min(self.fewest_rows).0.into()),
            ("encoder.patches_per_row", self.patches_per_row.into()),
            ("encoder.block", self.block.into()),
            ("encoder.unit", self.unit),
            ("encoder.buffer_rows", self.buffer_rows.0.into()),
            ("encoder's room for its largest tile", has_room.into()),
        ];
        sizes.into_iter().find(|&(_, size)| size == 0).map(|(name, _)| name)
    }

    pub(crate) fn tasks(&self) -> impl Iterator<Item = &EncoderTask> {
        self.passes.iter().flatten()
    }

    pub(crate) fn patches(&self, rows: Rows) -> u32 {
        rows.0.saturating_mul(self.patches_per_row)
    }

    /// The size of the pixels of this many patches.
    pub(crate) fn pixels_of(&self, patches: u32) -> Bytes {
        let share = u128::from(self.tile.0) * u128::from(patches);
        Bytes(share.div_ceil(self.patches(self.rows).max(1).into()).try_into().unwrap_or(u64::MAX))
    }
}

/// The encoder's work in a [`Step`](crate::Step): which tile it encodes, and which parts it runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Encoding {
    /// Which of the request's pictures the tile is.
    pub picture: usize,
    /// How many rows the tile becomes.
    pub rows: Rows,
    /// Which parts of the tile's [work](Encoder::work) to run.
    pub parts: Range<u32>,
    /// Which of the encoder's hidden buffers hold the tile, in the order of its rows. They are the
    /// same in all of its steps.
    ///
    /// There are none if the encoder has none, or if the step runs all parts of a tile that would
    /// fit in one. The back end keeps separate memory for such a step.
    pub hidden_buffers: Vec<u32>,
    pub(crate) encoded: TileRows,
}

impl Encoding {
    /// Stores the encoded tile's rows. The back end must call this in the step that runs the tile's
    /// last part. Later steps find them in [`Step::picture_rows`](crate::Step::picture_rows).
    pub fn deliver(&self, rows: Vec<f32>) {
        self.encoded.0.get_or_init(|| rows);
    }
}

/// Where a back end puts an encoded tile's rows. They are freed when no request, step or cache
/// refers to them, so a back end needn't keep track of them.
#[derive(Clone, Default)]
pub(crate) struct TileRows(Arc<OnceLock<Vec<f32>>>);

impl TileRows {
    pub(crate) fn get(&self) -> Option<&[f32]> {
        self.0.get().map(Vec::as_slice)
    }
}

impl fmt::Debug for TileRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TileRows({} numbers)", self.get().unwrap_or_default().len())
    }
}
