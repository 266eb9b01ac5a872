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
        if let Some(buffer) = encoding.hidden_buffer.map(|buffer| entry(&mut self.0, buffer)) {
            if parts.start > 0 {
                content = if buffer.depth == parts.start { buffer.content } else { 0 };
            }
            *buffer = Cell { content, depth: parts.end };
        }
        if setup.capabilities.encoder.as_ref().is_some_and(|it| parts.end == it.whole().end) {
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
    mix(hash(request.variant.as_deref().unwrap_or_default().as_bytes()), hash(&picture.hash))
}

/// The single f32 that the simulator uses in place of one row of an encoded tile: 24 bits of a
/// hash, which an f32 holds exactly.
fn number(content: u64, row: u32) -> f32 {
    (mix(content, row.into()) >> 40) as f32
}
