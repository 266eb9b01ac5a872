//! Prove a Laneway policy with properties, fuzzing and replayed traffic.
