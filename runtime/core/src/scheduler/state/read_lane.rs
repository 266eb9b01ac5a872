//! The state of the read (prefill) lane: which reads have begun, and which chunks are part of the
//! way through the layers.

use super::chunk::Chunk;
use super::hidden_buffers::HiddenBuffers;
use crate::{RequestId, Step, Tokens, View};

#[derive(Debug)]
pub(crate) struct ReadLane {
    begun: Vec<RequestId>,
    /// The unfinished chunks. Each holds one of `buffers` for its hidden states.
    chunks: Vec<Chunk>,
    buffers: HiddenBuffers,
    /// The read by layers that ran the latest step, and so still has its experts on the device.
    staged: Option<RequestId>,
}

impl ReadLane {
    pub(crate) fn new(view: &mut View) -> Self {
        let buffers = HiddenBuffers::new(&view.capabilities);
        view.tallest_free_buffer = buffers.tallest();
        Self { begun: Vec::new(), chunks: Vec::new(), buffers, staged: None }
    }

    /// The running reads that have had the read lane, as a stack. The last has the lane now, and
    /// each of the others has given way to the one after it.
    pub(crate) fn begun(&self) -> &[RequestId] {
        &self.begun
    }

    /// Gives the lane to `readers`, the primary read first. Returns the read that loses it, if any.
    pub(crate) fn take_over(&mut self, readers: &[RequestId]) -> Option<RequestId> {
        let incumbent = self.begun.last().copied().filter(|id| !readers.contains(id));
        self.begun.retain(|id| !readers.contains(id));
        self.begun.extend(readers.iter().rev());
        incumbent
    }

    /// Removes a read that is done or has lost its slot. A parked read keeps its unfinished chunk.
    pub(crate) fn leave(&mut self, id: RequestId) {
        self.begun.retain(|&other| other != id);
    }

    pub(crate) fn is_staged(&self, id: RequestId) -> bool {
        self.staged == Some(id)
    }

    pub(crate) fn set_staged(&mut self, id: Option<RequestId>) {
        self.staged = id;
    }

    /// Whether a new chunk could get an ordinary hidden buffer, and so be sliced by layers.
    pub(crate) fn has_free_buffer(&self) -> bool {
        self.buffers.has_ordinary()
    }

    /// The unfinished chunk that has rows of this request.
    pub(crate) fn chunk_of(&self, id: RequestId) -> Option<&Chunk> {
        self.chunks.iter().find(|chunk| chunk.members().any(|member| member == id))
    }

    /// Whether a request is in an unfinished chunk together with others.
    pub(crate) fn shares_chunk(&self, id: RequestId) -> bool {
        self.chunk_of(id).is_some_and(|chunk| chunk.members().len() > 1)
    }

    /// How many of a request's tokens count as read, if it is in an unfinished chunk.
    pub(crate) fn progress(&self, view: &View, id: RequestId) -> Option<Tokens> {
        self.chunk_of(id)?.progress(id, view.capabilities.layers())
    }

    /// Stores `chunk`, whose next step is being launched, and returns its hidden buffer.
    pub(crate) fn keep(&mut self, view: &mut View, mut chunk: Chunk) -> Option<u32> {
        self.chunks.retain(|kept| kept.buffer != chunk.buffer);
        let buffer = chunk.buffer.or_else(|| self.buffers.take(chunk.rows_left()));
        chunk.buffer = buffer;
        self.chunks.push(chunk);
        view.tallest_free_buffer = self.buffers.tallest();
        buffer
    }

    /// Records the progress of a step that is done.
    pub(crate) fn advance(&mut self, view: &mut View, step: &Step) {
        if let Some(chunk) = self.chunks.iter_mut().find(|chunk| chunk.buffer == step.hidden_buffer)
        {
            chunk.advance(step, view.capabilities.layers());
            self.free_finished(view);
        }
    }

    /// Takes a request's rows out of any unfinished chunk.
    pub(crate) fn drop_rows(&mut self, view: &mut View, id: RequestId) {
        self.chunks.iter_mut().for_each(|chunk| chunk.remove(id));
        self.free_finished(view);
    }

    fn free_finished(&mut self, view: &mut View) {
        let finished = self.chunks.extract_if(.., |chunk| chunk.members().len() == 0);
        finished.filter_map(|chunk| chunk.buffer).for_each(|buffer| self.buffers.put(buffer));
        view.tallest_free_buffer = self.buffers.tallest();
    }
}
