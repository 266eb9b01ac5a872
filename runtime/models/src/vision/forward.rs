//! The encoder's forward pass, a few parts at a time.

use std::mem;
use std::ops::Range;

use laneway_core::plan::uploads::TABLE_RUN;
use laneway_core::{Bytes, Pages, Rows, Tokens};
use laneway_device::{
    Batch, COORDINATE_WORDS, Device, DeviceError, Lane, PIECE_WORDS, Program, Queue, Result,
    RowBuffers, Target, Workspace, check,
};

use super::config::{Family, Vision};
use super::layout::Layout;
use super::program::BufferIds;
use super::schedule::{Schedule, Task};
use crate::Model;
use crate::lane::worse;
use crate::ring::Ring;

/// A tile to encode.
#[derive(Clone, Copy)]
pub(crate) struct Tile<'a> {
    pub(crate) pixels: &'a [u8],
    pub(crate) rows: Rows,
    /// How many of its rows lie side by side. An encoder of square tiles ignores this.
    pub(crate) columns: usize,
    /// The hidden buffer of each of its blocks. A tile of one block that is encoded in one step
    /// needs none.
    pub(crate) hidden_buffers: &'a [u32],
}

/// The encoder's own queue, and the buffers that tiles pass through.
pub(crate) struct Forward<D: Device> {
    vision: Vision,
    declared: laneway_core::Encoder,
    tasks: Vec<Task>,
    queue: D::Queue,
    batch: Batch,
    buffers: RowBuffers<D>,
    ids: BufferIds,
    /// The scheduler's hidden buffers, and then one for a tile that has none.
    blocks: Vec<Block<D>>,
    /// The keys and values of the blocks, each of which has `block_pages` pages, in their order.
    cache: D::Cache,
    block_pages: u32,
    /// The pixels of one block of patches, and their learnt positions, on their way to the device.
    gathered: (Vec<u8>, Vec<f32>),
    /// Rows of zeros, which are never written. The connector's sums and rows start from them.
    zeros: [D::Hidden; 2],
    /// The pinned buffer through which a block's rows come back.
    download: D::Pinned,
    model: Model<D>,
}

/// What a block of a half-encoded tile keeps between two parts.
struct Block<D: Device> {
    hidden: D::Hidden,
    qkv: D::Operand,
    /// The rows that the connector has made of the block.
    rows: D::Hidden,
}

/// What all the parts of one step share.
struct Run<'a> {
    pixels: &'a [u8],
    layout: Layout,
    /// The encoder's program, with attention over all of the tile's patches.
    program: Program,
    hidden_buffers: &'a [u32],
    beside: bool,
}

impl<D: Device> Forward<D> {
    /// Allocates the buffers of the `declared` encoder, if `model` is the stage that has it.
    pub(crate) fn new(
        model: &Model<D>,
        declared: Option<&laneway_core::Encoder>,
    ) -> Result<Option<Self>> {
        let (device, info) = (model.device(), model.device().info());
        let Some((encoder, declared)) = model.placement().encoder.as_ref().zip(declared) else {
            return Ok(None);
        };
        let (schedule, program) =
            (Schedule::new(encoder, &info, declared.rows), &encoder.blueprint.program);
        let (vision, ids) = (encoder.vision, encoder.ids);
        let (height, rows) = (Rows::of(schedule.block()), Rows::of(schedule.block_rows));
        let (count, block_pages) =
            (declared.hidden_buffers + 1, height.0.div_ceil(info.page_size.0));
        let context = Tokens::of(schedule.tile_rows * vision.patches_per_row());
        let table_words =
            PIECE_WORDS + COORDINATE_WORDS * height.get() + (count * block_pages) as usize;
        let block = |_| {
            Ok(Block {
                hidden: device.hidden(height, vision.width)?,
                qkv: device.operand(height, encoder.heads.qkv_width())?,
                rows: device.hidden(rows, vision.out_width)?,
            })
        };
        let zeros = |id| device.hidden(rows, program.widths()[id]);
        Ok(Some(Self {
            queue: device.queue(
                Lane::Read,
                program,
                &Workspace { rows: height, spans: 1, context, table_words },
            )?,
            declared: declared.clone(),
            tasks: schedule.passes().flatten().collect(),
            batch: Batch::default(),
            buffers: program.buffers(device, height)?,
            blocks: (0..count).map(block).collect::<Result<_>>()?,
            cache: device.cache(program.cache_size(Pages(count * block_pages), 0))?,
            gathered: Default::default(),
            zeros: [zeros(ids.sums)?, zeros(ids.rows)?],
            download: device.pinned(Bytes::of(rows.get() * vision.out_width * size_of::<f32>()))?,
            model: model.clone(),
            block_pages,
            vision,
            ids,
        }))
    }

    /// Takes a `tile` through some `parts` of its work, and waits for them. After the last part,
    /// returns its rows.
    pub(crate) fn run(
        &mut self,
        ring: &mut Ring<D>,
        tile: Tile<'_>,
        parts: Range<u32>,
        beside: bool,
    ) -> Result<Option<Vec<f32>>> {
        let (spare, per_row) = ([self.declared.hidden_buffers], self.vision.patches_per_row());
        let hidden_buffers =
            if tile.hidden_buffers.is_empty() { &spare } else { tile.hidden_buffers };
        let needed = self.declared.buffers_for(tile.rows) as usize;
        check::equal("the number of a tile's hidden buffers", hidden_buffers.len(), needed)?;
        hidden_buffers
            .iter()
            .try_for_each(|&it| check::index("encoder's buffer", it as usize, self.blocks.len()))?;
        let encoder = self.model.placement().encoder.as_ref().ok_or_else(no_encoder)?;
        let run = Run {
            pixels: tile.pixels,
            layout: Layout::new(self.vision, tile.pixels.len(), tile.rows.get(), tile.columns)?,
            program: encoder
                .blueprint
                .program
                .attending_to(Tokens::of(tile.rows.get() * per_row))?,
            hidden_buffers,
            beside,
        };
        let work = self.declared.work(tile.rows);
        let (is_last, parts) = (parts.end == work.whole().end, Vec::from_iter(work.parts(parts)));

        // Consecutive parts that work on the same block share one step of the queue.
        let queued = parts.chunk_by(|a, b| a.patches == b.patches).try_for_each(|parts| {
            let Range { start, end } = parts[0].patches;
            let rows = start as usize / per_row..end as usize / per_row;
            let block = hidden_buffers[(start / self.declared.block) as usize] as usize;
            self.begin(ring, &run, &rows)?;
            parts
                .iter()
                .try_for_each(|part| self.task(ring, &run, self.tasks[part.task], &rows, block))
        });
        worse(queued, self.queue.finish())?;
        is_last.then(|| self.download(tile.rows, hidden_buffers)).transpose()
    }

    /// Starts a step for the patches that make some `rows` of the tile.
    fn begin(&mut self, ring: &mut Ring<D>, run: &Run<'_>, rows: &Range<usize>) -> Result<()> {
        let (per_row, each) = (self.vision.patches_per_row(), self.block_pages);
        let pages = run.hidden_buffers.iter().flat_map(|block| block * each..(block + 1) * each);
        self.batch.reset(1);
        self.batch.push((rows.start * per_row) as u32, (rows.len() * per_row) as u32, pages, false);
        if matches!(self.vision.family, Family::Qwen { .. }) {
            let patches = run.layout.patches(rows.clone());
            self.batch
                .set_coordinates(patches.map(|[down, across]| [0, down as u32, across as u32]));
        }
        self.queue.begin(&self.batch, run.beside)?;
        let mut runs = self.batch.table().chunks(TABLE_RUN).zip((0..).step_by(TABLE_RUN));
        runs.try_for_each(|(words, at)| ring.words(&mut self.queue, words, Target::Table, at))
    }

    fn task(
        &mut self,
        ring: &mut Ring<D>,
        run: &Run<'_>,
        task: Task,
        rows: &Range<usize>,
        block: usize,
    ) -> Result<()> {
        match task {
            Task::Connect => return self.connect(run, rows.len(), block),
            Task::Embed => self.upload(ring, run, rows, block)?,
            _ => {}
        }
        self.swap_buffers(block);
        let ran = self.run_section(run, task.section(self.vision.layers));
        self.swap_buffers(block);
        ran
    }

    /// Uploads the pixels of a block's patches, and either their learnt positions or the ids by which
    /// the device looks those up.
    fn upload(
        &mut self,
        ring: &mut Ring<D>,
        run: &Run<'_>,
        rows: &Range<usize>,
        block: usize,
    ) -> Result<()> {
        let Self { vision, queue, gathered: (pixels, positions), .. } = self;
        if matches!(vision.family, Family::Idefics3 { .. }) {
            let id = |[down, across]: [usize; 2]| (down * vision.across + across) as u32;
            ring.words(
                queue,
                &Vec::from_iter(run.layout.patches(rows.clone()).map(id)),
                Target::Ids,
                0,
            )?;
        } else {
            run.layout.interpolate(&self.model.weights().on_host, rows.clone(), positions);
            let each = (ring.slot_size().get() / (vision.width * size_of::<f32>())).max(1);
            for (some, at) in positions.chunks(each * vision.width).zip((0..).step_by(each)) {
                queue.upload_rows(ring.lease(some)?, some, &mut self.blocks[block].hidden, at)?;
            }
        }
        run.layout.gather(run.pixels, rows.clone(), pixels);
        queue.upload_pixels(ring.lease(pixels)?, pixels, &mut self.buffers[self.ids.pixels])
    }

    /// Swaps the program's buffers of hidden states and queries with those of a block. A second call
    /// swaps them back.
    fn swap_buffers(&mut self, block: usize) {
        let Block { hidden, qkv, .. } = &mut self.blocks[block];
        mem::swap(hidden, &mut self.buffers[self.ids.hidden]);
        mem::swap(qkv, &mut self.buffers[self.ids.qkv]);
    }

    fn run_section(&mut self, run: &Run<'_>, section: usize) -> Result<()> {
        let weights = self.model.weights().encoder.as_ref().ok_or_else(no_encoder)?;
        let sections = section..section + 1;
        self.queue.run(&run.program, sections, weights, &mut self.buffers, Some(&self.cache))
    }

    /// Runs the connector on a block, which makes `rows` rows of it. This starts a new step of that
    /// height, which takes one patch of each row at a time.
    fn connect(&mut self, run: &Run<'_>, rows: usize, block: usize) -> Result<()> {
        let (ids, first) = (self.ids, Task::Connect.section(self.vision.layers));
        self.batch.reset(1);
        self.batch.push(0, rows as u32, 0..self.block_pages, false);
        self.queue.begin(&self.batch, run.beside)?;
        for (zeros, id) in self.zeros.iter().zip([ids.sums, ids.rows]) {
            self.queue.copy(zeros, 0..rows, &mut self.buffers[id], 0)?;
        }
        for corner in 0..self.vision.patches_per_row() {
            let patches = corner * rows..(corner + 1) * rows;
            self.queue.copy(
                &self.blocks[block].hidden,
                patches,
                &mut self.buffers[ids.hidden],
                0,
            )?;
            self.run_section(run, first + corner)?;
        }
        self.run_section(run, first + self.vision.patches_per_row())?;
        self.queue.copy(&self.buffers[ids.rows], 0..rows, &mut self.blocks[block].rows, 0)
    }

    fn download(&mut self, rows: Rows, hidden_buffers: &[u32]) -> Result<Vec<f32>> {
        let mut numbers = vec![0.0; rows.get() * self.vision.out_width];
        let each = self.declared.buffer_rows.get() * self.vision.out_width;
        for (some, &block) in numbers.chunks_mut(each).zip(hidden_buffers) {
            self.queue.download_rows(
                &mut self.download,
                &self.blocks[block as usize].rows,
                0,
                some,
            )?;
        }
        Ok(numbers)
    }
}

fn no_encoder() -> DeviceError {
    DeviceError::BadArguments("the stage has no encoder".into())
}
