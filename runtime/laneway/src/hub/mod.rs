//! Finds a model in the Hugging Face cache, and downloads whatever is missing or damaged there.
//!
//! A snapshot that is known to be whole is used with no lock and no network. In any other case we
//! take the model's lock and complete the snapshot from the hub. If that fails, or the user has
//! asked to stay offline, the best snapshot that the cache has is used.

mod cache;
mod checked;
mod client;
mod digest;
mod download;
mod http;
mod settings;
mod snapshot;

use std::path::{Path, PathBuf};
use std::{io, panic, thread};

use laneway_models::ModelError;

use self::cache::{Cache, Commit};
use self::checked::Checked;
use self::client::Client;
use self::download::Download;
use self::settings::Settings;
use self::snapshot::{Snapshot, Survey};
use crate::locate::{Files, Name};
use crate::progress::Watcher;
use crate::{LoadError, LoadProgress};

/// The model's folder in the cache, with `files` in it.
pub(crate) fn fetch(name: Name, files: Files, watcher: &Watcher) -> Result<PathBuf, LoadError> {
    // The HTTP client must not block on a thread of tokio's, and our caller may be on one.
    let fetched = thread::scope(|scope| {
        let worker = thread::Builder::new().name("laneway-hub".into()).spawn_scoped(scope, || {
            let settings = Settings::from_environment()?;
            let cache = Cache::new(&settings.cache, name);
            let checked = Checked::new(&cache, watcher);
            Fetch { name, files, settings, cache, checked, watcher }.run()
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

/// A [`LoadError`] that has yet to be given the model's name.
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

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self::Other(cause)
    }
}

/// One call of [`fetch`].
struct Fetch<'a> {
    name: Name<'a>,
    files: Files,
    settings: Settings,
    cache: Cache,
    checked: Checked<'a>,
    watcher: &'a Watcher,
}

impl Fetch<'_> {
    fn run(&self) -> Result<PathBuf, Failure> {
        if let Some(survey) = self.current().filter(Survey::is_whole) {
            return Ok(survey.folder());
        }
        let outcome = match self.settings.offline {
            Some(variable) => Err(format!("{variable} is set").into()),
            None => self.complete(),
        };
        outcome.or_else(|failure| self.without_the_hub(failure))
    }

    fn survey(&self, commit: Commit) -> Survey {
        Snapshot::new(&self.cache, &self.checked, commit).survey(self.files)
    }

    /// The snapshot that the cache has for the wanted revision.
    fn current(&self) -> Option<Survey> {
        self.cache.commit_of(self.name.revision()).map(|commit| self.survey(commit))
    }

    fn complete(&self) -> Result<PathBuf, Failure> {
        let _lock = self.cache.lock(|| {
            self.notify(format!("Waiting for another process that is downloading {}", self.name));
        })?;
        // Whoever held the lock has probably done the work.
        let current = self.current();
        if let Some(survey) = current.as_ref().filter(|survey| survey.is_whole()) {
            return Ok(survey.folder());
        }
        let client = Client::new(&self.settings, self.name, self.watcher)?;
        // Staying at the cached commit spares the user a new model that they did not ask for.
        let same_commit = match &current {
            // This snapshot will do if the hub is down, so it is not worth waiting for retries.
            Some(survey) if survey.flaw().is_none() => client.listing_once(survey.commit())?,
            Some(survey) => client.listing(survey.commit())?,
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
        let download = Download::new(&client, &self.cache, &self.checked, &listing, self.watcher);
        let folder = download.run(self.files)?;
        self.cache.set_commit_of(revision, &listing.commit)?;
        Ok(folder)
    }

    /// The best snapshot that can be loaded as it is, or else `failure` with what the cache lacks.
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
        let mut others = others.into_iter().map(|commit| self.survey(commit));
        if let Some(other) = others.find(|other| other.can_replace(&current)) {
            let (name, wanted, used) = (self.name, current.commit(), other.commit());
            let line = format!(
                "Using the cached revision {used} of {name}, because {wanted} is not whole and {cause}"
            );
            tracing::warn!("{line}");
            self.notify(line);
            return Ok(other.folder());
        }
        match current.flaw() {
            None => Ok(current.folder()),
            Some(flaw) => Err(format!("{cause}, and {flaw}").into()),
        }
    }

    fn notify(&self, line: String) {
        (self.watcher)(LoadProgress::notice(&self.name.to_string(), line));
    }
}
