//! The encoder's sizes, and the order in which it takes a tile's patches.

use std::ops::Range;

use laneway_device::Heads;

use crate::config::{Fields, WIDEST};
use crate::error::Result;

const VISION: &str = "vision_config";

/// The number of colours in a pixel: red, green and blue.
pub(super) const CHANNELS: usize = 3;

// Each limit is far past any trained model, and keeps a tile's buffers within reason.
const MOST_LAYERS: usize = 1 << 8;
const MOST_HEADS: usize = 1 << 10;
const LARGEST_TILE: usize = 1 << 12;
const LARGEST_PATCH: usize = 1 << 7;
const MOST_ACROSS: usize = 1 << 8;
const LARGEST_MERGE: usize = 1 << 4;

/// The sizes of an encoder, which takes square tiles and divides each into square patches.
///
/// The connector, the encoder's last projection, merges each square of `merge` by `merge` patches
/// into one row. Attention doesn't depend on the order of the patches, so they are processed in
/// *groups*: first the top left patch of every square, then the patch to the right of each of
/// those, and so on. A row is a sum with one term from each group.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vision {
    pub(super) layers: usize,
    pub(super) width: usize,
    /// The inner width of a feed-forward block.
    pub(super) inner: usize,
    pub(super) heads: Heads,
    pub(super) epsilon: f32,
    /// The side of a tile, in pixels.
    side: usize,
    /// The side of a patch, in pixels.
    pub(super) patch: usize,
    merge: usize,
    /// The width of the rows that the encoder makes, which is that of the text model's hidden
    /// states.
    pub(super) out_width: usize,
}

impl Vision {
    /// Reads a config's encoder, if it has one, with transformers' defaults.
    pub(crate) fn read(outer: Fields<'_>, out_width: usize) -> Result<Option<Self>> {
        if outer.get("model_type").is_none_or(|it| it != "idefics3") || outer.get(VISION).is_none()
        {
            return Ok(None);
        }
        let fields = outer.within(VISION)?;
        fields.only("hidden_act", |name| name == "gelu_pytorch_tanh" || name == "gelu_new")?;
        fields.only("num_channels", |channels| channels == CHANNELS)?;

        let side = fields.size("image_size", Some(224), LARGEST_TILE)?;
        let patch = fields.size("patch_size", Some(32), LARGEST_PATCH.min(side))?;
        let across = side / patch;
        if across > MOST_ACROSS {
            return Err(fields.bad("image_size", format!("at most {MOST_ACROSS} patches")));
        }
        let merge = outer.size("scale_factor", Some(2), LARGEST_MERGE)?;
        if !across.is_multiple_of(merge) {
            let must_be = format!("a divisor of the {across} patches across a tile");
            return Err(outer.bad("scale_factor", must_be));
        }
        let width = fields.size("hidden_size", Some(1152), WIDEST)?;
        let heads = fields.size("num_attention_heads", Some(16), MOST_HEADS)?;
        if !width.is_multiple_of(2 * heads) {
            let must_be = format!("an even multiple of num_attention_heads, {heads}");
            return Err(fields.bad("hidden_size", must_be));
        }
        Ok(Some(Self {
            layers: fields.size("num_hidden_layers", Some(12), MOST_LAYERS)?,
            width,
            inner: fields.size("intermediate_size", Some(3072), WIDEST)?,
            heads: Heads { query: heads, kv: heads, size: width / heads },
            epsilon: fields.factor("layer_norm_eps", 1e-6)?,
            side,
            patch,
            merge,
            out_width,
        }))
    }

    /// How many patches a tile has.
    pub(super) fn patches(&self) -> usize {
        (self.side / self.patch).pow(2)
    }

    /// How many groups a tile's patches form. A group is the patches that have the same place in
    /// their squares of `merge` by `merge`.
    pub(super) fn groups(&self) -> usize {
        self.merge * self.merge
    }

    /// How many rows a tile becomes. Each row takes one patch from each of the `groups`, so this is
    /// also how many patches a group has.
    pub(super) fn rows(&self) -> usize {
        self.patches() / self.groups()
    }

    /// The size of one patch's pixels, in bytes.
    pub(super) fn patch_bytes(&self) -> usize {
        CHANNELS * self.patch * self.patch
    }

    /// The bytes of a tile. This includes any pixels past its last whole patch, although nothing
    /// uses them.
    pub(super) fn tile_bytes(&self) -> usize {
        CHANNELS * self.side * self.side
    }

    /// The position in the tile, counted line by line, of the patch that comes `nth` in the order
    /// of processing.
    pub(super) fn position(&self, nth: usize) -> usize {
        let (across, merge) = (self.side / self.patch, self.merge);
        let (group, square, squares) = (nth / self.rows(), nth % self.rows(), across / merge);
        let line = square / squares * merge + group / merge;
        line * across + square % squares * merge + group % merge
    }

    /// Replaces `out` with the pixels of a range of a `tile`'s `patches`, numbered in the order of
    /// processing. A patch's red bytes come first, then green, then blue, which is the order of the
    /// patch embedding's weights.
    pub(super) fn gather(&self, tile: &[u8], patches: Range<usize>, out: &mut Vec<u8>) {
        let (patch, across) = (self.patch, self.side / self.patch);
        out.resize(patches.len() * self.patch_bytes(), 0);
        for (nth, out) in patches.zip(out.chunks_mut(self.patch_bytes())) {
            let position = self.position(nth);
            let corner = (position / across * self.side + position % across) * patch;
            for y in 0..patch {
                let line = &tile[CHANNELS * (corner + y * self.side)..];
                for x in 0..patch {
                    let (from, to) = (CHANNELS * x, y * patch + x);
                    out[to] = line[from];
                    out[to + patch * patch] = line[from + 1];
                    out[to + 2 * patch * patch] = line[from + 2];
                }
            }
        }
    }
}
