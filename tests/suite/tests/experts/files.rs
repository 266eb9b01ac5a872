//! A checkpoint's file may be renamed or replaced while it is in use. A write to it is noticed.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use laneway_cpu::Cpu;
use laneway_device::{ExpertShape, Heads};
use laneway_engine::Health;
use laneway_models::{Checkpoint, Limits, Model, ModelError};
use laneway_suite::{quantised, tiny};
use tempfile::TempDir;

use crate::rig::{self, CHUNKS, answer, cpu, run, with_engine};

/// What another program does to the file at a path.
type Deed = fn(&Path);

/// A checkpoint in each format, with its folder and the file that holds its weights.
fn opened() -> [(Checkpoint, TempDir, PathBuf); 2] {
    let [plain, packed] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    tiny::save(&rig::config_json(8), 5, plain.path());
    let heads = Heads { query: 4, kv: 1, size: 64 };
    let experts = Some(ExpertShape { count: 8, per_row: 4, width: 256, inner: 256 });
    let shape = laneway_models::Shape { layers: 2, width: 256, heads, experts, vocabulary: 251 };
    let gguf = quantised::mixture(&shape, 64).write(&packed);
    let safetensors = plain.path().join(Checkpoint::SINGLE);
    // Wait, so that a later write gets a different modification time. A file system may give the
    // same time to writes that are a few milliseconds apart.
    thread::sleep(Duration::from_millis(30));
    [
        (Checkpoint::open(&plain).unwrap(), plain, safetensors),
        (Checkpoint::open(&gguf).unwrap(), packed, gguf),
    ]
}

fn cached(checkpoint: &Checkpoint) -> Result<Model<Cpu>, ModelError> {
    Model::load_with(cpu(), checkpoint, Some(rig::least(checkpoint)), drop)
}

fn writable(path: &Path) -> File {
    File::options().write(true).open(path).unwrap()
}

fn overwrite(path: &Path) {
    let (mut file, half) = (writable(path), fs::metadata(path).unwrap().len() / 2);
    file.seek(SeekFrom::Start(half)).unwrap();
    file.write_all(&vec![0; half as usize]).unwrap();
}

fn overwrite_and_keep_the_date(path: &Path) {
    let date = fs::metadata(path).unwrap().modified().unwrap();
    overwrite(path);
    writable(path).set_modified(date).unwrap();
}

fn cut_short(path: &Path) {
    writable(path).set_len(20_000).unwrap();
}

fn replace_by_rename(path: &Path) {
    let other = path.with_extension("new");
    fs::copy(path, &other).unwrap();
    overwrite(&other);
    fs::rename(other, path).unwrap();
}

#[test]
fn a_file_that_is_written_under_an_expert_cache_loses_the_engine() {
    for damage in [overwrite, overwrite_and_keep_the_date, cut_short] {
        for (checkpoint, _folder, path) in opened() {
            let backend = cached(&checkpoint).unwrap().backend(Limits::default()).unwrap();
            damage(&path);
            with_engine(backend, CHUNKS, async |engine| {
                let failure =
                    answer(engine, &rig::request(rig::prompt(1, 9), 3)).await.unwrap_err();
                assert!(failure.contains(path.to_str().unwrap()), "{failure}");
                assert!(matches!(engine.health(), Health::Lost(_)), "{failure}");
            });
        }
    }
}

#[test]
fn a_file_that_is_written_during_a_load_fails_it() {
    for (checkpoint, _folder, path) in opened() {
        let error = Model::load(cpu(), &checkpoint, |_| overwrite(&path)).unwrap_err().to_string();
        assert!(error.contains(&format!("{} has changed", path.display())), "{error}");
    }
}

#[test]
fn what_leaves_the_open_file_whole_changes_no_answer() {
    let deeds: [Deed; 5] = [
        replace_by_rename,
        |path| fs::rename(path, path.with_extension("old")).unwrap(),
        |path| fs::remove_file(path).unwrap(),
        |path| fs::hard_link(path, path.with_extension("link")).unwrap(),
        |path| {
            let mut permissions = fs::metadata(path).unwrap().permissions();
            permissions.set_readonly(true);
            fs::set_permissions(path, permissions).unwrap();
        },
    ];
    let requests = [rig::request(rig::prompt(1, 9), 3)];
    let answers =
        |model: &Model<Cpu>| run(model.backend(Limits::default()).unwrap(), CHUNKS, &requests).0;
    for deed in deeds {
        for (checkpoint, _folder, path) in opened() {
            let wanted = answers(&Model::load(cpu(), &checkpoint, drop).unwrap());
            let loaded_before = cached(&checkpoint).unwrap();
            deed(&path);
            let loaded_after = cached(&checkpoint).unwrap();
            assert!(answers(&loaded_before) == wanted && answers(&loaded_after) == wanted);
        }
    }
}
