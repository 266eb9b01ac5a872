//! A stand-in for the hub on loopback, which fails as a test tells it to.
//!
//! Like the real hub, it gives a small file's Git object id as its ETag. For weights, it gives
//! their SHA-256 and redirects the request to a storage host.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, thread};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::{Value, json};

pub type Files = BTreeMap<String, Vec<u8>>;

pub fn files_in(folder: &Path) -> Files {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries
        .map(|it| (it.file_name().into_string().unwrap(), fs::read(it.path()).unwrap()))
        .collect()
}

/// The hash that the hub publishes for a file.
pub fn hash(file: &str, bytes: &[u8]) -> String {
    let git_object = || [format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat();
    let hash = match file.ends_with(".safetensors") {
        true => digest(&SHA256, bytes),
        false => digest(&SHA1_FOR_LEGACY_USE_ONLY, &git_object()),
    };
    hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub is_for_storage: bool,
    pub authorization: Option<String>,
    /// The first byte of the requested range, if there is one.
    pub from: Option<usize>,
}

impl Request {
    /// Whether this request downloads the contents of `file`.
    pub fn gets(&self, file: &str) -> bool {
        self.method == "GET"
            && self.path.ends_with(&format!("/{file}"))
            && self.is_for_storage == file.ends_with(".safetensors")
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// An error page with this status.
    Status(u16),
    /// The connection closes after this share of the body.
    Cut(f64),
    /// Nothing more is sent after this share of the body, until the client leaves.
    Stall(f64),
    /// Nothing is sent at all.
    Silence,
    /// The body has the right length, but one wrong byte. The number is that byte's position, as a
    /// fraction of the length.
    WrongByte(f64),
    /// The status reports success, but the body is some other page, whose length differs from the
    /// file's.
    WrongPage,
    /// The body has no stated length, and ends after this fraction of it has been sent.
    Unframed(f64),
    /// The whole file is sent, whatever range was asked for.
    NoRanges,
}

type Plan = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

pub struct State {
    /// The files of the model `acme/tiny`, by commit.
    pub commits: BTreeMap<String, Files>,
    pub refs: BTreeMap<String, String>,
    /// Sent as every file's entity tag, in place of its hash.
    pub tag: Option<String>,
    log: Vec<Request>,
    plan: Plan,
}

pub struct Mock {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

impl Mock {
    pub fn start() -> Self {
        let (commits, refs, plan) = (BTreeMap::new(), BTreeMap::new(), Box::new(|_: &_| None));
        let state = Arc::new(Mutex::new(State { commits, refs, tag: None, log: vec![], plan }));
        let storage = listen(state.clone(), None);
        Self { endpoint: listen(state.clone(), Some(storage)), state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Adds a commit, and moves `main` to it.
    pub fn push(&self, commit: &str, files: Files) {
        self.state().commits.insert(commit.to_owned(), files);
        self.state().refs.insert("main".to_owned(), commit.to_owned());
    }

    pub fn fail(&self, plan: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        self.state().plan = Box::new(plan);
    }

    /// Makes every download of `file` meet `fault`.
    pub fn spoil(&self, file: &'static str, fault: Fault) {
        self.fail(move |request| request.gets(file).then_some(fault));
    }

    pub fn heal(&self) {
        self.fail(|_| None);
    }

    /// The requests received since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state().log)
    }
}

/// Starts a server and returns its URL. Given the URL of a `storage` server it acts as the hub, and
/// otherwise as the storage.
fn listen(state: Arc<Mutex<State>>, storage: Option<String>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for connection in listener.incoming() {
            let (state, storage) = (state.clone(), storage.clone());
            // A client may leave at any moment, so errors on its connection mean nothing.
            thread::spawn(move || serve(&connection?, &state, storage.as_deref()));
        }
    });
    url
}

fn serve(
    mut connection: &TcpStream,
    state: &Mutex<State>,
    storage: Option<&str>,
) -> io::Result<()> {
    let lines = BufReader::new(connection).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let Some((method, rest)) = head.first().and_then(|it| it.split_once(' ')) else {
        return Ok(());
    };
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let mut request = Request {
        method: method.to_owned(),
        path: rest.trim_end_matches(" HTTP/1.1").to_owned(),
        is_for_storage: storage.is_none(),
        authorization: header("authorization: ").map(str::to_owned),
        from: header("range: bytes=").map(|range| range.trim_end_matches('-').parse().unwrap()),
    };
    let (fault, (mut status, mut headers, mut body)) = {
        let mut state = state.lock().unwrap();
        state.log.push(request.clone());
        let fault = (state.plan)(&request);
        request.from.take_if(|_| matches!(fault, Some(Fault::NoRanges)));
        (fault, state.answer(&request, storage).unwrap_or((404, String::new(), Vec::new())))
    };
    let share = |share: f64, body: &[u8]| (share * body.len() as f64) as usize;
    let mut sent = usize::MAX;
    match fault {
        Some(Fault::Status(code)) => (status, headers, body) = (code, String::new(), PAGE.into()),
        Some(Fault::Cut(at) | Fault::Stall(at) | Fault::Unframed(at)) => sent = share(at, &body),
        Some(Fault::WrongByte(at)) if !body.is_empty() => {
            let at = share(at, &body);
            body[at] ^= 0x80;
        }
        Some(Fault::WrongPage) if method == "GET" => body = PAGE.into(),
        _ => {}
    }
    if !matches!(fault, Some(Fault::Unframed(_))) {
        headers += &format!("content-length: {}\r\n", body.len());
    }
    body.truncate(if method == "HEAD" { 0 } else { sent });
    if !matches!(fault, Some(Fault::Silence)) {
        let head = format!("HTTP/1.1 {status} -\r\n{headers}connection: close\r\n\r\n");
        connection.write_all(&[head.as_bytes(), &body].concat())?;
    }
    if let Some(Fault::Stall(_) | Fault::Silence) = fault {
        io::copy(&mut connection, &mut io::sink())?;
    }
    Ok(())
}

pub const PAGE: &str = "<html>Please try again later</html>";

impl State {
    /// The status, headers and body of a healthy answer.
    fn answer(&self, request: &Request, storage: Option<&str>) -> Option<(u16, String, Vec<u8>)> {
        let at = |revision: &str| {
            let revision = revision.replace("%2F", "/");
            self.commits.get_key_value(self.refs.get(&revision).unwrap_or(&revision))
        };
        let path = &request.path;
        if let Some(rest) = path.strip_prefix("/api/models/acme/tiny") {
            let (commit, files) = at(rest.strip_prefix("/revision/").unwrap_or("main"))?;
            let siblings: Value = files.keys().map(|name| json!({"rfilename": name})).collect();
            let listing = json!({"id": "acme/tiny", "sha": commit, "siblings": siblings});
            return Some((200, String::new(), listing.to_string().into_bytes()));
        }
        let (revision, file) = path.strip_prefix("/acme/tiny/resolve/")?.split_once('/')?;
        let (commit, files) = at(revision)?;
        let bytes = files.get(file)?;
        let (tag, size) = (self.tag.clone().unwrap_or_else(|| hash(file, bytes)), bytes.len());
        let mut headers = match storage {
            Some(storage) if file.ends_with(".safetensors") => {
                let headers = format!(
                    "location: {storage}{path}\r\nx-repo-commit: {commit}\r\n\
                     x-linked-etag: \"{tag}\"\r\nx-linked-size: {size}\r\n"
                );
                return Some((302, headers, Vec::new()));
            }
            Some(_) => format!("x-repo-commit: {commit}\r\netag: \"{tag}\"\r\n"),
            None => format!("etag: \"{}\"\r\n", "5".repeat(64)),
        };
        let Some(from) = request.from else { return Some((200, headers, bytes.clone())) };
        headers += &format!("content-range: bytes {from}-{}/{size}\r\n", size - 1);
        Some((206, headers, bytes[from..].to_vec()))
    }
}
