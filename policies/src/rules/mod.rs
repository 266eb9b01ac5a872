//! The built-in rules, one to a file.

mod chunk_limit;
mod equal_chunks;
mod give_way;
mod read_beside;
mod reserve_uploads;

pub use chunk_limit::{ChunkLimit, ChunkSize, chunk_limit};
pub use equal_chunks::{EqualChunks, equal_chunks};
pub use give_way::{GiveWay, give_way};
pub use read_beside::{ReadBeside, read_beside};
pub use reserve_uploads::{ReserveUploads, reserve_uploads};
