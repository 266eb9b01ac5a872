//! Naming and labelling one engine's metrics.

use std::collections::BTreeSet;
use std::sync::Arc;

use metrics::{Counter, Gauge, Histogram, Label, Recorder, Unit};

/// The most names of rules and `expect` lines that become labels. Without a limit, replacing the
/// policy often would make ever more time series.
const MOST_NAMES: usize = 64;

pub(crate) type SharedRecorder = Arc<dyn Recorder + Send + Sync>;

type Labels<'a> = &'a [(&'static str, &'a str)];

/// Registers metrics with the engine's own recorder, or else with the global one.
pub(crate) struct Registry {
    engine: Arc<str>,
    recorder: Option<SharedRecorder>,
    names: BTreeSet<String>,
}

impl Registry {
    pub(crate) fn new(engine: Arc<str>, recorder: Option<SharedRecorder>) -> Self {
        Self { engine, recorder, names: BTreeSet::new() }
    }

    pub(super) fn counter(&self, name: &str, about: &'static str, labels: Labels<'_>) -> Counter {
        self.register(name, labels, |name, labels| {
            metrics::describe_counter!(name.clone(), about);
            metrics::counter!(name, labels)
        })
    }

    pub(super) fn gauge(&self, name: &str, about: &'static str, labels: Labels<'_>) -> Gauge {
        self.register(name, labels, |name, labels| {
            metrics::describe_gauge!(name.clone(), about);
            metrics::gauge!(name, labels)
        })
    }

    pub(super) fn seconds(&self, name: &str, about: &'static str, labels: Labels<'_>) -> Histogram {
        self.register(name, labels, |name, labels| {
            metrics::describe_histogram!(name.clone(), Unit::Seconds, about);
            metrics::histogram!(name, labels)
        })
    }

    /// Returns `name` for use as a label's value, or `other` once [`MOST_NAMES`] names have been
    /// used.
    pub(super) fn bounded<'a>(&mut self, name: &'a str) -> &'a str {
        if self.names.len() < MOST_NAMES {
            self.names.insert(name.to_owned());
        }
        if self.names.contains(name) { name } else { "other" }
    }

    fn register<M>(
        &self,
        name: &str,
        labels: Labels<'_>,
        make: impl FnOnce(String, Vec<Label>) -> M,
    ) -> M {
        let labels = [("engine", &*self.engine)].into_iter().chain(labels.iter().copied());
        let labels = labels.map(|(key, value)| Label::new(key, value.to_owned())).collect();
        let make = || make(format!("laneway_{name}"), labels);
        match &self.recorder {
            Some(recorder) => metrics::with_local_recorder(&**recorder, make),
            None => make(),
        }
    }
}
