//! Changes that an encoder's tensors need on their way to a device.

use std::iter::repeat_n;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Rearrangement {
    /// Follows each `run` numbers with zeros, up to `padded`. This widens attention's heads to a
    /// size that the device has kernels for, and changes no result.
    Pad { run: usize, padded: usize },
    /// Adds each `run` numbers to the next `run`. This merges a patch embedding's weights for two
    /// frames, which are the same picture.
    AddFrames { run: usize },
}

impl Rearrangement {
    pub(crate) fn apply(self, numbers: &[f32]) -> Vec<f32> {
        let mut out = Vec::new();
        match self {
            Self::Pad { run, padded } => numbers.chunks(run).for_each(|run| {
                out.extend(run.iter().copied().chain(repeat_n(0.0, padded - run.len())));
            }),
            Self::AddFrames { run } => numbers.chunks(2 * run).for_each(|both| {
                out.extend(both.iter().zip(&both[run..]).map(|(first, second)| first + second));
            }),
        }
        out
    }
}
