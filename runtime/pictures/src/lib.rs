//! Decodes pictures and cuts them into a vision encoder's tiles.
