//! The kernels for quantised weights. Each packing (the dtypes of a matrix's even and odd rows) has
//! its own module, which is compiled when the first weights with that packing are loaded.

use std::collections::HashMap;
use std::sync::Arc;

use laneway_device::{DeviceError, Result};
use laneway_kernels::{Kernel, Packing};
use parking_lot::Mutex;

use crate::handles::{Context, Module};
use crate::packed::PackedRange;

/// The modules that a device has loaded. Its queues share them.
#[derive(Clone, Debug, Default)]
pub struct QuantisedModules(Arc<Mutex<HashMap<Packing, Arc<Module>>>>);

impl QuantisedModules {
    /// Loads the modules that `ranges` need, unless they are loaded already.
    pub fn ready(&self, context: &Arc<Context>, ranges: &[PackedRange]) -> Result<()> {
        for &PackedRange { packing, .. } in ranges {
            // The lock isn't held while compiling, so a running queue never waits for the compiler.
            if self.get(packing).is_err() {
                let source = packing.source(context.card.dialect);
                let module = Module::of_source(context, &source, &Kernel::QUANTISED, 0)?;
                self.0.lock().entry(packing).or_insert_with(|| Arc::new(module));
            }
        }
        Ok(())
    }

    pub fn get(&self, packing: Packing) -> Result<Arc<Module>> {
        let foreign = || DeviceError::BadArguments("the weights are another device's".into());
        self.0.lock().get(&packing).cloned().ok_or_else(foreign)
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}
