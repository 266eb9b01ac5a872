//! Proof that a picture's memory has been charged for.

use std::any::Any;
use std::sync::Arc;

/// Holds a picture's charge against the engine's memory budget until the last copy of the picture
/// is dropped. The scheduler never looks inside, and comparing two pictures ignores it.
#[derive(Clone, derive_more::Debug, Default)]
#[debug("Receipt")]
pub struct Receipt(Option<Arc<dyn Any + Send + Sync>>);

impl Receipt {
    /// A receipt that holds `charge`.
    pub fn new(charge: impl Any + Send + Sync) -> Self {
        Self(Some(Arc::new(charge)))
    }

    /// The picture's charge against the memory budget, if the receipt holds one of type `T`.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.as_deref()?.downcast_ref()
    }
}

impl PartialEq for Receipt {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
