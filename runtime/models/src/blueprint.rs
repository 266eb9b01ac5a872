//! A device program, together with the checkpoint tensors that fill each of its weights.

use laneway_device::{
    ExpertShape, ExpertsId, GatedId, MatrixId, Op, Program, ProgramBuilder, Result, VectorId,
};

use crate::manifest::Weight;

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
    /// The tensors' numbers, one tensor after another.
    Vector(VectorId),
    /// Rope's frequencies: these numbers, each divided by its entry in the tensor if there is one.
    Frequencies(VectorId, Vec<f32>),
    /// The tensors' rows, one tensor after another.
    Matrix(MatrixId),
    /// One tensor, cut into matrices of equal width.
    Columns(Vec<MatrixId>),
    /// A gate and an up matrix, from two tensors or from the two halves of one.
    Gated(GatedId),
    /// The routed experts of one of the model's layers. There can be thousands of their tensors, so
    /// those are looked up in the manifest. Without an id, they are stored for the expert cache.
    Experts { layer: usize, id: Option<ExpertsId> },
}

/// Declares a program's weights by their tensors, so that the two lists can't disagree.
#[derive(Debug, Default)]
pub(crate) struct BlueprintBuilder {
    /// For declaring buffers and ending sections.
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

    /// The matrix whose outputs are those of `tensors`, one tensor after another.
    pub(crate) fn matrix<const N: usize>(&mut self, tensors: [Weight; N]) -> MatrixId {
        let id = self.program.matrix(stacked(&tensors));
        self.load(tensors, Destination::Matrix(id));
        id
    }

    /// A [`matrix`](Self::matrix), and the biases that are stored beside its tensors.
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

    /// Cuts `tensor` into `count` matrices of equal width.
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

    /// The routed experts of `layer`. They are one of the program's weights only if `resident`.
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

/// The rows and columns of `tensors`, one below another.
fn stacked(tensors: &[Weight]) -> (usize, usize) {
    (tensors.iter().map(Weight::rows).sum(), tensors[0].columns())
}
