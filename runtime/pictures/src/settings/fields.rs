//! Reads the fields that all processors' configs spell alike.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::SettingsError;
use crate::resize::Filter;

type Result<T> = std::result::Result<T, SettingsError>;

/// One config. A field that is `null` counts as absent.
pub(super) struct Fields(Value);

impl Fields {
    pub fn new(config: &Map<String, Value>) -> Self {
        Self(config.clone().into())
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str, default: T) -> Result<T> {
        match self.at(name) {
            Value::Null => Ok(default),
            value => T::deserialize(value).map_err(|why| SettingsError(format!("{name}: {why}"))),
        }
    }

    /// Whether the field is set. Here and in [`count`](Self::count), dots in `path` lead into
    /// objects.
    pub fn has(&self, path: &str) -> bool {
        !self.at(path).is_null()
    }

    /// A whole number from 1 to `most`, which must be there.
    pub fn count(&self, path: &str, most: u32) -> Result<u32> {
        let count = self.at(path).as_u64().and_then(|count| u32::try_from(count).ok());
        let count = count.filter(|count| (1..=most).contains(count));
        count.ok_or_else(|| must_be(path, &format!("a whole number from 1 to {most}")))
    }

    pub fn count_or(&self, name: &str, most: u32, default: u32) -> Result<u32> {
        if self.has(name) { self.count(name, most) } else { Ok(default) }
    }

    pub fn filter(&self, default: Filter) -> Result<Filter> {
        match self.get("resample", None)? {
            None => Ok(default),
            Some(1) => Ok(Filter::Lanczos),
            Some(2) => Ok(Filter::Bilinear),
            Some(3) => Ok(Filter::Bicubic),
            Some(_) => Err(must_be("resample", "1, 2 or 3: Lanczos, bilinear or bicubic")),
        }
    }

    /// Fails if the flag, which is on by default, has been turned off.
    pub fn check_on(&self, name: &str) -> Result<()> {
        if self.get(name, true)? { Ok(()) } else { Err(must_be(name, "true")) }
    }

    /// Fails unless the config normalises pixels to -1..=1. Tiles are passed on as bytes, and the
    /// encoder always maps them to that range. `by_default` says whether this processor does so when
    /// its config gives no mean and deviation.
    pub fn check_normalisation(&self, by_default: bool) -> Result<()> {
        self.check_on("do_rescale")?;
        self.check_on("do_normalize")?;
        for name in ["image_mean", "image_std"] {
            let value = self.at(name);
            let is_half = *value == 0.5 || *value == Value::from(vec![0.5; 3]);
            if !(is_half || by_default && value.is_null()) {
                return Err(must_be(name, "0.5 for every colour"));
            }
        }
        let largest = 255.0 * self.get("rescale_factor", 1.0 / 255.0_f64)?;
        if (largest - 1.0).abs() < 1e-6 { Ok(()) } else { Err(must_be("rescale_factor", "1/255")) }
    }

    fn at(&self, path: &str) -> &Value {
        path.split('.').fold(&self.0, |object, name| &object[name])
    }
}

fn must_be(name: &str, what: &str) -> SettingsError {
    SettingsError(format!("{name} must be {what}"))
}
