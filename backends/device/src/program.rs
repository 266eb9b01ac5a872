//! A model's forward pass as data: a list of operations, checked once when it is built.

use std::fmt::{Debug, Display};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{
    Buffers, CacheSize, DeviceError, ExpertShape, Heads, Indexer, KvShape, Op, Pages, Result,
    Tokens, check,
};

/// The most numbers in a recurrent state, so that a kernel can index them with 32 bits.
const LARGEST_STATE: u64 = i32::MAX as u64;

/// A checked list of [operations](Op), and the sizes of the buffers and weights that they name.
///
/// A program holds no memory and belongs to no device, so a model can be sized, or refused, before
/// any weight is read. [`Weights`](crate::Weights) and [`RowBuffers`](crate::RowBuffers) supply the
/// memory.
///
/// The operations are grouped into numbered sections, and a queue runs a range of sections. A
/// decoder has a section for its embedding, one for each layer, and one for its head. If a layer's
/// experts are behind the expert cache, its section ends with [`Op::Route`], and the host goes on
/// with the [`SlotQueue`](crate::slots::SlotQueue).
///
/// Layers may differ, with two limits: all attention in a program has the same [`Heads`], and all
/// expert layers have the same [`ExpertShape`].
///
/// ```
/// use laneway_device::{Op, ProgramBuilder};
///
/// let mut builder = ProgramBuilder::default();
/// let (x, out, gains) = (builder.hidden(64), builder.operand(64), builder.vector(64));
/// builder.push(Op::Norm { x, gains, epsilon: 1e-5, out });
/// let section = builder.end_section();
/// assert_eq!(builder.build()?.ops(section..section + 1)?.len(), 1);
/// # Ok::<(), laneway_device::DeviceError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Program {
    /// A unique number. Weights and queues record it, so that using them with another program is
    /// refused. Clones share it.
    pub(crate) id: u64,
    pub(crate) declared: ProgramBuilder,
    needs: Needs,
}

/// What a program's operations need from a queue, beyond their buffers and weights.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Needs {
    heads: Option<Heads>,
    kv_layers: usize,
    indexer: Option<Indexer>,
    experts: Option<ExpertShape>,
    expert_layers: usize,
    head: Option<(usize, usize)>,
}

impl Program {
    /// How many sections there are.
    pub fn sections(&self) -> usize {
        self.declared.section_ends.len()
    }

    /// The operations of a range of sections, in order.
    pub fn ops(&self, sections: Range<usize>) -> Result<&[Op]> {
        let ProgramBuilder { ops, section_ends, .. } = &self.declared;
        check::that(sections.start <= sections.end && sections.end <= self.sections(), || {
            format!("there are no sections {sections:?} among {}", self.sections())
        })?;
        let start = |section: usize| section.checked_sub(1).map_or(0, |last| section_ends[last]);
        Ok(&ops[start(sections.start)..start(sections.end)])
    }

    /// The operations of all sections.
    pub fn all_ops(&self) -> &[Op] {
        &self.declared.ops
    }

    /// Fails unless `supports` is true of every operation. The error names the first operation that
    /// is not supported.
    pub fn require(&self, supports: impl Fn(&Op) -> bool) -> Result<()> {
        self.all_ops().iter().find(|op| !supports(op)).map_or(Ok(()), |op| Err(op.unsupported()))
    }

    /// Whether `error` is a device's [refusal](Op::unsupported) of one of the operations.
    pub fn is_refused_by(&self, error: &DeviceError) -> bool {
        self.all_ops().iter().any(|op| op.unsupported() == *error)
    }

    /// The width of each row buffer.
    pub fn widths(&self) -> &Buffers<usize, usize> {
        &self.declared.widths
    }

    /// How many numbers the program declared for a list of weights.
    pub fn vector_size(&self, id: VectorId) -> usize {
        self.declared.vectors[id.0]
    }

    /// The attention heads, if any operation works on heads.
    pub fn heads(&self) -> Option<Heads> {
        self.needs.heads
    }

    /// The KV cache that the program needs, if any operation uses one.
    pub fn kv(&self) -> Option<KvShape> {
        let layers = self.needs.kv_layers;
        self.heads().filter(|_| layers > 0).map(|heads| KvShape { layers, heads })
    }

    /// The indexer, if any attention is sparse.
    pub fn indexer(&self) -> Option<Indexer> {
        self.needs.indexer
    }

    /// How many f32 numbers one recurrent state has: the sum of the program's state parts.
    pub fn state_numbers(&self) -> usize {
        self.declared.state_parts.iter().sum()
    }

    /// Where `part` lies among a state's numbers. How those are arranged is the device's choice.
    pub fn state_part(&self, part: StatePartId) -> Range<usize> {
        let start = self.declared.state_parts[..part.0].iter().sum();
        start..start + self.declared.state_parts[part.0]
    }

    /// The cache that the program needs for so many pages and recurrent states.
    pub fn cache_size(&self, pages: Pages, states: usize) -> CacheSize {
        let (kv, indexer) = (self.kv().unwrap_or_default(), self.indexer());
        CacheSize { kv, indexer, pages, state_numbers: self.state_numbers(), states }
    }

    /// The shape of the expert layers, if there are any.
    pub fn experts(&self) -> Option<ExpertShape> {
        self.needs.experts
    }

    /// How many layers route their rows to experts. The expert cache numbers these layers from 0,
    /// and skips the dense ones.
    pub fn expert_layers(&self) -> usize {
        self.needs.expert_layers
    }

    /// The size of the output head, `(vocabulary, width)`, if the program computes logits.
    pub fn head(&self) -> Option<(usize, usize)> {
        self.needs.head
    }

    /// A copy in which all attention that is not causal sees `length` positions. It runs on the same
    /// queues and weights, so an encoder can take inputs of many sizes.
    pub fn attending_to(&self, length: Tokens) -> Result<Self> {
        let mut draft = self.declared.clone();
        for op in &mut draft.ops {
            if let Op::Attention { length: Some(seen), .. } = op {
                *seen = length;
            }
        }
        Ok(Self { id: self.id, ..draft.build()? })
    }

    /// A copy in which `change` has rewritten the operations of some `sections`. The copy is
    /// checked again, and runs on the same queues and weights.
    #[cfg(feature = "rigged")]
    pub fn changed(
        &self,
        sections: Range<usize>,
        change: impl FnMut(&mut Op) -> Result<()>,
    ) -> Result<Self> {
        let (count, skipped) =
            (self.ops(sections.clone())?.len(), self.ops(0..sections.start)?.len());
        let mut draft = self.declared.clone();
        draft.ops[skipped..][..count].iter_mut().try_for_each(change)?;
        let changed = draft.build()?;
        check::that(changed.needs == self.needs, || "the change needs another queue".into())?;
        Ok(Self { id: self.id, ..changed })
    }
}

/// Collects the declarations and operations of a [`Program`]. Nothing is checked before
/// [`build`](Self::build).
#[derive(Clone, Debug, Default)]
pub struct ProgramBuilder {
    pub(crate) ops: Vec<Op>,
    section_ends: Vec<usize>,
    widths: Buffers<usize, usize>,
    pub(crate) vectors: Vec<usize>,
    pub(crate) matrices: Vec<(usize, usize)>,
    pub(crate) gated: Vec<(usize, usize)>,
    pub(crate) experts: Vec<ExpertShape>,
    state_parts: Vec<usize>,
}

/// The id of a buffer or weight that a [`ProgramBuilder`] has declared.
pub(crate) trait Id: Copy + Display {
    type Size;

    /// The declared size, unless the id comes from another builder and is out of range.
    fn size(self, program: &ProgramBuilder) -> Option<Self::Size>;
}

/// Defines an id type, and the builder's method that declares a thing of that kind.
macro_rules! ids {
    ($($(#[$doc:meta])* $declare:ident($size:ty) -> $id:ident in $($list:ident).+;)*) => {$(
        #[doc = concat!("Names what [`ProgramBuilder::", stringify!($declare), "`] declared.")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
        #[display("{} {}", stringify!($declare), self.0)]
        pub struct $id(pub(crate) usize);

        impl $id {
            /// This id's position among the program's declarations of the same kind.
            pub fn index(self) -> usize {
                self.0
            }
        }

        impl Id for $id {
            type Size = $size;

            fn size(self, program: &ProgramBuilder) -> Option<$size> {
                program.$($list).+.get(self.0).copied()
            }
        }

        impl ProgramBuilder {
            $(#[$doc])*
            pub fn $declare(&mut self, size: $size) -> $id {
                self.$($list).+.push(size);
                $id(self.$($list).+.len() - 1)
            }
        }
    )*};
}

ids! {
    /// Declares a buffer of hidden states, with `size` numbers in a row.
    hidden(usize) -> HiddenId in widths.hidden;
    /// Declares a buffer of operands, with `size` numbers in a row.
    operand(usize) -> OperandId in widths.operands;
    /// Declares a list of `size` weights.
    vector(usize) -> VectorId in vectors;
    /// Declares a matrix of `(outputs, inputs)`.
    matrix((usize, usize)) -> MatrixId in matrices;
    /// Declares a gate matrix and an up matrix, each of `(outputs, inputs)`.
    gated((usize, usize)) -> GatedId in gated;
    /// Declares one layer's experts, which all stay in device memory, with no expert cache.
    experts(ExpertShape) -> ExpertsId in experts;
    /// Declares one operation's `size` numbers in each recurrent state.
    state_part(usize) -> StatePartId in state_parts;
}

impl ProgramBuilder {
    /// Appends an operation to the current section.
    pub fn push(&mut self, op: Op) {
        self.ops.push(op);
    }

    /// Ends the current section, which may be empty, and returns its number.
    pub fn end_section(&mut self) -> usize {
        self.section_ends.push(self.ops.len());
        self.section_ends.len() - 1
    }

    /// Appends `ops` to the current section, ends that section, and returns its number.
    pub fn section(&mut self, ops: impl IntoIterator<Item = Op>) -> usize {
        self.ops.extend(ops);
        self.end_section()
    }

    /// Checks every size, shape and scalar. Operations after the last
    /// [`end_section`](Self::end_section) form a last section.
    pub fn build(mut self) -> Result<Program> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        if self.section_ends.last().unwrap_or(&0) < &self.ops.len() {
            self.end_section();
        }
        let widths = self.widths.hidden.iter().chain(&self.widths.operands).chain(&self.vectors);
        let sides = self.matrices.iter().chain(&self.gated).flat_map(|size| [&size.0, &size.1]);
        widths
            .chain(sides)
            .try_for_each(|&size| check::size("a buffer's or weight's side", size))?;
        self.experts.iter().try_for_each(ExpertShape::check)?;
        let state = self.state_parts.iter().fold(0_u64, |sum, &it| sum.saturating_add(it as u64));
        check::that(state <= LARGEST_STATE, || {
            format!("a recurrent state has {state} numbers, and may have at most {LARGEST_STATE}")
        })?;

        let (needs, used_parts) = (Needs::default(), vec![false; self.state_parts.len()]);
        let mut checker = Checker { program: &self, needs, is_routed: false, used_parts };
        let mut start = 0;
        for (section, &end) in self.section_ends.iter().enumerate() {
            checker.is_routed = false;
            for op in &self.ops[std::mem::replace(&mut start, end)..end] {
                op.check(&mut checker).map_err(|error| match error {
                    DeviceError::BadArguments(cause) => DeviceError::BadArguments(format!(
                        "`{}` in section {section}: {cause}",
                        op.name()
                    )),
                    error => error,
                })?;
            }
        }
        let needs = checker.needs;
        Ok(Program { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), declared: self, needs })
    }
}

/// Gives [`Op::check`] the declared sizes, and collects the program's [`Needs`].
pub(crate) struct Checker<'a> {
    program: &'a ProgramBuilder,
    needs: Needs,
    /// Whether an [`Op::Route`] has come earlier in the current section.
    is_routed: bool,
    /// Whether an operation has taken each state part.
    used_parts: Vec<bool>,
}

impl Checker<'_> {
    pub fn size<I: Id>(&self, id: I) -> Result<I::Size> {
        id.size(self.program)
            .ok_or_else(|| DeviceError::BadArguments(format!("{id} has not been declared")))
    }

    pub fn has_width(&self, id: impl Id<Size = usize>, wanted: usize) -> Result<()> {
        let width = self.size(id)?;
        check::that(width == wanted, || format!("the width of {id} is {width}, not {wanted}"))
    }

    /// Checks the input and output of a product with weights of `(outputs, inputs)`.
    pub fn product(
        &self,
        x: OperandId,
        (outputs, inputs): (usize, usize),
        out: impl Id<Size = usize>,
    ) -> Result<()> {
        self.has_width(x, inputs)?;
        self.has_width(out, outputs)
    }

    pub fn uses_heads(&mut self, qkv: OperandId, heads: Heads, layer: Option<usize>) -> Result<()> {
        heads.check()?;
        let kv_layers = layer.map_or(0, |layer| layer.saturating_add(1));
        check::size("the number of KV layers", kv_layers.max(1))?;
        self.needs.kv_layers = self.needs.kv_layers.max(kv_layers);
        same_throughout(&mut self.needs.heads, heads)?;
        self.has_width(qkv, heads.qkv_width())
    }

    pub fn uses_indexer(&mut self, index: OperandId, indexer: Indexer, layer: usize) -> Result<()> {
        indexer.check()?;
        check::index("KV layer", layer, self.needs.kv_layers)?;
        same_throughout(&mut self.needs.indexer, indexer)?;
        self.has_width(index, indexer.width())
    }

    /// Checks that `part` has `size` numbers, and that no earlier operation would overwrite them.
    pub fn uses_state(&mut self, part: StatePartId, size: usize) -> Result<()> {
        self.has_width(part, size)?;
        let was_used = std::mem::replace(&mut self.used_parts[part.0], true);
        check::that(!was_used, || format!("{part} belongs to an earlier operation"))
    }

    pub fn routes(&mut self, shape: ExpertShape) -> Result<()> {
        shape.check()?;
        self.is_routed = true;
        self.needs.expert_layers += 1;
        same_throughout(&mut self.needs.experts, shape)
    }

    pub fn follows_routes(&mut self, shape: ExpertShape) -> Result<()> {
        check::that(self.is_routed, || "the section has not routed its rows".into())?;
        same_throughout(&mut self.needs.experts, shape)
    }

    pub fn gives_logits(&mut self, head: (usize, usize)) -> Result<()> {
        same_throughout(&mut self.needs.head, head)
    }
}

/// Records `new` in `known`, and fails if an earlier operation recorded a different value. A queue
/// sizes its scratch memory for one value, so all operations must agree.
fn same_throughout<T: Copy + Debug + PartialEq>(known: &mut Option<T>, new: T) -> Result<()> {
    let known = *known.get_or_insert(new);
    check::that(known == new, || format!("it has {new:?}, but an earlier operation has {known:?}"))
}
