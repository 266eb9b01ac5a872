//! Checks of rope and attention, for several requests at once, over shuffled pages that start as
//! NaN.

use super::case::{Case, SpanSpec};
use super::harness::{Harness, ROWS};
use super::outcome::Verdict;
use super::reference::{self, Table, rounded};
use crate::{Axes, Device, Heads, Op, OperandId, Tokens};

/// The rows that each of three requests adds in each step.
const STEPS: [[usize; 3]; 6] =
    [[1, 0, 0], [1, 63, 130], [1, 1, 1], [14, 1, 0], [0, 70, 125], [1, 1, 1]];

/// The lengths that full attention is checked over.
const LENGTHS: [usize; 5] = [1, 17, 64, 131, 257];

/// One request's rotated keys and its values, by position.
#[derive(Clone, Default)]
pub struct History {
    keys: Table,
    values: Table,
}

impl History {
    /// Adds the position whose row is `qkv`, with the keys that `rotate` gives.
    pub fn push(&mut self, heads: Heads, qkv: &[f64], rotate: impl Fn(&[f64]) -> Vec<f64>) {
        let (keys, values) = qkv[heads.query_width()..].split_at(heads.kv_width());
        self.keys.push(rounded(&rotate(keys)));
        self.values.push(values.to_vec());
    }

    /// Attends from the queries of `qkv` to the positions that it `sees`.
    pub fn attend(
        &self,
        heads: Heads,
        qkv: &[f64],
        scale: f32,
        sees: impl Fn(usize) -> bool,
    ) -> Vec<f64> {
        let seen: Vec<_> = (0..self.keys.len()).filter(|&position| sees(position)).collect();
        let mut out = vec![0.0; heads.query_width()];
        for (head, (query, out)) in
            qkv.chunks(heads.size).zip(out.chunks_mut(heads.size)).enumerate()
        {
            let first = head / (heads.query / heads.kv) * heads.size;
            let score =
                |&at: &usize| f64::from(scale) * reference::dot(query, &self.keys[at][first..]);
            let weights = reference::softmax(&seen.iter().map(score).collect::<Vec<_>>());
            for (weight, &at) in weights.into_iter().zip(&seen) {
                reference::add(out, weight, &self.values[at][first..]);
            }
        }
        out
    }
}

/// A scale with which scores spread widely enough for a wrong key to change the result.
pub fn sharp_scale(heads: Heads) -> f32 {
    2.0 / (heads.size as f32).sqrt()
}

/// Rope's usual frequencies, which fall from 1 to nearly `1 / base`.
pub fn frequencies(count: usize, base: f32) -> Vec<f32> {
    (0..count).map(|i| base.powf(-(i as f32) / count as f32)).collect()
}

/// A page may hold anything when a request gets it. So this fills every page with NaN, by running the
/// program's first `sections`, which write the cache, on `inputs` of NaN.
pub fn soil<D: Device>(
    harness: &mut Harness<D>,
    case: &mut Case<D>,
    inputs: &[OperandId],
    pages: &[Vec<u32>],
    sections: usize,
) -> Verdict {
    let rows = harness.page_size.min(ROWS);
    for &id in inputs {
        let nans = vec![vec![f64::NAN; case.loaded.program.widths()[id]]; rows];
        harness.write_operand(&mut case.buffers[id], &nans)?;
    }
    for &page in pages.iter().flatten() {
        let span =
            SpanSpec { coordinates: Some(vec![[999; 3]; rows]), ..SpanSpec::new(0, rows, &[page]) };
        case.in_step(&[span], &[], |case| case.run(0..sections))?;
    }
    Ok(())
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
        (frequencies, axes): (Vec<f32>, Option<Axes>),
        attentions: impl Iterator<Item = (usize, Option<Tokens>)>,
    ) -> Verdict<Self> {
        let (kv, heads) = (harness.shape.kv(), harness.shape.heads);
        let [qkv, out] =
            [heads.qkv_width(), heads.query_width()].map(|it| harness.operand(0, it).0);
        let (scale, frequencies) = (sharp_scale(heads), harness.vector_of(frequencies));
        for kv_layer in 0..kv.layers {
            harness.builder.section([Op::RopeAndCache { qkv, heads, frequencies, axes, kv_layer }]);
        }
        for (kv_layer, length) in attentions {
            harness.builder.section([Op::Attention { qkv, heads, kv_layer, scale, length, out }]);
        }
        let (mut case, pages) = (harness.load_for(3)?, harness.deal_pages(3));
        soil(harness, &mut case, &[qkv], &pages, kv.layers)?;
        Ok(Self { case, qkv, out, scale, pages })
    }
}

pub fn causal<D: Device>(harness: &mut Harness<D>) -> Verdict {
    causal_with(harness, frequencies(harness.shape.heads.size / 2, 1e4), None, &STEPS)
}

/// Checks rope and causal attention. Each of `steps` gives the rows that three requests add.
pub fn causal_with<D: Device>(
    harness: &mut Harness<D>,
    frequencies: Vec<f32>,
    axes: Option<Axes>,
    steps: &[[usize; 3]],
) -> Verdict {
    let (layers, heads) = (harness.shape.layers, harness.shape.heads);
    let attentions = (0..layers).map(|layer| (layer, None));
    let mut it = Attender::new(harness, (frequencies.clone(), axes), attentions)?;
    let mut histories = vec![vec![History::default(); 3]; layers];

    for step in steps {
        let requests = (0..3).filter(|&request| step[request] > 0);
        let span = |request: usize| {
            let position = histories[0][request].keys.len();
            harness.placed(SpanSpec::new(position, step[request], &it.pages[request]), axes)
        };
        let spans: Vec<_> = requests.clone().map(span).collect();
        let rows = requests.zip(&spans).flat_map(|(request, span)| {
            (0..span.rows).map(move |row| (request, span.coordinates_of(row)))
        });
        let rows: Vec<_> = rows.collect();

        for (layer, histories) in histories.iter_mut().enumerate() {
            let plain = harness.reseed(&mut it.case, it.qkv)?;
            let before = harness.reseed(&mut it.case, it.out)?;
            it.case.step(&spans, layer)?;
            let rotated = harness.read_operand(&mut it.case.buffers[it.qkv])?;
            it.case.step(&spans, layers + layer)?;
            let found = harness.read_operand(&mut it.case.buffers[it.out])?;

            let (mut queries, mut wanted) = (Table::new(), Table::new());
            for (row, &(request, coordinates)) in rows.iter().enumerate() {
                let rotate =
                    |x: &[f64]| reference::rope(x, heads.size, coordinates, &frequencies, axes);
                queries.push(rotate(&plain[row][..heads.query_width()]));
                histories[request].push(heads, &plain[row], rotate);
                wanted.push(histories[request].attend(heads, &rotated[row], it.scale, |_| true));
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
    let mut it = Attender::new(harness, (vec![0.0; heads.size / 2], None), attentions)?;

    for (section, length) in (layers..).zip(LENGTHS) {
        let mut histories = Vec::new();
        for (request, extra) in [0, 5, 0].into_iter().enumerate() {
            let numbers = harness.reseed(&mut it.case, it.qkv)?;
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
        let (queries, before) =
            (harness.reseed(&mut it.case, it.qkv)?, harness.reseed(&mut it.case, it.out)?);
        it.case.step(&spans, section)?;
        let found = harness.read_operand(&mut it.case.buffers[it.out])?;

        let owners = extents.iter().zip(&histories).flat_map(|(span, owner)| vec![owner; span.1]);
        let wanted =
            owners.zip(&queries).map(|(owner, qkv)| owner.attend(heads, qkv, it.scale, |_| true));
        let what = format!("`full_attention` over {length}");
        harness.judge_step(&what, [&before, &found, &wanted.collect()], 4.0)?;
    }
    Ok(())
}
