//! A profile's keys and their defaults. `docs/profiles.md` says what each means. A profile is
//! written with its keys in the order that they have here.

use laneway_core::Lanes;
use serde::{Deserialize, Serialize};

use super::costs::Seconds;
use crate::jitter::Jitter;
use crate::sharing::Sharing;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    pub(super) version: i64,
    #[serde(default)]
    pub(super) about: String,
    #[serde(default)]
    pub(super) device: Device,
    pub(super) seconds: Seconds,
    pub(super) decode_seconds: Option<Seconds>,
    pub(super) estimate: Option<Seconds>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) jitter: Jitter,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) beside: Beside,
    pub(super) sharing: Option<Sharing>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) bytes_per_second: Rates,
    pub(super) recurrence: Option<Recurrence>,
    pub(super) encoder: Option<Encoder>,
    pub(super) experts: Option<Experts>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Device {
    #[serde(with = "LanesName")]
    pub(super) lanes: Lanes,
    pub(super) layers: Vec<u32>,
    pub(super) batch_groups: u32,
    pub(super) slots: u32,
    pub(super) context: u32,
    pub(super) pool: u32,
    pub(super) page_size: u32,
    pub(super) max_rows: u32,
    pub(super) carries: u32,
    pub(super) long_carry: u32,
    pub(super) vocabulary: u32,
    pub(super) shared_pages: bool,
    pub(super) whole_pictures: bool,
    pub(super) picture_row: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) coordinates: bool,
    /// Each table's layer, and the bytes that it uploads for a row.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) lookups: Vec<(u32, u64)>,
}

impl Default for Device {
    fn default() -> Self {
        Self {
            layers: vec![32],
            lanes: Lanes::Parallel,
            batch_groups: 1,
            slots: 64,
            context: 1 << 19,
            pool: 1 << 21,
            page_size: 64,
            max_rows: 16384,
            carries: 3,
            long_carry: 0,
            vocabulary: 1 << 17,
            shared_pages: true,
            picture_row: None,
            whole_pictures: false,
            coordinates: false,
            lookups: Vec::new(),
        }
    }
}

/// How a profile spells [`Lanes`].
#[derive(Deserialize, Serialize)]
#[serde(remote = "Lanes", rename_all = "lowercase")]
enum LanesName {
    Shared,
    Parallel,
}

/// How many times longer each lane's steps compute beside the other lane's, whatever their sizes.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Beside {
    pub(super) read: f64,
    pub(super) decode: f64,
}

impl Default for Beside {
    fn default() -> Self {
        Self { read: 1.0, decode: 1.0 }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Rates {
    #[serde(skip_serializing_if = "is_unlimited")]
    pub(super) link: f64,
    pub(super) decode_link: Option<f64>,
    #[serde(skip_serializing_if = "is_unlimited")]
    pub(super) pinning: f64,
}

impl Default for Rates {
    fn default() -> Self {
        Self { link: f64::INFINITY, decode_link: None, pinning: f64::INFINITY }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Experts {
    pub(super) per_layer: u32,
    pub(super) per_row: u32,
    pub(super) size: u64,
    pub(super) resident: u32,
    #[serde(default = "number::<16>")]
    pub(super) ring: u32,
    #[serde(default = "number::<1024>")]
    pub(super) stream_all_from: u32,
    #[serde(default)]
    pub(super) overlap: f64,
    pub(super) decode_overlap: Option<f64>,
    #[serde(default)]
    pub(super) skew: f64,
    pub(super) buffers_per_row: Option<u64>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Encoder {
    pub(super) rows: u32,
    pub(super) tile: u64,
    pub(super) parts: u32,
    pub(super) cost: u32,
    #[serde(default = "number::<8>")]
    pub(super) carries: u32,
    #[serde(default)]
    pub(super) cached_tiles: u32,
    pub(super) cached_rows: Option<u32>,
    pub(super) fewest_rows: Option<u32>,
    pub(super) block: Option<u32>,
    pub(super) attention: Option<f64>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Recurrence {
    pub(super) states: u32,
    #[serde(default)]
    pub(super) size: u64,
}

fn number<const N: u32>() -> u32 {
    N
}

fn is_unlimited(rate: &f64) -> bool {
    *rate == f64::INFINITY
}

fn is_default<T: Default + PartialEq>(table: &T) -> bool {
    *table == T::default()
}
