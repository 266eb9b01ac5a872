//! Cost profiles: small files that describe a machine with a model on it.

mod calibrate;
mod check;
mod costs;
mod declared;
mod encoder;
mod estimated;
mod file;
mod fit;
mod write;

use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use laneway_core::plan::lending::Lending;
use laneway_core::{
    Bytes, Capabilities, CostModel, Lane, Lookup, Pages, Recurrence, Rows, Stage, Tokens, Work,
    unicode,
};
use serde::{Deserialize, Deserializer, Serialize, de};
use toml::{Table, Value};

use self::costs::Seconds;
use self::file::File;
pub use self::fit::Measurements;
use crate::Experts;
use crate::speeds::{LaneSpeeds, Speeds};

/// The version of the format that is read and written.
const VERSION: i64 = 1;

const LARGEST_FILE: u64 = 1 << 20;

const BUILT_IN: [(&str, &str); 8] = [
    ("default", include_str!("../../profiles/default.toml")),
    ("streamed-experts", include_str!("../../profiles/streamed-experts.toml")),
    ("quarter-resident", include_str!("../../profiles/quarter-resident.toml")),
    ("two-cards", include_str!("../../profiles/two-cards.toml")),
    ("hybrid", include_str!("../../profiles/hybrid.toml")),
    ("h100-qwen3-30b", include_str!("../../profiles/h100-qwen3-30b.toml")),
    ("h100-qwen3-30b-q4-quarter", include_str!("../../profiles/h100-qwen3-30b-q4-quarter.toml")),
    ("cpu-granite", include_str!("../../profiles/cpu-granite.toml")),
];

/// A machine's sizes and speeds. `Display` writes it as a profile file.
///
/// ```
/// use laneway_sim::{Profile, Sim};
///
/// let profile = Profile::load("default")?;
/// assert!(profile.capabilities().context.0 > 262_144);
/// let sim = Sim::from_profile(&profile);
/// # Ok::<(), laneway_sim::ProfileError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Profile(File);

impl<'de> Deserialize<'de> for Profile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::of(File::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// Why a profile can't be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProfileError {
    /// The name is not a built-in profile's, and no such file can be read.
    #[error(
        "can't read the profile {name}: {cause}. The built-in profiles are {}",
        Profile::names().collect::<Vec<_>>().join(", ")
    )]
    Unreadable {
        /// The name or path that was asked for.
        name: String,
        /// Why the file can't be read.
        cause: io::Error,
    },
    /// The profile's text is wrong. The message names the line or the key.
    #[error("{0}")]
    Invalid(String),
    /// A back end could not be calibrated, for this reason.
    #[error("can't calibrate: {0}")]
    Unmeasured(String),
}

impl Profile {
    /// The names of the built-in profiles.
    pub fn names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.into_iter().map(|(name, _)| name)
    }

    /// The file of the built-in profile of this name, as it is written, with its comments.
    pub fn source(name: &str) -> Option<&'static str> {
        BUILT_IN.into_iter().find_map(|(its_name, text)| (its_name == name).then_some(text))
    }

    /// The built-in profile of this name, or else the file at this path.
    pub fn load(name_or_path: impl AsRef<Path>) -> Result<Self, ProfileError> {
        let path = name_or_path.as_ref();
        if let Some(text) = path.to_str().and_then(Self::source) {
            return Self::parse(text);
        }
        let name = path.display().to_string();
        match read(path) {
            Ok(text) => Self::parse(&text).map_err(|it| invalid(format_args!("{name}: {it}"))),
            Err(cause) => Err(ProfileError::Unreadable { name, cause }),
        }
    }

    /// Parses a profile from TOML.
    pub fn parse(text: &str) -> Result<Self, ProfileError> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let located = |error: toml::de::Error| invalid(error.to_string().trim_end());
        // Look at the version first, so that the error for a file of another version names the
        // version and not some unknown key.
        match text.parse::<Table>().map_err(located)?.get("version") {
            None => Err(invalid(format_args!("a profile begins `version = {VERSION}`"))),
            Some(&Value::Integer(other)) if other != VERSION => Err(invalid(format_args!(
                "the profile is of version {other}, and this Laneway reads version {VERSION}"
            ))),
            Some(_) => Self::of(toml::from_str(&text).map_err(located)?),
        }
    }

    fn of(file: File) -> Result<Self, ProfileError> {
        check::ranges(&file).map_err(invalid)?;
        let profile = Self(file);
        if profile.capabilities().lendable_rows() == Rows::ZERO {
            return Err(invalid("the expert cache can't lend `experts.buffers_per_row` once"));
        }
        Ok(profile)
    }

    /// The profile's description of its machine, and of where its numbers come from.
    pub fn about(&self) -> &str {
        &self.0.about
    }

    /// The machine's sizes and abilities.
    pub fn capabilities(&self) -> Capabilities {
        let device = &self.0.device;
        let mut capabilities = Capabilities::new(device.vocabulary, Tokens(device.context))
            .slots(device.slots)
            .pages(Pages(device.pool.div_ceil(device.page_size)))
            .page_size(Tokens(device.page_size))
            .max_rows(Rows(device.max_rows))
            .stages(device.layers.iter().map(|&layers| self.stage(layers)).collect::<Vec<_>>())
            .batch_groups(device.batch_groups)
            .lanes(device.lanes)
            .hidden_buffers(device.carries)
            .long_hidden_buffer(Rows(device.long_carry))
            .shared_pages(device.shared_pages)
            .same_answer(true)
            .scores_prompts(true)
            .whole_pictures(device.whole_pictures)
            .coordinates(device.coordinates)
            .lookups(Vec::from_iter(
                device.lookups.iter().map(|it| Lookup::new(it.0, Bytes(it.1))),
            ));
        capabilities.recurrence =
            self.0.recurrence.map(|it| Recurrence::new(it.states, Bytes(it.size)));
        capabilities.picture_row = device.picture_row.map(Bytes);
        capabilities.encoder = self.0.encoder.map(encoder::declare);
        if let Some(experts) = &self.0.experts {
            capabilities.stream_all_from = Rows(experts.stream_all_from);
        }
        capabilities
    }

    fn stage(&self, layers: u32) -> Stage {
        let mut stage = Stage::new(layers);
        stage.lending = self.0.experts.as_ref().and_then(|experts| {
            let (slots, per_row) = (experts.resident * layers, experts.buffers_per_row?);
            let lending = Lending::new(slots, Bytes(experts.size), Bytes(per_row));
            Some(lending.experts(layers, experts.per_layer))
        });
        stage
    }

    /// The mean time for which a step of `lane` computes, with the device to itself. Uploads are
    /// timed apart from it.
    pub fn compute_time(&self, lane: Lane, work: &Work) -> Duration {
        self.seconds(lane).predict(work)
    }

    fn seconds(&self, lane: Lane) -> &Seconds {
        self.0.decode_seconds.as_ref().filter(|_| lane == Lane::Decode).unwrap_or(&self.0.seconds)
    }

    pub(crate) fn speeds(&self) -> Speeds {
        let File { seconds, estimate, beside, bytes_per_second: rates, experts, .. } = &self.0;
        let overlap = experts.map_or(0.0, |it| it.overlap);
        let compute = |lane| Arc::new(self.seconds(lane).clone());
        Speeds {
            read: LaneSpeeds {
                compute: compute(Lane::Read),
                beside: beside.read,
                link: rates.link,
                overlap,
            },
            decode: LaneSpeeds {
                compute: compute(Lane::Decode),
                beside: beside.decode,
                link: rates.decode_link.unwrap_or(rates.link),
                overlap: experts.and_then(|it| it.decode_overlap).unwrap_or(overlap),
            },
            estimate: Arc::new(estimate.as_ref().unwrap_or(seconds).clone()),
            sharing: self.0.sharing.clone(),
            jitter: self.0.jitter,
            pinning: rates.pinning,
        }
    }

    pub(crate) fn experts(&self) -> Option<Experts> {
        let it = self.0.experts.as_ref()?;
        let experts = Experts::new(it.per_layer, it.per_row, Bytes(it.size));
        Some(experts.resident(it.resident).ring(it.ring).skew(it.skew))
    }
}

fn invalid(cause: impl ToString) -> ProfileError {
    ProfileError::Invalid(cause.to_string())
}

/// Reads a small file in UTF-8, or in the UTF-16 that PowerShell's `>` writes.
fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(unicode::decode(&bytes).into_owned())
}
