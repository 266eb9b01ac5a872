//! Finds a model in the Hugging Face cache, and downloads whatever is missing or damaged there.
//!
//! A snapshot that is known to be complete is used with no lock and no network. Otherwise the
//! model's lock is taken and the snapshot is completed from the hub. If that fails, or the user has
//! asked to stay offline, the best snapshot in the cache is used.
//!
//! A cancelled load fails at its next wait or read, and leaves the cache as any other failure does.

mod cache;
mod client;
mod digest;
mod download;
mod http;
mod settings;
mod snapshot;
mod verified;

use std::path::{Path, PathBuf};
use std::{io, panic, thread};

use laneway_models::ModelError;

use self::cache::Cache;
use self::client::Client;
use self::download::Download;
use self::settings::Settings;
use self::snapshot::Inspection;
use self::verified::Verified;
use crate::locate::{Files, Name};
use crate::watcher::Watcher;
use crate::{LoadError, LoadProgress};

/// Returns the model's folder in the cache, after downloading any of `files` that it lacks.
pub(crate) fn fetch(name: Name, files: Files, watcher: &Watcher) -> Result<PathBuf, LoadError> {
    // Use a new thread, because the HTTP client's runtime can't block a tokio thread, and the caller
    // may be on one.
    let fetched = thread::scope(|scope| {
        let worker = thread::Builder::new().name("laneway-hub".into()).spawn_scoped(scope, || {
            let settings = Settings::from_environment()?;
            let cache = Cache::new(&settings.cache, name);
            let verified = Verified::new(&cache, watcher);
            Fetch { name, files, settings, cache, verified, watcher }.run()
        });
        let worker = worker.map_err(|error| format!("no thread could be started: {error}"))?;
        worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    });
    fetched.map_err(|failure| match failure {
        Failure::NoModel => LoadError::NoModel(name.to_string()),
        Failure::Model(error) => error.into(),
        Failure::Other(cause) => LoadError::Download { model: name.to_string(), cause },
    })
}

/// Why a fetch failed. [`fetch`] adds the model's name to make a [`LoadError`].
#[derive(derive_more::From)]
enum Failure {
    NoModel,
    Model(ModelError),
    Other(String),
}

impl Failure {
    fn of_file(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::Other(format!("{}: {error}", path.display()))
    }
}

/// The state of one call of [`fetch`].
struct Fetch<'a> {
    name: Name<'a>,
    files: Files,
    settings: Settings,
    cache: Cache,
    verified: Verified<'a>,
    watcher: &'a Watcher,
}

impl Fetch<'_> {
    fn run(&self) -> Result<PathBuf, Failure> {
        if let Some(found) = self.current().filter(Inspection::is_complete) {
            return Ok(found.folder);
        }
        let outcome = match self.settings.offline {
            Some(variable) => Err(format!("{variable} is set").into()),
            None => self.complete(),
        };
        if self.watcher.is_cancelled() {
            return Err(ModelError::Cancelled.into());
        }
        outcome.or_else(|failure| self.without_the_hub(failure))
    }

    /// Inspects the cached snapshot of the wanted revision, if there is one.
    fn current(&self) -> Option<Inspection> {
        self.cache.commit_of(self.name.revision()).map(|commit| self.inspect(commit))
    }

    fn complete(&self) -> Result<PathBuf, Failure> {
        let _lock = self.cache.lock(self.watcher, || {
            self.notify(format!("Waiting for another process that is downloading {}", self.name));
        })?;
        // Look again, because a process that held the lock has probably finished the download.
        let current = self.current();
        if let Some(found) = current.as_ref().filter(|found| found.is_complete()) {
            return Ok(found.folder.clone());
        }
        let client = Client::new(&self.settings, self.name, self.watcher)?;
        // Prefer completing the cached commit to fetching the branch's latest, so that the user
        // doesn't get a new version of the model unasked.
        let same_commit = match &current {
            // This snapshot can be loaded even if the hub is down, so don't wait for retries.
            Some(found) if found.flaw.is_none() => client.listing_once(found.commit.as_str())?,
            Some(found) => client.listing(found.commit.as_str())?,
            None => None,
        };
        let revision = self.name.revision();
        let listing = match same_commit {
            Some(listing) => listing,
            None => client.listing(revision)?.ok_or_else(|| match self.name.revision {
                Some(_) => format!("the hub has no such model or no revision {revision}").into(),
                None => Failure::NoModel,
            })?,
        };
        let folder = self.cache.snapshot(&listing.commit);
        Download { fetch: self, client, listing: &listing, folder: &folder }.run()?;
        self.cache.set_commit_of(revision, &listing.commit)?;
        Ok(folder)
    }

    /// After `failure` to use the hub, returns the best cached snapshot that can be loaded as it
    /// is. If there is none, returns the failure together with what the cache lacks.
    fn without_the_hub(&self, failure: Failure) -> Result<PathBuf, Failure> {
        let cause = match &failure {
            Failure::Model(_) => return Err(failure),
            Failure::NoModel => "the hub does not show this model, which may need HF_TOKEN",
            Failure::Other(cause) => cause,
        };
        let Some(current) = self.current() else {
            let is_offline = self.settings.offline.is_some();
            return Err(if is_offline {
                format!("{cause}, and it is not cached").into()
            } else {
                failure
            });
        };
        let others = match self.name.revision {
            None => self.cache.unnamed_commits(),
            Some(_) => Vec::new(),
        };
        let mut others = others.into_iter().map(|commit| self.inspect(commit));
        if let Some(other) = others.find(|other| other.can_replace(&current)) {
            let (name, wanted, used) = (self.name, &current.commit, &other.commit);
            let line = format!(
                "Using the cached revision {used} of {name}, because {wanted} is not whole and {cause}"
            );
            tracing::warn!("{line}");
            self.notify(line);
            return Ok(other.folder);
        }
        match current.flaw {
            None => Ok(current.folder),
            Some(flaw) => Err(format!("{cause}, and {flaw}").into()),
        }
    }

    fn notify(&self, line: String) {
        self.watcher.report(LoadProgress::notice(&self.name.to_string(), line));
    }
}
