//! Tokenizer, chat template and streaming text for any Laneway back end.
