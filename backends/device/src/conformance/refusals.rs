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
    Batch, Bytes, CacheSize, Device, DeviceError, Heads, KvShape, Op, OperandId, Pages, Queue,
    Result, Rows, Target, Tokens, Weights,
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

pub fn check<D: Device>(harness: &mut Harness<D>) -> Verdict {
    weights(harness)?;
    kv_cache(harness)?;

    let [mut case, _] = model::load(harness, 1)?;
    let all = 0..case.loaded.program.sections();
    let forward = |harness: &Harness<D>, case: &mut Case<D>| -> Verdict<_> {
        let logits = case.in_step(&[harness.span(2)], &[0, 0], |case| case.run(all.clone()))?;
        Ok(vec![logits.into_iter().map(f64::from).collect()])
    };
    let before = forward(harness, &mut case)?;
    steps(harness, &mut case)?;
    runs(harness, &mut case)?;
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
    let long_list = SpanSpec::new(0, 1, &vec![0; harness.workspace.table_words]);
    for (what, spans) in [
        ("a step of too many rows", vec![harness.span(ROWS + 1)]),
        ("a step of too many spans", vec![harness.span(1); SPANS + 1]),
        ("a table of too many words", vec![long_list]),
    ] {
        refused(what, case.in_step(&spans, &[], |_| Ok(())))?;
    }
    for (what, rows, words, target, at) in [
        ("an upload larger than its slot", ROWS, SLOT_WORDS + 1, Target::Ids, 0),
        ("an upload past its target", 1, 1, Target::Ids, 1 << 20),
        ("an upload past its target", 1, 1, Target::Table, usize::MAX),
    ] {
        let send = |it: &mut Case<D>| it.queue.upload(&mut it.slot, &vec![0; words], target, at);
        refused(what, case.in_step(&[harness.span(rows)], &[], send))?;
    }
    let (one, unknown) = ([harness.span(1)], [harness.shape.vocabulary as u32]);
    refused("embedding with no ids", case.step(&one, 0))?;
    refused("an id past the vocabulary", case.in_step(&one, &unknown, |case| case.run(0..1)))?;

    let (mut batch, sections) = (Batch::default(), case.loaded.program.sections());
    batch.reset(1);
    batch.push(0, 1, [0], true);
    case.queue.begin(&batch, false)?;
    refused("logits with no table", case.run(sections - 1..sections))?;
    case.queue.finish()?;
    refused("a run outside any step", case.run(1..2))
}

fn runs<D: Device>(harness: &Harness<D>, case: &mut Case<D>) -> Verdict {
    let (device, width, loaded) = (&*harness.device, harness.shape.width, case.loaded.clone());
    let (all, normed) = (0..loaded.program.sections(), OperandId(0));
    case.begin(&[harness.span(2)], &[0, 0])?;
    for (rows, columns) in [(Rows(1), width), (Rows(2), width - 1)] {
        let what = |call| format!("`{call}` on {rows} of width {columns}");
        let (mut hidden, operand) = (device.hidden(rows, columns)?, device.operand(rows, columns)?);
        refused(&what("copy"), case.queue.copy(&case.buffers[HIDDEN], 0..2, &mut hidden, 0))?;
        refused(&what("copy"), case.queue.copy(&hidden, 0..2, &mut case.buffers[HIDDEN], 0))?;

        let right = mem::replace(&mut case.buffers[HIDDEN], hidden);
        refused(&what("run"), case.run(all.clone()))?;
        case.buffers[HIDDEN] = right;
        let right = mem::replace(&mut case.buffers[normed], operand);
        refused(&what("run"), case.run(all.clone()))?;
        case.buffers[normed] = right;
    }
    refused("a section past the last", case.run(0..all.end + 1))?;
    let spare = case.buffers.operands.split_off(1);
    refused("too few buffers", case.run(all.clone()))?;
    case.buffers.operands.extend(spare);

    let (mut other, twin) = (device.hidden(Rows(2), width)?, harness.shape.program());
    let Case { queue, buffers, .. } = case;
    let copied = queue.copy(&buffers[HIDDEN], 0..2, &mut other, usize::MAX);
    refused("a copy to the last row of all", copied)?;
    let (program, weights, cache) = (&loaded.program, &loaded.weights, loaded.cache.as_ref());
    for (what, program, weights, cache) in [
        ("attention with no KV cache", program, weights, None),
        ("another program", &twin, weights, cache),
        ("another program's weights", program, &Weights::<D>::new(&twin), cache),
        ("weights that are not loaded", program, &Weights::<D>::new(program), cache),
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
    case.begin(&[harness.span(2)], &[])?;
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
    let (kv_layer, scale) = (1, 1.0);
    let attend = |length| Op::Attention { qkv, heads, kv_layer, scale, length, out };
    let over = |length| attend(Some(Tokens::of(length)));
    let rope = Op::RopeAndCache { qkv, heads, frequencies, axes: None, kv_layer };
    let [rope, causal, one_position, two_pages, too_far] =
        [rope, attend(None), over(1), over(page + 1), over(CONTEXT + 1)]
            .map(|op| harness.builder.section([op]));
    let (mut case, one) = (harness.load()?, harness.span(1));
    let cache = |layers, heads| {
        harness.device.cache(CacheSize::paged(KvShape { layers, heads }, Pages::of(pages)))
    };
    let (right, shallow) = (cache(2, heads)?, cache(1, heads)?);
    let wide = cache(2, Heads { query: 2 * heads.query, kv: 2 * heads.kv, ..heads })?;

    // Each step has a span of one row with this position and page list, and then a valid span.
    let (each, long_list) = (&[rope, causal, one_position][..], &vec![0; pages + 1][..]);
    for (what, position, list, cache, sections) in [
        ("a page past the cache", 0, &[pages as u32][..], &right, each),
        ("a page list that ends too soon", page, &[0], &right, each),
        ("a position past the context", CONTEXT, long_list, &right, each),
        ("a layer past the cache's last", 0, &one.pages, &shallow, each),
        ("a cache for other heads", 0, &one.pages, &wide, each),
        ("attention past the context", 0, long_list, &right, &[too_far]),
        ("attention past a page list", 0, &[0], &right, &[two_pages]),
        ("attention to a page past the cache", 0, &[0, pages as u32], &right, &[two_pages]),
    ] {
        let spans = [SpanSpec::new(position, 1, list), one.clone()];
        for &at in sections {
            let run = |Case { loaded, queue, buffers, .. }: &mut Case<D>| {
                queue.run(&loaded.program, at..at + 1, &loaded.weights, buffers, Some(cache))
            };
            refused(what, case.in_step(&spans, &[], run))?;
        }
    }
    Ok(())
}
