//! Works out what a back end would be on a card that is known only from its data sheet. The model
//! is placed, and the memory divided, by the same code as on a real card.

mod card;
mod sheet;

use std::sync::Arc;

use laneway_core::{Bytes, Capabilities, CostModel};

use self::card::{PaperCard, PaperStage, row_size};
pub use self::sheet::DataSheet;
use super::costs::Costs;
use super::{Limits, StageMemory, declare};
use crate::Checkpoint;
use crate::error::{ModelError, Result};
use crate::host_memory::HostMemory;
use crate::placement::Placer;
use crate::split::PlacedStage;
use crate::vision::Schedule;

/// The sizes and speeds that a model would have on a card, from the card's [`DataSheet`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Estimate {
    /// What the back end would declare.
    pub capabilities: Capabilities,
    /// How long a step would compute with the card to itself. Uploads of experts are not included.
    pub costs: Arc<dyn CostModel>,
    /// How the card's memory would be divided.
    pub memory: StageMemory,
    /// The mean bits in a weight.
    pub weight_bits: f64,
    /// The bytes a second that uploads would reach. It is infinite if the sheet gives no link.
    pub link: f64,
    /// How many experts a row is routed to in each layer, if the experts need a cache. That cache
    /// is declared in `capabilities`.
    pub experts_per_row: Option<u32>,
}

impl Checkpoint {
    /// Estimates a back end with these `limits` on the card that `sheet` describes. No weight is
    /// read, and the host is taken to have room for any experts that the card lacks room for.
    ///
    /// With `weight_bits`, every weight has that many bits, scales included, whatever the
    /// checkpoint's types are. It fails as a real load would if the model or the limits don't fit.
    pub fn estimate(
        &self,
        sheet: DataSheet,
        weight_bits: Option<f64>,
        mut limits: Limits,
    ) -> Result<Estimate> {
        let (mut card, spec) = (PaperCard::new(sheet, weight_bits), &self.config().spec);
        let (layers, host) = (0..spec.layers.len(), HostMemory::UNLIMITED);
        let expert_memory = limits.expert_memory.take();
        let mut placed = Placer::new(self, expert_memory, host).place(&mut card, &layers);
        // Nothing is known of the host, so the error must not say that the weights would fit there.
        if let Err(ModelError::TooLarge { on_cpu, .. }) = &mut placed {
            *on_cpu = None;
        }
        let placement = placed?;
        card.take(placement.weights);

        let [experts, rest] = self.sizes_on(&card, &layers)?;
        let numbers: f64 = self.manifest.stage(&layers).map(|weight| weight.len() as f64).sum();
        let size = (experts + rest).0 as f64 / numbers;
        let roofline = sheet.roofline(Some(size).filter(|&size| size < 1.99));
        let stage = PaperStage { card, placement, roofline };
        let stages = [&stage as &dyn PlacedStage];
        let (sizer, mut capabilities) = declare(&stages, limits, host)?;
        stage.card.take(buffers(&stage, &capabilities));
        sizer.settle(&mut capabilities, 0)?;
        let pools = &sizer.report(&capabilities, &[Bytes::ZERO])[0];
        stage.card.take(pools.kv_pool + pools.state_pool);

        // This comes before the cache is declared, so that the costs leave out its uploads.
        let costs = Arc::new(Costs::new(&stages, &capabilities));
        let (mut cache, mut experts_per_row) = (Bytes::ZERO, None);
        if let Some((budget, shape)) = stage.placement.budget.as_ref().zip(spec.shape().experts) {
            let (layout, size) = budget.fit(&stage.info(), &limits, capabilities.max_rows)?;
            capabilities.stages[0].lending = Some(layout.lending);
            (cache, experts_per_row) = (size, Some(shape.per_row as u32));
        }
        let memory = sizer.report(&capabilities, &[cache]).remove(0);
        let (weight_bits, link) = (8.0 * size, sheet.link_rate());
        Ok(Estimate { capabilities, costs, memory, weight_bits, link, experts_per_row })
    }
}

/// About how much memory the buffers of both lanes and of the encoder take.
fn buffers(stage: &PaperStage, capabilities: &Capabilities) -> Bytes {
    let (placement, spec) = (&stage.placement, &stage.placement.config.spec);
    // With an expert cache, reads borrow their buffers from it.
    let read = if placement.budget.is_some() { 0 } else { capabilities.max_rows.get() };
    let steps = (read + capabilities.decode_rows().get()) * row_size(placement.program()).get();
    let hidden = (0..=capabilities.hidden_buffers).map(|it| capabilities.hidden_buffer_rows(it));
    let hidden = hidden.map(|rows| rows.get() * spec.hidden_width()).sum::<usize>();
    let logits = 2 * capabilities.slots as usize * spec.vocabulary;
    let encoder = placement.encoder.iter().zip(&capabilities.encoder);
    let encoder = encoder.map(|(it, tiles)| Schedule::new(it, &stage.info(), tiles.rows).memory());
    Bytes::of(steps + (hidden + logits) * size_of::<f32>()) + encoder.sum()
}
