//! Who may call the server: anyone who can reach it, holders of one API key, or holders of the keys
//! in a file. It also says which web pages may.

use std::env;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::middleware::map_request_with_state;
use laneway::server::{ApiError, Keys, Origin, Server};

use crate::bars;

const KEY_VARIABLE: &str = "LANEWAY_API_KEY";

#[derive(clap::Args)]
pub struct AccessArgs {
    /// Require this API key, except on /health and /metrics [default: $LANEWAY_API_KEY, or none]
    #[arg(long, value_name = "K")]
    api_key: Option<String>,
    /// Require one of the API keys in this file. Each line is: KEY TENANT HIGHEST_PRIORITY
    #[arg(long, value_name = "FILE", conflicts_with = "api_key")]
    keys: Option<PathBuf>,
    /// Let web pages at this origin, such as https://app.example, call the server from a browser.
    /// May be given several times. * allows every origin
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',')]
    allow_origin: Vec<Origin>,
}

pub struct Access {
    keys: Required,
    origins: Arc<[Origin]>,
}

/// The keys that callers need.
enum Required {
    None,
    OneKey(String),
    File(PathBuf, Keys),
}

impl AccessArgs {
    pub fn open(&self) -> Result<Access> {
        let keys = self.required()?;
        if matches!(keys, Required::None) && self.allow_origin.iter().any(Origin::is_any) {
            bars::note(
                "warning: with --allow-origin '*' and no key, any web page that is opened \
                in a browser that can reach this server can use it",
            );
        }
        Ok(Access { keys, origins: self.allow_origin.clone().into() })
    }

    fn required(&self) -> Result<Required> {
        let variable = env::var_os(KEY_VARIABLE).map(|key| key.to_string_lossy().into_owned());
        if let Some(path) = &self.keys {
            ensure!(variable.is_none(), "--keys can't be used with ${KEY_VARIABLE}: unset that");
            return Ok(Required::File(path.clone(), read(path)?));
        }
        let Some(key) = self.api_key.clone().or(variable) else { return Ok(Required::None) };
        // A key that was read from a file into the variable often ends with a newline.
        let key = key.trim();
        ensure!(!key.is_empty(), "the API key is empty: set one, or leave it out to ask for none");
        ensure!(key.bytes().all(|it| it.is_ascii_graphic()), "the API key must be plain ASCII");
        Ok(Required::OneKey(key.to_owned()))
    }
}

impl Access {
    /// Builds the app of `server` and what `extend` adds to it, with this access control applied.
    pub fn guard(&self, server: Server, extend: impl FnOnce(Router) -> Router) -> Router {
        let server = server.allow_origins(self.origins.to_vec());
        match &self.keys {
            Required::None => {
                let guard = map_request_with_state(self.origins.clone(), refuse_rebinding);
                server.app(|routes| extend(routes.layer(guard)))
            }
            Required::OneKey(key) => server.api_key(key).app(extend),
            Required::File(_, keys) => {
                let keys = keys.clone();
                server.identify(move |request| keys.identify(request)).app(extend)
            }
        }
    }

    /// Reads the file of keys again, if there is one.
    pub fn reload(&self) {
        let Required::File(path, keys) = &self.keys else { return };
        match read(path) {
            Ok(new) => {
                keys.replace(&new);
                bars::note(format_args!("Reloaded the keys in {}", path.display()));
            }
            Err(error) => bars::note(format_args!("warning: the old keys stay: {error:#}")),
        }
    }
}

fn read(path: &Path) -> Result<Keys> {
    Keys::read(path).with_context(|| format!("can't read the keys in {}", path.display()))
}

/// Refuses DNS rebinding, in which a site points its own name at this server, so that the browser
/// treats the site's page as same-origin and lets it send anything. This server has no pages, so a
/// request from a page at its own address is refused, unless no site can own that address
/// (`localhost` or an IP address), a proxy served the page over HTTPS, or its origin is allowed.
async fn refuse_rebinding(
    State(allowed): State<Arc<[Origin]>>,
    request: Request,
) -> Result<Request, ApiError> {
    if allowed.iter().any(|origin| origin.sent(request.headers())) {
        return Ok(request);
    }
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    let page = header(ORIGIN).and_then(|origin| origin.strip_prefix("http://"));
    let own_page = page.filter(|&page| Some(page) == header(HOST));
    if own_page.is_none_or(|page| page.parse().is_ok_and(|page| needs_no_dns(&page))) {
        return Ok(request);
    }
    let message = "a server with no key answers pages at its own address only over HTTPS, at \
        `localhost` or at an IP address: give it --api-key, --keys or --allow-origin";
    Err(ApiError::new(StatusCode::FORBIDDEN, message).code("cross_site_request"))
}

fn needs_no_dns(address: &Authority) -> bool {
    let host = address.host();
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}
