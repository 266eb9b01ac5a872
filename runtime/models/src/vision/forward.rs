//! The encoder's forward pass, a few parts at a time.

use std::ops::Range;

use laneway_core::{Pages, Rows, Tokens};
use laneway_device::{
    Activation, Batch, Device, Lane, PIECE_WORDS, Queue, Result, Shape, Target, Workspace, check,
};

use super::parts::{Part, Parts, Task};
use super::weights::{Layer, Weights};
use crate::forward::worse;
use crate::ring::Ring;

/// A block writes the next layer's keys while later blocks still read this one's.
const CACHED_LAYERS: usize = 2;

/// What takes an uploaded pixel, from -127.5 to 127.5, to the model's range of -1 to 1.
const PIXEL_SCALE: f32 = 1.0 / 127.5;

/// A queue of the encoder's shape, and the buffers that tiles pass through.
pub(crate) struct Forward<D: Device> {
    parts: Parts,
    queue: D::Queue,
    batch: Batch,
    pages: Pages,
    /// First the one for a tile that is done in one step, and then the carries.
    tiles: Vec<Tile<D>>,
    gathered: Vec<u8>,
    pixels: D::Operand,
    normed: D::Operand,
    attended: D::Operand,
    inner: D::Operand,
    /// Some patches of one group, and their share of the tile's rows.
    group: D::Hidden,
    sums: D::Hidden,
    zeros: D::Hidden,
    /// With these, rope turns nothing and only fills the cache.
    no_frequencies: D::Vector,
}

/// All that a tile keeps between two parts.
struct Tile<D: Device> {
    /// Each block's residual stream, and its queries.
    blocks: Vec<(D::Hidden, D::Operand)>,
    cache: D::Cache,
    rows: D::Hidden,
}

/// Which block of which of the tiles a part works on.
#[derive(Clone, Copy)]
struct Place {
    tile: usize,
    block: usize,
}

impl<D: Device> Forward<D> {
    pub(crate) fn new(device: &D, parts: Parts) -> Result<Self> {
        let (vision, height) = (parts.vision, Rows::of(parts.blocks[0].len()));
        let shape = Shape { layers: CACHED_LAYERS, ..vision.shape };
        let (context, rows) = (Tokens::of(vision.patches()), Rows::of(vision.rows()));
        let pages = Pages(context.0.div_ceil(device.info().page_size.0));
        let table_words = PIECE_WORDS + pages.get();
        let workspace = Workspace { rows: height, spans: 1, context, table_words };
        let mut queue = device.queue(Lane::Read, &shape, &workspace)?;

        let block = |_| {
            let qkv = device.operand(height, shape.heads.qkv_width())?;
            Ok((device.hidden(height, shape.width)?, qkv))
        };
        let tile = |_| {
            Ok(Tile {
                blocks: parts.blocks.iter().map(block).collect::<Result<_>>()?,
                cache: device.cache(&shape, pages)?,
                rows: device.hidden(rows, vision.out_width)?,
            })
        };
        let mut zeros = device.hidden(rows, vision.out_width)?;
        queue.write(&mut zeros, &vec![0.0; rows.get() * vision.out_width])?;
        Ok(Self {
            tiles: (0..parts.tiles()).map(tile).collect::<Result<_>>()?,
            gathered: Vec::with_capacity(height.get() * vision.patch_bytes()),
            pixels: device.operand(height, vision.patch_bytes())?,
            normed: device.operand(height, shape.width)?,
            attended: device.operand(height, shape.width)?,
            inner: device.operand(height, shape.inner)?,
            group: device.hidden(rows, shape.width)?,
            sums: device.hidden(rows, vision.out_width)?,
            no_frequencies: device.vector(&vec![0.0; shape.heads.size / 2])?,
            batch: Batch::default(),
            parts,
            queue,
            pages,
            zeros,
        })
    }

    /// Takes a `tile` through `parts` and waits for them. After the last, returns its rows.
    pub(crate) fn run(
        &mut self,
        weights: &Weights<D>,
        ring: &mut Ring<D>,
        tile: &[u8],
        parts: Range<u32>,
        carry: Option<u32>,
        beside: bool,
    ) -> Result<Option<Vec<f32>>> {
        let (parts, count) = (parts.start as usize..parts.end as usize, self.parts.all.len());
        let (place, is_last) = (carry.map_or(0, |it| it as usize + 1), parts.end == count);
        check::equal("the size of a tile", tile.len(), self.parts.vision.tile_bytes())?;
        check::index("encoder's carry", place, self.tiles.len())?;
        check::that(parts.end <= count, || format!("there are no parts {parts:?} of {count}"))?;

        let mut begun = None;
        let queued = parts.into_iter().try_for_each(|index| {
            let Part { task, block } = self.parts.all[index];
            // The connector works on other rows than the block's, and begins steps of its own.
            let wanted = Some(block).filter(|_| task != Task::Connect);
            if std::mem::replace(&mut begun, wanted) != wanted && wanted.is_some() {
                self.begin(self.parts.blocks[block].clone(), beside)?;
                ring.words(&mut self.queue, self.batch.table(), Target::Table, 0)?;
            }
            let at = Place { tile: place, block };
            match task {
                Task::Embed => self.embed(weights, ring, tile, at),
                Task::Project(layer) => self.project(&weights.layers[layer], layer, at),
                Task::Attend(layer) => self.attend(&weights.layers[layer], layer, at),
                Task::FeedForward(layer) => self.feed_forward(&weights.layers[layer], at),
                Task::Connect => self.connect(weights, at, beside),
            }
        });
        worse(queued, self.queue.finish())?;
        is_last.then(|| self.queue.read(&self.tiles[place].rows)).transpose()
    }

    fn begin(&mut self, patches: Range<usize>, beside: bool) -> Result<()> {
        self.batch.reset(1);
        self.batch.push(patches.start as u32, patches.len() as u32, 0..self.pages.0, false);
        self.queue.begin(&self.batch, beside)
    }

    fn embed(
        &mut self,
        weights: &Weights<D>,
        ring: &mut Ring<D>,
        tile: &[u8],
        Place { tile: place, block }: Place,
    ) -> Result<()> {
        let Self { parts: Parts { vision, blocks, .. }, queue, gathered, pixels, .. } = self;
        let (hidden, _) = &mut self.tiles[place].blocks[block];
        let positions: Vec<_> =
            blocks[block].clone().map(|it| vision.position(it) as u32).collect();
        ring.words(queue, &positions, Target::Ids, 0)?;
        queue.embed(&weights.positions, 1.0, hidden)?;

        vision.gather(tile, blocks[block].clone(), gathered);
        queue.upload_pixels(ring.lease(gathered)?, gathered, pixels)?;
        queue.matmul_add(pixels, &weights.patches.weights, PIXEL_SCALE, hidden)?;
        queue.bias_add(&weights.patches.bias, hidden)
    }

    fn project(&mut self, layer: &Layer<D>, index: usize, at: Place) -> Result<()> {
        let Self { parts, queue, normed, no_frequencies, .. } = self;
        let Tile { blocks, cache, .. } = &mut self.tiles[at.tile];
        let ((hidden, qkv), norm) = (&mut blocks[at.block], &layer.attention_norm);
        queue.layer_norm(hidden, &norm.weights, &norm.bias, parts.vision.epsilon, normed)?;
        queue.matmul(normed, &layer.qkv.weights, qkv)?;
        queue.bias(qkv, &layer.qkv.bias, Activation::Identity)?;
        queue.rope_and_cache(qkv, no_frequencies, cache, index % CACHED_LAYERS)
    }

    fn attend(&mut self, layer: &Layer<D>, index: usize, at: Place) -> Result<()> {
        let Self { parts: Parts { vision, .. }, queue, attended, .. } = self;
        let Tile { blocks, cache, .. } = &mut self.tiles[at.tile];
        let ((hidden, qkv), length) = (&mut blocks[at.block], Tokens::of(vision.patches()));
        let scale = (vision.shape.heads.size as f32).sqrt().recip();
        queue.full_attention(qkv, cache, index % CACHED_LAYERS, scale, length, attended)?;
        queue.matmul_add(attended, &layer.output.weights, 1.0, hidden)?;
        queue.bias_add(&layer.output.bias, hidden)
    }

    fn feed_forward(&mut self, layer: &Layer<D>, at: Place) -> Result<()> {
        let Self { parts, queue, normed, inner, .. } = self;
        let ((hidden, _), norm) =
            (&mut self.tiles[at.tile].blocks[at.block], &layer.feed_forward_norm);
        queue.layer_norm(hidden, &norm.weights, &norm.bias, parts.vision.epsilon, normed)?;
        queue.matmul(normed, &layer.up.weights, inner)?;
        queue.bias(inner, &layer.up.bias, Activation::Gelu)?;
        queue.matmul_add(inner, &layer.down.weights, 1.0, hidden)?;
        queue.bias_add(&layer.down.bias, hidden)
    }

    /// Adds a block's patches to the tile's rows, group by group.
    fn connect(&mut self, weights: &Weights<D>, at: Place, beside: bool) -> Result<()> {
        let Place { tile: place, block } = at;
        let (Range { start, end }, vision) = (self.parts.blocks[block].clone(), self.parts.vision);
        for index in start / vision.rows()..end.div_ceil(vision.rows()) {
            let first = index * vision.rows();
            let (from, to) = (start.max(first), end.min(first + vision.rows()));
            self.begin(from..to, beside)?;

            let Self { queue, group, normed, sums, zeros, .. } = self;
            let (Tile { blocks, rows, .. }, norm) = (&mut self.tiles[place], &weights.norm);
            queue.copy(&blocks[block].0, from - start..to - start, group, 0)?;
            queue.layer_norm(group, &norm.weights, &norm.bias, vision.epsilon, normed)?;
            queue.copy(if index == 0 { zeros } else { rows }, from - first..to - first, sums, 0)?;
            queue.matmul_add(normed, &weights.connector[index], 1.0, sums)?;
            queue.copy(sums, 0..to - from, rows, from - first)?;
        }
        Ok(())
    }
}
