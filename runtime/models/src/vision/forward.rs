//! The encoder's forward pass, a few parts at a time.

use std::mem;
use std::ops::Range;

use laneway_core::{Bytes, Pages, Rows, Tokens};
use laneway_device::{
    Batch, Device, DeviceError, Lane, PIECE_WORDS, Queue, Result, RowBuffers, Target, Workspace,
    check,
};

use super::program::BufferIds;
use super::schedule::{Schedule, Task};
use crate::Model;
use crate::lane::worse;
use crate::ring::Ring;

/// The encoder's own queue, and the buffers that tiles pass through.
pub(crate) struct Forward<D: Device> {
    schedule: Schedule,
    queue: D::Queue,
    batch: Batch,
    pages: Pages,
    buffers: RowBuffers<D>,
    ids: BufferIds,
    /// The state of each tile that is being encoded. The first entry is for a tile that is encoded
    /// in one step, and the others are for tiles that take several.
    tiles: Vec<Tile<D>>,
    /// The pixels of one block of patches, in the order of the patch embedding's weights.
    gathered: Vec<u8>,
    /// Rows of zeros, which are never written. The connector's sums start from them.
    zeros: D::Hidden,
    /// The pinned buffer through which a tile's rows come back.
    download: D::Pinned,
    model: Model<D>,
}

/// The state that a half-encoded tile keeps between two of the encoder's parts.
struct Tile<D: Device> {
    /// The hidden states and the queries of each block of patches.
    blocks: Vec<(D::Hidden, D::Operand)>,
    cache: D::Cache,
    /// The tile's output rows. They are added up by the connector, which projects the encoder's
    /// results to the text model's width.
    rows: D::Hidden,
}

impl<D: Device> Forward<D> {
    /// Allocates the encoder's buffers, if `model` is a stage that has an encoder.
    pub(crate) fn new(model: &Model<D>) -> Result<Option<Self>> {
        let (device, info) = (model.device(), model.device().info());
        let (Some(vision), Some(encoder)) = (model.config().vision, &model.placement().encoder)
        else {
            return Ok(None);
        };
        let (schedule, program) = (Schedule::new(vision, &info), &encoder.blueprint.program);
        let (height, rows) = (Rows::of(schedule.blocks[0].len()), Rows::of(vision.rows()));
        let context = Tokens::of(vision.patches());
        let pages = Pages(context.0.div_ceil(info.page_size.0));
        let table_words = PIECE_WORDS + pages.get();
        let workspace = Workspace { rows: height, spans: 1, context, table_words };

        let block = |_| {
            let qkv = device.operand(height, vision.heads.qkv_width())?;
            Ok((device.hidden(height, vision.width)?, qkv))
        };
        let tile = |_| {
            Ok(Tile {
                blocks: schedule.blocks.iter().map(block).collect::<Result<_>>()?,
                cache: device.cache(program.cache_size(pages, 0))?,
                rows: device.hidden(rows, vision.out_width)?,
            })
        };
        Ok(Some(Self {
            queue: device.queue(Lane::Read, program, &workspace)?,
            batch: Batch::default(),
            buffers: program.buffers(device, height)?,
            ids: encoder.ids,
            tiles: (0..Schedule::TILES).map(tile).collect::<Result<_>>()?,
            gathered: Vec::with_capacity(height.get() * vision.patch_bytes()),
            zeros: device.hidden(rows, vision.out_width)?,
            download: device.pinned(Bytes::of(rows.get() * vision.out_width * size_of::<f32>()))?,
            model: model.clone(),
            schedule,
            pages,
        }))
    }

    /// Takes a tile's `pixels` through `parts` of the schedule, and waits for them. A tile that
    /// takes several steps keeps its state in the numbered `buffer`. After the last part, returns
    /// its rows.
    pub(crate) fn run(
        &mut self,
        ring: &mut Ring<D>,
        pixels: &[u8],
        parts: Range<u32>,
        buffer: Option<u32>,
        beside: bool,
    ) -> Result<Option<Vec<f32>>> {
        let (vision, count) = (self.schedule.vision, self.schedule.parts.len());
        let parts = parts.start as usize..parts.end as usize;
        let (tile, is_last) = (buffer.map_or(0, |it| it as usize + 1), parts.end == count);
        check::equal("the size of a tile", pixels.len(), vision.tile_bytes())?;
        check::index("encoder's buffer", tile, self.tiles.len())?;
        check::that(parts.end <= count, || format!("there are no parts {parts:?} of {count}"))?;

        // `begun` is the block of patches for which a step has been started on the queue.
        // Consecutive parts that work on the same block share that step.
        let mut begun = None;
        let queued = parts.into_iter().try_for_each(|index| {
            let (task, block) = self.schedule.parts[index];
            if task == Task::Connect {
                begun = None;
                return self.connect(tile, block, beside);
            }
            if begun.replace(block) != Some(block) {
                self.begin(self.schedule.blocks[block].clone(), beside)?;
                ring.words(&mut self.queue, self.batch.table(), Target::Table, 0)?;
            }
            if task == Task::Embed {
                self.upload(ring, pixels, block)?;
            }
            self.swap_buffers(tile, block);
            let ran = self.run_section(task.section(vision.layers), tile);
            self.swap_buffers(tile, block);
            ran
        });
        worse(queued, self.queue.finish())?;
        let download = || {
            let mut rows = vec![0.0; vision.rows() * vision.out_width];
            self.queue.download_rows(&mut self.download, &self.tiles[tile].rows, 0, &mut rows)?;
            Ok(rows)
        };
        is_last.then(download).transpose()
    }

    fn begin(&mut self, patches: Range<usize>, beside: bool) -> Result<()> {
        self.batch.reset(1);
        self.batch.push(patches.start as u32, patches.len() as u32, 0..self.pages.0, false);
        self.queue.begin(&self.batch, beside)
    }

    /// Uploads the positions and the pixels of a block's patches.
    fn upload(&mut self, ring: &mut Ring<D>, pixels: &[u8], block: usize) -> Result<()> {
        let Self { schedule: Schedule { vision, blocks, .. }, queue, gathered, .. } = self;
        let positions = blocks[block].clone().map(|nth| vision.position(nth) as u32);
        ring.words(queue, &Vec::from_iter(positions), Target::Ids, 0)?;
        vision.gather(pixels, blocks[block].clone(), gathered);
        queue.upload_pixels(ring.lease(gathered)?, gathered, &mut self.buffers[self.ids.pixels])
    }

    /// Swaps the program's buffers of hidden states and queries with the saved ones of a block of
    /// patches. A second call swaps them back.
    fn swap_buffers(&mut self, tile: usize, block: usize) {
        let (hidden, qkv) = &mut self.tiles[tile].blocks[block];
        mem::swap(hidden, &mut self.buffers[self.ids.hidden]);
        mem::swap(qkv, &mut self.buffers[self.ids.qkv]);
    }

    fn run_section(&mut self, section: usize, tile: usize) -> Result<()> {
        let encoder = self.model.placement().encoder.as_ref();
        let Some((encoder, weights)) = encoder.zip(self.model.weights().encoder.as_ref()) else {
            return Err(DeviceError::BadArguments("the stage has no encoder".into()));
        };
        let (program, cache) = (&encoder.blueprint.program, Some(&self.tiles[tile].cache));
        self.queue.run(program, section..section + 1, weights, &mut self.buffers, cache)
    }

    /// Runs the connector on a block of patches, and adds the results to the tile's rows. Each
    /// group of patches has its own matrix, so this takes a step for each group that the block
    /// overlaps.
    fn connect(&mut self, tile: usize, block: usize, beside: bool) -> Result<()> {
        let (Range { start, end }, ids) = (self.schedule.blocks[block].clone(), self.ids);
        let vision = self.schedule.vision;
        for group in start / vision.rows()..end.div_ceil(vision.rows()) {
            let first = group * vision.rows();
            let (from, to) = (start.max(first), end.min(first + vision.rows()));
            self.begin(from..to, beside)?;

            let Self { queue, buffers, tiles, zeros, .. } = self;
            let Tile { blocks, rows, .. } = &tiles[tile];
            let so_far = if group == 0 { &*zeros } else { rows };
            queue.copy(&blocks[block].0, from - start..to - start, &mut buffers[ids.hidden], 0)?;
            queue.copy(so_far, from - first..to - first, &mut buffers[ids.sums], 0)?;
            self.run_section(Task::Connect.section(vision.layers) + group, tile)?;
            let rows = &mut self.tiles[tile].rows;
            self.queue.copy(&self.buffers[ids.sums], 0..to - from, rows, from - first)?;
        }
        Ok(())
    }
}
