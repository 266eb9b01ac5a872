//! The list of tensors that a model needs from a checkpoint, with their names and shapes.

mod conversion;
mod experts;
mod hybrid;
mod names;
mod weight;

use std::ops::Range;

pub(crate) use self::conversion::{Conversion, Interleaving};
pub(crate) use self::experts::{ExpertNamer, ExpertTensors, Portion};
pub(crate) use self::hybrid::{DeltaNames, HybridNames, IndexerNames, MixingNames, NgramNames};
pub(crate) use self::names::Names;
pub(crate) use self::weight::{Role, Weight};
use crate::decoder::LayerBuilder;
use crate::{Config, vision};

/// Every tensor of a model, as one checkpoint names it.
#[derive(Debug)]
pub(crate) struct Manifest {
    pub(crate) names: Names,
    embedding: Weight,
    /// For each layer, the tensors that its blocks name, apart from routed experts.
    layers: Vec<Vec<Weight>>,
    experts: Vec<Option<ExpertTensors>>,
    /// The final norm. A model with residual streams has none: its last layer mixes them instead.
    norm: Option<Weight>,
    /// The output head's matrix. `None` if the embedding table serves as the head too.
    head: Option<Weight>,
    /// What each of rope's frequencies is divided by, in a GGUF file that stores its rope scaling
    /// as a tensor.
    pub(crate) rope_divisors: Option<Weight>,
    pub(crate) encoder: Vec<Weight>,
    /// The n-gram tables, each with the fewest rows that it may have. They are never loaded, so
    /// they are not among the [`weights`](Self::weights).
    pub(crate) tables: Vec<Weight>,
}

impl Manifest {
    /// Lists the tensors that `config` calls for. `has` says whether the checkpoint has a tensor of
    /// some name. It settles the choices that the config leaves open, such as how the experts are
    /// laid out.
    pub(crate) fn new(config: &Config, names: &Names, has: &dyn Fn(&str) -> bool) -> Self {
        let (spec, layers) = (&config.spec, 0..config.spec.layers.len());
        let name = |name| names.outer(name);
        let table = |name| Weight::new(name, [spec.vocabulary, spec.width], Role::Vocabulary);
        let (embedding, head) = (table(name(names.embedding)), format!("{}.weight", names.head));
        // A head that was saved beside the embedding table may have been trained apart from it, so
        // it is used even if the config says that the two are tied.
        let (embedding, head) = match spec.tied && !(has(&embedding.name) && has(&head)) {
            true => (embedding.or(head), None),
            false => (embedding, Some(table(head))),
        };
        let experts = |layer: usize| {
            let shape = spec.layers[layer].experts()?.shape(spec.width);
            Some((names.experts)(ExpertNamer { prefix: [&names.layer(layer), ""], shape, has }))
        };
        let divisors = names.rope_divisors.map(name).filter(|name| has(name));
        let pairs = spec.attention().rope.rotated(spec.attention().heads.size) / 2;
        let tables = spec.ngrams().zip(&spec.hashes).map(|((layer, ngrams), hash)| {
            let own = names.hybrid.ngrams;
            let prefix = if own.table_in_layer { names.layer(layer) } else { names.stem.into() };
            let shape = [hash.rows(), ngrams.looked_up / hash.heads()];
            Weight::new(format!("{prefix}{}.weight", own.table), shape, Role::Lookup)
        });
        let mut manifest = Self {
            names: *names,
            embedding,
            layers: Vec::new(),
            experts: layers.clone().map(experts).collect(),
            norm: spec.streams.is_none().then(|| names.gains(name(names.norm), spec.width)),
            tables: tables.collect(),
            head,
            rope_divisors: divisors.map(|name| Weight::new(name, [pairs], Role::Gains)),
            encoder: config.vision.map(vision::tensors).unwrap_or_default(),
        };
        manifest.layers = layers.map(|it| LayerBuilder::tensors(spec, &manifest, it)).collect();
        manifest
    }

    /// The routed experts of `layer`, which must not be a dense layer.
    pub(crate) fn experts(&self, layer: usize) -> &ExpertTensors {
        self.experts[layer].as_ref().expect("the manifest follows the same spec as its user")
    }

    /// The routed experts of each of `layers` that has any.
    pub(crate) fn experts_in(&self, layers: &Range<usize>) -> impl Iterator<Item = &ExpertTensors> {
        self.experts[layers.clone()].iter().flatten()
    }

    /// The embedding table, the head and the final norm. Each is `None` unless the stage that holds
    /// `layers` needs it. A stage that has the embedding table needs no second copy of it for a
    /// tied head.
    pub(crate) fn ends(&self, layers: &Range<usize>) -> [Option<&Weight>; 3] {
        let (is_first, is_last) = (layers.start == 0, layers.end == self.experts.len());
        let head = self.head.as_ref().or((!is_first).then_some(&self.embedding));
        [
            is_first.then_some(&self.embedding),
            head.filter(|_| is_last),
            self.norm.as_ref().filter(|_| is_last),
        ]
    }

    /// The tensors that the stage that holds `layers` needs.
    pub(crate) fn stage(&self, layers: &Range<usize>) -> impl Iterator<Item = &Weight> + use<'_> {
        let [embedding, head, norm] = self.ends(layers);
        let layer = |layer: usize| {
            let experts = self.experts[layer].iter().flat_map(|tensors| &tensors.weights);
            self.layers[layer].iter().chain(experts)
        };
        (embedding.into_iter())
            .chain(layers.clone().flat_map(layer))
            .chain(norm)
            .chain(head)
            .chain(&self.rope_divisors)
            .chain(if layers.start == 0 { &self.encoder[..] } else { &[] })
    }

    pub(crate) fn weights(&self) -> impl Iterator<Item = &Weight> {
        self.stage(&(0..self.layers.len()))
    }
}
