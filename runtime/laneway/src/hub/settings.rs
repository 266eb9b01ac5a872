//! Reads the environment variables of Python's `huggingface_hub`, so that one setup works for both.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer timeouts are cut to this. People write huge numbers to mean "never", which would overflow
/// a deadline.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub(super) struct Settings {
    pub cache: PathBuf,
    pub endpoint: String,
    pub token: Option<String>,
    /// The name of the variable that turned on offline mode, if one did.
    pub offline: Option<&'static str>,
    /// How long a request for a listing, or for a file's size and hash, may take.
    pub metadata_timeout: Duration,
    /// How long a download may go without receiving a byte.
    pub download_timeout: Duration,
}

impl Settings {
    pub fn from_environment() -> Result<Self, String> {
        let home = path("HF_HOME").or_else(|| {
            let caches = path("XDG_CACHE_HOME").or_else(|| Some(dirs::home_dir()?.join(".cache")));
            Some(caches?.join("huggingface"))
        });
        let in_home = |name: &str| Some(home.as_ref()?.join(name));
        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));
        let token = text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN")).or_else(|| {
            let file = path("HF_TOKEN_PATH").or_else(|| in_home("token"))?;
            trimmed(&fs::read_to_string(file).ok()?)
        });
        let offline =
            ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(|it| text(it).is_some());
        Ok(Self {
            cache: cache
                .or_else(|| in_home("hub"))
                .ok_or("there is no home folder: set HF_HOME")?,
            endpoint: text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned()),
            token: token.filter(|_| !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
            offline: offline.filter(|variable| is_on(variable)),
            metadata_timeout: timeout("HF_HUB_ETAG_TIMEOUT")?,
            download_timeout: timeout("HF_HUB_DOWNLOAD_TIMEOUT")?,
        })
    }
}

fn trimmed(text: &str) -> Option<String> {
    let text = text.trim_start_matches('\u{feff}').trim();
    (!text.is_empty()).then(|| text.to_owned())
}

/// The trimmed value of `variable`. An empty variable counts as unset.
fn text(variable: &str) -> Option<String> {
    trimmed(&env::var(variable).ok()?)
}

fn is_on(variable: &str) -> bool {
    text(variable).is_some_and(|it| ["1", "on", "yes", "true"].contains(&&*it.to_lowercase()))
}

/// The value of `variable` as a path. A leading `~` is expanded here, because Dockerfiles and
/// systemd units don't expand it.
fn path(variable: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(variable).filter(|value| !value.is_empty())?);
    let expanded = path.strip_prefix("~").ok().and_then(|rest| Some(dirs::home_dir()?.join(rest)));
    Some(expanded.unwrap_or(path))
}

fn timeout(variable: &str) -> Result<Duration, String> {
    let Some(text) = text(variable) else { return Ok(DEFAULT_TIMEOUT) };
    match text.parse::<f64>() {
        Ok(0.0) => Ok(DEFAULT_TIMEOUT),
        Ok(seconds) if seconds > 0.0 => {
            Ok(Duration::from_secs_f64(seconds.min(LONGEST_TIMEOUT.as_secs_f64())))
        }
        _ => Err(format!("{variable} is {text:?}, which is not a number of seconds")),
    }
}
