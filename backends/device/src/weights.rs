//! The weights of a program on a device. Each is checked against its declared size as it loads.

use std::ops::Index;

use crate::{
    Device, DeviceError, ExpertShape, ExpertsId, GatedId, MatrixId, Program, Result, Tensor,
    VectorId, check,
};

/// The weights of a program on device `D`, indexed by the program's ids. Both lanes share them.
pub type Weights<D> =
    WeightTables<<D as Device>::Vector, <D as Device>::Matrix, <D as Device>::Experts>;

/// The type behind [`Weights`]. It names no device, so a device that wraps another can hand the
/// same weights on.
#[derive(Debug)]
pub struct WeightTables<V, M, E> {
    program_id: u64,
    /// How many of the declared weights have not been loaded yet.
    missing: usize,
    vectors: Table<usize, V>,
    matrices: Table<(usize, usize), M>,
    gated: Table<(usize, usize), M>,
    experts: Table<ExpertShape, E>,
}

/// Each weight's declared size, and the weight itself once it is loaded.
type Table<Size, Weight> = Vec<(Size, Option<Weight>)>;

fn unloaded<S: Copy, W>(sizes: &[S]) -> Table<S, W> {
    sizes.iter().map(|&size| (size, None)).collect()
}

/// Calls `load` with the declared size of entry `index`, stores the weight that it returns in
/// `table`, and updates the count of `missing` weights.
fn fill<S: Copy, W>(
    (table, missing): (&mut Table<S, W>, &mut usize),
    index: usize,
    load: impl FnOnce(S) -> Result<W>,
) -> Result<()> {
    let undeclared = || DeviceError::BadArguments("the program declares no such weight".into());
    let (size, weight) = table.get_mut(index).ok_or_else(undeclared)?;
    *missing -= usize::from(weight.replace(load(*size)?).is_none());
    Ok(())
}

impl<V, M, E> WeightTables<V, M, E> {
    /// Starts with nothing loaded. The program can run once every declared weight is loaded, in any
    /// order.
    pub fn new(program: &Program) -> Self {
        let it = &program.declared;
        Self {
            program_id: program.id,
            missing: it.vectors.len() + it.matrices.len() + it.gated.len() + it.experts.len(),
            vectors: unloaded(&it.vectors),
            matrices: unloaded(&it.matrices),
            gated: unloaded(&it.gated),
            experts: unloaded(&it.experts),
        }
    }

    /// Loads a list of weights.
    pub fn load_vector<D>(&mut self, device: &D, id: VectorId, values: &[f32]) -> Result<()>
    where
        D: Device<Vector = V>,
    {
        fill((&mut self.vectors, &mut self.missing), id.index(), |length| {
            check::equal("the length of a list of weights", values.len(), length)?;
            device.vector(values)
        })
    }

    /// Loads the matrix whose rows are the rows of `tensors`, one tensor after another.
    pub fn load_matrix<D>(&mut self, device: &D, id: MatrixId, tensors: &[Tensor]) -> Result<()>
    where
        D: Device<Matrix = M>,
    {
        fill((&mut self.matrices, &mut self.missing), id.index(), |size| {
            check::matrix("a matrix", check::stack(tensors)?, size)?;
            device.matrix(tensors)
        })
    }

    /// Loads a gate matrix and an up matrix.
    pub fn load_gated<D>(&mut self, device: &D, id: GatedId, gate: Tensor, up: Tensor) -> Result<()>
    where
        D: Device<Matrix = M>,
    {
        fill((&mut self.gated, &mut self.missing), id.index(), |size| {
            check::matrix("a gate matrix", check::gated(gate, up)?, size)?;
            device.gated(gate, up)
        })
    }

    /// Loads each expert's gate, up and down matrices.
    pub fn load_experts<D>(&mut self, device: &D, id: ExpertsId, all: &[[Tensor; 3]]) -> Result<()>
    where
        D: Device<Experts = E>,
    {
        fill((&mut self.experts, &mut self.missing), id.index(), |shape| {
            let size = (shape.inner, shape.width);
            check::equal("the number of experts", all.len(), shape.count)?;
            check::matrix("an expert's gate matrix", check::experts(all)?, size)?;
            device.experts(all)
        })
    }

    /// Checks that these weights were made for `program`, and that all of them are loaded.
    pub(crate) fn check(&self, program: &Program) -> Result<()> {
        check::that(self.program_id == program.id, || "the weights are another program's".into())?;
        check::equal("the number of weights that have not been loaded", self.missing, 0)
    }
}

/// Indexing panics if the weight has not been loaded, which [`Step::check`](crate::Step::check)
/// rules out.
macro_rules! index {
    ($($id:ty => $table:ident: $weight:ident),*) => {$(
        impl<V, M, E> Index<$id> for WeightTables<V, M, E> {
            type Output = $weight;

            fn index(&self, id: $id) -> &$weight {
                self.$table[id.index()].1.as_ref().expect("the weight has been loaded")
            }
        }
    )*};
}

index!(VectorId => vectors: V, MatrixId => matrices: M, GatedId => gated: M, ExpertsId => experts: E);
