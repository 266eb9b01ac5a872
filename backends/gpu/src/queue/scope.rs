//! The step and the memory that an operation's launches work on.

use laneway_device::{Buffers, Program, Result, Sizes, Step, VectorId, WeightTables};

use super::launcher::Launcher;
use super::ops::Memory;
use crate::handles::{Buffer, Context};
use crate::{Cache, Experts, Hidden, Matrix, Operand, Vector};

/// Turns the ids in an operation into addresses on the GPU.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub launcher: &'a Launcher,
    pub sizes: Sizes,
    /// The address of the step's table.
    pub table: u64,
    pub program: &'a Program,
    pub weights: &'a WeightTables<Vector, Matrix, Experts>,
    pub buffers: &'a Buffers<Hidden, Operand>,
    cache: Option<&'a Cache>,
}

impl<'a> Scope<'a> {
    /// Fails if no step has begun.
    pub fn new(
        launcher: &'a Launcher,
        step: &Step,
        table: &Buffer,
        memory: Memory<'a>,
    ) -> Result<Self> {
        let Memory { program, weights, buffers, cache } = memory;
        let (sizes, table) = (step.sizes()?, table.address());
        Ok(Self { launcher, sizes, table, program, weights, buffers, cache })
    }

    pub fn gpu(&self) -> &Context {
        self.launcher.context()
    }

    pub fn vector(&self, id: VectorId) -> Result<u64> {
        self.weights[id].on(self.gpu())
    }

    /// The cache, for an operation that uses one.
    pub fn cache(&self) -> &Cache {
        self.cache.expect("the step has checked the cache")
    }
}
