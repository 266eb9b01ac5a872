//! The three requests made of the hub, with retries: list a revision, describe a file, and download
//! a file.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use laneway_core::Bytes;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url, header};
use serde_json::Value;

use super::Failure;
use super::cache::Commit;
use super::digest::Digest;
use super::http::{Fault, Http, number, text};
use super::settings::Settings;
use crate::LoadProgress;
use crate::locate::Name;
use crate::watcher::Watcher;

/// The waits between attempts. With the default timeout, a load fails after 44 seconds if the hub
/// never answers.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];
const LONGEST_LISTING: usize = 64 << 20;

/// The commit and the file names of one revision of a model.
pub(super) struct Listing {
    pub commit: Commit,
    pub files: BTreeSet<String>,
}

/// A file's size and hash, according to the hub. At least one of the two is known.
pub(super) struct Published {
    pub size: Option<u64>,
    pub digest: Option<Digest>,
}

/// A client for one model.
pub(super) struct Client<'a> {
    http: Http<'a>,
    metadata_timeout: Duration,
    /// The longest wait for a file's next bytes.
    download_timeout: Duration,
    name: Name<'a>,
    watcher: &'a Watcher,
}

impl<'a> Client<'a> {
    pub fn new(settings: &Settings, name: Name<'a>, watcher: &'a Watcher) -> Result<Self, String> {
        let Settings { metadata_timeout, download_timeout, .. } = *settings;
        Ok(Self {
            http: Http::new(settings, watcher)?,
            metadata_timeout,
            download_timeout,
            name,
            watcher,
        })
    }

    /// Lists the files of `revision`. Returns `None` if the model or revision doesn't exist or is
    /// private, which the hub doesn't tell apart.
    pub fn listing(&self, revision: &str) -> Result<Option<Listing>, String> {
        let name = self.name.to_string();
        self.retrying(&name, |_| self.try_listing(revision)).map_err(Fault::cause)
    }

    /// Like [`listing`](Self::listing), but with no retries.
    pub fn listing_once(&self, revision: &str) -> Result<Option<Listing>, String> {
        self.try_listing(revision).map_err(Fault::cause)
    }

    fn try_listing(&self, revision: &str) -> Result<Option<Listing>, Fault> {
        let Name { owner, model, .. } = self.name;
        let url = self.http.url(&["api", "models", owner, model, "revision", revision]);
        let sent = self.http.send(Method::GET, url, self.metadata_timeout, |it| it, |_| false);
        let mut response = match sent {
            Err(Fault::Refused(status)) if [401, 403, 404].contains(&status.as_u16()) => {
                return Ok(None);
            }
            response => response?,
        };
        let (mut body, deadline) = (Vec::new(), Instant::now() + self.metadata_timeout);
        while body.len() < LONGEST_LISTING && Instant::now() < deadline {
            match *self.http.read(&mut response, deadline)? {
                [] => break,
                ref bytes => body.extend_from_slice(bytes),
            }
        }
        let parse = || {
            let info: Value = serde_json::from_slice(&body).ok()?;
            let names = info["siblings"].as_array()?.iter().map(|file| file["rfilename"].as_str());
            let files = names.map(|name| name.map(str::to_owned)).collect::<Option<_>>()?;
            Some(Listing { commit: Commit::parse(info["sha"].as_str()?)?, files })
        };
        let listing = parse().ok_or_else(|| {
            Fault::transient("the hub's answer is not a commit and a list of files")
        })?;
        let pinned = Commit::parse(self.name.revision());
        if pinned.is_some_and(|pinned| pinned != listing.commit) {
            return Err(Fault::Permanent(format!("the hub offered commit {}", listing.commit)));
        }
        Ok(Some(listing))
    }

    /// Asks for a file's size and hash.
    pub fn describe(&self, commit: &Commit, file: &str) -> Result<Published, Failure> {
        let attempt = |_: &mut bool| {
            let (mut size, mut digest) = (None, None);
            // For a large file, the hub puts the size and hash in its redirect to a storage host.
            // That host's own ETag is ignored, because it can look like a hash without being the
            // file's.
            let read = |response: &Response| {
                let is_hubs =
                    self.http.is_hub(response.url()) || text(response, "x-repo-commit").is_some();
                let tag =
                    text(response, "x-linked-etag").or(text(response, "etag").filter(|_| is_hubs));
                let length =
                    number(response, "content-length").filter(|_| response.status() == 200);
                digest = digest.take().or(tag.and_then(Digest::parse));
                size = size.or(number(response, "x-linked-size")).or(length);
                size.is_some() && digest.is_some()
            };
            let url = self.file_url(commit, file);
            self.http.send(Method::HEAD, url, self.metadata_timeout, |it| it, read)?;
            if size.is_none() && digest.is_none() {
                return Err(Fault::Permanent("the hub gives neither its size nor its hash".into()));
            }
            Ok(Published { size, digest })
        };
        self.retrying(file, attempt).map_err(|fault| fault.of_file(file))
    }

    /// Downloads the rest of `file`, appending to the bytes already in `partial`. If `size` is
    /// known, the result must have exactly that length.
    pub fn transfer(
        &self,
        commit: &Commit,
        file: &str,
        size: Option<u64>,
        partial: &File,
    ) -> Result<(), Failure> {
        // The greatest length reached so far. Only getting past it counts as progress, or a hub
        // that keeps restarting the file and failing would be retried for ever.
        let mut furthest = 0;
        let attempt = |has_advanced: &mut bool| {
            let result = self.try_transfer(commit, file, size, partial);
            let length = partial.metadata().map_err(unwritable)?.len();
            *has_advanced = length > furthest;
            furthest = furthest.max(length);
            result
        };
        self.retrying(file, attempt).map_err(|fault| fault.of_file(file))
    }

    fn try_transfer(
        &self,
        commit: &Commit,
        file: &str,
        size: Option<u64>,
        mut partial: &File,
    ) -> Result<(), Fault> {
        let held = partial.metadata().map_err(unwritable)?.len();
        if size == Some(held) {
            return Ok(());
        }
        let from = if size.is_some_and(|size| held < size) { held } else { 0 };
        let ask = |request: RequestBuilder| match from {
            0 => request,
            _ => request.header(header::RANGE, format!("bytes={from}-")),
        };
        let (url, patience) = (self.file_url(commit, file), self.download_timeout);
        let mut response = self.http.send(Method::GET, url, patience, ask, |_| false)?;
        let start = start_of_body(&response, size).filter(|&start| start == 0 || start == from);
        let misplaced = || Fault::transient("the hub sent another length or range than it should");
        let mut done = start.ok_or_else(misplaced)?;
        partial.set_len(done).map_err(unwritable)?;
        let total = size.or(response.content_length());
        let download = Some(file.into());
        loop {
            let (so_far, total) = (Bytes(done), Bytes(total.unwrap_or(done)));
            let download = download.clone();
            self.watcher.report(LoadProgress { download, done: so_far, total, notice: None });
            let bytes = self.http.read(&mut response, Instant::now() + patience)?;
            let length = bytes.len();
            done += length as u64;
            match size {
                Some(size) if done > size || length == 0 && done < size => {
                    // The response ended cleanly at the wrong length, so its bytes can't be trusted
                    // as the start of this file. Discard them.
                    partial.set_len(0).map_err(unwritable)?;
                    return Err(Fault::transient(format!("the hub did not send its {size} bytes")));
                }
                _ if length == 0 => return Ok(()),
                _ => partial.write_all(&bytes).map_err(unwritable)?,
            }
        }
    }

    /// Runs `attempt`, and retries a transient failure after each wait in [`PAUSES`]. An attempt
    /// that sets its argument to `true` has made progress, which resets the count of retries.
    fn retrying<T>(
        &self,
        subject: &str,
        mut attempt: impl FnMut(&mut bool) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut pauses = PAUSES.iter();
        loop {
            let mut has_advanced = false;
            let result = attempt(&mut has_advanced);
            if has_advanced {
                pauses = PAUSES.iter();
            }
            let (Err(Fault::Transient(cause, asked)), Some(pause)) = (&result, pauses.next())
            else {
                return result;
            };
            self.watcher.report(LoadProgress::again(subject, cause));
            self.watcher.sleep(*pause.max(asked)).map_err(Fault::permanent)?;
        }
    }

    /// The URL of `file`. It names a commit and not a branch, so that a push during the download
    /// can't mix files from two revisions.
    fn file_url(&self, commit: &Commit, file: &str) -> Url {
        self.http.url(&[self.name.owner, self.name.model, "resolve", commit.as_str(), file])
    }
}

/// The offset in the file at which the response's body starts. `None` if the response's range and
/// length don't agree with the file's `size`.
fn start_of_body(response: &Response, size: Option<u64>) -> Option<u64> {
    let start = match response.status() {
        StatusCode::PARTIAL_CONTENT => {
            let range = text(response, "content-range")?.strip_prefix("bytes ")?;
            range.split_once('-')?.0.parse().ok()?
        }
        _ => 0_u64,
    };
    let lengths = response.content_length().zip(size);
    lengths.is_none_or(|(length, size)| start.checked_add(length) == Some(size)).then_some(start)
}

fn unwritable(error: io::Error) -> Fault {
    Fault::Permanent(format!("the cache can't be written: {error}"))
}
