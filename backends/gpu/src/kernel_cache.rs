//! Keeps compiled kernels on disk, because compiling them takes seconds.
//!
//! A file's name is a hash of the compiler, the architecture and the source. The file holds a
//! checksum and then the code. If anything is wrong with the folder or a file, the kernels are
//! compiled again.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use blake3::Hash;
use laneway_device::Result;
use tempfile::NamedTempFile;

/// Everything that decides a compiler's output.
#[derive(Clone, Copy)]
pub struct Recipe<'a> {
    /// The compiler's name, version and options.
    pub compiler: &'a str,
    pub architecture: &'a str,
    pub source: &'a str,
}

impl Recipe<'_> {
    /// Returns this recipe's code from `folder`. If it isn't there, calls `compile` and saves the
    /// result.
    pub fn code(self, folder: &Path, compile: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let key = self.key();
        if let Some(code) = fetch(folder, &key) {
            return Ok(code);
        }
        let code = compile()?;
        if let Err(cause) = keep(folder, &key, &code) {
            tracing::info!(folder = %folder.display(), %cause, "compiled kernels can't be kept");
        }
        Ok(code)
    }

    /// A hash of the compiler, the architecture and the source, which identifies the compiled
    /// kernels.
    pub fn key(self) -> Hash {
        let parts = [self.compiler, self.architecture, self.source];
        blake3::hash(parts.map(|part| *blake3::hash(part.as_bytes()).as_bytes()).as_flattened())
    }
}

fn seal(key: &Hash, code: &[u8]) -> Hash {
    blake3::keyed_hash(key.as_bytes(), code)
}

fn fetch(folder: &Path, key: &Hash) -> Option<Vec<u8>> {
    let file = fs::read(folder.join(key.to_string())).ok()?;
    let (found, code) = file.split_first_chunk()?;
    (seal(key, code).as_bytes() == found).then(|| code.to_vec())
}

/// Saves `code`. The file appears only once it is complete, so processes may do this at the same
/// time.
fn keep(folder: &Path, key: &Hash, code: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(seal(key, code).as_bytes())?;
    file.write_all(code)?;
    file.persist(folder.join(key.to_string()))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::thread;

    use laneway_device::DeviceError;
    use tempfile::tempdir;

    use super::*;

    const RECIPE: Recipe<'_> = Recipe { compiler: "cc 1.0", architecture: "sm_90", source: "a" };

    /// The code that the cache returns, if compiling would give `fresh`.
    fn code(recipe: Recipe<'_>, folder: &Path, fresh: &str) -> String {
        String::from_utf8(recipe.code(folder, || Ok(fresh.into())).unwrap()).unwrap()
    }

    #[test]
    fn only_the_same_recipe_finds_its_code() {
        let root = tempdir().unwrap();
        let folder = root.path().join("not/there/yet");
        assert_eq!(code(RECIPE, &folder, "first"), "first");
        for other in [
            Recipe { compiler: "cc 1.1", ..RECIPE },
            Recipe { architecture: "sm_80", ..RECIPE },
            Recipe { source: "b", ..RECIPE },
            Recipe { architecture: "sm_9", source: "0a", ..RECIPE },
        ] {
            assert_eq!(code(other, &folder, "other"), "other");
        }
        assert_eq!(code(RECIPE, &folder, "second"), "first");
    }

    #[test]
    fn a_damaged_file_is_replaced() {
        let root = tempdir().unwrap();
        let (folder, other) = (root.path(), Recipe { source: "b", ..RECIPE });
        let path = |recipe: Recipe<'_>| folder.join(recipe.key().to_string());
        let [whole, misplaced] = [RECIPE, other].map(|recipe| {
            code(recipe, folder, "old");
            fs::read(path(recipe)).unwrap()
        });
        let cut = (0..whole.len()).map(|len| whole[..len].to_vec());
        let flipped = (0..whole.len()).map(|at| {
            let mut file = whole.clone();
            file[at] ^= 1;
            file
        });
        for file in cut.chain(flipped).chain([misplaced]) {
            fs::write(path(RECIPE), file).unwrap();
            assert_eq!(code(RECIPE, folder, "new"), "new");
            assert_eq!(code(RECIPE, folder, "newer"), "new");
        }
    }

    #[test]
    fn a_cache_that_cannot_be_written_only_costs_time() {
        let root = tempdir().unwrap();
        let (folder, taken) = (root.path(), root.path().join("a file"));
        fs::write(&taken, "").unwrap();
        fs::create_dir(folder.join(RECIPE.key().to_string())).unwrap();
        for folder in [folder, &taken] {
            assert_eq!(code(RECIPE, folder, "first"), "first");
            assert_eq!(code(RECIPE, folder, "second"), "second");
        }
        assert_eq!(fs::read_dir(folder).unwrap().count(), 2);
    }

    #[test]
    fn a_failure_is_not_kept() {
        let (root, failure) = (tempdir().unwrap(), DeviceError::Failed("no memory".into()));
        assert_eq!(RECIPE.code(root.path(), || Err(failure.clone())), Err(failure));
        assert_eq!(code(RECIPE, root.path(), "first"), "first");
    }

    #[test]
    fn writers_that_race_leave_one_whole_file() {
        let (root, long) = (tempdir().unwrap(), "code".repeat(1 << 16));
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert!(code(RECIPE, root.path(), &long) == long));
            }
        });
        assert!(code(RECIPE, root.path(), "again") == long);
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    }
}
