//! The contents of `/metrics`, in Prometheus's text format.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use laneway_engine::Report;
use metrics::{
    Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder, SharedString, Unit,
};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusRecorder};

/// The buckets of every histogram whose name ends in `_seconds`.
const SECONDS: [f64; 17] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 25.0, 50.0,
    100.0, 250.0,
];

/// How many histogram samples may accumulate before they are sorted into buckets.
const UNSORTED: u32 = 1024;

/// A `metrics` recorder that a [`Server`](crate::Server) shows at `/metrics`. Clones share it.
///
/// Pass it to the engine's builder, or install it as the global recorder before the engine is
/// built. It needs no background task, and its memory stays bounded even if nobody scrapes it.
#[derive(Clone, Debug)]
pub struct Metrics(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    recorder: PrometheusRecorder,
    samples: AtomicU32,
}

impl Metrics {
    /// An empty recorder.
    pub fn new() -> Self {
        let builder = PrometheusBuilder::new()
            .set_buckets_for_metric(Matcher::Suffix("_seconds".into()), &SECONDS)
            .expect("there are buckets");
        Self(Arc::new(Shared { recorder: builder.build_recorder(), samples: AtomicU32::new(0) }))
    }

    pub(crate) fn render(&self) -> String {
        self.0.recorder.handle().render()
    }
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new()
    }
}

impl Recorder for Metrics {
    fn describe_counter(&self, name: KeyName, unit: Option<Unit>, about: SharedString) {
        self.0.recorder.describe_counter(name, unit, about);
    }

    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, about: SharedString) {
        self.0.recorder.describe_gauge(name, unit, about);
    }

    fn describe_histogram(&self, name: KeyName, unit: Option<Unit>, about: SharedString) {
        self.0.recorder.describe_histogram(name, unit, about);
    }

    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        self.0.recorder.register_counter(key, metadata)
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> Gauge {
        self.0.recorder.register_gauge(key, metadata)
    }

    fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> Histogram {
        let histogram = self.0.recorder.register_histogram(key, metadata);
        Histogram::from_arc(Arc::new(UpkeepHistogram { histogram, metrics: self.clone() }))
    }
}

/// A histogram that makes the exporter sort its samples into buckets (its "upkeep") every
/// [`UNSORTED`] samples. The exporter would otherwise keep every sample until the next scrape.
struct UpkeepHistogram {
    histogram: Histogram,
    metrics: Metrics,
}

impl HistogramFn for UpkeepHistogram {
    fn record(&self, value: f64) {
        self.histogram.record(value);
        let Shared { recorder, samples } = &*self.metrics.0;
        if samples.fetch_add(1, Ordering::Relaxed).is_multiple_of(UNSORTED) {
            recorder.handle().run_upkeep();
        }
    }
}

/// Renders the load gauges that the Kubernetes inference gateway and llm-d route by. They have
/// vLLM's names, which those routers look for by default.
pub(crate) fn load_gauges(model: &str, report: &Report) -> String {
    let model = model.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    let gauges = [
        ("num_requests_waiting", "Requests that have no slot", report.waiting as f64),
        ("num_requests_running", "Requests that hold a slot", report.running as f64),
        ("kv_cache_usage_perc", "The share of the KV pool that is held, 0 to 1", report.kv_usage()),
    ];
    let lines = gauges.map(|(name, about, value)| {
        format!(
            "# HELP vllm:{name} {about}\n# TYPE vllm:{name} gauge\n\
             vllm:{name}{{model_name=\"{model}\"}} {value}\n"
        )
    });
    lines.concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_models_name_stays_inside_its_label() {
        let text = load_gauges("C:\\a\"} 1\nb", &Report::default());
        assert!(text.contains(r#"waiting{model_name="C:\\a\"} 1\nb"} 0"#), "{text}");
        assert_eq!(text.lines().count(), 9);
    }
}
