//! The flag that would help a model that doesn't fit. The library's errors know of no flags.

use laneway::{DeviceError, LoadError, ModelError};

/// What to add to the message of `error`, which may be nothing.
pub fn of(error: &anyhow::Error) -> &'static str {
    let Some(LoadError::Model(error)) = error.downcast_ref() else { return "" };
    match error {
        ModelError::TooLarge { on_cpu: Some(_), .. } => ": try --device cpu",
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
        let (weights, room, device) = (Bytes(2), Bytes(1), "a card".into());
        let full = |purpose| DeviceError::OutOfMemory { purpose, size: weights }.into();
        for (error, flag) in [
            (ModelError::TooLarge { weights, room, device, on_cpu: Some(room) }, "--device cpu"),
            (full("the KV cache"), "--kv-tokens"),
            (full("operands"), "--slots"),
        ] {
            let error = anyhow::Error::from(LoadError::Model(error)).context("can't start");
            assert!(of(&error).contains(flag), "{error:?}");
        }
    }
}
