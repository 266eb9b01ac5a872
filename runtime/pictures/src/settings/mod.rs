//! Reads a model's picture settings from the processor configs that transformers saves.

mod fields;
mod idefics3;
mod qwen;

use serde_json::{Map, Value};

use self::fields::Fields;
use self::idefics3::Idefics3;
use self::qwen::Qwen;
use crate::resize::Filter;
use crate::{Grid, SettingsError, Size};

/// How a model's pictures are resized and cut.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub filter: Filter,
    family: Family,
}

#[derive(Clone, Copy, Debug)]
enum Family {
    Idefics3(Idefics3),
    Qwen(Qwen),
}

/// What is done to one picture.
pub(crate) struct Recipe {
    /// The sizes that the picture is resized to, one after another. The grid's cells are cut from
    /// the result, which is then resized once more to give the tile of the whole.
    pub stages: Vec<Size>,
    pub grid: Grid,
}

/// What limits one picture's tiles, besides the model's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Detail {
    /// Whether the caller has asked for few rows.
    pub is_low: bool,
    /// The most rows that the encoder makes of one tile.
    pub most_rows: u32,
}

impl Settings {
    /// Reads the settings, with transformers' defaults. Returns `None` if the configs describe no
    /// processor that we know.
    pub fn read(
        preprocessor: &Map<String, Value>,
        processor: &Map<String, Value>,
    ) -> Result<Option<Self>, SettingsError> {
        // Newer versions of transformers nest the image processor's config in the processor's.
        let nested = processor.get("image_processor").and_then(Value::as_object);
        let image = Fields::new(nested.unwrap_or(preprocessor));
        let class = image.get("processor_class", String::new())?;
        let (family, filter) = match image.get("image_processor_type", class)? {
            name if name.starts_with("Idefics3") => {
                let own = Idefics3::read(&image, &Fields::new(processor))?;
                (Family::Idefics3(own), Idefics3::FILTER)
            }
            name if name.starts_with("Qwen") => (Family::Qwen(Qwen::read(&image)?), Qwen::FILTER),
            _ => return Ok(None),
        };
        Ok(Some(Self { filter: image.filter(filter)?, family }))
    }

    /// The settings that Qwen's models are published with, where a row is a square of `row_side`
    /// pixels.
    pub fn qwen(row_side: u32) -> Self {
        Self { filter: Qwen::FILTER, family: Family::Qwen(Qwen::published(row_side)) }
    }

    pub fn placeholder(&self) -> &'static str {
        match self.family {
            Family::Idefics3(_) => Grid::SQUARES_PLACEHOLDER,
            Family::Qwen(_) => Grid::WHOLE_PLACEHOLDER,
        }
    }

    /// What is done to a picture whose upright size is `size`.
    pub fn recipe(&self, size: Size, detail: Detail) -> Recipe {
        match &self.family {
            Family::Idefics3(it) => it.recipe(size, detail),
            Family::Qwen(it) => it.recipe(size, detail),
        }
    }
}
