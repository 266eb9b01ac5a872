//! Small argument checks that devices share, so that each refuses the same calls in the same words.
//!
//! The size of a buffer or a matrix is `(rows, columns)`.

use std::ops::Range;

use crate::{Bytes, DeviceError, Result, Tensor};

/// Returns a `BadArguments` error unless `holds` is true. `cause` gives the error's message.
pub fn that(holds: bool, cause: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(DeviceError::BadArguments(cause())) }
}

/// Checks that `found` equals `wanted`. `what` names the number in the error.
pub fn equal(what: &str, found: usize, wanted: usize) -> Result<()> {
    that(found == wanted, || format!("{what} is {found}, not {wanted}"))
}

/// Checks that `index` is below `count`. `what` names the kind of thing that is indexed.
pub fn index(what: &str, index: usize, count: usize) -> Result<()> {
    that(index < count, || format!("there is no {what} {index}, among {count}"))
}

/// Checks that one of a model's dimensions is from 1 to 2²⁴.
pub fn size(what: &str, size: usize) -> Result<()> {
    // The limit keeps a product of two sizes far from overflow.
    const LARGEST: usize = 1 << 24;
    that((1..=LARGEST).contains(&size), || {
        format!("{what} is {size}, and must be from 1 to {LARGEST}")
    })
}

/// An empty list with capacity for `len` items, or an error if the host lacks the memory.
pub fn reserved<T>(purpose: &'static str, len: usize) -> Result<Vec<T>> {
    let (mut list, size) = (Vec::new(), Bytes::of(len.saturating_mul(size_of::<T>())));
    list.try_reserve_exact(len).map_err(|_| DeviceError::OutOfMemory { purpose, size })?;
    Ok(list)
}

/// Checks that a buffer has at least the rows wanted, and exactly the columns wanted.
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

/// Checks the tensors of [`Device::matrix`](crate::Device::matrix), and returns the size of the
/// matrix that has all their rows.
pub fn stack(tensors: &[Tensor<'_>]) -> Result<(usize, usize)> {
    let columns = tensors.first().map_or(0, Tensor::columns);
    that(columns > 0, || "a matrix has no columns".into())?;
    tensors.iter().try_for_each(|it| equal("the width of a tensor", it.columns(), columns))?;
    let rows = tensors.iter().map(Tensor::rows).sum();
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

/// Checks that `items` fit in a slot of the upload ring, whose size is `slot`.
pub fn fits_slot<T>(items: &[T], slot: Bytes) -> Result<()> {
    let size = Bytes::of(size_of_val(items));
    that(size <= slot, || format!("an upload of {size} doesn't fit a slot of {slot}"))
}

/// Checks the arguments of [`Queue::upload_rows`](crate::Queue::upload_rows) or
/// [`Queue::download_rows`](crate::Queue::download_rows): `values` are whole rows, fit the ring
/// slot, and fit a buffer of size `to` from row `at` on.
pub fn upload_rows(values: &[f32], slot: Bytes, to: (usize, usize), at: usize) -> Result<()> {
    let (count, width) = (values.len(), to.1);
    fits_slot(values, slot)?;
    that(count.is_multiple_of(width), || {
        format!("{count} numbers are not whole rows of width {width}")
    })?;
    buffer("the buffer of the rows", to, (at.saturating_add(count / width.max(1)), width))
}

/// Checks the arguments of [`Queue::upload_pixels`](crate::Queue::upload_pixels), in a step of
/// `rows`.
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
