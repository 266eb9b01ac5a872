//! Checks of the indexer and of sparse attention, for three requests at once, over shuffled pages that
//! start as NaN.
//!
//! The first request has random rows. The second has only three different groups, so many scores tie.
//! Every other row of the third has queries of zeros, so all its scores tie.

use super::HybridShape;
use crate::conformance::attention::{self, History};
use crate::conformance::case::SpanSpec;
use crate::conformance::harness::Harness;
use crate::conformance::outcome::{Verdict, require};
use crate::conformance::reference::{self, Table, rounded};
use crate::conformance::rows::EPSILON;
use crate::{Device, Indexer, Op};

/// The rows that each request adds in each step. Most steps end within a group.
const STEPS: [[usize; 3]; 7] =
    [[1, 0, 0], [66, 2, 0], [35, 83, 82], [1, 1, 1], [1, 1, 1], [31, 0, 0], [1, 1, 1]];

/// What the cache should hold of one request, in one layer.
#[derive(Clone, Default)]
struct Cached {
    history: History,
    /// Each position's key for the indexer, and its coordinates.
    positions: Vec<(Vec<f64>, [u32; 3])>,
    /// Each complete group's key.
    groups: Table,
}

pub fn check<D: Device>(harness: &mut Harness<D>, shape: &HybridShape) -> Verdict {
    let (HybridShape { heads, indexer, .. }, axes, rope) = (*shape, shape.axes(), shape.rope());
    let widths = [heads.qkv_width(), indexer.width(), heads.query_width()];
    let [qkv, index, out] = widths.map(|width| harness.operand(0, width).0);
    let [(query_gains, of_query), (key_gains, of_key)] =
        [(); 2].map(|()| harness.vector(indexer.size, 1.0));
    let (frequencies, scale) = (harness.vector_of(rope.clone()), attention::sharp_scale(heads));
    let epsilon = EPSILON;
    for kv_layer in 0..2 {
        harness.builder.section([
            Op::RopeAndCache { qkv, heads, frequencies, axes, kv_layer },
            Op::CacheIndex {
                index,
                indexer,
                query_gains,
                key_gains,
                epsilon,
                frequencies,
                axes,
                kv_layer,
            },
        ]);
    }
    harness.builder.section([Op::SparseAttention {
        qkv,
        heads,
        index,
        indexer,
        kv_layer: 1,
        scale,
        out,
    }]);
    let (mut case, pages) = (harness.load_for(3)?, harness.deal_pages(3));
    attention::soil(harness, &mut case, &[qkv, index], &pages, 2)?;

    let (mut requests, query_width) = (vec![Cached::default(); 3], indexer.heads * indexer.size);
    let patterns = harness.operand_rows(indexer.size);
    let (mut choices, mut clear_choices) = (0, 0);
    for step in STEPS {
        let (mut plain, mut spans, mut rows) =
            (harness.operand_rows(indexer.width()), Vec::new(), Vec::new());
        for request in (0..3).filter(|&request| step[request] > 0) {
            let start = requests[request].positions.len();
            let mut span =
                harness.placed(SpanSpec::new(start, step[request], &pages[request]), axes);
            for (at, position) in (start..start + span.rows).enumerate() {
                let (queries, key) = plain[rows.len()].split_at_mut(query_width);
                if request == 1 {
                    key.copy_from_slice(&patterns[position / indexer.group % 3]);
                    span.coordinates.iter_mut().for_each(|all| all[at] = [5, 6, 7]);
                } else if request == 2 && position % 2 == 0 {
                    queries.fill(0.0);
                }
                rows.push((request, span.coordinates_of(at)));
            }
            spans.push(span);
        }
        let inputs = harness.reseed(&mut case, qkv)?;
        harness.write_operand(&mut case.buffers[index], &plain)?;
        let before = harness.reseed(&mut case, out)?;
        case.in_step(&spans, &[], |case| case.run(1..3))?;
        let [rotated, indexed, found] =
            [qkv, index, out].map(|id| harness.read_operand(&mut case.buffers[id]));
        let (rotated, indexed, found) = (rotated?, indexed?, found?);
        // The other layer gets other keys for the same positions, which later steps must not see.
        [qkv, index].into_iter().try_for_each(|id| harness.reseed(&mut case, id).map(drop))?;
        case.step(&spans, 0)?;

        let (mut queries, mut wanted) = (Table::new(), Table::new());
        for (row, &(request, coordinates)) in rows.iter().enumerate() {
            let turn = |x: &[f64], size, at| reference::rope(x, size, at, &rope, axes);
            let ready =
                |x: &[f64], gains, at| turn(&reference::norm(x, gains, epsilon), indexer.size, at);
            let (cached, (heads_of_row, key)) =
                (&mut requests[request], plain[row].split_at(query_width));
            queries.push(
                heads_of_row
                    .chunks(indexer.size)
                    .flat_map(|x| ready(x, &of_query, coordinates))
                    .collect(),
            );
            cached.history.push(heads, &inputs[row], |keys| turn(keys, heads.size, coordinates));
            cached.positions.push((key.to_vec(), coordinates));
            if cached.positions.len().is_multiple_of(indexer.group) {
                let (group, mut mean) = (
                    &cached.positions[cached.groups.len() * indexer.group..],
                    vec![0.0; indexer.size],
                );
                group.iter().for_each(|(key, _)| {
                    reference::add(&mut mean, (indexer.group as f64).recip(), key)
                });
                cached.groups.push(rounded(&ready(&mean, &of_key, group[0].1)));
            }

            let chosen = choose(indexer, &indexed[row][..query_width], &cached.groups);
            if cached.groups.len() > indexer.groups {
                (choices, clear_choices) =
                    (choices + 1, clear_choices + usize::from(chosen.is_some()));
            }
            wanted.push(chosen.map_or(found[row].clone(), |chosen| {
                let sees = |position: usize| *chosen.get(position / indexer.group).unwrap_or(&true);
                cached.history.attend(heads, &rotated[row], scale, sees)
            }));
        }
        harness.judge_step("`cache_index`", [&plain, &indexed, &queries], 1.0)?;
        harness.judge_step("`sparse_attention`", [&before, &found, &wanted], 4.0)?;
    }
    require(2 * clear_choices >= choices.max(1), || {
        format!(
            "only {clear_choices} of {choices} rows had a choice of groups that could be judged"
        )
    })
}

/// Whether a row with these `queries` sees each group. It is `None` if the choice is so close that
/// rounding to bf16 could change it. Equal keys and scores of zero tie exactly, so they are not close.
fn choose(indexer: Indexer, queries: &[f64], keys: &Table) -> Option<Vec<bool>> {
    let bounds = keys.iter().map(|key| {
        [-1.0, 1.0].map(|side| {
            let term = |query: &[f64]| {
                let squares: f64 = query.iter().zip(key).map(|(a, b)| (a * b).powi(2)).sum();
                (reference::dot(query, key) + side * squares.sqrt() / 128.0).max(0.0)
            };
            queries.chunks(indexer.size).map(term).sum::<f64>()
        })
    });
    let bounds: Vec<_> = bounds.collect();
    let beats = |a: usize, b: usize| {
        let ([least, _], [_, most]) = (bounds[a], bounds[b]);
        least > most || a < b && (least == most || keys[a] == keys[b])
    };
    let all = 0..keys.len();
    let is_seen = |group: usize| {
        let better = all.clone().filter(|&other| beats(other, group)).count();
        let worse = all.clone().filter(|&other| beats(group, other)).count();
        let is_in = keys.len() - worse <= indexer.groups;
        (is_in || better >= indexer.groups).then_some(is_in)
    };
    all.clone().map(is_seen).collect()
}
