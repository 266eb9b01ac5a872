//! Rope and attention, for several requests at once, over shuffled pages that start as NaN.

use half::bf16;

use super::outcome::Verdict;
use super::reference::{self, Table};
use super::rig::{Part, ROWS, Rig};
use crate::{Device, Heads, Pages, Queue, Result, Tokens};

/// The rows that each of three requests adds in each step.
const STEPS: [[usize; 3]; 6] =
    [[1, 0, 0], [1, 63, 130], [1, 1, 1], [14, 1, 0], [0, 70, 125], [1, 1, 1]];

/// One request's rotated keys and its values, by position.
#[derive(Clone, Default)]
struct History {
    keys: Table,
    values: Table,
}

pub fn causal<D: Device>(rig: &mut Rig<D>) -> Verdict {
    let (shape, heads, frequencies) = (rig.shape, rig.shape.heads, rig.frequencies());
    let cache = rig.device.cache(&shape, Pages::of(3 * rig.pages_each()))?;
    let (pages, turns) = (rig.deal_pages(3), rig.device.vector(&frequencies)?);
    poison(rig, &cache)?;
    // Scores then spread widely enough for a wrong key to change the result.
    let scale = 2.0 / (heads.size as f32).sqrt();
    let mut histories = vec![vec![History::default(); 3]; shape.layers];

    for step in STEPS {
        let requests = (0..3).filter(|&request| step[request] > 0);
        let parts = requests.clone().map(|request| Part {
            position: histories[0][request].keys.len(),
            pages: pages[request].clone(),
            ..rig.part(step[request])
        });
        rig.begin(&parts.collect::<Vec<_>>())?;
        let owners: Vec<_> = requests.flat_map(|request| vec![request; step[request]]).collect();

        for (layer, histories) in histories.iter_mut().enumerate() {
            let (x, _) = rig.operand(shape.width)?;
            let weights = rig.matrix(heads.qkv_width(), shape.width)?;
            let mut qkv = rig.blank_operand(heads.qkv_width())?;
            let mut out = rig.blank_operand(heads.query_width())?;
            let before = rig.read_operand(&out, heads.query_width())?;
            rig.queue.matmul(&x, &weights, &mut qkv)?;
            let plain = rig.read_operand(&qkv, heads.qkv_width())?;
            rig.queue.rope_and_cache(&mut qkv, &turns, &cache, layer)?;
            let rotated = rig.read_operand(&qkv, heads.qkv_width())?;
            rig.queue.attention(&qkv, &cache, layer, scale, &mut out)?;
            let found = rig.read_operand(&out, heads.query_width())?;

            let (mut queries, mut wanted) = (Table::new(), Table::new());
            for (row, &request) in owners.iter().enumerate() {
                let history = &mut histories[request];
                let (query, rest) = plain[row].split_at(heads.query_width());
                let ((key, value), position) =
                    (rest.split_at(heads.kv_width()), history.keys.len());
                queries.push(reference::rope(query, position, &frequencies));
                history.keys.push(rounded(&reference::rope(key, position, &frequencies)));
                history.values.push(rounded(value));
                wanted.push(attend(heads, &rotated[row], history, scale.into()));
            }
            rig.judge_step("`rope_and_cache`", [&plain, &rotated, &queries], 1.0)?;
            rig.judge_step("`attention`", [&before, &found, &wanted], 4.0)?;
        }
        rig.queue.finish()?;
    }
    Ok(())
}

/// Each request's keys go on past the length that is attended to, or end there and leave NaN.
pub fn full<D: Device>(rig: &mut Rig<D>) -> Verdict {
    let (shape, heads, layer) = (rig.shape, rig.shape.heads, rig.shape.layers - 1);
    let cache = rig.device.cache(&shape, Pages::of(3 * rig.pages_each()))?;
    let (pages, still) = (rig.deal_pages(3), rig.device.vector(&vec![0.0; heads.size / 2])?);
    poison(rig, &cache)?;
    let scale = 2.0 / (heads.size as f32).sqrt();

    for length in [1, 17, 64, 131, 257] {
        let mut histories = Vec::new();
        for (request, extra) in [0, 5, 0].into_iter().enumerate() {
            rig.begin(&[Part { pages: pages[request].clone(), ..rig.part(length + extra) }])?;
            let (mut qkv, numbers) = rig.operand(heads.qkv_width())?;
            rig.queue.rope_and_cache(&mut qkv, &still, &cache, layer)?;
            rig.queue.finish()?;
            let [keys, values] = [0, heads.kv_width()].map(|skipped| {
                let columns = |row: &Vec<f64>| rounded(&row[heads.query_width() + skipped..]);
                numbers[..length].iter().map(columns).collect()
            });
            histories.push(History { keys, values });
        }

        // From the start, in the middle, and a single row at the start.
        let spans = [(0, length.min(70)), (length / 2, length.div_ceil(3)), (0, 1)];
        let parts = spans.iter().zip(&pages).map(|(&(position, rows), pages)| Part {
            position,
            pages: pages.clone(),
            ..rig.part(rows)
        });
        rig.begin(&parts.collect::<Vec<_>>())?;
        let (qkv, queries) = rig.operand(heads.qkv_width())?;
        let (mut out, before) = rig.operand(heads.query_width())?;
        rig.queue.full_attention(&qkv, &cache, layer, scale, Tokens::of(length), &mut out)?;
        let found = rig.read_operand(&out, heads.query_width())?;
        rig.queue.finish()?;

        let owners = spans.iter().zip(&histories).flat_map(|(span, owner)| vec![owner; span.1]);
        let wanted =
            owners.zip(&queries).map(|(owner, qkv)| attend(heads, qkv, owner, scale.into()));
        let what = format!("`full_attention` over {length}");
        rig.judge_step(&what, [&before, &found, &wanted.collect()], 4.0)?;
    }
    Ok(())
}

/// Fills the pages of three requests with NaN.
fn poison<D: Device>(rig: &mut Rig<D>, cache: &D::Cache) -> Result<()> {
    let (shape, qkv_width) = (rig.shape, rig.shape.heads.qkv_width());
    let (weights, mut qkv) = (rig.matrix(qkv_width, shape.width)?, rig.blank_operand(qkv_width)?);
    let (x, mut nans) = (rig.hidden(shape.width)?.0, rig.blank_operand(shape.width)?);
    let gains = rig.device.vector(&vec![f32::NAN; shape.width])?;
    let turns = rig.device.vector(&rig.frequencies())?;
    for page in (0..).take(3 * rig.pages_each()) {
        rig.begin(&[Part { pages: vec![page], ..rig.part(rig.page_size.min(ROWS)) }])?;
        rig.queue.norm(&x, &gains, 1e-5, &mut nans)?;
        rig.queue.matmul(&nans, &weights, &mut qkv)?;
        for layer in 0..shape.layers {
            rig.queue.rope_and_cache(&mut qkv, &turns, cache, layer)?;
        }
        rig.queue.finish()?;
    }
    Ok(())
}

fn rounded(numbers: &[f64]) -> Vec<f64> {
    numbers.iter().map(|&number| bf16::from_f32(number as f32).to_f64()).collect()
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
