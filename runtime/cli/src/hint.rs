//! Suggests the flag to change when a model doesn't fit in memory. The library's own errors can't,
//! since it knows nothing of flags.

use laneway::LoadError;
use laneway::error::{DeviceError, ModelError};

const FEWER_BITS: &str =
    ": give --model a GGUF file with fewer bits, or try --device cpu, which leaves them on disk";
const SMALLER_POOL: &str = ": ask for less with --kv-tokens";

/// The hint to append to the message of `error`. It is empty if there is none.
pub fn of(error: &anyhow::Error) -> &'static str {
    let Some(LoadError::Model(error)) = error.downcast_ref() else { return "" };
    of_model(error)
}

fn of_model(error: &ModelError) -> &'static str {
    match error {
        ModelError::Stage { cause, .. } if matches!(**cause, ModelError::TooLarge { .. }) => {
            ": give that device fewer layers in --layer-split"
        }
        ModelError::Stage { cause, .. } => of_model(cause),
        ModelError::ExpertMemory { least, most, .. } if least > most => {
            ": make room for it with less --kv-tokens or fewer --slots"
        }
        ModelError::ExpertMemory { given, least, .. } if given < least => {
            ": give --expert-memory that much or more"
        }
        ModelError::ExpertMemory { .. } => ": give --expert-memory less, or leave it out",
        ModelError::NoExpertCache { .. } => ": leave --expert-memory out",
        ModelError::NoHostRoom { .. } => FEWER_BITS,
        ModelError::BadLimit { limit: "batch_groups", .. } => {
            ": --batch-groups takes one group for each device of --layer-split, at most"
        }
        ModelError::TooLarge { on_cpu: Some(_), .. } => {
            ": try --device cpu, or --layer-split to put only some layers there"
        }
        ModelError::TooLarge { .. } => {
            ": give --model a smaller model, or a GGUF file with fewer bits"
        }
        ModelError::PoolTooLarge { .. } => SMALLER_POOL,
        ModelError::SnapshotMemory { .. } => ": give --snapshot-memory less, or leave it out",
        ModelError::Device(DeviceError::OutOfMemory { purpose, .. }) => match *purpose {
            "experts in pinned host memory" => FEWER_BITS,
            "the KV cache" => SMALLER_POOL,
            "the expert cache" => ": ask for less with --expert-memory",
            "sorted rows of experts" => ": give --expert-slack less, or leave --expert-matmul out",
            _ => ": try fewer --slots, another --device or a smaller --model",
        },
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
        let large = || ModelError::TooLarge {
            weights,
            least: None,
            room,
            device: "a".into(),
            on_cpu: Some(room),
        };
        let full = |purpose| DeviceError::OutOfMemory { purpose, size: weights }.into();
        let cache = |given, most| ModelError::ExpertMemory {
            given,
            least: weights,
            most,
            device: "a".into(),
        };
        for (error, flag) in [
            (cache(room, Bytes(9)), "--expert-memory that much"),
            (cache(Bytes(9), Bytes(3)), "--expert-memory less"),
            (cache(weights, room), "--kv-tokens"),
            (ModelError::NoHostRoom { experts: weights, room }, "fewer bits"),
            (large(), "--device cpu"),
            (ModelError::Stage { stage: 0, layers: 0..2, cause: large().into() }, "fewer layers"),
            (full("the KV cache"), "--kv-tokens"),
            (full("experts in pinned host memory"), "fewer bits"),
            (full("sorted rows of experts"), "--expert-slack"),
            (full("operands"), "--slots"),
        ] {
            let error = anyhow::Error::from(LoadError::Model(error)).context("can't start");
            assert!(of(&error).contains(flag), "{error:?}");
        }
    }
}
