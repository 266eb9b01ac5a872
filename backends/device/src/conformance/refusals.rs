//! Checks that a device refuses calls whose arguments don't fit each other, and still works
//! afterwards.
//!
//! Operations with wrong shapes never reach a device, because no program can be built from them.

use std::mem;

use super::case::{Case, SLOT_WORDS, SpanSpec};
use super::harness::{CONTEXT, Harness, ROWS, SPANS};
use super::model::{self, HIDDEN};
use super::outcome::{Fault, Verdict};
use crate::{
    Batch, Bytes, Device, DeviceError, Heads, KvShape, Op, OperandId, Pages, Queue, Result, Rows,
    Target, Tokens, Weights,
};

/// Fails unless `outcome` is a `BadArguments` error. `what` describes the call in the report.
pub fn refused<T>(what: &str, outcome: Result<T>) -> Verdict {
    let fault = match outcome {
        Err(DeviceError::BadArguments(_)) => return Ok(()),
        Err(other) => format!("{what} must be refused as bad arguments, not with: {other}"),
        Ok(_) => format!("{what} was accepted"),
    };
    Err(Fault::Wrong(fault))
}

/// Runs a step that must be refused, whether by `begin`, an upload, one of `calls` or `finish`.
fn step_refused<D: Device>(
    case: &mut Case<D>,
    what: &str,
    spans: &[SpanSpec],
    calls: impl FnOnce(&mut Case<D>) -> Result<()>,
) -> Verdict {
    let outcome = case.begin(spans, false).and_then(|()| calls(case));
    refused(what, outcome.and(case.queue.finish()))
}

pub fn check<D: Device>(harness: &mut Harness<D>) -> Verdict {
    weights(harness)?;
    kv_cache(harness)?;

    model::draft(harness, harness.shape);
    let (mut case, pages) = (harness.load()?, Pages::of(harness.pages_each()));
    let cache = harness.device.cache(harness.shape.kv(), pages)?;
    let forward = |harness: &Harness<D>, case: &mut Case<D>| -> Verdict<_> {
        case.begin(&[harness.span(2)], false)?;
        case.upload(&[0, 0], Target::Ids)?;
        case.run(0..case.loaded.program.sections(), Some(&cache))?;
        Ok(vec![case.queue.finish()?.iter().copied().map(f64::from).collect()])
    };
    let before = forward(harness, &mut case)?;
    steps(harness, &mut case)?;
    runs(harness, &mut case, &cache)?;
    transfers(harness, &mut case)?;
    let after = forward(harness, &mut case)?;
    harness.judge("a step after refused calls", &after, &before, 8.0)
}

fn weights<D: Device>(harness: &mut Harness<D>) -> Verdict {
    let (tall, wide) = (harness.seeded(8, 4), harness.seeded(4, 8));
    let (device, tall, wide) = (&*harness.device, tall.tensor(), wide.tensor());
    refused("a matrix of no tensors", device.matrix(&[]))?;
    refused("a matrix of tensors of two widths", device.matrix(&[tall, wide]))?;
    refused("a gate and an up of two sizes", device.gated(tall, wide))?;
    refused("a layer of no experts", device.experts(&[]))?;
    refused("an expert whose down matrix lies the wrong way", device.experts(&[[tall; 3]]))?;
    refused("experts of two sizes", device.experts(&[[tall, tall, wide], [wide, wide, tall]]))
}

fn steps<D: Device>(harness: &Harness<D>, case: &mut Case<D>) -> Verdict {
    let (one, nothing) = ([harness.span(1)], |_: &mut Case<D>| Ok(()));
    step_refused(case, "a step of too many rows", &[harness.span(ROWS + 1)], nothing)?;
    step_refused(case, "a step of too many spans", &vec![harness.span(1); SPANS + 1], nothing)?;
    let long_list = SpanSpec { pages: vec![0; harness.workspace.table_words], ..harness.span(1) };
    step_refused(case, "a table of too many words", &[long_list], nothing)?;
    step_refused(case, "an upload larger than its slot", &[harness.span(ROWS)], |case| {
        case.queue.upload(&mut case.slot, &[0; SLOT_WORDS + 1], Target::Ids, 0)
    })?;
    for (target, at) in [(Target::Ids, 1 << 20), (Target::Table, usize::MAX)] {
        step_refused(case, "an upload past its target", &one, |case| {
            case.queue.upload(&mut case.slot, &[0], target, at)
        })?;
    }
    step_refused(case, "embedding with no ids", &one, |case| case.run(0..1, None))?;
    step_refused(case, "an id past the vocabulary", &one, |case| {
        case.upload(&[harness.shape.vocabulary as u32], Target::Ids)?;
        case.run(0..1, None)
    })?;

    let (mut batch, sections) = (Batch::default(), case.loaded.program.sections());
    batch.reset(1);
    batch.push(0, 1, [0], true);
    case.queue.begin(&batch, false)?;
    refused("logits with no table", case.run(sections - 1..sections, None))?;
    case.queue.finish()?;
    refused("a run outside any step", case.run(1..2, None))
}

fn runs<D: Device>(harness: &Harness<D>, case: &mut Case<D>, cache: &D::Cache) -> Verdict {
    let (device, width, loaded) = (&*harness.device, harness.shape.width, case.loaded.clone());
    let (all, cache, normed) = (0..loaded.program.sections(), Some(cache), OperandId(0));
    case.begin(&[harness.span(2)], false)?;
    case.upload(&[0, 0], Target::Ids)?;
    for (rows, columns) in [(Rows(1), width), (Rows(2), width - 1)] {
        let what = |call| format!("`{call}` on {rows} of width {columns}");
        let (mut hidden, operand) = (device.hidden(rows, columns)?, device.operand(rows, columns)?);
        refused(&what("copy"), case.queue.copy(&case.buffers[HIDDEN], 0..2, &mut hidden, 0))?;
        refused(&what("copy"), case.queue.copy(&hidden, 0..2, &mut case.buffers[HIDDEN], 0))?;

        let right = mem::replace(&mut case.buffers[HIDDEN], hidden);
        refused(&what("run"), case.run(all.clone(), cache))?;
        case.buffers[HIDDEN] = right;
        let right = mem::replace(&mut case.buffers[normed], operand);
        refused(&what("run"), case.run(all.clone(), cache))?;
        case.buffers[normed] = right;
    }
    refused("a section past the last", case.run(0..all.end + 1, cache))?;
    refused("attention with no KV cache", case.run(all.clone(), None))?;
    let spare = case.buffers.operands.split_off(1);
    refused("too few buffers", case.run(all.clone(), cache))?;
    case.buffers.operands.extend(spare);

    let (mut other, twin) = (device.hidden(Rows(2), width)?, harness.shape.program());
    let Case { queue, buffers, .. } = case;
    let copied = queue.copy(&buffers[HIDDEN], 0..2, &mut other, usize::MAX);
    refused("a copy to the last row of all", copied)?;
    for (what, program, weights) in [
        ("another program", &twin, &loaded.weights),
        ("another program's weights", &loaded.program, &Weights::<D>::new(&twin)),
        ("weights that are not loaded", &loaded.program, &Weights::<D>::new(&loaded.program)),
    ] {
        refused(what, queue.run(program, all.clone(), weights, buffers, cache))?;
    }
    Ok(queue.finish().map(drop)?)
}

fn transfers<D: Device>(harness: &Harness<D>, case: &mut Case<D>) -> Verdict {
    let (device, width) = (&*harness.device, harness.shape.width);
    let (slot, small) = (&mut device.pinned(Bytes::of(8 * width))?, &mut device.pinned(Bytes(4))?);
    let (mut values, bytes) = (vec![0.0; 2 * width], vec![0; 2 * width]);
    let (out, low) = (&mut device.operand(Rows(2), width)?, &mut device.operand(Rows(1), width)?);
    case.begin(&[harness.span(2)], false)?;
    let (queue, to) = (&mut case.queue, &mut case.buffers[HIDDEN]);
    refused("rows larger than their slot", queue.upload_rows(small, &values, to, 0))?;
    refused("part of a row", queue.upload_rows(slot, &values[1..], to, 0))?;
    refused("rows past their target", queue.upload_rows(slot, &values, to, ROWS))?;
    refused("rows to the last row of all", queue.upload_rows(slot, &values, to, usize::MAX))?;
    refused("pixels larger than their slot", queue.upload_pixels(small, &bytes, out))?;
    refused("too few pixels", queue.upload_pixels(slot, &bytes[width..], out))?;
    refused("pixels to a low buffer", queue.upload_pixels(slot, &bytes, low))?;
    queue.finish()?;
    refused("a download larger than its slot", queue.download_rows(small, to, 0, &mut values))?;
    refused("a download of part of a row", queue.download_rows(slot, to, 0, &mut values[1..]))?;
    refused("a download past its source", queue.download_rows(slot, to, ROWS, &mut values))
}

fn kv_cache<D: Device>(harness: &mut Harness<D>) -> Verdict {
    let (heads, page, pages) = (harness.shape.heads, harness.page_size, harness.pages_each());
    let [qkv, out] = [heads.qkv_width(), heads.query_width()].map(|it| harness.operand(1, it).0);
    let (frequencies, _) = harness.vector(heads.size / 2, 1.0);
    let attend = |length: Option<usize>| Op::Attention {
        qkv,
        heads,
        kv_layer: 1,
        scale: 1.0,
        length: length.map(Tokens::of),
        out,
    };
    let rope = Op::RopeAndCache { qkv, heads, frequencies, kv_layer: 1 };
    let [rope, causal, one_position, two_pages, too_far] =
        [rope, attend(None), attend(Some(1)), attend(Some(page + 1)), attend(Some(CONTEXT + 1))]
            .map(|op| harness.section([op]));
    let (mut case, one) = (harness.load()?, harness.span(1));
    let cache = |layers, heads| harness.device.cache(KvShape { layers, heads }, Pages::of(pages));
    let (right, shallow) = (cache(2, heads)?, cache(1, heads)?);
    let wide = cache(2, Heads { query: 2 * heads.query, kv: 2 * heads.kv, ..heads })?;
    let span = |position, pages| SpanSpec { position, pages, ..one.clone() };

    for (what, first, cache) in [
        ("a page past the cache", span(0, vec![pages as u32]), &right),
        ("a page list that ends too soon", span(page, vec![0]), &right),
        ("a position past the context", span(CONTEXT, vec![0; pages + 1]), &right),
        ("a layer past the cache's last", one.clone(), &shallow),
        ("a cache for other heads", one.clone(), &wide),
    ] {
        for section in [rope, causal, one_position] {
            step_refused(&mut case, what, &[first.clone(), one.clone()], |case| {
                case.run(section..section + 1, Some(cache))
            })?;
        }
    }
    for (what, list, section) in [
        ("attention past the context", vec![0; pages + 1], too_far),
        ("attention past a page list", vec![0], two_pages),
        ("attention to a page past the cache", vec![0, pages as u32], two_pages),
    ] {
        step_refused(&mut case, what, &[span(0, list), one.clone()], |case| {
            case.run(section..section + 1, Some(&right))
        })?;
    }
    Ok(())
}
