//! The devices that a model's layers are spread over.

use std::fmt;
use std::str::FromStr;

use super::{DeviceChoice, UnknownDevice};

/// Two devices or more, in the order that a token passes through them, and how many layers each
/// holds. Devices with no layer count share the remaining layers equally.
///
/// ```
/// use laneway::{DeviceChoice, LayerSplit};
///
/// let split = LayerSplit::new([(DeviceChoice::Cuda(0), Some(25)), (DeviceChoice::Cpu, None)])?;
/// assert_eq!("cuda=25,cpu".parse(), Ok(split.clone()));
/// assert_eq!(split.to_string(), "cuda:0=25,cpu");
/// # Ok::<(), laneway::error::BadLayerSplit>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LayerSplit(pub(super) Vec<(DeviceChoice, Option<u32>)>);

/// Why some stages are not a [`LayerSplit`], whatever the model.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadLayerSplit {
    /// The split has fewer than 2 stages, or more than 64.
    #[error(
        "a layer split names from 2 to {MOST_STAGES} devices, as in cuda:0=25,cpu, and not {0}"
    )]
    Stages(usize),
    /// A stage's device is [`DeviceChoice::Auto`], or is not the name of a device.
    #[error("a stage is on cpu, cuda, hip or sycl, as in cuda:0=25,cpu, and not on `{0}`")]
    Device(String),
    /// A stage's layer count is zero, or is not a whole number.
    #[error("a stage holds 1 layer or more, as in cuda:0=25,cpu, and not `{0}`")]
    Layers(String),
}

/// The most stages in a split. A limit is needed because each stage takes threads or a GPU's
/// context, and is opened before the model's number of layers is known.
const MOST_STAGES: usize = 64;

impl LayerSplit {
    /// A split over these devices, each with its number of layers or `None`. A device may come twice.
    pub fn new(
        stages: impl IntoIterator<Item = (DeviceChoice, Option<u32>)>,
    ) -> Result<Self, BadLayerSplit> {
        let stages = Vec::from_iter(stages);
        if !(2..=MOST_STAGES).contains(&stages.len()) {
            Err(BadLayerSplit::Stages(stages.len()))
        } else if stages.iter().any(|&(device, _)| device == DeviceChoice::Auto) {
            Err(BadLayerSplit::Device(DeviceChoice::Auto.to_string()))
        } else if stages.iter().any(|&(_, layers)| layers == Some(0)) {
            Err(BadLayerSplit::Layers(0.to_string()))
        } else {
            Ok(Self(stages))
        }
    }
}

impl FromStr for LayerSplit {
    type Err = BadLayerSplit;

    fn from_str(text: &str) -> Result<Self, BadLayerSplit> {
        let stage = |stage: &str| {
            let mut words = stage.splitn(2, '=').map(str::trim);
            let device = words.next().unwrap_or_default();
            let unknown = |_: UnknownDevice| BadLayerSplit::Device(device.into());
            let count = |word: &str| word.parse().map_err(|_| BadLayerSplit::Layers(word.into()));
            Ok((device.parse().map_err(unknown)?, words.next().map(count).transpose()?))
        };
        Self::new(text.split(',').map(stage).collect::<Result<Vec<_>, _>>()?)
    }
}

impl fmt::Display for LayerSplit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stage = |(device, layers): &(DeviceChoice, Option<u32>)| match layers {
            Some(layers) => format!("{device}={layers}"),
            None => device.to_string(),
        };
        f.pad(&self.0.iter().map(stage).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mistake_is_named() {
        for (text, mistake) in [
            ("cuda=25", BadLayerSplit::Stages(1)),
            (&["cpu"; 65].join(","), BadLayerSplit::Stages(65)),
            ("25", BadLayerSplit::Device("25".into())),
            ("cpu,cpu,", BadLayerSplit::Device(String::new())),
            ("auto,cpu", BadLayerSplit::Device("auto".into())),
            ("cpu=0,cpu", BadLayerSplit::Layers("0".into())),
            ("cpu=-1,cpu", BadLayerSplit::Layers("-1".into())),
            ("cpu=1=2,cpu", BadLayerSplit::Layers("1=2".into())),
        ] {
            assert_eq!(text.parse::<LayerSplit>(), Err(mistake), "{text}");
        }
    }
}
