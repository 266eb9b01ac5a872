//! A device program, together with the checkpoint tensors that fill each of its weights.

use laneway_device::{
    ExpertShape, ExpertsId, GatedId, MatrixId, Op, Program, ProgramBuilder, Result, VectorId,
};

use crate::manifest::Weight;
use crate::vision::Rearrangement;

/// All that is needed to put a decoder stage or an encoder on any device.
#[derive(Debug)]
pub(crate) struct Blueprint {
    pub(crate) program: Program,
    pub(crate) loads: Vec<Load>,
}

/// Some tensors of a checkpoint, and the weight that is made from them.
#[derive(Debug)]
pub(crate) struct Load {
    pub(crate) tensors: Vec<Weight>,
    pub(crate) into: Destination,
}

#[derive(Debug)]
pub(crate) enum Destination {
    /// A vector that is the concatenation of the tensors' values.
    Vector(VectorId),
    /// A vector of rope's frequencies. The variant holds the plain frequencies. If the load has a
    /// tensor, each frequency is divided by the tensor's matching entry.
    Frequencies(VectorId, Vec<f32>),
    /// A matrix that has the first tensor's rows, then the second's, and so on.
    Matrix(MatrixId),
    /// Two matrices. The second is the second half of the first tensor's rows, and the first has
    /// all the other rows.
    MatrixAndHalf([MatrixId; 2]),
    /// A matrix with this many columns, made from the tensors' values one after another.
    RearrangedMatrix(MatrixId, Rearrangement, usize),
    /// A vector that is made in the same way.
    RearrangedVector(VectorId, Rearrangement),
    /// Values that stay on the host. A stage has at most one such tensor.
    Host,
    /// Several matrices, made by dividing one tensor's columns into equal ranges.
    Columns(Vec<MatrixId>),
    /// A gate and an up matrix, from two tensors or from the two halves of one.
    Gated(GatedId),
    /// The routed experts of one of the model's layers. They can have thousands of tensors, so the
    /// load lists none, and the loader finds them in the manifest. With no `id`, the experts are
    /// not a weight of the program, and are stored for the expert cache instead.
    Experts { layer: usize, id: Option<ExpertsId> },
}

/// Builds a program and its list of loads together. Each weight is declared by giving the tensors
/// that fill it, so the two can't disagree.
#[derive(Debug, Default)]
pub(crate) struct BlueprintBuilder {
    /// The program so far. Callers use it directly to declare buffers and to end sections.
    pub(crate) program: ProgramBuilder,
    loads: Vec<Load>,
}

impl BlueprintBuilder {
    pub(crate) fn push(&mut self, op: Op) {
        self.program.push(op);
    }

    pub(crate) fn vector(&mut self, tensor: Weight) -> VectorId {
        let id = self.program.vector(tensor.len() as usize);
        self.load([tensor], Destination::Vector(id));
        id
    }

    pub(crate) fn frequencies(&mut self, plain: Vec<f32>, divisors: Option<Weight>) -> VectorId {
        let id = self.program.vector(plain.len());
        self.load(Vec::from_iter(divisors), Destination::Frequencies(id, plain));
        id
    }

    /// Declares one matrix that concatenates the rows of `tensors`, so that a single matmul gives
    /// all of their outputs.
    pub(crate) fn matrix(&mut self, tensors: impl Into<Vec<Weight>>) -> MatrixId {
        let tensors = tensors.into();
        let id = self.program.matrix(stacked(&tensors));
        self.load(tensors, Destination::Matrix(id));
        id
    }

    /// Declares a [`matrix`](Self::matrix) that leaves out the second half of the first tensor's
    /// rows, and another matrix of that half.
    pub(crate) fn matrix_and_half<const N: usize>(
        &mut self,
        tensors: [Weight; N],
    ) -> [MatrixId; 2] {
        let ((rows, columns), half) = (stacked(&tensors), tensors[0].rows() / 2);
        let ids = [rows - half, half].map(|rows| self.program.matrix((rows, columns)));
        self.load(tensors, Destination::MatrixAndHalf(ids));
        ids
    }

    /// Declares a [`matrix`](Self::matrix), and a vector that concatenates the `.bias` tensor of
    /// each of `tensors`.
    pub(crate) fn biased_matrix<const N: usize>(
        &mut self,
        mut tensors: [Weight; N],
    ) -> (MatrixId, VectorId) {
        let biases = tensors.each_mut().map(Weight::bias);
        let bias = self.program.vector(stacked(&tensors).0);
        let matrix = self.matrix(tensors);
        self.load(biases, Destination::Vector(bias));
        (matrix, bias)
    }

    /// Declares a matrix of `size` that `how` makes of the values of `tensors`. If those have that
    /// size already they need no change, and keep their type.
    pub(crate) fn rearranged_matrix(
        &mut self,
        tensors: Vec<Weight>,
        how: Rearrangement,
        size: (usize, usize),
    ) -> MatrixId {
        if stacked(&tensors) == size {
            return self.matrix(tensors);
        }
        let id = self.program.matrix(size);
        self.load(tensors, Destination::RearrangedMatrix(id, how, size.1));
        id
    }

    /// Declares a vector of `len` numbers that `how` makes of the values of `tensors`.
    pub(crate) fn rearranged_vector(
        &mut self,
        tensors: Vec<Weight>,
        how: Rearrangement,
        len: usize,
    ) -> VectorId {
        let id = self.program.vector(len);
        self.load(tensors, Destination::RearrangedVector(id, how));
        id
    }

    /// Has the values of `tensor` kept on the host.
    pub(crate) fn on_host(&mut self, tensor: Weight) {
        self.load([tensor], Destination::Host);
    }

    /// Declares `count` matrices, each of which is an equal range of the columns of `tensor`.
    pub(crate) fn columns(&mut self, tensor: Weight, count: usize) -> Vec<MatrixId> {
        let size = (tensor.rows(), tensor.columns() / count);
        let ids: Vec<_> = (0..count).map(|_| self.program.matrix(size)).collect();
        self.load([tensor], Destination::Columns(ids.clone()));
        ids
    }

    pub(crate) fn gated(&mut self, tensors: Vec<Weight>) -> GatedId {
        let (rows, columns) = stacked(&tensors);
        let id = self.program.gated((rows / 2, columns));
        self.load(tensors, Destination::Gated(id));
        id
    }

    /// Declares the routed experts of `layer`. If `resident` gives their shape, they become a
    /// weight of the program, and its id is returned. Otherwise they are loaded for the expert
    /// cache.
    pub(crate) fn experts(
        &mut self,
        layer: usize,
        resident: Option<ExpertShape>,
    ) -> Option<ExpertsId> {
        let id = resident.map(|shape| self.program.experts(shape));
        self.load([], Destination::Experts { layer, id });
        id
    }

    /// The tensors that have been named so far, apart from routed experts.
    pub(crate) fn into_tensors(self) -> Vec<Weight> {
        self.loads.into_iter().flat_map(|load| load.tensors).collect()
    }

    pub(crate) fn build(self) -> Result<Blueprint> {
        Ok(Blueprint { program: self.program.build()?, loads: self.loads })
    }

    fn load(&mut self, tensors: impl Into<Vec<Weight>>, into: Destination) {
        self.loads.push(Load { tensors: tensors.into(), into });
    }
}

/// The numbers of rows and columns in the matrix that concatenates the rows of `tensors`.
fn stacked(tensors: &[Weight]) -> (usize, usize) {
    (tensors.iter().map(Weight::rows).sum(), tensors[0].columns())
}
