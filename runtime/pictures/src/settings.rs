//! Reads a model's picture settings from the processor configs that transformers saves.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::resize::Filter;
use crate::{SettingsError, Size};

/// transformers never scales a picture's longest side beyond this, whatever the config says.
const LONGEST_EDGE: u32 = 4096;

/// The settings of an Idefics3 processor.
#[derive(Debug)]
pub(crate) struct Settings {
    /// If set, every picture is first scaled up or down so that its longest side is this long.
    longest_edge: Option<u32>,
    /// Whether pictures are cut into a grid of tiles. If not, each is scaled to a single tile.
    splits: bool,
    pub tile_side: u32,
    pub rows_per_tile: u32,
    pub filter: Filter,
}

impl Settings {
    /// Reads the settings, with transformers' defaults. Returns `None` if the configs don't
    /// describe an Idefics3 processor.
    pub fn read(
        preprocessor: &Map<String, Value>,
        processor: &Map<String, Value>,
    ) -> Result<Option<Self>, SettingsError> {
        // Newer versions of transformers nest the image processor's config in the processor's.
        let nested = processor.get("image_processor").and_then(Value::as_object);
        let image = Fields(Value::Object(nested.unwrap_or(preprocessor).clone()));
        if !image.get("image_processor_type", String::new())?.starts_with("Idefics3") {
            return Ok(None);
        }
        image.check_normalisation()?;
        let longest_edge = match image.get("do_resize", true)? {
            true => Some(image.edge("size", 4 * 364)?),
            false => None,
        };
        Ok(Some(Self {
            longest_edge,
            splits: image.get("do_image_splitting", true)?,
            tile_side: image.edge("max_image_size", 364)?.min(LONGEST_EDGE),
            rows_per_tile: Fields(processor.clone().into()).count("image_seq_len", 169)?,
            filter: match image.get("resample", 1)? {
                1 => Filter::Lanczos,
                2 => Filter::Bilinear,
                3 => Filter::Bicubic,
                _ => return Err(must_be("resample", "1, 2 or 3: Lanczos, bilinear or bicubic")),
            },
        }))
    }

    /// The two sizes that a picture of `size` is resized to, one after the other. Each side of the
    /// second size is a multiple of a tile's side.
    pub fn stages(&self, size: Size) -> [Size; 2] {
        let mut scaled = size;
        if let Some(edge) = self.longest_edge {
            scaled = size.scaled(edge, |short| short.next_multiple_of(2));
            if scaled.longest() > LONGEST_EDGE {
                scaled = scaled.scaled(LONGEST_EDGE, |short| short);
            }
        }
        let in_tiles = |side: u32| side.max(1).next_multiple_of(self.tile_side);
        let tiled = scaled.scaled(in_tiles(scaled.longest()), in_tiles);
        [scaled, if self.splits { tiled } else { Size::square(self.tile_side) }]
    }
}

struct Fields(Value);

impl Fields {
    fn get<T: DeserializeOwned>(&self, name: &str, default: T) -> Result<T, SettingsError> {
        match &self.0[name] {
            Value::Null => Ok(default),
            value => T::deserialize(value).map_err(|why| SettingsError(format!("{name}: {why}"))),
        }
    }

    fn count(&self, name: &str, default: u32) -> Result<u32, SettingsError> {
        count(&self.get(name, Value::from(default))?).ok_or_else(|| must_be(name, COUNT))
    }

    fn edge(&self, name: &str, default: u32) -> Result<u32, SettingsError> {
        match &self.0[name] {
            Value::Null => Ok(default),
            size => count(&size["longest_edge"])
                .ok_or_else(|| must_be(&format!("{name}.longest_edge"), COUNT)),
        }
    }

    /// Fails unless the config normalises pixels to -1..=1. Tiles are passed on as bytes, and the
    /// encoder always maps them to that range.
    fn check_normalisation(&self) -> Result<(), SettingsError> {
        for name in ["do_rescale", "do_normalize"] {
            if !self.get(name, true)? {
                return Err(must_be(name, "true"));
            }
        }
        for name in ["image_mean", "image_std"] {
            let value = self.get(name, Value::from(0.5))?;
            if value != 0.5 && value != Value::from(vec![0.5; 3]) {
                return Err(must_be(name, "0.5 for every colour"));
            }
        }
        let largest = 255.0 * self.get("rescale_factor", 1.0 / 255.0_f64)?;
        if (largest - 1.0).abs() < 1e-6 { Ok(()) } else { Err(must_be("rescale_factor", "1/255")) }
    }
}

const COUNT: &str = "a whole number from 1 to 65535";

fn count(value: &Value) -> Option<u32> {
    let count = u16::try_from(value.as_u64()?).ok()?;
    (count > 0).then_some(count.into())
}

fn must_be(name: &str, what: &str) -> SettingsError {
    SettingsError(format!("{name} must be {what}"))
}
