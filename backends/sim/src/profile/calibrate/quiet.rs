//! The first part of a calibration: reads that have the device to themselves.

use std::time::Duration;

use futures::TryStreamExt;
use futures::future::try_join_all;
use laneway_core::{Cut, Rows, Share};
use laneway_engine::{Backend, Clock, Error, Read};

use super::requests::Requests;

/// How many tokens follow a long prompt, to show how a stream slows down as it grows.
const ANSWER: u32 = 12;

/// How many times a tile of each size is encoded.
const TILES: u32 = 3;

/// If the back end has an expert cache, counts the experts that one row uses in a layer.
pub(super) async fn experts_per_row(
    requests: &mut Requests,
    backend: &dyn Backend,
) -> Result<Option<u32>, Error> {
    let Some(before) = backend.expert_counts() else { return Ok(None) };
    finish(requests.submit(0..1, 2)?).await?;
    let uses = backend.expert_counts().map_or(0, |it| it.decode_uses - before.decode_uses);
    let caches = requests.capabilities().stages.iter().filter_map(|stage| stage.lending);
    let layers = caches.map(|it| it.experts / it.per_layer.max(1)).sum();
    Ok((uses as u32).checked_div(layers))
}

/// Runs a few steps of each lane, whose times would include loading kernels.
pub(super) async fn warm_up(requests: &mut Requests) -> Result<(), Error> {
    requests.cut(Cut::rows(Rows::MAX), Share::Blocking);
    let reads = [requests.submit(0..32, 4)?, requests.submit(0..32, 4)?];
    try_join_all(reads.map(finish)).await.map(drop)
}

/// Reads short prompts in small chunks, and one layer at a time.
pub(super) async fn short_reads(requests: &mut Requests) -> Result<(), Error> {
    for rows in [4, 16, 32, 64] {
        requests.cut(Cut::rows(Rows(rows)), Share::Blocking);
        finish(requests.submit(0..5 * rows, 1)?).await?;
        requests.cut(Cut::rows(Rows::MAX).layers(1), Share::Blocking);
        finish(requests.submit(0..4 * rows, 1)?).await?;
    }
    Ok(())
}

/// If the back end has an expert cache, reads prompts by layers, in two slices of growing height,
/// until one takes an eighth of `longest`. The second slice finds its experts on the device, and so
/// shows how long a step computes.
pub(super) async fn staged_reads(
    requests: &mut Requests,
    clock: &dyn Clock,
    longest: Duration,
) -> Result<(), Error> {
    let has_cache = requests.capabilities().stages.iter().any(|stage| stage.lending.is_some());
    let (mut cut, tallest) = (Cut::by_layers(), requests.capabilities().largest_chunk());
    cut.rows = Rows(16);
    while has_cache && cut.rows <= tallest {
        let start = clock.now();
        requests.cut(cut, Share::Blocking);
        finish(requests.submit(0..2 * cut.rows.0, 1)?).await?;
        if clock.now() - start >= longest / 8 {
            break;
        }
        cut.rows.0 *= 4;
    }
    Ok(())
}

/// Reads twice as much of the common text each time, until a read takes `longest`. Returns the last
/// length.
///
/// With a prefix cache only the new half is read, so the same time reaches twice the context.
pub(super) async fn long_reads(
    requests: &mut Requests,
    clock: &dyn Clock,
    longest: Duration,
) -> Result<u32, Error> {
    requests.cut(Cut::rows(Rows::MAX), Share::Blocking);
    let mut length = 128;
    loop {
        let start = clock.now();
        let decode = requests.submit(length..length, ANSWER)?.await?;
        let took = clock.now() - start;
        decode.try_for_each(|_| async { Ok(()) }).await?;
        if took >= longest || length > requests.most_positions() / 2 {
            return Ok(length);
        }
        length *= 2;
    }
}

/// Has any encoder of pictures take tiles of its least size, and then of larger ones, until a size
/// takes half of `longest`.
pub(super) async fn tiles(
    requests: &mut Requests,
    clock: &dyn Clock,
    longest: Duration,
) -> Result<(), Error> {
    let Some(encoder) = &requests.capabilities().encoder else { return Ok(()) };
    let (mut rows, most) = (encoder.fewest_rows.max(Rows(64)).min(encoder.rows), encoder.rows);
    requests.cut(Cut::rows(Rows::MAX), Share::Blocking);
    while rows <= most && rows.0 < requests.most_positions() / 2 {
        let start = clock.now();
        for _ in 0..TILES {
            finish(requests.submit_tile(rows)?).await?;
        }
        if clock.now() - start >= longest / 2 {
            break;
        }
        rows = Rows(rows.0.saturating_mul(2));
    }
    Ok(())
}

async fn finish(read: Read) -> Result<(), Error> {
    read.await?.try_for_each(|_| async { Ok(()) }).await
}
