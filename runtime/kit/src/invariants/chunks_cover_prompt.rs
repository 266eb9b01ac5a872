//! Checks that, between preemptions, a request's steps cover each uncached row in each layer
//! exactly once, in causal order and within the limit on rows. The same must hold for an answer's
//! rows, apart from rejected guesses, and for the parts of a tile's encoding.

use laneway_core::{Capabilities, Encoding, Event, IdMap, Lane, Piece, Rows, Step, Tokens, View};

use super::{Judge, Verdict, accepted, certain_end, ensure};

#[derive(Default)]
pub(super) struct ChunksCoverPrompt {
    grids: IdMap<Grid>,
}

/// How much of one request's grid of rows and layers has been launched.
#[derive(Default)]
struct Grid {
    /// The length of the prompt and the answer so far.
    length: Tokens,
    /// How many rows have been through every layer.
    done: Tokens,
    /// For each layer, how many rows have been through it. Empty while every layer is at `done`.
    fronts: Vec<Tokens>,
    /// The index of the picture that is partly encoded, and the encoder part that must run next.
    tile: Option<(usize, u32)>,
    /// The pictures whose encoding has begun.
    encoded: Vec<usize>,
}

impl Judge for ChunksCoverPrompt {
    fn hear(&mut self, view: &View, event: &Event<'_>) -> Verdict {
        let capabilities = view.capabilities();
        match *event {
            Event::Started(job) => {
                let grid = Grid { length: job.length(), done: job.cached, ..Grid::default() };
                self.grids.insert(job.id, grid);
                let may_reuse = capabilities.shared_pages || job.cached == Tokens::ZERO;
                ensure!(may_reuse, "{} skips {}, but there is no cache", job.id, job.cached);
            }
            Event::Launched { step, limit, .. } => {
                for piece in &step.pieces {
                    let grid = self.grids.get_mut(piece.id);
                    let grid = grid.ok_or_else(|| format!("{} ran before it began", piece.id))?;
                    match &step.encoding {
                        Some(encoding) => grid.encode(capabilities, piece, encoding, limit)?,
                        None => grid.cover(capabilities, step, piece)?,
                    }
                }
                within_limit(capabilities, step, limit)?;
            }
            Event::Stepped { step, .. } => {
                for piece in step.pieces.iter().filter(|piece| !piece.guesses.is_empty()) {
                    let Some(grid) = self.grids.get_mut(piece.id) else { continue };
                    let accepted = accepted(view, piece);
                    (grid.done, grid.length) = (grid.done + accepted, grid.length + accepted);
                }
            }
            Event::Preempted(job) | Event::Ended { job, .. } => drop(self.grids.remove(job.id)),
            _ => {}
        }
        Ok(())
    }
}

impl Grid {
    fn encode(
        &mut self,
        capabilities: &Capabilities,
        piece: &Piece,
        encoding: &Encoding,
        limit: Rows,
    ) -> Verdict {
        let (id, Encoding { picture, parts, .. }) = (piece.id, encoding);
        let encoder = capabilities.encoder.as_ref().ok_or("there is no encoder")?;
        let (due, next) = self.tile.unwrap_or((*picture, 0));
        ensure!(
            (*picture, parts.start) == (due, next),
            "{id} went on at part {} of picture {picture}, but had come to part {next} of picture {due}",
            parts.start
        );
        if next == 0 {
            let is_ahead = piece.request.pictures[due].positions().end > self.done;
            ensure!(is_ahead && !self.encoded.contains(&due), "{id} encodes picture {due} again");
            self.encoded.push(due);
        }
        let work = encoder.work(encoding.rows);
        self.tile = (parts.end < work.whole().end).then_some((due, parts.end));

        let fits =
            work.cost(parts.clone()) <= u64::from(limit.0) * u64::from(capabilities.layers());
        let is_least = parts.len() == 1 || encoder.hidden_buffers == 0;
        ensure!(fits || is_least, "parts {parts:?} cost more than their limit of {limit}");
        Ok(())
    }

    /// Checks that `piece` goes on where its request stopped in each of `step`'s layers, and
    /// records its rows as launched.
    fn cover(&mut self, capabilities: &Capabilities, step: &Step, piece: &Piece) -> Verdict {
        let (id, start, end) = (piece.id, piece.positions.start, certain_end(piece));
        let depth = capabilities.layers() as usize;
        let layers = step.layers.start as usize..step.layers.end as usize;
        ensure!(start < end && end <= self.length, "{id} has no rows {}..{}", start.0, end.0);
        ensure!(!layers.is_empty() && layers.end <= depth, "there are no layers {layers:?}");
        let astray = |layer, front: Tokens| {
            format!("{id} went on at row {} in layer {layer}, but had come to {}", start.0, front.0)
        };

        if self.fronts.is_empty() && layers.len() == depth {
            let front = std::mem::replace(&mut self.done, end);
            ensure!(front == start, "{}", astray(0, front));
        } else {
            self.fronts.resize(depth, self.done);
            let below = self.fronts[..layers.start].last().copied().unwrap_or(end);
            ensure!(below >= end, "row {} of {id} skipped layer {}", below.0, layers.start - 1);
            for layer in layers.clone() {
                let front = std::mem::replace(&mut self.fronts[layer], end);
                ensure!(front == start, "{}", astray(layer, front));
            }
            self.done = self.fronts[depth - 1];
            if self.fronts[0] == self.done {
                self.fronts.clear();
            }
        }

        let is_last = self.done == self.length;
        self.length += Tokens(piece.samples.into());
        ensure!(piece.samples == is_last, "{id} must be sampled at its last row, and only then");
        let cuts = |at| piece.request.pictures.iter().any(|picture| picture.is_cut_at(at));
        let is_whole = !capabilities.whole_pictures || !(cuts(start) || cuts(end));
        ensure!(is_whole, "rows {}..{} of {id} cut a picture that must be whole", start.0, end.0);
        Ok(())
    }
}

/// Checks a step's height against the back end's limit and the policy's. Only a picture that must
/// be read whole may exceed the policy's `limit`.
fn within_limit(capabilities: &Capabilities, step: &Step, limit: Rows) -> Verdict {
    let pieces = step.pieces.iter();
    let (rows, tallest) = match step.lane {
        Lane::Read => (pieces.map(Piece::rows).sum(), capabilities.max_rows),
        Lane::Decode => {
            (Rows::of(pieces.map(Piece::sampled_rows).sum()), capabilities.decode_rows())
        }
    };
    ensure!(rows == step.rows(), "a step of {rows} has {} token ids", step.ids.len());
    ensure!(rows <= tallest, "a step has {rows}, but the back end takes {tallest}");
    let is_one_picture = || match &step.pieces[..] {
        [piece] => piece.request.pictures.iter().any(|it| it.positions() == piece.positions),
        _ => false,
    };
    let is_excused = || capabilities.whole_pictures && is_one_picture();
    ensure!(rows <= limit || is_excused(), "a step has {rows}, but its limit was {limit}");
    Ok(())
}
