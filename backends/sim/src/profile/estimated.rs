//! Profiles of machines that were never measured.

use super::Profile;

/// The words with which `about` begins in a profile that is an estimate.
const MARK: &str = "An estimate";

impl Profile {
    /// Whether the profile's numbers were worked out instead of measured. Such a profile's
    /// [`about`](Self::about) begins with "An estimate".
    pub fn is_estimate(&self) -> bool {
        self.about().starts_with(MARK)
    }
}
