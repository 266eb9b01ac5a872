//! The kernels of each quantised dtype, which are compiled when weights that have it are loaded.

use std::collections::HashMap;
use std::sync::Arc;

use laneway_device::{DeviceError, Result};
use laneway_kernels::{Bands, Kernel};
use parking_lot::{Mutex, MutexGuard};

use crate::handles::{Context, Module};
use crate::parts::Part;

/// Those that a device has loaded, which it shares with its queues.
#[derive(Clone, Debug, Default)]
pub struct Programs(Arc<Mutex<HashMap<Bands, Arc<Module>>>>);

impl Programs {
    /// Loads those that these `parts` need.
    pub fn ready(&self, context: &Arc<Context>, parts: &[Part]) -> Result<()> {
        for &Part { bands, .. } in parts {
            // A queue that is running doesn't wait for the compiler.
            if self.get(bands).is_err() {
                let source = bands.program(context.card().dialect);
                let module = Module::of_source(context, &source, &Kernel::BANDS, 0)?;
                self.loaded().entry(bands).or_insert_with(|| Arc::new(module));
            }
        }
        Ok(())
    }

    pub fn get(&self, bands: Bands) -> Result<Arc<Module>> {
        let foreign = || DeviceError::BadArguments("the weights are another device's".into());
        self.loaded().get(&bands).cloned().ok_or_else(foreign)
    }

    pub fn is_empty(&self) -> bool {
        self.loaded().is_empty()
    }

    fn loaded(&self) -> MutexGuard<'_, HashMap<Bands, Arc<Module>>> {
        self.0.lock()
    }
}
