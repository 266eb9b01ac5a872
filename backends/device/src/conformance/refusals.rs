//! Calls whose arguments don't fit each other.

use super::outcome::{Fault, Verdict};
use super::rig::{CONTEXT, Part, ROWS, Rig, SLOT_WORDS, SPANS};
use crate::{
    Activation, Bytes, Device, DeviceError, Pages, Queue, Result, Rows, Shape, Target, Tokens,
};

fn refused<T>(what: &str, outcome: Result<T>) -> Verdict {
    let fault = match outcome {
        Err(DeviceError::BadArguments(_)) => return Ok(()),
        Err(other) => format!("{what} must be refused as bad arguments, not with: {other}"),
        Ok(_) => format!("{what} was accepted"),
    };
    Err(Fault::Wrong(fault))
}

/// Runs a step that must be refused, whether by `begin`, an upload, an operation or `finish`.
fn step_refused<D: Device>(
    rig: &mut Rig<D>,
    what: &str,
    parts: &[Part],
    operations: impl FnOnce(&mut Rig<D>) -> Result<()>,
) -> Verdict {
    let outcome = rig.begin(parts).and_then(|()| operations(rig));
    refused(what, outcome.and(rig.queue.finish()))
}

pub fn check<D: Device>(rig: &mut Rig<D>) -> Verdict {
    weights(rig)?;
    steps(rig)?;
    operations(rig)?;
    uploads(rig)?;
    cache(rig)?;
    experts(rig)?;
    // The queue goes on.
    if rig.shape.experts.is_some() {
        super::experts::check(rig)?;
    }
    super::attention::causal(rig)
}

fn weights<D: Device>(rig: &mut Rig<D>) -> Verdict {
    let (device, tall, wide) = (rig.device, rig.weights(8, 4), rig.weights(4, 8));
    let (tall, wide) = (tall.tensor(), wide.tensor());
    refused("a matrix of no parts", device.matrix(&[]))?;
    refused("a matrix of parts of two widths", device.matrix(&[tall, wide]))?;
    refused("a gate and an up of two sizes", device.gated(tall, wide))?;
    refused("a layer of no experts", device.experts(&[]))?;
    refused("an expert whose down matrix lies the wrong way", device.experts(&[[tall; 3]]))?;
    refused("experts of two sizes", device.experts(&[[tall, tall, wide], [wide, wide, tall]]))
}

fn steps<D: Device>(rig: &mut Rig<D>) -> Verdict {
    let (one, nothing) = ([rig.part(1)], |_: &mut Rig<D>| Ok(()));
    step_refused(rig, "a step of too many rows", &[rig.part(ROWS + 1)], nothing)?;
    step_refused(rig, "a step of too many spans", &vec![rig.part(1); SPANS + 1], nothing)?;
    let long_list = Part { pages: vec![0; rig.workspace.table_words], ..rig.part(1) };
    step_refused(rig, "a table of too many words", &[long_list], nothing)?;
    step_refused(rig, "an upload larger than its slot", &one, |rig| {
        rig.queue.upload(&mut rig.slot, &[0; SLOT_WORDS + 1], Target::Ids, 0)
    })?;
    for (target, at) in [(Target::Ids, 1 << 20), (Target::Table, usize::MAX)] {
        step_refused(rig, "an upload past its target", &one, |rig| {
            rig.queue.upload(&mut rig.slot, &[0], target, at)
        })?;
    }
    let Shape { width, vocabulary, .. } = rig.shape;
    let (table, (mut out, _)) = (rig.matrix(vocabulary, width)?, rig.hidden(width)?);
    step_refused(rig, "an id past the vocabulary", &one, |rig| {
        rig.upload(&[vocabulary as u32], Target::Ids)?;
        rig.queue.embed(&table, 1.0, &mut out)
    })?;
    Ok(())
}

fn operations<D: Device>(rig: &mut Rig<D>) -> Verdict {
    let (device, Shape { width, vocabulary, .. }) = (rig.device, rig.shape);
    let (square, head) = (rig.matrix(width, width)?, rig.matrix(vocabulary, width)?);
    let (weights, long_head) = (rig.weights(width, width), rig.matrix(vocabulary + 1, width)?);
    let gated = device.gated(weights.tensor(), weights.tensor())?;
    let (gains, more_gains) = (device.vector(&vec![1.0; width])?, vec![1.0; width + 1]);
    let more_gains = device.vector(&more_gains)?;
    let (mut hidden, mut operand) = (rig.hidden(width)?.0, rig.blank_operand(width)?);
    let mut other = rig.hidden(width)?.0;

    rig.begin(&[rig.part(2)])?;
    rig.upload(&[0, 0], Target::Ids)?;
    let queue = &mut rig.queue;
    for (rows, columns) in [(Rows(1), width), (Rows(2), width - 1)] {
        let (bad_hidden, bad) = (&mut device.hidden(rows, columns)?, device.operand(rows, columns));
        let (bad, what) = (&mut bad?, |call| format!("`{call}` on {rows} of width {columns}"));
        refused(&what("embed"), queue.embed(&head, 1.0, bad_hidden))?;
        refused(&what("copy"), queue.copy(&hidden, 0..2, bad_hidden, 0))?;
        refused(&what("copy"), queue.copy(bad_hidden, 0..2, &mut hidden, 0))?;
        refused(&what("norm"), queue.norm(bad_hidden, &gains, 1e-5, &mut operand))?;
        refused(&what("norm"), queue.norm(&hidden, &gains, 1e-5, bad))?;
        refused(&what("matmul"), queue.matmul(bad, &square, &mut operand))?;
        refused(&what("matmul"), queue.matmul(&operand, &square, bad))?;
        refused(&what("matmul_add"), queue.matmul_add(bad, &square, 1.0, &mut hidden))?;
        refused(&what("matmul_add"), queue.matmul_add(&operand, &square, 1.0, bad_hidden))?;
        refused(&what("gated"), queue.gated(bad, &gated, &mut operand))?;
        refused(&what("gated"), queue.gated(&operand, &gated, bad))?;
        refused(&what("logits"), queue.logits(bad_hidden, &gains, 1e-5, &head, 1.0))?;
        refused(
            &what("layer_norm"),
            queue.layer_norm(bad_hidden, &gains, &gains, 1e-5, &mut operand),
        )?;
        refused(&what("layer_norm"), queue.layer_norm(&hidden, &gains, &gains, 1e-5, bad))?;
        refused(&what("bias"), queue.bias(bad, &gains, Activation::Gelu))?;
        refused(&what("bias_add"), queue.bias_add(&gains, bad_hidden))?;
        refused(&what("write"), queue.write(bad_hidden, &vec![0.0; 2 * width]))?;
    }
    refused("a copy to the last row of all", queue.copy(&hidden, 0..2, &mut other, usize::MAX))?;
    refused("too many gains", queue.norm(&hidden, &more_gains, 1e-5, &mut operand))?;
    refused("too many gains", queue.logits(&hidden, &more_gains, 1e-5, &head, 1.0))?;
    refused("a long bias", queue.layer_norm(&hidden, &gains, &more_gains, 1e-5, &mut operand))?;
    refused("a head past the vocabulary", queue.logits(&hidden, &gains, 1e-5, &long_head, 1.0))?;
    Ok(queue.finish().map(drop)?)
}

fn uploads<D: Device>(rig: &mut Rig<D>) -> Verdict {
    let (device, width) = (rig.device, rig.shape.width);
    let (mut to, mut out) = (rig.hidden(width)?.0, rig.blank_operand(width)?);
    let (slot, small) = (&mut device.pinned(Bytes::of(8 * width))?, &mut device.pinned(Bytes(4))?);
    let (mut values, bytes) = (vec![0.0; 2 * width], vec![0; 2 * width]);
    let mut low = device.operand(Rows(1), width)?;
    rig.begin(&[rig.part(2)])?;
    let queue = &mut rig.queue;
    refused("rows larger than their slot", queue.upload_rows(small, &values, &mut to, 0))?;
    refused("part of a row", queue.upload_rows(slot, &values[1..], &mut to, 0))?;
    refused("rows past their target", queue.upload_rows(slot, &values, &mut to, ROWS))?;
    refused("rows to the last row of all", queue.upload_rows(slot, &values, &mut to, usize::MAX))?;
    refused("pixels larger than their slot", queue.upload_pixels(small, &bytes, &mut out))?;
    refused("too few pixels", queue.upload_pixels(slot, &bytes[width..], &mut out))?;
    refused("pixels to a low buffer", queue.upload_pixels(slot, &bytes, &mut low))?;
    queue.finish()?;
    refused("a download larger than its slot", queue.download_rows(small, &to, 0, &mut values))?;
    refused("a download of part of a row", queue.download_rows(slot, &to, 0, &mut values[1..]))?;
    refused("a download past its source", queue.download_rows(slot, &to, ROWS, &mut values))
}

fn cache<D: Device>(rig: &mut Rig<D>) -> Verdict {
    let (device, shape, heads) = (rig.device, rig.shape, rig.shape.heads);
    let cache = device.cache(&shape, Pages::of(rig.pages_each()))?;
    let (turns, more_turns) = (device.vector(&rig.frequencies())?, vec![1.0; heads.size]);
    let more_turns = device.vector(&more_turns)?;
    let mut qkv = rig.blank_operand(heads.qkv_width())?;
    let mut out = rig.blank_operand(heads.query_width())?;
    let mut narrow = rig.blank_operand(heads.query_width() - 1)?;

    let one = rig.part(1);
    let stray = Part { pages: vec![rig.pages_each() as u32], ..rig.part(1) };
    let short = Part { position: rig.page_size, pages: vec![0], ..rig.part(1) };
    let far = Part { position: CONTEXT, pages: vec![0; rig.pages_each() + 1], ..rig.part(1) };
    for (what, parts, layer) in [
        ("a page past the cache", vec![stray], 0),
        ("a page list that ends too soon", vec![short, one.clone()], 0),
        ("a position past the context", vec![far], 0),
        ("a layer past the last", vec![one.clone()], shape.layers),
    ] {
        step_refused(rig, what, &parts, |rig| {
            rig.queue.rope_and_cache(&mut qkv, &turns, &cache, layer)
        })?;
        step_refused(rig, what, &parts, |rig| {
            rig.queue.attention(&qkv, &cache, layer, 1.0, &mut out)
        })?;
    }
    let page = rig.page_size;
    for (what, pages, length) in [
        ("attention over nothing", vec![0], 0),
        ("attention past the context", vec![0; rig.pages_each() + 1], CONTEXT + 1),
        ("attention past a page list", vec![0], page + 1),
        ("attention to a page past the cache", vec![0, rig.pages_each() as u32], page + 1),
    ] {
        step_refused(rig, what, &[Part { pages, ..rig.part(1) }, one.clone()], |rig| {
            rig.queue.full_attention(&qkv, &cache, 0, 1.0, Tokens::of(length), &mut out)
        })?;
    }
    let gains = device.vector(&vec![1.0; heads.size])?;
    rig.begin(&[one])?;
    let queue = &mut rig.queue;
    refused("too many frequencies", queue.rope_and_cache(&mut qkv, &more_turns, &cache, 0))?;
    refused("too few gains for queries", queue.norm_heads(&mut qkv, &turns, &gains, 1e-5))?;
    refused("too few gains for keys", queue.norm_heads(&mut qkv, &gains, &turns, 1e-5))?;
    refused(
        "norming a narrow buffer's heads",
        queue.norm_heads(&mut narrow, &gains, &gains, 1e-5),
    )?;
    let reach = Tokens(1);
    refused(
        "a layer past the last",
        queue.full_attention(&qkv, &cache, shape.layers, 1.0, reach, &mut out),
    )?;
    refused(
        "attention to a narrow buffer",
        queue.full_attention(&qkv, &cache, 0, 1.0, reach, &mut narrow),
    )?;
    refused("rope on a narrow buffer", queue.rope_and_cache(&mut narrow, &turns, &cache, 0))?;
    refused("attention from a narrow buffer", queue.attention(&narrow, &cache, 0, 1.0, &mut out))?;
    refused("attention to a narrow buffer", queue.attention(&qkv, &cache, 0, 1.0, &mut narrow))?;
    Ok(queue.finish().map(drop)?)
}

fn experts<D: Device>(rig: &mut Rig<D>) -> Verdict {
    let (width, count) = (rig.shape.width, rig.shape.experts.map_or(1, |experts| experts.count));
    let (router, long_router) = (rig.matrix(count, width)?, rig.matrix(count + 1, width)?);
    let (experts, more_experts) = (rig.experts(count)?.0, rig.experts(count + 1)?.0);
    rig.begin(&[rig.part(2)])?;
    let (x, narrow) = (rig.operand(width)?.0, rig.blank_operand(width - 1)?);
    let (mut sum, mut low) = (rig.hidden(width)?.0, rig.device.hidden(Rows(1), width)?);

    let queue = &mut rig.queue;
    refused("experts with no routes", queue.experts(&x, &experts, 1.0, &mut sum))?;
    refused("a router to too many experts", queue.route(&x, &long_router))?;
    refused("routing a narrow buffer", queue.route(&narrow, &router))?;
    if rig.shape.experts.is_some() {
        queue.route(&x, &router)?;
        refused("too many experts", queue.experts(&x, &more_experts, 1.0, &mut sum))?;
        refused("experts from a narrow buffer", queue.experts(&narrow, &experts, 1.0, &mut sum))?;
        refused("experts to a low buffer", queue.experts(&x, &experts, 1.0, &mut low))?;
    }
    Ok(queue.finish().map(drop)?)
}
