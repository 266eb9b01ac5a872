//! OpenAI's routes over a Laneway engine.
