//! A stand-in for an encoder. A tile's rows are right only if each of its parts ran once, in order.

use laneway_core::{Encoding, Picture, Request, Step};

use super::{Cell, entry, hash, mix};
use crate::setup::Setup;

/// The encoder's hidden buffers, one `Cell` each. Here a cell's `depth` is how many encoder parts
/// its tile has been through.
#[derive(Debug, Default)]
pub(super) struct Tiles(Vec<Cell>);

impl Tiles {
    pub(super) fn encode(&mut self, setup: &Setup, request: &Request, encoding: &Encoding) {
        let (picture, parts) = (&request.pictures[encoding.picture], &encoding.parts);
        let mut content = content(request, picture);
        // Each buffer is marked with its place in the tile, so that a change of order shows.
        let held = |place: u64| Cell { content: mix(content, place), depth: parts.start };
        let mut places = (0..).zip(&encoding.hidden_buffers);
        if parts.start > 0 && places.any(|(place, &it)| *entry(&mut self.0, it) != held(place)) {
            content = 0;
        }
        for (place, &buffer) in (0..).zip(&encoding.hidden_buffers) {
            *entry(&mut self.0, buffer) = Cell { content: mix(content, place), depth: parts.end };
        }
        let encoder = setup.capabilities.encoder.as_ref();
        if encoder.is_some_and(|it| parts.end == it.work(picture.rows).whole().end) {
            encoding.deliver((0..picture.rows.0).map(|row| number(content, row)).collect());
        }
    }
}

/// Whether piece `index` of the step was given the right encoded rows for each tile that it covers.
pub(super) fn are_right(setup: &Setup, step: &Step, index: usize) -> bool {
    let (Some(encoder), piece) = (&setup.capabilities.encoder, &step.pieces[index]) else {
        return true;
    };
    piece.request.pictures.iter().filter(|picture| encoder.takes(picture)).all(|picture| {
        let start = picture.at.max(piece.positions.start);
        let positions = start..start + picture.rows_among(&piece.positions).tokens();
        let rows = (positions.start - picture.at).0..(positions.end - picture.at).0;
        let wanted = rows.map(|row| number(content(&piece.request, picture), row));
        step.picture_rows(index, &positions).unwrap_or_default().iter().copied().eq(wanted)
    })
}

fn content(request: &Request, picture: &Picture) -> u64 {
    let variant = hash(request.variant.as_deref().unwrap_or_default().as_bytes());
    let shape = mix(picture.rows.0.into(), picture.columns.map_or(0, |it| it.get().into()));
    mix(mix(variant, shape), hash(&picture.hash))
}

/// The single f32 that the simulator uses in place of one row of an encoded tile: 24 bits of a
/// hash, which an f32 holds exactly.
fn number(content: u64, row: u32) -> f32 {
    (mix(content, row.into()) >> 40) as f32
}
