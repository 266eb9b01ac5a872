//! An encoder's sizes, from a config or from the metadata of an `mmproj` file.

use laneway_device::Heads;
use serde_json::Value;

use super::names::{self, Names};
use crate::config::{Fields, WIDEST};
use crate::error::Result;

const VISION: &str = "vision_config";

/// The number of colours in a pixel: red, green and blue.
pub(super) const CHANNELS: usize = 3;

/// How many frames of a video Qwen's patches span. A picture stands for each of them.
pub(super) const FRAMES: usize = 2;

/// The base of the frequencies of Qwen's rope, unless the config gives another.
const ROPE_BASE: f32 = 1e4;

// Each limit is far past any trained model, and keeps a tile's buffers within reason.
const MOST_LAYERS: usize = 1 << 8;
const MOST_HEADS: usize = 1 << 10;
const LARGEST_TILE: usize = 1 << 12;
const LARGEST_PATCH: usize = 1 << 7;
const MOST_ACROSS: usize = 1 << 8;
const LARGEST_MERGE: usize = 1 << 4;

/// The sizes of an encoder, which divides a tile into square patches. Its connector merges each
/// square of `merge` by `merge` patches into one row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vision {
    pub(super) family: Family,
    pub(super) names: &'static Names,
    pub(super) layers: usize,
    pub(super) width: usize,
    /// The inner width of a feed-forward block.
    pub(super) inner: usize,
    pub(super) heads: Heads,
    pub(super) epsilon: f32,
    /// The side of a patch, in pixels.
    pub(super) patch: usize,
    pub(super) merge: usize,
    /// The side of the square table of learnt positions, in patches.
    pub(super) across: usize,
    /// The width of the rows that the encoder makes, which is that of the text model's hidden
    /// states.
    pub(super) out_width: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Family {
    /// Every tile is a square of `side` pixels, and the connector is one matrix.
    Idefics3 { side: usize },
    /// A tile has any size, and the connector is two matrices with GELU between them.
    Qwen { rope_base: f32 },
}

impl Vision {
    /// Reads a config's encoder, if it has one, with transformers' defaults.
    pub(crate) fn read(outer: Fields<'_>, out_width: usize) -> Result<Option<Self>> {
        let read = match outer.get("model_type").and_then(Value::as_str) {
            _ if outer.get(VISION).is_none() => return Ok(None),
            Some("idefics3") => Self::idefics3,
            Some("qwen3_5" | "qwen3_5_moe" | "qwen4_exp") => Self::qwen,
            _ => return Ok(None),
        };
        let fields = outer.within(VISION)?;
        fields.only("hidden_act", |name| name == "gelu_pytorch_tanh" || name == "gelu_new")?;
        read(outer, fields, out_width).map(Some)
    }

    fn idefics3(outer: Fields<'_>, fields: Fields<'_>, out_width: usize) -> Result<Self> {
        fields.only("num_channels", |channels| channels == CHANNELS)?;
        let side = fields.size("image_size", Some(224), LARGEST_TILE)?;
        let patch = fields.size("patch_size", Some(32), LARGEST_PATCH.min(side))?;
        let across = patches_across(fields, "image_size", side / patch)?;
        let merge = outer.size("scale_factor", Some(2), LARGEST_MERGE)?;
        if !across.is_multiple_of(merge) {
            let must_be = format!("a divisor of the {across} patches across a tile");
            return Err(outer.bad("scale_factor", must_be));
        }
        let heads = heads(fields, ["hidden_size", "num_attention_heads"], 2)?;
        Ok(Self {
            family: Family::Idefics3 { side },
            names: &names::IDEFICS3,
            layers: fields.size("num_hidden_layers", Some(12), MOST_LAYERS)?,
            width: heads.query_width(),
            inner: fields.size("intermediate_size", Some(3072), WIDEST)?,
            heads,
            epsilon: fields.factor("layer_norm_eps", 1e-6)?,
            patch,
            merge,
            across,
            out_width,
        })
    }

    fn qwen(_: Fields<'_>, fields: Fields<'_>, out_width: usize) -> Result<Self> {
        fields.only("in_channels", |channels| channels == CHANNELS)?;
        fields.only("temporal_patch_size", |frames| frames == FRAMES)?;
        fields.only("deepstack_visual_indexes", |it| it.as_array().is_some_and(Vec::is_empty))?;
        has_width(fields, "out_hidden_size", out_width)?;
        let rope = fields.get("rope_parameters").map(|_| fields.within("rope_parameters"));
        let rope = rope.transpose()?.unwrap_or(fields);
        rope.only("rope_type", |kind| kind == "axial" || kind == "default")?;
        let positions = fields.size("num_position_embeddings", Some(2304), MOST_ACROSS.pow(2))?;
        if positions.isqrt().pow(2) != positions {
            return Err(fields.bad("num_position_embeddings", "a square"));
        }
        let heads = heads(fields, ["hidden_size", "num_heads"], 4)?;
        let patch = fields.size("patch_size", Some(16), LARGEST_PATCH)?;
        Ok(Self {
            family: Family::Qwen { rope_base: rope.factor("rope_theta", ROPE_BASE)? },
            names: &names::QWEN,
            layers: fields.size("depth", Some(27), MOST_LAYERS)?,
            width: heads.query_width(),
            inner: fields.size("intermediate_size", Some(4304), WIDEST)?,
            heads,
            epsilon: 1e-6,
            patch,
            merge: qwen_merge(fields, "spatial_merge_size", patch)?,
            across: positions.isqrt(),
            out_width,
        })
    }

    /// Reads the `metadata` of an `mmproj` file, for a text model that is `out_width` wide.
    pub(crate) fn of_mmproj(metadata: Fields<'_>, out_width: usize) -> Result<Self> {
        const KIND: &str = "clip.projector_type";
        if metadata.get(KIND).is_none_or(|kind| kind != "qwen3vl_merger") {
            return Err(metadata.bad(KIND, "qwen3vl_merger"));
        }
        let all = |wanted: Value| {
            move |list: &Value| list.as_array().is_some_and(|it| it.iter().all(|x| *x == wanted))
        };
        metadata.only("clip.use_silu", |uses| uses == false)?;
        metadata.only("clip.vision.is_deepstack_layers", all(false.into()))?;
        metadata.only("clip.vision.image_mean", all(0.5.into()))?;
        metadata.only("clip.vision.image_std", all(0.5.into()))?;
        has_width(metadata, "clip.vision.projection_dim", out_width)?;
        let side = metadata.size("clip.vision.image_size", None, LARGEST_TILE)?;
        let patch = metadata.size("clip.vision.patch_size", None, LARGEST_PATCH.min(side))?;
        let keys = ["clip.vision.embedding_length", "clip.vision.attention.head_count"];
        let heads = heads(metadata, keys, 4)?;
        Ok(Self {
            family: Family::Qwen { rope_base: ROPE_BASE },
            names: &names::MMPROJ,
            layers: metadata.size("clip.vision.block_count", None, MOST_LAYERS)?,
            width: heads.query_width(),
            inner: metadata.size("clip.vision.feed_forward_length", None, WIDEST)?,
            heads,
            epsilon: metadata.factor("clip.vision.attention.layer_norm_epsilon", 1e-6)?,
            patch,
            merge: qwen_merge(metadata, "clip.vision.spatial_merge_size", patch)?,
            across: patches_across(metadata, "clip.vision.image_size", side / patch)?,
            out_width,
        })
    }

    /// Whether a checkpoint's tensor of this `name` belongs to the encoder's transformer.
    pub(crate) fn owns(&self, name: &str) -> bool {
        name.starts_with(self.names.stem)
    }

    /// The side of the square of pixels that makes one row.
    pub(crate) fn row_side(&self) -> usize {
        self.patch * self.merge
    }

    /// How many patches make one row.
    pub(super) fn patches_per_row(&self) -> usize {
        self.merge * self.merge
    }

    /// The size of one patch's pixels, in bytes.
    pub(super) fn patch_bytes(&self) -> usize {
        CHANNELS * self.patch * self.patch
    }
}

/// Reads the encoder's width and its number of heads, whose size must be a multiple of `step`.
fn heads(fields: Fields<'_>, [width, count]: [&str; 2], step: usize) -> Result<Heads> {
    let numbers = fields.size(width, Some(1152), WIDEST)?;
    let heads = fields.size(count, Some(16), MOST_HEADS)?;
    if !numbers.is_multiple_of(step * heads) {
        let multiple = if step == 2 { "an even multiple of" } else { "a multiple of four times" };
        return Err(fields.bad(width, format!("{multiple} {count}, {heads}")));
    }
    Ok(Heads { query: heads, kv: heads, size: numbers / heads })
}

/// Reads how many patches lie along the side of a row's square. The size of Qwen's tiles is limited
/// only in rows, so that square may be no larger than the largest patch.
fn qwen_merge(fields: Fields<'_>, field: &str, patch: usize) -> Result<usize> {
    fields.size(field, Some(2), LARGEST_MERGE.min(LARGEST_PATCH / patch))
}

fn patches_across(fields: Fields<'_>, field: &str, across: usize) -> Result<usize> {
    let too_many = || fields.bad(field, format!("at most {MOST_ACROSS} patches"));
    (across <= MOST_ACROSS).then_some(across).ok_or_else(too_many)
}

fn has_width(fields: Fields<'_>, field: &str, out_width: usize) -> Result<()> {
    let mismatch = || fields.bad(field, format!("the text model's width, {out_width}"));
    (fields.size(field, Some(3584), WIDEST)? == out_width).then_some(()).ok_or_else(mismatch)
}
