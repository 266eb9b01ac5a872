//! The flag that would help a model that doesn't fit. The library's errors know of no flags.

use laneway::{DeviceError, LoadError, ModelError};

/// What to add to the message of `error`, which may be nothing.
pub fn of(error: &anyhow::Error) -> &'static str {
    let Some(LoadError::Model(error)) = error.downcast_ref() else { return "" };
    match error {
        ModelError::Stage { cause, .. } if matches!(**cause, ModelError::TooLarge { .. }) => {
            ": give that device fewer layers in --layer-split"
        }
        ModelError::BadLimit { limit: "batch_groups", .. } => {
            ": --batch-groups takes one group for each device of --layer-split, at most"
        }
        ModelError::TooLarge { on_cpu: Some(_), .. } => {
            ": try --device cpu, or --layer-split to put only some layers there"
        }
        ModelError::TooLarge { .. } => {
            ": give --model a smaller model, or for the CPU a GGUF file with fewer bits"
        }
        ModelError::Device(DeviceError::OutOfMemory { purpose: "the KV cache", .. }) => {
            ": ask for less with --kv-tokens"
        }
        ModelError::Device(DeviceError::OutOfMemory { .. }) => {
            ": try fewer --slots, another --device or a smaller --model"
        }
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use laneway::Bytes;

    use super::*;

    #[test]
    fn each_lack_of_memory_on_a_card_has_its_flag() {
        let (weights, room) = (Bytes(2), Bytes(1));
        let large =
            || ModelError::TooLarge { weights, room, device: "a".into(), on_cpu: Some(room) };
        let full = |purpose| DeviceError::OutOfMemory { purpose, size: weights }.into();
        for (error, flag) in [
            (large(), "--device cpu"),
            (ModelError::Stage { stage: 0, layers: 0..2, cause: large().into() }, "fewer layers"),
            (full("the KV cache"), "--kv-tokens"),
            (full("operands"), "--slots"),
        ] {
            let error = anyhow::Error::from(LoadError::Model(error)).context("can't start");
            assert!(of(&error).contains(flag), "{error:?}");
        }
    }
}
