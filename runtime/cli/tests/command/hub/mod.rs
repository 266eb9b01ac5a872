//! Models by name, from a stand-in for the hub that each test serves on loopback.

#[cfg(unix)]
mod cache;
mod cancelled;
mod failures;
mod mock;
mod property;
mod requests;

use std::env;
use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use self::mock::{Files, Mock, files_in};
use crate::tiny::{Laneway, Tiny};

const RUN: &str = "run hi --max-tokens 3";
const FIRST: &str = "1111111111111111111111111111111111111111";
const SECOND: &str = "2222222222222222222222222222222222222222";
const TEMPLATE: &str = "chat_template.jinja";
const WEIGHTS: &str = "model.safetensors";

/// A hub that has the model `acme/tiny`, and a user's home folder with no cache in it yet.
struct Hub {
    mock: Mock,
    home: TempDir,
}

impl Hub {
    fn serve(tiny: &Tiny) -> Self {
        let mock = Mock::start();
        mock.push(FIRST, files_in(tiny.path()));
        Self { mock, home: tempfile::tempdir().unwrap() }
    }

    /// The command, isolated from the Hugging Face settings of whoever runs the tests.
    fn laneway(&self, words: &str, model: &str) -> Laneway {
        let mut laneway = Laneway::new(words, model);
        self.isolate(&mut laneway.0);
        laneway
    }

    /// Points `command` at this hub and this home folder, and at no others.
    fn isolate(&self, command: &mut Command) {
        for (name, _) in env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if ["HF_", "HUGGING", "TRANSFORMERS_", "XDG_", "PROXY"]
                .iter()
                .any(|it| upper.contains(it))
            {
                command.env_remove(name);
            }
        }
        command.env("HOME", self.home.path()).env("HF_HOME", self.home.path().join("hf"));
        command.env("HF_ENDPOINT", &self.endpoint);
    }

    fn run(&self) -> Laneway {
        self.laneway(RUN, "acme/tiny")
    }

    fn run_with(&self, variables: &[(&str, &str)]) -> Laneway {
        let mut laneway = self.run();
        laneway.0.envs(variables.iter().copied());
        laneway
    }

    fn run_offline(&self) -> Laneway {
        self.run_with(&[("HF_HUB_OFFLINE", "1")])
    }

    /// A path in the model's folder in the cache.
    fn cached(&self, path: &str) -> PathBuf {
        self.home.path().join("hf/hub/models--acme--tiny").join(path)
    }

    fn snapshot(&self, commit: &str) -> Files {
        files_in(&self.cached("snapshots").join(commit))
    }

    /// The files that were downloaded since the mock's requests were last read.
    fn downloads(&self) -> Vec<String> {
        let file = |request: mock::Request| {
            let (_, file) = request.path.split_once("/resolve/")?.1.split_once('/')?;
            request.gets(file).then(|| file.to_owned())
        };
        self.requests().into_iter().filter_map(file).collect()
    }
}

impl Deref for Hub {
    type Target = Mock;

    fn deref(&self) -> &Mock {
        &self.mock
    }
}

/// A model whose weights are in one shard, which an index names.
fn sharded(name: &str) -> Tiny {
    let tiny = Tiny::new();
    fs::rename(tiny.file(WEIGHTS), tiny.file("shard.safetensors")).unwrap();
    let shard = fs::read(tiny.file("shard.safetensors")).unwrap();
    let header = &shard[8..][..usize::from_le_bytes(shard[..8].try_into().unwrap())];
    let header: serde_json::Map<_, _> = serde_json::from_slice(header).unwrap();
    let tensors = header.keys().filter(|name| name.ends_with("weight"));
    let map: Value = tensors.map(|tensor| (tensor, name)).collect();
    tiny.write("model.safetensors.index.json", json!({"weight_map": map}).to_string());
    tiny
}

#[test]
fn downloads_only_what_it_needs_and_then_uses_no_network() {
    let tiny = Tiny::new();
    tiny.write("generation_config.json", "{}");
    let needed = files_in(tiny.path());
    tiny.write("pytorch_model.bin", "another copy");
    let (hub, expected) = (Hub::serve(&tiny), tiny.laneway(RUN).json());
    assert_eq!(hub.run().json(), expected);
    assert_eq!(hub.downloads().len(), needed.len());
    assert!(hub.snapshot(FIRST) == needed);

    assert_eq!(hub.run().json(), expected);
    assert!(hub.requests().is_empty());
}

#[test]
fn weights_that_would_not_be_used_are_not_downloaded() {
    let tiny = Tiny::new();
    let hub = Hub::serve(&tiny);
    hub.laneway("bench --random-weights --parts read --read-tokens 8", "acme/tiny").succeeds();
    hub.laneway("profile --device-rates flops=9T,bandwidth=1TB/s,memory=8GB", "acme/tiny")
        .succeeds();
    hub.laneway("run hi --device cuda:99", "acme/tiny").fails_with(&["CUDA"]);
    assert_eq!(hub.downloads(), ["config.json"]);
    tiny.write("config.json", r#"{"model_type": "mamba"}"#);
    let hub = Hub::serve(&tiny);
    hub.run().fails_with(&["mamba", "not supported"]);
    assert_eq!(hub.downloads(), ["config.json"]);
}

#[test]
fn a_misspelt_name_or_a_model_without_safetensors_is_named() {
    let tiny = Tiny::new();
    let hub = Hub::serve(&tiny);
    hub.laneway(RUN, "acme/tinny").fails_with(&["acme/tinny", "check the spelling"]);
    fs::remove_file(tiny.file("model.safetensors")).unwrap();
    Hub::serve(&tiny).run().fails_with(&["acme/tiny", "no model.safetensors"]);
}
