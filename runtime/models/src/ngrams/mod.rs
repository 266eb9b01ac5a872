//! N-gram tables, which are too large to load and so stay in their files.
//!
//! For each row of a step, the host hashes the tokens that end there to a few of a table's rows,
//! reads those, and uploads them side by side.

mod gather;
mod hash;

pub(crate) use self::gather::Gatherer;
pub(crate) use self::hash::{NgramHash, Recipe, Text};
use crate::checkpoint::TableRows;

/// One layer's table, and the hash that leads into it.
pub(crate) struct NgramTable {
    pub(crate) hash: NgramHash,
    pub(crate) rows: TableRows,
}
