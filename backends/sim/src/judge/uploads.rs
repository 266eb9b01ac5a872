//! Checks the invariants `upload_fits_ring` and `runs_are_full`, by sending each step's uploads
//! through a real `UploadRing`.

use std::ops::Range;

use laneway_core::plan::uploads::{
    self, COORDINATE_WORDS, PIECE_WORDS, SNAPSHOT_WORDS, STATE_WORDS, Upload,
};
use laneway_core::{Bytes, Capabilities, Fault, Invariant, Lane, Piece, Rows, Step, Tokens};
use laneway_engine::UploadRing;

use crate::findings::Findings;
use crate::setup::{Scrutiny, Setup};

/// The most bytes in one upload of a picture's rows. The figure is repeated here on purpose, so
/// that a change to the scheduler's own constant is noticed.
const LONGEST_RUN: u64 = 4 * 1024 * 1024;

/// A ring slot of pinned memory, with the size that was really allocated.
#[derive(Debug)]
pub(crate) struct Pinned {
    pub(crate) size: Bytes,
}

/// Whether an upload of `rows` picture rows, of `row` bytes each, satisfies the invariant
/// `runs_are_full`: it is one row or at most 4 MiB, and one more row would not. An upload that
/// `is_last` in its picture or its chunk may be shorter.
pub fn run_is_full(row: Bytes, rows: Rows, is_last: bool) -> bool {
    let size = row.0.saturating_mul(rows.0.into());
    let fits = rows == Rows(1) || (rows > Rows::ZERO && size <= LONGEST_RUN);
    fits && (is_last || size.saturating_add(row.0) > LONGEST_RUN)
}

/// Sends the uploads that `step` has for `stage` through `ring`, and returns their total size.
pub(crate) fn upload(
    setup: &Setup,
    step: &Step,
    stage: usize,
    ring: &mut UploadRing<Pinned>,
    findings: &mut Findings,
) -> Result<Bytes, Fault> {
    let row = setup.capabilities.picture_row.unwrap_or_default();
    let picture = |piece: usize, position| {
        let mut pictures = pictures(&step.pieces[piece]);
        pictures.find(|rows| rows.contains(&position)).unwrap_or(position..position)
    };
    let mut plan = uploads::of(step, &setup.capabilities, stage);
    setup.bug.inspect(|bug| bug.spoil_runs(&mut plan, row, &picture));

    let mut sent = Bytes::ZERO;
    for upload in &plan {
        let size = match upload {
            Upload::Ids(_) => Bytes::of(size_of_val(&step.ids[..])),
            Upload::Table(words) => Bytes::of(words.len() * size_of::<u32>()),
            Upload::Pixels(size) => *size,
            Upload::Picture { piece, positions } => {
                let (whole, id) = (picture(*piece, positions.start), step.pieces[*piece].id);
                let rows = (positions.end - positions.start).rows();
                findings.tally.picture_runs += 1;
                if positions.end > whole.end || !run_is_full(row, rows, positions.end == whole.end)
                {
                    let left = (whole.end - positions.start).rows();
                    let detail = format!("{id} sends a run of {rows} of {row}, with {left} to go");
                    findings.broke(Invariant::RunsAreFull, detail);
                }
                Bytes(row.0.saturating_mul(rows.0.into()))
            }
            Upload::Lookup { lookup, rows } => {
                findings.tally.lookup_runs += 1;
                let row = setup.capabilities.lookups[*lookup].row;
                let (is_last, rows) = (rows.end == step.rows().get(), Rows::of(rows.len()));
                if !run_is_full(row, rows, is_last) {
                    let detail = format!("table {lookup} sends a run of {rows} of {row}");
                    findings.broke(Invariant::RunsAreFull, detail);
                }
                Bytes(row.0.saturating_mul(rows.0.into()))
            }
            other => return Err(Fault::step(format!("the simulator can't send {other:?}"))),
        };
        let slot = ring.lease(size).map(|slot| slot.size).unwrap_or(ring.slot_size());
        if size > slot {
            let detail = format!("an upload of {size} meets a slot of {slot} on stage {stage}");
            findings.broke(Invariant::UploadFitsRing, detail.clone());
            return Err(Fault::step(detail));
        }
        sent += size;
    }
    if setup.scrutiny != Scrutiny::Unchecked
        && let Some(what) = missing(setup, step, stage, &plan)
    {
        findings.broke(None, format!("the uploads to stage {stage} don't cover {what} once"));
    }
    Ok(sent)
}

/// The positions of each picture's rows that lie within `piece`.
fn pictures(piece: &Piece) -> impl Iterator<Item = Range<Tokens>> {
    let Range { start, end } = piece.positions;
    let all = piece.request.pictures.iter().map(|picture| picture.positions());
    all.map(move |rows| rows.start.max(start)..rows.end.min(end)).filter(|rows| !rows.is_empty())
}

/// Names the first kind of data that the stage needs and `plan` doesn't send exactly once.
fn missing(setup: &Setup, step: &Step, stage: usize, plan: &[Upload]) -> Option<&'static str> {
    if let Some((encoding, encoder)) =
        step.encoding.as_ref().zip(setup.capabilities.encoder.as_ref())
    {
        let needed = encoder.work(encoding.rows).parts(encoding.parts.clone()).map(|it| it.pixels);
        let needed = needed.filter(|&size| size > Bytes::ZERO).map(Upload::Pixels);
        return needed.ne(plan.iter().cloned()).then_some("the pixels");
    }
    let embeds = stage == 0 && step.layers.start == 0;
    let words: usize = step.pieces.iter().map(|it| table_words(&setup.capabilities, it)).sum();
    let table = plan.iter().try_fold(0, |sent, upload| match upload {
        Upload::Table(run) => (run.start == sent).then_some(run.end),
        _ => Some(sent),
    });
    let ids = plan.iter().filter(|upload| **upload == Upload::Ids(step.rows())).count();

    let each_row = |(piece, rows): (usize, Range<Tokens>)| {
        (rows.start.0..rows.end.0).map(move |position| (piece, position))
    };
    let pieces = step.pieces.iter().enumerate().filter(|(_, piece)| embeds && !piece.decodes);
    let needed = pieces.flat_map(|(at, piece)| pictures(piece).map(move |rows| (at, rows)));
    let mut runs = plan.iter().filter_map(|upload| match upload {
        Upload::Picture { piece, positions } => Some((*piece, positions.clone())),
        _ => None,
    });
    let covers_pictures = match step.lane {
        Lane::Read => runs.flat_map(each_row).eq(needed.flat_map(each_row)),
        Lane::Decode => runs.next().is_none(),
    };
    let checks = [
        ("the table", table == Some(words)),
        ("the lookups", covers_lookups(&setup.capabilities, step, stage, plan)),
        ("the ids", ids == usize::from(embeds)),
        ("the pictures", covers_pictures),
    ];
    checks.into_iter().find(|(_, is_covered)| !is_covered).map(|(what, _)| what)
}

/// How many words of its step's table describe `piece`.
fn table_words(capabilities: &Capabilities, piece: &Piece) -> usize {
    let pages = capabilities.pages_for(piece.positions.end).get();
    let states = piece.state.iter().map(|it| STATE_WORDS + it.snapshots.len() * SNAPSHOT_WORDS);
    let coordinates = usize::from(capabilities.coordinates) * piece.rows().get() * COORDINATE_WORDS;
    (1 + piece.guesses.len()) * PIECE_WORDS + pages + states.sum::<usize>() + coordinates
}

/// Whether `plan` sends each of the step's rows once, in order, from each table whose layer the
/// step runs on `stage`, and nothing from any other table.
fn covers_lookups(capabilities: &Capabilities, step: &Step, stage: usize, plan: &[Upload]) -> bool {
    capabilities.lookups.iter().enumerate().all(|(index, table)| {
        let first: u32 = capabilities.stages[..stage].iter().map(|it| it.layers).sum();
        let is_here = (first..first + capabilities.stages[stage].layers).contains(&table.layer);
        let needed = if is_here && step.layers.contains(&table.layer) { step.ids.len() } else { 0 };
        let sent = plan.iter().try_fold(0, |sent, upload| match upload {
            Upload::Lookup { lookup, rows } if *lookup == index => {
                (rows.start == sent).then_some(rows.end)
            }
            _ => Some(sent),
        });
        sent == Some(needed)
    })
}
