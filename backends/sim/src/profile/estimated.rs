//! Profiles of machines that were never measured.

use std::time::Duration;

use laneway_core::{Capabilities, Work};

use super::file::{File, Rates};
use super::fit::rounded;
use super::{Profile, ProfileError};

/// The words with which `about` begins in a profile that is an estimate.
const MARK: &str = "An estimate";

/// The built-in profile that supplies what no data sheet says.
const MEASURED: &str = "h100-qwen3-30b";

impl Profile {
    /// The profile of a GPU that was not measured, marked as an estimate of `subject`. It is what
    /// [`declared`](Self::declared) makes of the same arguments, with a `link` of so many bytes a
    /// second.
    ///
    /// How the lanes slow each other, how much steps jitter and how fast memory is pinned are as
    /// on an H100. Any cached experts are taken to be popular by Zipf's law.
    pub fn estimated(
        subject: &str,
        capabilities: &Capabilities,
        predict: &dyn Fn(&Work) -> Duration,
        experts_per_row: Option<u32>,
        link: f64,
    ) -> Result<Self, ProfileError> {
        let about = format!("{MARK} of {subject}");
        let mut file = Self::declared(&about, capabilities, predict, experts_per_row)?.0;
        if let Some(experts) = &mut file.experts {
            // A tall read's uploads run while it computes. A decode step's wait for its routes.
            (experts.skew, experts.overlap, experts.decode_overlap) = (1.0, 1.0, Some(0.0));
        }
        let File { jitter, beside, sharing, bytes_per_second, .. } = Self::load(MEASURED)?.0;
        let rates = Rates { link: rounded(link), decode_link: None, ..bytes_per_second };
        Self::of(File { jitter, beside, sharing, bytes_per_second: rates, ..file })
    }

    /// Whether the profile's numbers were worked out instead of measured. Such a profile's
    /// [`about`](Self::about) begins with "An estimate".
    pub fn is_estimate(&self) -> bool {
        self.about().starts_with(MARK)
    }
}
