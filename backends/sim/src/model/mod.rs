//! A stand-in for a model, in which every token depends on everything that a real token would.
//!
//! A token is drawn from its **context**: a running hash of all rows so far, read back from the KV
//! pages. So a wrong page, a skipped row or a skipped layer changes the answer. On a device that
//! declares recurrence, the token also depends on what each recurrent layer's state holds.

mod cells;
mod digests;
mod states;
mod tiles;

use std::sync::Arc;

use laneway_core::{Capabilities, PageId, Picture, Piece, Request, Step, Token, TokenId, Tokens};
use laneway_engine::{Sampled, Sampler};

use self::cells::Cells;
use self::digests::Digests;
use self::states::{States, completed};
use self::tiles::Tiles;
use crate::Bug;
use crate::setup::{Scrutiny, Setup};

/// What a KV page or a hidden buffer holds for one row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Cell {
    /// A hash of the row and its position.
    content: u64,
    /// How many layers the row has been through.
    depth: u32,
}

/// The simulated device's memory. The KV pages are kept either as `cells`, in full, or as
/// `digests`, which are cheaper.
#[derive(Debug, Default)]
pub(crate) struct Model {
    cells: Cells,
    digests: Digests,
    states: States,
    hidden_buffers: Vec<Vec<Cell>>,
    tiles: Tiles,
    /// Scratch: the content of each row of the piece that is being run.
    rows: Vec<u64>,
}

impl Model {
    /// Returns a token for each sampled row, and then one for each scored row.
    pub(crate) fn run(&mut self, setup: &Setup, step: &Step) -> Vec<Sampled> {
        if let Some(encoding) = &step.encoding {
            self.tiles.encode(setup, &step.pieces[0].request, encoding);
            return Vec::new();
        }
        if setup.scrutiny == Scrutiny::Unchecked {
            return (0..step.work.logit_rows()).map(|_| Ok(Token::new(0, 0.0))).collect();
        }
        let (capabilities, mut ids) = (&setup.capabilities, &step.ids[..]);
        let mut tokens = Vec::with_capacity(step.work.logit_rows() as usize);
        let mut scores = Vec::new();
        for (index, piece) in step.pieces.iter().enumerate() {
            let own = ids.split_off(..piece.rows().get()).unwrap_or_default();
            self.forward(setup, step, index, own);
            if piece.state.is_some() {
                self.states.run(setup, step, piece, &self.rows);
            }
            // A piece's scored rows come before those that it samples.
            let mut scored = piece.scored_rows(0);
            let draw = |context| match scored.next() {
                Some(it) => {
                    let context = self.states.complete(context, it.row);
                    scores.push(Ok(score(capabilities, it.id, it.top_logprobs, context)));
                }
                None => {
                    let context = self.states.complete(context, own.len() - 1);
                    tokens.push(Ok(Token::new(sample(capabilities, &piece.request, context), 0.0)));
                }
            };
            // `digests` keeps only a running hash of each page's rows, from which the row of a
            // rejected guess can't be removed. So a device that takes guesses always uses `cells`,
            // which stores every row.
            if setup.scrutiny == Scrutiny::Thorough || capabilities.max_guesses > 0 {
                self.cells.attend(setup, piece, &self.rows, step.layers.end, draw);
            } else if step.layers.end == capabilities.layers() {
                self.digests.attend(setup, piece, &self.rows, draw);
            }
        }
        tokens.append(&mut scores);
        tokens
    }

    /// Leaves what a `step` that failed half way might leave.
    pub(crate) fn fail(&mut self, setup: &Setup, step: &Step) {
        self.states.spoil(setup, step);
    }

    /// Fills `rows` for the step's piece at `index`: from `ids` at layer 0, and otherwise from the
    /// hidden buffer. A buffered row that has been through the wrong number of layers counts as
    /// zero, which makes the answer wrong.
    fn forward(&mut self, setup: &Setup, step: &Step, index: usize, ids: &[TokenId]) {
        let piece = &step.pieces[index];
        self.rows.clear();
        if step.layers.start == 0 {
            let flaw = u64::from(!tiles::are_right(setup, step, index));
            let rows = embed(&setup.capabilities, &piece.request, piece.positions.start, ids);
            self.rows.extend(rows.map(|row| row ^ flaw));
        }
        let Some(buffer) = step.hidden_buffer else { return };
        let buffer = entry(&mut self.hidden_buffers, buffer);
        let at = piece.hidden_at.get()..piece.hidden_at.get() + ids.len();
        buffer.resize(buffer.len().max(at.end), Cell::default());
        let cells = &mut buffer[at];
        if step.layers.start > 0 {
            let content =
                |cell: &Cell| if cell.depth == step.layers.start { cell.content } else { 0 };
            self.rows.extend(cells.iter().map(content));
        }
        for (cell, &content) in cells.iter_mut().zip(&self.rows) {
            *cell = Cell { content, depth: step.layers.end };
        }
    }
}

/// The page that attention reads at `index` of a piece's page list. A planted bug makes it the
/// wrong one.
fn page_read(setup: &Setup, piece: &Piece, index: usize) -> PageId {
    PageId(piece.pages[index].0 ^ u32::from(index == 0 && setup.has(Bug::ReadsWrongPage)))
}

/// The answer that `request` must get, however it is scheduled.
pub(crate) fn answer(setup: Arc<Setup>, request: Arc<Request>) -> impl Iterator<Item = TokenId> {
    let most = setup.capabilities.fit(&request).unwrap_or_default().get();
    let mut context =
        embed(&setup.capabilities, &request, Tokens::ZERO, &request.prompt).fold(0, absorb);
    let mut has_stopped = false;
    (request.prompt_len().0..).take(most).map_while(move |position| {
        let device = &setup.capabilities;
        let id = (!has_stopped).then(|| sample(device, &request, completed(device, context)))?;
        has_stopped = request.stop_tokens.contains(&id);
        for row in embed(device, &request, Tokens(position), &[id]) {
            context = absorb(context, row);
        }
        Some(id)
    })
}

/// The scores that `request`'s prompt must get, however it is scheduled.
pub(crate) fn scores(capabilities: &Capabilities, request: &Request) -> Vec<Token> {
    let Some(scoring) = request.scoring else { return Vec::new() };
    let contexts = running_hashes(0, embed(capabilities, request, Tokens::ZERO, &request.prompt));
    let contexts = contexts.map(|context| completed(capabilities, context));
    let rows = contexts.zip(request.prompt.iter().skip(1)).skip(request.scored_rows().start.get());
    rows.map(|(context, &id)| score(capabilities, id, scoring.top_logprobs, context)).collect()
}

/// Makes up a log-probability for the token `id` after `context`, and `top` alternatives to it.
fn score(capabilities: &Capabilities, id: TokenId, top: u32, context: u64) -> Token {
    let mut token = Token::new(id, -1.0 - (mix(context, id.into()) >> 44) as f32 / 65_536.0);
    let vocabulary = u64::from(capabilities.vocabulary);
    let other = |rank| (((context >> 1) + u64::from(rank)) % vocabulary) as TokenId;
    let ranks = 0..top.min(capabilities.vocabulary);
    token.top = ranks.map(|rank| (other(rank), -1.0 - rank as f32)).collect();
    token
}

/// The content of each row with `ids`, from position `start` on: a hash of its id, its position,
/// the request's variant, any picture there, and its coordinates if the device takes them.
#[inline(always)]
pub(crate) fn embed(
    capabilities: &Capabilities,
    request: &Request,
    start: Tokens,
    ids: &[TokenId],
) -> impl Iterator<Item = u64> {
    let variant = hash(request.variant.as_deref().unwrap_or_default().as_bytes());
    let (pictures, positions) = (&request.pictures, start..start + Tokens::of(ids.len()));
    let mut coordinates = capabilities.coordinates.then(|| request.coordinates(positions));
    let is_plain = pictures.is_empty() && coordinates.is_none();
    ids.iter().zip(start.0..).map(
        #[inline(always)]
        move |(&id, position)| {
            let token = u64::from(position) << 32 | u64::from(id);
            if is_plain {
                return mix(variant, token);
            }
            let row = mix(variant ^ picture_at(pictures, position).rotate_left(1), token);
            let place = coordinates.as_mut().and_then(Iterator::next);
            place.map_or(row, |place| place.into_iter().map(u64::from).fold(row, mix))
        },
    )
}

/// A hash of the picture that covers `position`, or 0 if none does.
fn picture_at(pictures: &[Picture], position: u32) -> u64 {
    let begun = &pictures[..pictures.partition_point(|picture| picture.at.0 <= position)];
    let picture = begun.last().filter(|picture| position < picture.positions().end.0);
    picture.map_or(0, |picture| hash(&picture.hash))
}

/// The running hash after each of `rows`, if it was `before` before the first.
pub(crate) fn running_hashes(
    before: u64,
    rows: impl Iterator<Item = u64>,
) -> impl Iterator<Item = u64> {
    rows.scan(before, |hash, row| {
        *hash = absorb(*hash, row);
        Some(*hash)
    })
}

fn hash(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |hash, &byte| mix(hash, byte.into()))
}

fn sample(capabilities: &Capabilities, request: &Request, context: u64) -> TokenId {
    let seed = request.sampling.seed.unwrap_or_default();
    (((mix(context, seed) >> 32) * u64::from(capabilities.vocabulary)) >> 32) as TokenId
}

/// Draws the `tokens` of `step` again for each request with a constraint or a logits hook, from made-up
/// logits in which the earlier draw is by far the likeliest.
pub(crate) fn apply_hooks(capabilities: &Capabilities, step: &Step, mut tokens: &mut [Sampled]) {
    for piece in step.sampled() {
        let own = tokens.split_off_mut(..piece.sampled_rows()).unwrap_or_default();
        if piece.request.sampling.hook.is_none() && piece.request.constraint.is_none() {
            continue;
        }
        for (row, token) in own.iter_mut().enumerate() {
            let logit = |id| if token.as_ref().is_ok_and(|it| it.id == id) { 100.0 } else { 0.0 };
            let logits: Vec<_> = (0..capabilities.vocabulary).map(logit).collect();
            *token = Sampler::default().sample_row(piece, row, &logits);
        }
    }
}

/// The running hash after one more `row`. A row is a hash already, so this need only make their order
/// matter, which is quicker than [`mix`].
fn absorb(context: u64, row: u64) -> u64 {
    context.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(row)
}

pub(crate) fn mix(state: u64, input: u64) -> u64 {
    let product = u128::from(state.rotate_left(23) ^ input ^ 0x5851_f42d) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

/// The element at `index`. The vector grows to hold it, so untouched memory costs nothing.
pub(crate) fn entry<T: Default>(memory: &mut Vec<T>, index: u32) -> &mut T {
    if memory.len() <= index as usize {
        memory.resize_with(index as usize + 1, T::default);
    }
    &mut memory[index as usize]
}
