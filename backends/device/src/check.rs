//! The argument checks that devices share, so that each refuses the same calls in the same words.
//!
//! A size is `(rows, columns)`.

use std::ops::Range;

use crate::{
    Batch, Bytes, DeviceError, Heads, Pages, Result, Shape, Span, Tensor, Tokens, Workspace,
};

/// Refuses a call, for `cause`, unless `holds`.
pub fn that(holds: bool, cause: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(DeviceError::BadArguments(cause())) }
}

/// Checks that a number, named by `what`, is the one wanted.
pub fn equal(what: &str, found: usize, wanted: usize) -> Result<()> {
    that(found == wanted, || format!("{what} is {found}, not {wanted}"))
}

/// Checks that `index` names one of `count` things, each a `what`.
pub fn index(what: &str, index: usize, count: usize) -> Result<()> {
    that(index < count, || format!("there is no {what} {index}, among {count}"))
}

/// Checks that a buffer has at least the rows wanted, and exactly the columns.
pub fn buffer(what: &str, size: (usize, usize), wanted: (usize, usize)) -> Result<()> {
    that(size.0 >= wanted.0 && size.1 == wanted.1, || {
        let ((rows, columns), (height, width)) = (size, wanted);
        format!("{what} is {rows} × {columns}, and must hold {height} rows of width {width}")
    })
}

/// Checks that a matrix has exactly the size wanted.
pub fn matrix(what: &str, size: (usize, usize), wanted: (usize, usize)) -> Result<()> {
    that(size == wanted, || {
        format!("{what} is {} × {}, not {} × {}", size.0, size.1, wanted.0, wanted.1)
    })
}

/// Checks that a shape describes a model at all.
pub fn shape(shape: &Shape) -> Result<()> {
    let Shape { layers, width, inner, heads, experts, vocabulary } = *shape;
    let sizes = [
        ("number of layers", layers),
        ("width", width),
        ("inner width", inner),
        ("number of query heads", heads.query),
        ("number of KV heads", heads.kv),
        ("head size", heads.size),
        ("vocabulary's size", vocabulary),
        ("number of experts", experts.map_or(1, |experts| experts.count)),
        ("number of experts for each row", experts.map_or(1, |experts| experts.per_row)),
    ];
    // The limit keeps a product of two sizes far from overflow.
    const LARGEST: usize = 1 << 24;
    for (what, size) in sizes {
        that((1..=LARGEST).contains(&size), || {
            format!("the model's {what} is {size}, and must be from 1 to {LARGEST}")
        })?;
    }
    that(heads.size.is_multiple_of(2), || format!("the head size, {}, is odd", heads.size))?;
    that(heads.query.is_multiple_of(heads.kv), || {
        format!("{} query heads can't share {} KV heads evenly", heads.query, heads.kv)
    })?;
    experts.map_or(Ok(()), |experts| {
        that(experts.per_row <= experts.count, || {
            format!("a row can't go to {} of {} experts", experts.per_row, experts.count)
        })
    })
}

/// Checks the parts of [`Device::matrix`](crate::Device::matrix), and returns their stacked size.
pub fn stack(parts: &[Tensor<'_>]) -> Result<(usize, usize)> {
    let columns = parts.first().map_or(0, Tensor::columns);
    that(columns > 0, || "a matrix has no columns".into())?;
    parts.iter().try_for_each(|part| equal("the width of a part", part.columns(), columns))?;
    let rows = parts.iter().map(Tensor::rows).sum();
    that(rows > 0, || "a matrix has no rows".into())?;
    Ok((rows, columns))
}

/// Checks the matrices of [`Device::gated`](crate::Device::gated), and returns the size of each.
pub fn gated(gate: Tensor<'_>, up: Tensor<'_>) -> Result<(usize, usize)> {
    let size = stack(&[gate])?;
    matrix("the up matrix", (up.rows(), up.columns()), size)?;
    Ok(size)
}

/// Checks the matrices of [`Device::experts`](crate::Device::experts), and returns the size of
/// each gate matrix.
pub fn experts(experts: &[[Tensor<'_>; 3]]) -> Result<(usize, usize)> {
    that(!experts.is_empty(), || "a layer has no experts".into())?;
    let (inner, width) = stack(&experts[0][..1])?;
    for &[gate, up, down] in experts {
        matrix("an expert's gate matrix", gated(gate, up)?, (inner, width))?;
        matrix("an expert's down matrix", (down.rows(), down.columns()), (width, inner))?;
    }
    Ok((inner, width))
}

/// Checks that a step is within a queue's workspace, and that each span lists enough pages.
pub fn batch(batch: &Batch, workspace: &Workspace, page_size: Tokens) -> Result<()> {
    let (spans, words) = (batch.spans(), batch.table().len());
    for (what, count, most) in [
        ("rows", batch.rows(), workspace.rows.get()),
        ("spans", spans.len(), workspace.spans),
        ("words in its table", words, workspace.table_words),
    ] {
        that(count <= most, || format!("the step has {count} {what}; the queue takes {most}"))?;
    }
    for (span, list) in page_lists(spans, words) {
        let (end, context) = (span.position as usize + span.rows as usize, workspace.context);
        that(span.rows > 0, || "a span has no rows".into())?;
        that(end <= context.get(), || format!("a span ends at {end}, past {context} of context"))?;
        let (listed, needed) = (list.len(), end.div_ceil(page_size.get()));
        that(listed >= needed, || format!("a span lists {listed} pages and needs {needed}"))?;
    }
    Ok(())
}

/// Each span, and where its page list lies in a table of `words`.
fn page_lists(spans: &[Span], words: usize) -> impl Iterator<Item = (&Span, Range<usize>)> {
    let ends = spans.iter().skip(1).map(|span| span.pages_at as usize).chain([words]);
    spans.iter().zip(ends).map(|(span, end)| (span, span.pages_at as usize..end))
}

/// Checks that the pages which `spans` reach through `table` are in a cache of `pages`.
pub fn pages(spans: &[Span], table: &[u32], page_size: Tokens, pages: Pages) -> Result<()> {
    for span in spans {
        let needed = (span.position as usize + span.rows as usize).div_ceil(page_size.get());
        let list = table.get(span.pages_at as usize..).and_then(|list| list.get(..needed));
        that(list.is_some(), || "a span's pages are not in the table".into())?;
        for &page in list.unwrap_or_default() {
            index("page", page as usize, pages.get())?;
        }
    }
    Ok(())
}

/// Checks the `length` of [`Queue::full_attention`](crate::Queue::full_attention): that it is within
/// the queue's `context`, and that each span lists pages that far, all in a cache of `pages`.
/// `table` ends where the step's table does.
pub fn reach(
    spans: &[Span],
    table: &[u32],
    page_size: Tokens,
    pages: Pages,
    length: Tokens,
    context: Tokens,
) -> Result<()> {
    that((1..=context.get()).contains(&length.get()), || {
        format!("attention can't reach over {length}, with {context} of context")
    })?;
    let needed = length.get().div_ceil(page_size.get());
    for (_, list) in page_lists(spans, table.len()) {
        let list = table.get(list).unwrap_or_default();
        that(list.len() >= needed, || {
            format!("a span lists {} pages and needs {needed}", list.len())
        })?;
        list[..needed].iter().try_for_each(|&page| index("page", page as usize, pages.get()))?;
    }
    Ok(())
}

/// Checks the lengths of the gains of [`Queue::norm_heads`](crate::Queue::norm_heads).
pub fn head_gains(heads: Heads, query_gains: usize, key_gains: usize) -> Result<()> {
    equal("the number of gains for queries", query_gains, heads.size)?;
    equal("the number of gains for keys", key_gains, heads.size)
}

/// Checks that `items` fit a `slot` of the ring.
pub fn fits_slot<T>(items: &[T], slot: Bytes) -> Result<()> {
    let size = Bytes::of(size_of_val(items));
    that(size <= slot, || format!("an upload of {size} doesn't fit a slot of {slot}"))
}

/// Checks that `words` fit a `slot`, and fit from word `at` on in a target of `capacity` words.
pub fn upload(words: &[u32], slot: Bytes, at: usize, capacity: usize) -> Result<()> {
    fits_slot(words, slot)?;
    that(at.saturating_add(words.len()) <= capacity, || {
        format!("{} words from word {at} on don't fit a buffer of {capacity}", words.len())
    })
}

/// Checks that `values` are whole rows, and fit a buffer of size `to` from row `at` on.
pub fn write(values: &[f32], to: (usize, usize), at: usize) -> Result<()> {
    let (count, width) = (values.len(), to.1);
    that(count.is_multiple_of(width), || {
        format!("{count} numbers are not whole rows of width {width}")
    })?;
    buffer("the buffer of the rows", to, (at.saturating_add(count / width.max(1)), width))
}

/// Checks the arguments of [`Queue::upload_rows`](crate::Queue::upload_rows), or of its opposite.
pub fn upload_rows(values: &[f32], slot: Bytes, to: (usize, usize), at: usize) -> Result<()> {
    fits_slot(values, slot)?;
    write(values, to, at)
}

/// Checks the arguments of [`Queue::upload_pixels`](crate::Queue::upload_pixels), in a step of `rows`.
pub fn upload_pixels(bytes: &[u8], slot: Bytes, rows: usize, out: (usize, usize)) -> Result<()> {
    fits_slot(bytes, slot)?;
    buffer("the target of the pixels", out, (rows, out.1))?;
    equal("the number of bytes of pixels", bytes.len(), rows * out.1)
}

/// Checks the arguments of [`Queue::copy`](crate::Queue::copy).
pub fn copy(
    from: (usize, usize),
    rows: &Range<usize>,
    to: (usize, usize),
    at: usize,
) -> Result<()> {
    that(rows.start <= rows.end, || format!("the rows {rows:?} run backwards"))?;
    buffer("the copy's source", from, (rows.end, from.1))?;
    buffer("the copy's target", to, (at.saturating_add(rows.len()), from.1))
}
