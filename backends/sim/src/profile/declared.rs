//! The profile of what a back end declares about itself, before any of its steps is timed.

use std::time::Duration;

use laneway_core::{Capabilities, Supply, Work};

use super::file::{Device, Experts, File, Recurrence};
use super::{Profile, ProfileError, VERSION, encoder, fit};

impl Profile {
    /// The profile of a machine with these `capabilities`, whose steps take what `predict` says.
    ///
    /// If the machine has an expert cache, and `experts_per_row` says how many experts a row is
    /// routed to, the profile has that cache too, with a link that takes no time. Otherwise any
    /// time on the link counts as computing.
    pub fn declared(
        about: &str,
        capabilities: &Capabilities,
        predict: &dyn Fn(&Work) -> Duration,
        experts_per_row: Option<u32>,
    ) -> Result<Self, ProfileError> {
        let experts = experts_per_row.and_then(|per_row| experts(capabilities, per_row));
        let supply = if experts.is_some() { Supply::Staged } else { Supply::Streamed };
        let device = device(capabilities);
        super::check::device(&device).map_err(super::invalid)?;
        Self::of(File {
            version: VERSION,
            about: about.to_owned(),
            device,
            seconds: fit::imitate(capabilities, &|work| {
                predict(&work.supply(supply)).as_secs_f64()
            }),
            recurrence: capabilities
                .recurrence
                .map(|it| Recurrence { states: it.states, size: it.size.0 }),
            encoder: capabilities.encoder.as_ref().map(encoder::describe),
            experts,
            ..File::default()
        })
    }
}

fn device(capabilities: &Capabilities) -> Device {
    Device {
        layers: capabilities.stages.iter().map(|stage| stage.layers).collect(),
        lanes: capabilities.lanes,
        batch_groups: capabilities.batch_groups,
        slots: capabilities.slots,
        context: capabilities.context.0,
        pool: capabilities.pool().0,
        page_size: capabilities.page_size.0,
        max_rows: capabilities.largest_chunk().0,
        carries: capabilities.hidden_buffers,
        long_carry: capabilities.long_hidden_buffer.0,
        vocabulary: capabilities.vocabulary,
        shared_pages: capabilities.shared_pages,
        picture_row: capabilities.picture_row.map(|row| row.0),
        whole_pictures: capabilities.whole_pictures,
        coordinates: capabilities.coordinates,
        lookups: capabilities.lookups.iter().map(|it| (it.layer, it.row.0)).collect(),
    }
}

/// Describes the expert cache, if every stage has one. A profile gives all layers the same share of
/// resident experts, which is the mean.
fn experts(capabilities: &Capabilities, per_row: u32) -> Option<Experts> {
    let caches: Vec<_> = capabilities.stages.iter().map(|it| it.lending).collect::<Option<_>>()?;
    let (slots, all) = caches.iter().fold((0.0, 0.0), |(slots, all), it| {
        (slots + f64::from(it.slots), all + f64::from(it.experts))
    });
    let first = caches.first().filter(|it| it.per_layer > 0)?;
    Some(Experts {
        per_layer: first.per_layer,
        per_row: per_row.clamp(1, first.per_layer),
        size: first.slot_size.0,
        resident: (f64::from(first.per_layer) * slots / all).ceil().min(first.per_layer.into())
            as u32,
        ring: 16,
        stream_all_from: capabilities.stream_all_from.0,
        overlap: 0.0,
        decode_overlap: None,
        skew: 0.0,
        buffers_per_row: Some(first.per_row.0),
    })
}
