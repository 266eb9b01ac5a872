//! A card that exists only on paper. It answers what a real GPU would about sizes, and counts the
//! memory that is taken instead of allocating it.

use std::cell::Cell;
use std::ops::Range;

use laneway_core::{Bytes, Lanes, Rows, Tokens};
use laneway_device::slots::RowRoom;
use laneway_device::{DeviceError, Dtype, ExpertShape, Info, Program};

use super::DataSheet;
use crate::Checkpoint;
use crate::backend::Roofline;
use crate::error::Result;
use crate::offload::Budget;
use crate::placement::Placement;
use crate::split::PlacedStage;
use crate::target::Target;

pub(super) struct PaperCard {
    sheet: DataSheet,
    /// The bits in each weight, in place of the checkpoint's own types.
    weight_bits: Option<f64>,
    free: Cell<Bytes>,
}

impl PaperCard {
    pub(super) fn new(sheet: DataSheet, weight_bits: Option<f64>) -> Self {
        Self { sheet, weight_bits, free: Cell::new(sheet.usable_memory()) }
    }

    pub(super) fn take(&self, size: Bytes) {
        self.free.set(self.free.get() - size);
    }
}

impl Target for PaperCard {
    fn describe(&self) -> Info {
        Info {
            name: "the card".into(),
            lanes: Lanes::Parallel,
            same_answer: true,
            page_size: Tokens(64),
            best_rows: Rows(8192),
            free_memory: Some(self.free.get()),
            flops: self.sheet.flops,
            bandwidth: self.sheet.bandwidth,
        }
    }

    /// A data sheet doesn't say which kernels a card has, so it is taken to have them all.
    fn accept(&mut self, _: &Program) -> Result<(), DeviceError> {
        Ok(())
    }

    fn weights_size(&self, dtype: Dtype, numbers: u64) -> Bytes {
        match self.weight_bits {
            Some(bits) => Bytes((numbers as f64 * bits / 8.0).ceil() as u64),
            None => dtype.size_in_memory(numbers),
        }
    }

    fn budget(
        &self,
        checkpoint: &Checkpoint,
        layers: &Range<usize>,
        program: &Program,
        shape: ExpertShape,
    ) -> Result<Option<Budget>> {
        let matrix = |dtype| self.weights_size(dtype, shape.width as u64 * shape.inner as u64);
        let slot_size = |dtypes: [Dtype; 3]| dtypes.into_iter().map(matrix).sum();
        let row_room = RowRoom { per_row: row_size(program), fixed: Bytes::ZERO };
        Budget::new(checkpoint, layers, shape, slot_size, row_room, self.sheet.link_rate())
            .map(Some)
    }

    fn host_size(&self, slot_size: Bytes) -> Bytes {
        slot_size
    }
}

/// The bytes of buffers that a step of `program` needs for each row, with no padding: hidden states
/// in f32, operands in bf16, and the router's scores and each routed expert's results.
pub(super) fn row_size(program: &Program) -> Bytes {
    let (widths, sum) = (program.widths(), |widths: &[usize]| widths.iter().sum::<usize>());
    let routes = program.experts().map(|it| 8 * it.count + 2 * it.per_row * (it.inner + it.width));
    Bytes::of(4 * sum(&widths.hidden) + 2 * sum(&widths.operands) + routes.unwrap_or(0))
}

/// A paper card with a model placed on it.
pub(super) struct PaperStage {
    pub(super) card: PaperCard,
    pub(super) placement: Placement,
    pub(super) roofline: Roofline,
}

impl PlacedStage for PaperStage {
    fn placement(&self) -> &Placement {
        &self.placement
    }

    fn info(&self) -> Info {
        self.card.describe()
    }

    fn roofline(&self) -> Roofline {
        self.roofline
    }
}
