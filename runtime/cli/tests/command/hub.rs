//! Models by name, from a stand-in for the hub that each test serves on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::tiny::{Laneway, Tiny};

const RUN: &str = "run hi --max-tokens 3";

/// Serves a folder as the model `acme/tiny`.
struct Hub {
    endpoint: String,
    home: TempDir,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Each request's method and path.
    log: Vec<String>,
    /// The connection drops halfway through this file.
    cut: Option<&'static str>,
    /// With `cut`, the connection is handed over here, and hangs until it is dropped.
    hang: Option<Sender<TcpStream>>,
}

impl Hub {
    fn serve(tiny: &Tiny) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let (folder, shared) = (tiny.path().to_owned(), state.clone());
        std::thread::spawn(move || {
            for connection in listener.incoming() {
                answer(&connection.unwrap(), &folder, &mut shared.lock().unwrap());
            }
        });
        Self { endpoint, home: tempfile::tempdir().unwrap(), state }
    }

    fn laneway(&self, words: &str, model: &str) -> Laneway {
        let mut laneway = Laneway::new(words, model);
        laneway.0.env("HF_ENDPOINT", &self.endpoint).env("NO_PROXY", "127.0.0.1");
        laneway.0.env("HF_HUB_CACHE", self.home.path()).env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
        laneway
    }

    /// The requests since this was last asked.
    fn requests(&self) -> String {
        std::mem::take(&mut self.state.lock().unwrap().log).join("\n")
    }
}

fn answer(mut connection: &TcpStream, folder: &Path, state: &mut State) {
    let lines = BufReader::new(connection).lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let [method, path, _] = head[0].split(' ').collect::<Vec<_>>()[..] else { panic!("{head:?}") };
    state.log.push(format!("{method} {path}"));

    let file = path.strip_prefix("/acme/tiny/resolve/main/").unwrap_or_default();
    let body = if path == "/api/models/acme/tiny" {
        let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
        let siblings: Value = names.map(|name| json!({"rfilename": name.to_str()})).collect();
        Some(json!({"id": "acme/tiny", "siblings": siblings}).to_string().into_bytes())
    } else {
        fs::read(folder.join(file)).ok()
    };
    let (status, body) = body.map_or((404, Vec::new()), |body| (200, body));
    let (size, commit) = (body.len(), "0".repeat(40));
    let head = format!(
        "HTTP/1.1 {status} -\r\ncontent-length: {size}\r\netag: \"{file}-{size}\"\r\n\
         x-repo-commit: {commit}\r\nconnection: close\r\n\r\n"
    );
    let sent = match method {
        "HEAD" => 0,
        _ if state.cut == Some(file) => size / 2,
        _ => size,
    };
    connection.write_all(&[head.as_bytes(), &body[..sent]].concat()).unwrap();
    if let Some(hang) = state.hang.as_ref().filter(|_| method == "GET" && sent < size) {
        hang.send(connection.try_clone().unwrap()).unwrap();
    }
}

#[test]
fn downloads_only_what_it_needs_and_then_uses_no_network() {
    let tiny = Tiny::new();
    tiny.write("pytorch_model.bin", "another copy");
    let (hub, expected) = (Hub::serve(&tiny), tiny.laneway(RUN).json());
    assert_eq!(hub.laneway(RUN, "acme/tiny").json(), expected);
    let requests = hub.requests();
    assert!(requests.contains("model.safetensors") && !requests.contains(".bin"), "{requests}");

    assert_eq!(hub.laneway(RUN, "acme/tiny").json(), expected);
    assert_eq!(hub.requests(), "");
}

#[test]
fn an_interrupted_download_of_any_file_is_finished_by_the_next_run() {
    let tiny = Tiny::new();
    fs::rename(tiny.file("model.safetensors"), tiny.file("shard.safetensors")).unwrap();
    let shard = fs::read(tiny.file("shard.safetensors")).unwrap();
    let header = &shard[8..][..usize::from_le_bytes(shard[..8].try_into().unwrap())];
    let header: serde_json::Map<_, _> = serde_json::from_slice(header).unwrap();
    let tensors = header.keys().filter(|name| name.ends_with("weight"));
    let map: Value = tensors.map(|name| (name, "shard.safetensors")).collect();
    tiny.write("model.safetensors.index.json", json!({"weight_map": map}).to_string());
    let expected = tiny.laneway(RUN).json();

    for file in ["chat_template.jinja", "tokenizer.json", "shard.safetensors"] {
        let hub = Hub::serve(&tiny);
        hub.state.lock().unwrap().cut = Some(file);
        hub.laneway(RUN, "acme/tiny").fails_with(&["can't download acme/tiny"]);
        hub.state.lock().unwrap().cut = None;
        assert_eq!(hub.laneway(RUN, "acme/tiny").json(), expected);
    }
}

#[test]
fn a_process_that_is_killed_in_mid_download_leaves_no_part_of_a_file_in_the_model() {
    let tiny = Tiny::new();
    let (hub, expected, (hang, hung)) = (Hub::serve(&tiny), tiny.laneway(RUN).json(), channel());
    *hub.state.lock().unwrap() =
        State { cut: Some("model.safetensors"), hang: Some(hang), ..State::default() };
    let mut child = hub.laneway(RUN, "acme/tiny").0.spawn().unwrap();
    let _connection = hung.recv().unwrap();
    // It says so once it has begun to write the file.
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap() == "Downloading model.safetensors"));
    child.kill().unwrap();
    child.wait().unwrap();

    let snapshot = hub.home.path().join("models--acme--tiny/snapshots").join("0".repeat(40));
    assert!(snapshot.join("config.json").exists() && !snapshot.join("model.safetensors").exists());
    *hub.state.lock().unwrap() = State::default();
    assert_eq!(hub.laneway(RUN, "acme/tiny").json(), expected);
}

#[test]
fn weights_that_would_not_be_used_are_not_downloaded() {
    let tiny = Tiny::new();
    let hub = Hub::serve(&tiny);
    hub.laneway("bench --random-weights --parts read --read-tokens 8", "acme/tiny").succeeds();
    hub.laneway("run hi --device cuda:99", "acme/tiny").fails_with(&["CUDA"]);
    tiny.write("config.json", r#"{"model_type": "mamba"}"#);
    hub.laneway(RUN, "acme/tiny").fails_with(&["mamba", "not supported"]);
    assert!(!hub.requests().contains("safetensors"));
}

#[test]
fn a_misspelt_name_or_a_model_without_safetensors_is_named() {
    let tiny = Tiny::new();
    let hub = Hub::serve(&tiny);
    hub.laneway(RUN, "acme/tinny").fails_with(&["acme/tinny", "check the spelling"]);
    fs::remove_file(tiny.file("model.safetensors")).unwrap();
    hub.laneway(RUN, "acme/tiny").fails_with(&["acme/tiny", "no model.safetensors"]);
}
