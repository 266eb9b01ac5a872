//! Turns a [`ModelSpec`] into the program for one stage.
//!
//! The program has a section for the embedding, one for each of the stage's layers, and one for the
//! head. The embedding's section is empty except on the first stage, and the head's is empty except
//! on the last.
//!
//! With residual streams a layer has a second section, which adds the feed-forward block's output
//! to the streams. An expert cache runs the layer's experts between the two.

use std::collections::HashMap;
use std::ops::Range;

use laneway_device::{ExpertShape, ExpertsId, HiddenId, MatrixId, Op, OperandId, Result, VectorId};

use crate::blueprint::{Blueprint, BlueprintBuilder};
use crate::config::Rope;
use crate::manifest::{Manifest, Names, Role, Weight};
use crate::spec::ModelSpec;

/// The program for one stage of a decoder. Its methods number layers from the stage's first.
#[derive(Debug)]
pub(crate) struct Decoder {
    pub(crate) blueprint: Blueprint,
    /// The buffer of the hidden states that pass from layer to layer.
    pub(crate) hidden: HiddenId,
    /// The buffer that gets the embeddings, and that blocks add their outputs to. It is `hidden`,
    /// unless the model has residual streams.
    pub(crate) sum: HiddenId,
    /// The buffer that holds a block's input.
    pub(crate) input: OperandId,
    pub(crate) lookups: Vec<LookupBuffer>,
    sections_per_layer: usize,
    /// For each layer, and for the stage's end, how many of the layers before it have experts.
    expert_layers_before: Vec<u32>,
}

/// Where a step's rows from one n-gram table must be uploaded, before the table's layer runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LookupBuffer {
    /// The table's number among the model's.
    pub(crate) table: usize,
    pub(crate) buffer: HiddenId,
}

impl Decoder {
    pub(crate) const EMBEDDING: Range<usize> = 0..1;

    /// Builds the program for the stage that holds the model's `layers`. If `is_cached`, the stage
    /// has an expert cache: each layer with experts ends at the routing, and the caller runs the
    /// experts.
    pub(crate) fn new(
        spec: &ModelSpec,
        manifest: &Manifest,
        layers: &Range<usize>,
        is_cached: bool,
    ) -> Result<Self> {
        let mut builder = LayerBuilder::new(spec, manifest, is_cached);
        let (hidden, sum, input) = (builder.hidden, builder.sum, builder.input());
        let [table, head, norm] = manifest.ends(layers).map(|tensor| tensor.cloned());
        let table = table.map(|table| builder.out.matrix([table]));
        let head = head.map(|head| builder.out.matrix([head])).or(table);
        if let Some(table) = table {
            builder.out.push(Op::Embed { table, scale: spec.scales.embedding, out: sum });
        }
        builder.out.program.end_section();

        let (mut expert_layers_before, mut count) = (vec![0], 0);
        for layer in layers.clone() {
            builder.emit(layer);
            count += u32::from(spec.layers[layer].experts().is_some());
            expert_layers_before.push(count);
        }

        let LayerBuilder { mut out, lookups, .. } = builder;
        if let Some(head) = head.filter(|_| layers.end == spec.layers.len()) {
            let (epsilon, scale) = (spec.epsilon, spec.scales.logits);
            let logits = match norm {
                Some(it) => Op::Logits { x: hidden, gains: out.vector(it), epsilon, head, scale },
                None => Op::BareLogits { x: input, head, scale },
            };
            out.push(logits);
        }
        out.program.end_section();
        let (blueprint, sections_per_layer) = (out.build()?, spec.streams.map_or(1, |_| 2));
        Ok(Self {
            blueprint,
            hidden,
            sum,
            input,
            lookups,
            sections_per_layer,
            expert_layers_before,
        })
    }

    /// The program's sections for `layers`.
    pub(crate) fn sections(&self, layers: Range<usize>) -> Range<usize> {
        layers.start * self.sections_per_layer + 1..layers.end * self.sections_per_layer + 1
    }

    /// The program's section for the head.
    pub(crate) fn head(&self) -> Range<usize> {
        let sections = self.blueprint.program.sections();
        sections - 1..sections
    }

    /// Converts a range of the stage's layers to the expert cache's numbering, which counts only
    /// the layers that have experts.
    pub(crate) fn expert_layers(&self, layers: Range<usize>) -> Range<u32> {
        self.expert_layers_before[layers.start]..self.expert_layers_before[layers.end]
    }
}

/// Which of a layer's two main blocks is meant.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Half {
    Mixer,
    FeedForward,
}

/// The builder to which each block adds its operations for the current layer. It also hands out the
/// buffers and weights that the layers of a stage share.
pub(crate) struct LayerBuilder<'a> {
    pub(crate) out: BlueprintBuilder,
    pub(crate) spec: &'a ModelSpec,
    pub(crate) names: &'a Names,
    /// See the fields of [`Decoder`] for these two buffers.
    pub(crate) hidden: HiddenId,
    pub(crate) sum: HiddenId,
    lookups: Vec<LookupBuffer>,
    manifest: &'a Manifest,
    is_cached: bool,
    /// The model's number for the layer that is being emitted.
    layer: usize,
    kv_layers: usize,
    operands: HashMap<(&'static str, usize), OperandId>,
    ropes: Vec<(Rope, VectorId)>,
}

impl<'a> LayerBuilder<'a> {
    /// The tensors that the blocks of `layer` name, apart from routed experts and rope's divisors.
    pub(crate) fn tensors(
        spec: &'a ModelSpec,
        manifest: &'a Manifest,
        layer: usize,
    ) -> Vec<Weight> {
        let mut builder = Self::new(spec, manifest, true);
        builder.emit(layer);
        let mut tensors = builder.out.into_tensors();
        tensors
            .retain(|it| manifest.rope_divisors.as_ref().is_none_or(|rope| rope.name != it.name));
        tensors
    }

    fn new(spec: &'a ModelSpec, manifest: &'a Manifest, is_cached: bool) -> Self {
        let (mut out, names) = (BlueprintBuilder::default(), &manifest.names);
        let hidden = out.program.hidden(spec.hidden_width());
        let sum = spec.streams.map_or(hidden, |_| out.program.hidden(spec.width));
        let (lookups, layer, kv_layers, operands, ropes) = Default::default();
        Self {
            out,
            spec,
            names,
            hidden,
            sum,
            lookups,
            manifest,
            is_cached,
            layer,
            kv_layers,
            operands,
            ropes,
        }
    }

    fn emit(&mut self, layer: usize) {
        let spec = self.spec;
        self.layer = layer;
        if spec.streams.is_some() && layer == 0 {
            self.out.push(Op::Spread { x: self.sum, out: self.hidden });
        }
        spec.layers[layer].emit(self);
        // The head's mixing belongs to the last layer, because scoring runs the head's section many
        // times for one step.
        if let Some(streams) = spec.streams.filter(|_| layer + 1 == spec.layers.len()) {
            streams.emit_for_head(self);
        }
        self.out.program.end_section();
    }

    /// Emits what comes before and after a block. `emit` gets the buffer of the block's input, and
    /// must add the block's output to [`sum`](Self::sum).
    pub(crate) fn block(&mut self, half: Half, emit: impl FnOnce(&mut Self, OperandId)) {
        let (names, input) = (self.names, self.input());
        let (norm, mixing) = match half {
            Half::Mixer => (names.attention_norm, names.hybrid.mixing[0]),
            Half::FeedForward => (names.feed_forward_norm, names.hybrid.mixing[1]),
        };
        let Some(streams) = self.spec.streams else {
            let gains = self.out.vector(self.gains(norm, self.spec.width));
            self.out.push(Op::Norm {
                x: self.hidden,
                gains,
                epsilon: self.spec.epsilon,
                out: input,
            });
            return emit(self, input);
        };
        let injection = streams.emit_for_block(self, mixing);
        emit(self, input);
        if half == Half::FeedForward {
            self.out.program.end_section();
        }
        self.out.push(injection);
    }

    /// Emits a block's last matmul. It multiplies `x`, which is `inputs` wide, by the tensor
    /// `name`.
    pub(crate) fn add_product(&mut self, x: OperandId, name: &str, inputs: usize) {
        let weights = self.out.matrix([self.tensor(name, [self.spec.width, inputs], Role::Output)]);
        self.out.push(Op::MatmulAdd {
            x,
            weights,
            scale: self.spec.scales.residual,
            sum: self.sum,
        });
    }

    /// Puts this layer's prefix before `name`.
    pub(crate) fn name(&self, name: &str) -> String {
        self.names.layer(self.layer) + name
    }

    /// Describes one of this layer's tensors. `name` is one of the [`Names`].
    pub(crate) fn tensor(&self, name: &str, shape: impl Into<Vec<usize>>, role: Role) -> Weight {
        Weight::new(self.name(name) + ".weight", shape, role)
    }

    /// Describes the `len` gains of one of this layer's norms.
    pub(crate) fn gains(&self, name: &str, len: usize) -> Weight {
        self.names.gains(self.name(name) + ".weight", len)
    }

    /// Describes the tensors of matrices that have the same `columns`, given each one's name and
    /// rows. Neighbours with equal names are one tensor.
    pub(crate) fn stack(&self, parts: &[(&str, usize)], columns: usize, role: Role) -> Vec<Weight> {
        let tensor = |run: &[(&str, usize)]| {
            self.tensor(run[0].0, [run.iter().map(|part| part.1).sum(), columns], role)
        };
        parts.chunk_by(|part, next| part.0 == next.0).map(tensor).collect()
    }

    /// A buffer of operands. All layers that ask for the same `purpose` and `width` share one.
    pub(crate) fn operand(&mut self, purpose: &'static str, width: usize) -> OperandId {
        *self.operands.entry((purpose, width)).or_insert_with(|| self.out.program.operand(width))
    }

    /// The buffer that holds each block's input.
    pub(crate) fn input(&mut self) -> OperandId {
        self.operand("input", self.spec.width)
    }

    /// A buffer into which the host uploads `width` numbers of the n-gram `table` for each row.
    pub(crate) fn lookup(&mut self, table: usize, width: usize) -> HiddenId {
        let buffer = self.out.program.hidden(width);
        self.lookups.push(LookupBuffer { table, buffer });
        buffer
    }

    /// Assigns the next unused layer of the stage's KV cache to the calling block, and returns its
    /// index.
    pub(crate) fn kv_layer(&mut self) -> usize {
        self.kv_layers += 1;
        self.kv_layers - 1
    }

    /// The frequencies of `rope` for heads of `size`. Layers with the same rope share them.
    pub(crate) fn frequencies(&mut self, rope: Rope, size: usize) -> VectorId {
        if let Some(&(_, id)) = self.ropes.iter().find(|(known, _)| *known == rope) {
            return id;
        }
        let id = self.out.frequencies(rope.frequencies(size), self.manifest.rope_divisors.clone());
        self.ropes.push((rope, id));
        id
    }

    /// Declares this layer's router and routed experts. The experts get an id only if they are
    /// resident, and not if the stage has an expert cache.
    pub(crate) fn experts(&mut self, shape: ExpertShape) -> (MatrixId, Option<ExpertsId>) {
        let router = self.manifest.experts(self.layer).router.clone();
        let resident = (!self.is_cached).then_some(shape);
        (self.out.matrix([router]), self.out.experts(self.layer, resident))
    }
}
