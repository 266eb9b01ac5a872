//! Checkpoints as people have them: each form gives the right logits, and each flaw its own message.

mod configs;
mod encoder;
mod flaws;
mod folder;
mod forms;
mod gguf;
mod reference;
mod sampling;
mod sighted;
mod transformers;
