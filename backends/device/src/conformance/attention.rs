//! Checks of rope and attention, for several requests at once, over shuffled pages that start as
//! NaN.

use super::case::{Case, SpanSpec};
use super::harness::{Harness, ROWS};
use super::outcome::Verdict;
use super::reference::{self, Table, rounded};
use crate::{Device, Heads, Op, OperandId, Tokens};

/// The rows that each of three requests adds in each step.
const STEPS: [[usize; 3]; 6] =
    [[1, 0, 0], [1, 63, 130], [1, 1, 1], [14, 1, 0], [0, 70, 125], [1, 1, 1]];

/// The lengths that full attention is checked over.
const LENGTHS: [usize; 5] = [1, 17, 64, 131, 257];

/// One request's rotated keys and its values, by position.
#[derive(Clone, Default)]
struct History {
    keys: Table,
    values: Table,
}

/// A program of rope and attention, loaded with a KV cache for three requests.
struct Attender<D: Device> {
    case: Case<D>,
    qkv: OperandId,
    out: OperandId,
    scale: f32,
    /// The page list of each of three requests.
    pages: Vec<Vec<u32>>,
}

impl<D: Device> Attender<D> {
    /// The program's first sections each write one layer's keys and values. They are followed by a
    /// section of attention for each pair of a KV layer and a length in `attentions`.
    fn new(
        harness: &mut Harness<D>,
        frequencies: Vec<f32>,
        attentions: impl Iterator<Item = (usize, Option<Tokens>)>,
    ) -> Verdict<Self> {
        let (kv, heads) = (harness.shape.kv(), harness.shape.heads);
        let [qkv, out] =
            [heads.qkv_width(), heads.query_width()].map(|it| harness.operand(0, it).0);
        // With this scale, scores spread widely enough for a wrong key to change the result.
        let (scale, frequencies) =
            (2.0 / (heads.size as f32).sqrt(), harness.vector_of(frequencies));
        for kv_layer in 0..kv.layers {
            harness.builder.section([Op::RopeAndCache {
                qkv,
                heads,
                frequencies,
                axes: None,
                kv_layer,
            }]);
        }
        for (kv_layer, length) in attentions {
            harness.builder.section([Op::Attention { qkv, heads, kv_layer, scale, length, out }]);
        }
        let (mut case, pages) = (harness.load_for(3)?, harness.deal_pages(3));

        // A page may hold anything when a request gets it, so every page starts as NaN.
        let rows = harness.page_size.min(ROWS);
        let nans = vec![vec![f64::NAN; heads.qkv_width()]; rows];
        harness.write_operand(&mut case.buffers[qkv], &nans)?;
        for &page in pages.iter().flatten() {
            for layer in 0..kv.layers {
                case.step(&[SpanSpec::new(0, rows, &[page])], layer)?;
            }
        }
        Ok(Self { case, qkv, out, scale, pages })
    }

    /// Fills an operand with new numbers, and returns them.
    fn reseed(&mut self, harness: &mut Harness<D>, id: OperandId) -> Verdict<Table> {
        let numbers = harness.operand_rows(self.case.loaded.program.widths()[id]);
        harness.write_operand(&mut self.case.buffers[id], &numbers).map(|()| numbers)
    }
}

pub fn causal<D: Device>(harness: &mut Harness<D>) -> Verdict {
    let (layers, heads) = (harness.shape.layers, harness.shape.heads);
    let half = heads.size / 2;
    let frequencies: Vec<_> = (0..half).map(|i| 1e4_f32.powf(-(i as f32) / half as f32)).collect();
    let mut it = Attender::new(harness, frequencies.clone(), (0..layers).map(|at| (at, None)))?;
    let mut histories = vec![vec![History::default(); 3]; layers];

    for step in STEPS {
        let requests = (0..3).filter(|&request| step[request] > 0);
        let span = |request: usize| {
            SpanSpec::new(histories[0][request].keys.len(), step[request], &it.pages[request])
        };
        let spans: Vec<_> = requests.clone().map(span).collect();
        let owners: Vec<_> = requests.flat_map(|request| vec![request; step[request]]).collect();

        for (layer, histories) in histories.iter_mut().enumerate() {
            let plain = it.reseed(harness, it.qkv)?;
            let before = it.reseed(harness, it.out)?;
            it.case.step(&spans, layer)?;
            let rotated = harness.read_operand(&mut it.case.buffers[it.qkv])?;
            it.case.step(&spans, layers + layer)?;
            let found = harness.read_operand(&mut it.case.buffers[it.out])?;

            let (mut queries, mut wanted) = (Table::new(), Table::new());
            for (row, &request) in owners.iter().enumerate() {
                let history = &mut histories[request];
                let (query, rest) = plain[row].split_at(heads.query_width());
                let ((key, value), position) =
                    (rest.split_at(heads.kv_width()), history.keys.len());
                queries.push(reference::rope(query, position, &frequencies));
                history.keys.push(rounded(&reference::rope(key, position, &frequencies)));
                history.values.push(value.to_vec());
                wanted.push(attend(heads, &rotated[row], history, it.scale.into()));
            }
            harness.judge_step("`rope_and_cache`", [&plain, &rotated, &queries], 1.0)?;
            harness.judge_step("`attention`", [&before, &found, &wanted], 4.0)?;
        }
    }
    Ok(())
}

/// Checks attention over a fixed length, which must ignore whatever the cache holds after that
/// length. One request has five more keys there, and the other two have NaN.
pub fn full<D: Device>(harness: &mut Harness<D>) -> Verdict {
    let (layers, heads) = (harness.shape.layers, harness.shape.heads);
    let attentions = LENGTHS.into_iter().map(|length| (layers - 1, Some(Tokens::of(length))));
    let mut it = Attender::new(harness, vec![0.0; heads.size / 2], attentions)?;

    for (section, length) in (layers..).zip(LENGTHS) {
        let mut histories = Vec::new();
        for (request, extra) in [0, 5, 0].into_iter().enumerate() {
            let numbers = it.reseed(harness, it.qkv)?;
            it.case.step(&[SpanSpec::new(0, length + extra, &it.pages[request])], layers - 1)?;
            let [keys, values] = [0, heads.kv_width()].map(|skipped| {
                let columns = |row: &Vec<f64>| row[heads.query_width() + skipped..].to_vec();
                numbers[..length].iter().map(columns).collect()
            });
            histories.push(History { keys, values });
        }

        // The three spans start at position 0, start halfway, and have a single row.
        let extents = [(0, length.min(70)), (length / 2, length.div_ceil(3)), (0, 1)];
        let span = |(&(position, rows), pages): (_, &Vec<_>)| SpanSpec::new(position, rows, pages);
        let spans: Vec<_> = extents.iter().zip(&it.pages).map(span).collect();
        let (queries, before) = (it.reseed(harness, it.qkv)?, it.reseed(harness, it.out)?);
        it.case.step(&spans, section)?;
        let found = harness.read_operand(&mut it.case.buffers[it.out])?;

        let owners = extents.iter().zip(&histories).flat_map(|(span, owner)| vec![owner; span.1]);
        let wanted =
            owners.zip(&queries).map(|(owner, qkv)| attend(heads, qkv, owner, it.scale.into()));
        let what = format!("`full_attention` over {length}");
        harness.judge_step(&what, [&before, &found, &wanted.collect()], 4.0)?;
    }
    Ok(())
}

fn attend(heads: Heads, qkv: &[f64], history: &History, scale: f64) -> Vec<f64> {
    let mut out = vec![0.0; heads.query_width()];
    for (head, (query, out)) in qkv.chunks(heads.size).zip(out.chunks_mut(heads.size)).enumerate() {
        let first = head / (heads.query / heads.kv) * heads.size;
        let scores = history.keys.iter().map(|key| scale * reference::dot(query, &key[first..]));
        let weights = reference::softmax(&scores.collect::<Vec<_>>());
        for (weight, value) in weights.into_iter().zip(&history.values) {
            reference::add(out, weight, &value[first..]);
        }
    }
    out
}
