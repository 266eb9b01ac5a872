//! Finds an n-gram table in a checkpoint, whole or in shards, and reads single rows of it.

use laneway_device::Tensor;

use super::read::Matrix;
use super::stored::StoredTensors;
use super::{Checkpoint, Source};
use crate::Config;
use crate::error::{ModelError, Result};
use crate::manifest::{Names, Weight};
use crate::ngrams::{NgramHash, NgramTable};

/// A table's rows, which have been located but not read. Keeps their files open.
pub(crate) struct TableRows {
    /// Each shard, with the number of its first row.
    shards: Vec<(u64, Matrix)>,
    width: usize,
    is_in_files: bool,
}

impl TableRows {
    /// How many numbers a row has.
    pub(crate) fn width(&self) -> usize {
        self.width
    }

    /// Whether the rows are read from files. Random rows are computed instead.
    pub(crate) fn is_in_files(&self) -> bool {
        self.is_in_files
    }

    /// Reads `row` into `buffer`, as it is stored.
    pub(crate) fn fetch<'a>(&self, row: u64, buffer: &'a mut Vec<u8>) -> Result<Tensor<'a>> {
        let (first, shard) = &self.shards[self.shard_of(row)];
        shard.row(row - first, buffer)
    }

    /// Fails if a file that holds any of `rows` has been written to. Call this after reading them.
    /// Checking a file takes as long as reading a cached row, so each shard is checked only once.
    pub(crate) fn check_unchanged(&self, rows: &[u64]) -> Result<()> {
        let mut checked = vec![false; self.shards.len()];
        let shards = rows.iter().map(|&row| self.shard_of(row));
        let mut shards = shards.filter(|&shard| !std::mem::replace(&mut checked[shard], true));
        shards.try_for_each(|shard| self.shards[shard].1.check_unchanged())
    }

    fn shard_of(&self, row: u64) -> usize {
        self.shards.partition_point(|it| it.0 <= row) - 1
    }

    /// Sets `out` to the numbers of `row`. `buffer` is scratch memory.
    pub(crate) fn read(&self, row: u64, buffer: &mut Vec<u8>, out: &mut [f32]) -> Result<()> {
        out.copy_from_slice(&self.fetch(row, buffer)?.to_f32());
        Ok(())
    }
}

impl Checkpoint {
    /// Locates the model's table with this number, and checks its types and its shape.
    pub(crate) fn table(&self, table: usize) -> Result<NgramTable> {
        let whole = &self.manifest.tables[table];
        let tensors = match &self.source {
            Source::Files { tensors, .. } => tensors.shards(whole)?,
            Source::Random { .. } => vec![whole.clone()],
        };
        let (mut shards, mut first) = (Vec::new(), 0);
        for tensor in &tensors {
            shards.push((first, self.locate(tensor, 0..tensor.rows())?));
            first += tensor.rows() as u64;
        }
        let rows = TableRows { shards, width: whole.columns(), is_in_files: !self.is_random() };
        Ok(NgramTable { hash: self.config.spec.hashes[table].clone(), rows })
    }
}

impl StoredTensors {
    /// The tensors that hold the rows of the table `whole`, in order. They may have more rows than
    /// it, since tables are padded.
    pub(super) fn shards(&self, whole: &Weight) -> Result<Vec<Weight>> {
        let stem = whole.name.trim_end_matches("weight");
        let shard_name = |index: usize| format!("{stem}shard_{index}.weight");
        let is_sharded = self.entries.contains_key(&shard_name(0));
        let (mut shards, mut rows) = (Vec::new(), 0_usize);
        while rows < whole.rows() {
            let name = if is_sharded { shard_name(shards.len()) } else { whole.name.clone() };
            let mut shard = Weight::new(name, whole.shape.clone(), whole.role);
            let found = self.entry(&shard)?.shape.first().copied().unwrap_or(0);
            shard.shape[0] = if is_sharded { found } else { found.max(whole.rows()) };
            self.check(&shard)?;
            rows = rows.saturating_add(found);
            shards.push(shard);
        }
        Ok(shards)
    }

    /// Replaces the constants of the config's hashes with any that a folder stores.
    pub(super) fn read_hashes(&self, config: &mut Config, names: &Names) -> Result<()> {
        type Setter = fn(&mut NgramHash, Vec<i64>) -> Result<(), String>;
        let constants: [(_, Setter); 3] = [
            ("layer_multipliers", NgramHash::set_multipliers),
            ("ngram_heads_vocab_sizes", NgramHash::set_sizes),
            ("ngram_heads_offsets", NgramHash::set_offsets),
        ];
        for (layer, ngrams) in Vec::from_iter(config.spec.ngrams()) {
            for (name, set) in constants {
                let name = format!("{}ple.ple_embedding.{name}", names.layer(layer));
                let Some(entry) = self.entries.get(&name) else { continue };
                let hash = &mut config.spec.hashes[ngrams.table];
                // A tensor of another type or size stays unread, and is refused as an empty list.
                let mut bytes = match entry.shape[..] {
                    [len] if entry.encoding == "I64" && len <= 2 * hash.heads() => vec![0; 8 * len],
                    _ => Vec::new(),
                };
                entry.file.read(entry.offset, &mut bytes)?;
                let numbers = bytes.as_chunks().0.iter().map(|&it| i64::from_le_bytes(it));
                set(hash, numbers.collect()).map_err(|must_be| {
                    let cause = format!("it must be {must_be}, stored as I64");
                    ModelError::UnsupportedTensor { name, cause }
                })?;
            }
        }
        Ok(())
    }
}
