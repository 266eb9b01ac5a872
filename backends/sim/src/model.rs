//! A stand-in for a model, whose every token depends on all that a real one's would.

use std::collections::HashMap;

use laneway_engine::{Capabilities, Piece, Request, Step, Token, TokenId, Tokens};

/// What a KV page or a carry holds for one row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Cell {
    /// A hash of the row and its position.
    content: u64,
    /// How many layers it has been through.
    depth: u32,
}

/// The device's memory.
#[derive(Debug, Default)]
pub(crate) struct Model {
    cache: HashMap<(u32, u32), Cell>,
    carries: HashMap<(u32, u32), Cell>,
}

impl Model {
    pub(crate) fn run(&mut self, capabilities: &Capabilities, step: &Step) -> Vec<Token> {
        let (mut ids, mut tokens) = (step.ids.iter(), Vec::new());
        for piece in &step.pieces {
            let place = |position: u32| {
                let size = capabilities.page_size.0;
                (piece.pages[(position / size) as usize].0, position % size)
            };
            let positions = piece.positions.start.0..piece.positions.end.0;
            for ((position, &id), row) in positions.zip(&mut ids).zip(piece.carry_at.0..) {
                let cell = self.forward(step, piece, (position, id), row);
                self.cache.insert(place(position), cell);
            }
            // Attention reads every earlier row in each of the step's layers.
            let cells = (0..piece.positions.end.0).map(|position| self.cache.get(&place(position)));
            let seen = cells.map(|cell| cell.filter(|cell| cell.depth >= step.layers.end));
            let context =
                seen.fold(0, |context, cell| mix(context, cell.map_or(0, |it| it.content)));
            if piece.samples {
                tokens.push(Token::new(sample(capabilities, &piece.request, context), 0.0));
            }
        }
        tokens
    }

    /// Takes one row through the step's layers.
    fn forward(&mut self, step: &Step, piece: &Piece, token: (u32, TokenId), row: u32) -> Cell {
        let carry = step.carry.map(|carry| (carry, row));
        let content = if step.layers.start == 0 {
            embed(&piece.request, token)
        } else {
            let carried = carry.and_then(|place| self.carries.get(&place));
            carried.filter(|cell| cell.depth == step.layers.start).map_or(0, |cell| cell.content)
        };
        let cell = Cell { content, depth: step.layers.end };
        self.carries.extend(carry.map(|place| (place, cell)));
        cell
    }
}

/// The answer that `request` must get, however it is scheduled.
pub(crate) fn answer(capabilities: &Capabilities, request: &Request) -> Vec<TokenId> {
    let most = capabilities.fit(request).unwrap_or_default().get();
    let rows = (0..).zip(request.prompt.iter().copied());
    let mut context = rows.fold(0, |context, token| mix(context, embed(request, token)));
    let mut answer = Vec::new();
    for position in (request.prompt_len().0..).take(most) {
        let id = sample(capabilities, request, context);
        answer.push(id);
        if request.stop_tokens.contains(&id) {
            break;
        }
        context = mix(context, embed(request, (position, id)));
    }
    answer
}

fn embed(request: &Request, (position, id): (u32, TokenId)) -> u64 {
    let picture = request.pictures.iter().find(|it| it.positions().contains(&Tokens(position)));
    let variant = request.variant.as_deref().unwrap_or_default().bytes();
    let bytes = variant.chain(picture.into_iter().flat_map(|picture| picture.hash));
    bytes.fold(mix(position.into(), id.into()), |content, byte| mix(content, byte.into()))
}

fn sample(capabilities: &Capabilities, request: &Request, context: u64) -> TokenId {
    let seed = request.sampling.seed.unwrap_or_default();
    (mix(context, seed) % u64::from(capabilities.vocabulary)) as TokenId
}

fn mix(state: u64, input: u64) -> u64 {
    let product = u128::from(state.rotate_left(23) ^ input ^ 0x5851_f42d) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}
