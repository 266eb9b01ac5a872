//! Caches that other tools or an older release filled: whole, partial, damaged or read-only.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};

use super::mock::{Fault, Files, PAGE, files_in, hash};
use super::{FIRST, Hub, RUN, SECOND, TEMPLATE, WEIGHTS};
use crate::tiny::Tiny;

const TOKENIZER_CONFIG: &str = "tokenizer_config.json";

impl Hub {
    fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.cached(path).parent().unwrap()).unwrap();
        fs::write(self.cached(path), contents).unwrap();
    }

    /// Puts `files` in the cache as other tools do, and points the branch `main` at their `commit`.
    fn fill(&self, commit: &str, files: &Files) {
        let snapshot = self.cached("snapshots").join(commit);
        fs::create_dir_all(&snapshot).unwrap();
        for (file, bytes) in files {
            let blob = format!("blobs/{}", hash(file, bytes));
            self.write(&blob, bytes);
            symlink(format!("../../{blob}"), snapshot.join(file)).unwrap();
        }
        self.write("refs/main", commit);
    }
}

fn without(file: &str, mut files: Files) -> Files {
    files.remove(file).unwrap();
    files
}

/// A model whose template is in its tokenizer's config.
fn with_tokenizer_config() -> Tiny {
    let tiny = Tiny::new();
    let template = fs::read_to_string(tiny.file(TEMPLATE)).unwrap();
    tiny.write(TOKENIZER_CONFIG, json!({"chat_template": template}).to_string());
    fs::remove_file(tiny.file(TEMPLATE)).unwrap();
    tiny
}

fn change_last_byte(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn what_we_download_has_pythons_layout() {
    let tiny = Tiny::new();
    let hub = Hub::serve(&tiny);
    hub.run().succeeds();
    assert_eq!(fs::read_to_string(hub.cached("refs/main")).unwrap(), FIRST);
    for (file, bytes) in files_in(tiny.path()) {
        let link = fs::read_link(hub.cached(&format!("snapshots/{FIRST}/{file}"))).unwrap();
        assert_eq!(link, Path::new("../../blobs").join(hash(&file, &bytes)));
    }
}

#[test]
fn a_bad_file_in_the_cache_is_named_offline_and_fetched_again_online() {
    let tiny = Tiny::new();
    let (files, expected) = (files_in(tiny.path()), tiny.laneway(RUN).json());
    let page = |path: &Path| fs::write(path, PAGE).unwrap();
    let no_blob = |path: &Path| fs::remove_file(path.canonicalize().unwrap()).unwrap();
    type Damage = fn(&Path);
    let damages: [(_, Damage); 3] =
        [(TEMPLATE, page), (WEIGHTS, change_last_byte), (TEMPLATE, no_blob)];
    for (file, damage) in damages {
        let hub = Hub::serve(&tiny);
        hub.fill(FIRST, &files);
        // In the second iteration, the file is damaged after it has been recorded as verified.
        for _ in 0..2 {
            damage(&hub.cached("snapshots").join(FIRST).join(file));
            hub.run_offline().fails_with(&["HF_HUB_OFFLINE", &format!("the cached {file}")]);
            assert_eq!(hub.run().json(), expected);
            assert_eq!(hub.downloads(), [file]);
            assert!(hub.snapshot(FIRST) == files);
        }
    }
}

#[test]
fn a_bad_file_from_a_hub_without_hashes_is_found_by_its_size() {
    let tiny = Tiny::new();
    let hub = Hub::serve(&tiny);
    hub.state().tag = Some("opaque".into());
    hub.fill(FIRST, &without(TEMPLATE, files_in(tiny.path())));
    hub.write("blobs/opaque", PAGE);
    symlink("../../blobs/opaque", hub.cached("snapshots").join(FIRST).join(TEMPLATE)).unwrap();
    assert_eq!(hub.run().json(), tiny.laneway(RUN).json());
}

#[test]
fn a_file_is_hashed_once_even_in_a_cache_that_is_read_only() {
    let tiny = Tiny::new();
    for is_read_only in [false, true] {
        let hub = Hub::serve(&tiny);
        hub.fill(FIRST, &files_in(tiny.path()));
        if is_read_only {
            // Make the cache unwritable by putting files where folders should be. Permissions
            // wouldn't stop root.
            hub.write(".laneway", "");
            hub.write("../.locks", "");
        }
        assert_eq!(hub.run().json(), tiny.laneway(RUN).json());
        assert_eq!(hub.requests().is_empty(), is_read_only);

        // Change the weights but keep their size and modification time. The load still succeeds,
        // which shows that a verified file is not hashed again.
        let weights = hub.cached("snapshots").join(FIRST).join(WEIGHTS);
        let time = fs::metadata(&weights).unwrap().modified().unwrap();
        change_last_byte(&weights);
        File::open(&weights).unwrap().set_modified(time).unwrap();
        hub.run_offline().succeeds();
    }
}

#[test]
fn another_tools_cache_loads_without_the_hub_and_is_not_updated() {
    let tiny = Tiny::new();
    let (hub, expected) = (Hub::serve(&tiny), tiny.laneway(RUN).json());
    hub.fill(FIRST, &files_in(tiny.path()));
    hub.push(SECOND, Files::new());
    assert_eq!(hub.run_offline().json(), expected);
    for fault in [Fault::Status(503), Fault::Cut(0.0)] {
        hub.fail(move |_| Some(fault));
        assert_eq!(hub.run().json(), expected);
        assert_eq!(hub.requests().len(), 1);
    }
    // One request for the hub's list of files shows that the optional files missing from the cache
    // don't exist, so the next load makes no request.
    hub.heal();
    for requests in [1, 0] {
        assert_eq!(hub.run().json(), expected);
        assert_eq!(hub.requests().len(), requests);
    }
}

#[test]
fn pythons_notes_of_absent_files_spare_the_request() {
    let tiny = Tiny::new();
    let files = files_in(tiny.path());
    let (marked, listed) = (Hub::serve(&tiny), Hub::serve(&tiny));
    for file in laneway::Tokenizer::FILES.iter().chain(&["generation_config.json"]) {
        if !files.contains_key(*file) {
            marked.write(&format!(".no_exist/{FIRST}/{file}"), "");
        }
    }
    let tree: Value = files.iter().map(|(file, it)| (file, json!({"size": it.len()}))).collect();
    let tree = json!({"format_version": 1, "files": tree});
    listed.write(&format!("trees/{FIRST}.json"), tree.to_string());
    for hub in [marked, listed] {
        hub.fill(FIRST, &files);
        hub.run().succeeds();
        assert!(hub.requests().is_empty());
    }
}

#[test]
fn what_a_snapshot_lacks_is_fetched_and_offline_a_whole_older_one_loads() {
    let tiny = with_tokenizer_config();
    let (files, expected) = (files_in(tiny.path()), tiny.laneway(RUN).json());
    for file in [TOKENIZER_CONFIG, WEIGHTS] {
        let hub = Hub::serve(&tiny);
        hub.push(SECOND, files.clone());
        hub.fill(FIRST, &files);
        hub.fill(SECOND, &without(file, files.clone()));
        assert_eq!(hub.run_offline().json(), expected);
        let (_, log) = hub.run_offline().succeeds();
        assert!(log.contains(&format!("Using the cached revision {FIRST}")), "{log}");

        assert_eq!(hub.run().json(), expected);
        assert!(hub.snapshot(SECOND) == files);
    }
}

#[test]
fn a_missing_tokenizer_config_is_fetched_and_is_named_while_it_cannot_be() {
    let tiny = with_tokenizer_config();
    let hub = Hub::serve(&tiny);
    hub.fill(FIRST, &without(TOKENIZER_CONFIG, files_in(tiny.path())));
    hub.spoil(TOKENIZER_CONFIG, Fault::Status(404));
    hub.run().fails_with(&["404", "lacks tokenizer_config.json"]);
    hub.run_offline().fails_with(&["lacks tokenizer_config.json"]);
    hub.heal();
    assert_eq!(hub.run().json(), tiny.laneway(RUN).json());
}

#[test]
fn no_other_snapshot_stands_in_for_a_pinned_one_and_no_other_branch_for_main() {
    let tiny = Tiny::new();
    let (hub, files) = (Hub::serve(&tiny), files_in(tiny.path()));
    hub.fill(FIRST, &files);
    hub.fill(SECOND, &without(WEIGHTS, files));
    let mut pinned = hub.laneway(RUN, &format!("acme/tiny@{SECOND}"));
    pinned.0.env("HF_HUB_OFFLINE", "1");
    pinned.fails_with(&["lacks model.safetensors"]);
    hub.write("refs/refs/pr/1", FIRST);
    hub.run_offline().fails_with(&["lacks model.safetensors"]);
}

#[test]
fn a_partial_snapshot_that_the_hub_has_dropped_gives_way_to_the_branch() {
    let tiny = Tiny::new();
    let hub = Hub::serve(&tiny);
    hub.fill(SECOND, &without(WEIGHTS, files_in(tiny.path())));
    assert_eq!(hub.run().json(), tiny.laneway(RUN).json());
    assert_eq!(hub.downloads(), [WEIGHTS]);
    assert_eq!(fs::read_to_string(hub.cached("refs/main")).unwrap(), FIRST);
}
