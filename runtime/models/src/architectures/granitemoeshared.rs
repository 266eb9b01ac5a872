//! Granite MoE with a shared expert, which every token passes through besides its routed ones.

use super::{Architecture, granitemoe};
use crate::checkpoint::Dialect;
use crate::config::Fields;
use crate::config::experts::{self, Shared};
use crate::error::Result;
use crate::manifest::Names;
use crate::spec::ModelSpec;

pub(super) const GRANITE_MOE_SHARED: Architecture = Architecture {
    // One tensor holds the shared expert's gate rows and then its up rows.
    names: Names {
        shared: ["shared_mlp.input_linear", "shared_mlp.input_linear", "shared_mlp.output_linear"],
        ..granitemoe::NAMES
    },
    gguf: Some(Dialect { marker: Some("expert_shared_feed_forward_length"), ..granitemoe::GGUF }),
    ..Architecture::new("granitemoeshared", spec)
};

fn spec(fields: Fields<'_>) -> Result<ModelSpec> {
    let shared = Some(Shared { inner: "shared_intermediate_size", gated: false });
    let options = experts::Options { shared, ..experts::Options::MIXTRAL };
    experts::add(fields, granitemoe::scaled_decoder(fields)?, options)
}
