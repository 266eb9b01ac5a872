//! Checks each step against what the docs of `Backend`, `Step` and `Piece` promise a back end.

use laneway_core::{Capabilities, Encoding, Lane, Lanes, Piece, Rows, Step, Supply, Tokens, Work};

use super::states::uses;
use crate::setup::{Scrutiny, Setup};

/// Returns the formatted message as an error, unless the condition holds.
macro_rules! require {
    ($holds:expr, $($breach:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            std::hint::cold_path();
            return Err(format!($($breach)+));
        }
    };
}

/// Fails if launching `step` while `others` are in flight breaks a guarantee that the engine gives
/// a back end. The error describes the first such breach.
pub(crate) fn contract<'a>(
    Setup { capabilities, scrutiny, .. }: &Setup,
    step: &Step,
    others: impl Iterator<Item = &'a Step> + Clone,
) -> Result<(), String> {
    if *scrutiny == Scrutiny::Unchecked {
        return Ok(());
    }
    let (lane, rows, layers) = (step.lane, step.rows(), &step.layers);
    let (most_steps, most_rows) = match lane {
        Lane::Read => (1, capabilities.max_rows),
        Lane::Decode => (capabilities.batch_groups as usize, capabilities.decode_rows()),
    };
    let in_lane = others.clone().filter(|other| other.lane == lane).count();
    require!(in_lane < most_steps, "{} {lane:?} steps are in flight", in_lane + 1);
    let is_alone = others.count() == in_lane;
    require!(is_alone || capabilities.lanes == Lanes::Parallel, "shared lanes run side by side");
    if let Some(encoding) = &step.encoding {
        return of_encoding(capabilities, step, encoding);
    }
    require!(rows > Rows::ZERO && rows <= most_rows, "a {lane:?} step has {rows}");

    let depth = capabilities.layers();
    require!(!layers.is_empty() && layers.end <= depth, "it runs layers {layers:?} of {depth}");
    let has_right_buffer = match step.hidden_buffer {
        Some(buffer) => {
            capabilities.hidden_buffer_rows(buffer) > Rows::ZERO && *layers != (0..depth)
        }
        None => *layers == (0..depth),
    };
    require!(
        has_right_buffer,
        "it runs layers {layers:?} with hidden buffer {:?}",
        step.hidden_buffer
    );
    let stages = if lane == Lane::Read { capabilities.stages.len() } else { 0 };
    require!(step.loans.len() == stages, "a {lane:?} step has {} loans", step.loans.len());

    of_staging(capabilities, step)?;

    let mut work = Work::through(layers.end - layers.start).supply(step.work.supply);
    let mut ids = &step.ids[..];
    for piece in &step.pieces {
        of_piece(capabilities, step, piece).map_err(|breach| format!("{}: {breach}", piece.id))?;
        work = work.with(piece.positions.clone(), piece.samples);
        work.samples += piece.guesses.len() as u32;
        work.scored += piece.scored_rows(0).len() as u32;
        ids = ids.get(piece.rows().get()..).unwrap_or_default();
        let so_far = &step.ids[..step.ids.len() - ids.len()];
        require!(
            piece.guesses.is_empty() || so_far.ends_with(&piece.guesses),
            "{}: its guesses are not its last ids",
            piece.id
        );
    }
    let may_score = capabilities.scores_prompts && layers.end == depth;
    require!(work.scored == 0 || may_score, "it scores {} rows in layers {layers:?}", work.scored);
    require!(work.rows == rows, "it has {} ids for {}", rows.0, work.rows);
    require!(work == step.work, "it states {:?}, and is {work:?}", step.work);
    Ok(())
}

fn of_staging(capabilities: &Capabilities, step: &Step) -> Result<(), String> {
    let (staging, supply) = (step.staging, step.work.supply);
    require!(
        staging.is_none() == (supply == Supply::Streamed),
        "it is {supply:?} with {staging:?}"
    );
    let Some(staging) = staging else { return Ok(()) };
    let is_slice = step.lane == Lane::Read && step.pieces.len() == 1 && step.layers.len() == 1;
    require!(is_slice, "a read by layers takes more than one piece through one layer");
    let is_last = staging.ends_layer && step.layers.end == capabilities.layers();
    let ends_in_time = is_last || !step.pieces[0].samples;
    require!(
        staging.ends_loan == is_last && ends_in_time,
        "layers {:?} have {staging:?}",
        step.layers
    );
    Ok(())
}

fn of_encoding(
    capabilities: &Capabilities,
    step: &Step,
    encoding: &Encoding,
) -> Result<(), String> {
    let (Some(encoder), [piece]) = (&capabilities.encoder, &step.pieces[..]) else {
        return Err(format!("it encodes for {} requests, or with no encoder", step.pieces.len()));
    };
    let is_bare = step.layers.is_empty() && step.ids.is_empty() && piece.positions.is_empty();
    require!(piece.state.is_none(), "it runs no layer, and has {:?}", piece.state);
    require!(is_bare && step.lane == Lane::Read && !piece.samples, "it does more than encode");
    let Encoding { picture, rows, parts, hidden_buffers: buffers, .. } = encoding;
    let tile = piece.request.pictures.get(*picture).filter(|it| encoder.takes(it));
    let is_tile = tile.is_some_and(|it| it.rows == *rows);
    require!(is_tile, "picture {picture} of {} is no tile of {rows}", piece.id);

    let whole = encoder.work(*rows).whole();
    require!(!parts.is_empty() && parts.end <= whole.end, "it runs parts {parts:?} of {whole:?}");
    let is_own =
        |(at, it): (usize, &u32)| *it < encoder.hidden_buffers && !buffers[..at].contains(it);
    let needs_none =
        *parts == whole && (encoder.hidden_buffers == 0 || *rows <= encoder.buffer_rows);
    let needed = if needs_none { 0 } else { encoder.buffers_for(*rows) };
    let has_right_buffers =
        buffers.len() == needed as usize && buffers.iter().enumerate().all(is_own);
    require!(has_right_buffers, "it runs parts {parts:?} with hidden buffers {buffers:?}");
    let costs = encoder.work(*rows).parts(parts.clone()).map(|part| u64::from(part.cost));
    let work = Work::encoding(costs.sum());
    require!(work == step.work, "it states {:?}, and is {work:?}", step.work);
    Ok(())
}

#[inline]
fn of_piece(capabilities: &Capabilities, step: &Step, piece: &Piece) -> Result<(), String> {
    let (start, end, rows) = (piece.positions.start, piece.positions.end, piece.rows());
    let guesses = piece.guesses.len();
    let may_guess = step.lane == Lane::Decode && capabilities.recurrence.is_none();
    let most_guesses = if may_guess { capabilities.max_guesses } else { 0 };
    require!(
        guesses <= most_guesses as usize,
        "it has {guesses} guesses, and may have {most_guesses}"
    );
    let length = piece.request.prompt_len() + Tokens::of(piece.answer.len() + guesses);
    require!(start < end && end <= length, "it has positions {start:?}..{end:?} of {length}");
    require!(end <= capabilities.context, "it reaches past the context");
    require!(piece.slot.0 < capabilities.slots, "there is no {:?}", piece.slot);
    require!(piece.decodes || step.lane == Lane::Read, "it is read in a decode step");
    require!(
        !piece.decodes || rows == Rows::of(1 + guesses),
        "it decodes {rows} with {guesses} guesses"
    );

    let completes = end == length && step.layers.end == capabilities.layers();
    require!(piece.samples == completes, "its `samples` is {}", piece.samples);
    let fits_buffer = step
        .hidden_buffer
        .is_none_or(|it| piece.hidden_at + rows <= capabilities.hidden_buffer_rows(it));
    require!(fits_buffer, "it reaches past its hidden buffer");

    let first = start.full_pages(capabilities.page_size);
    let Some(written) = piece.pages.get(first..capabilities.pages_for(end).get()) else {
        return Err(format!("{} pages don't hold {end}", piece.pages.len()));
    };
    require!(written.iter().all(|page| page.0 < capabilities.pages.0), "it writes past the pool");
    let is_cut =
        || piece.request.pictures.iter().any(|it| it.is_cut_at(start) || it.is_cut_at(end));
    require!(!(capabilities.whole_pictures && is_cut()), "it has only part of a picture");
    match (&piece.state, capabilities.recurrence) {
        (None, None) => Ok(()),
        _ => of_state(capabilities, piece),
    }
}

fn of_state(capabilities: &Capabilities, piece: &Piece) -> Result<(), String> {
    let (start, end, state) = (piece.positions.start, piece.positions.end, &piece.state);
    require!(state.is_some() == capabilities.recurrence.is_some(), "its `state` is {state:?}");
    let Some((access, pool)) = state.as_ref().zip(capabilities.recurrence) else { return Ok(()) };
    require!(
        access.from.is_none() == (start == Tokens::ZERO),
        "it starts row {} from {:?}",
        start.0,
        access.from
    );
    for (nth, (state, _)) in uses(access).enumerate() {
        require!(state.0 < pool.states, "there is no {state:?}");
        let is_new = uses(access).take(nth).all(|(earlier, _)| earlier != state);
        require!(is_new, "a snapshot goes to {state:?}, which the piece uses otherwise");
    }
    let mut last = start;
    for snapshot in &access.snapshots {
        let at = snapshot.at;
        require!(
            last < at && at <= end,
            "it has a snapshot at {} in rows {}..{}",
            at.0,
            last.0,
            end.0
        );
        last = at;
    }
    Ok(())
}
