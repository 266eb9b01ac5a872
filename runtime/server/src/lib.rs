//! OpenAI's and Anthropic's routes over a Laneway engine, as an axum router.
//!
//! ```
//! use axum::{Router, routing::get};
//! use laneway_server::Server;
//! use laneway_text::TextEngine;
//!
//! fn app(engine: TextEngine) -> Router {
//!     let llm = Server::new(engine, "granite").api_key("secret").router();
//!     Router::new().route("/", get("Hello!")).nest("/llm", llm)
//! }
//! ```
//!
//! Each protocol has a folder, with a reader that translates its bodies into one
//! [`Chat`](laneway_text::Chat), and a writer for its replies. They share everything in between.
//!
//! The routes work over any back end. They need a tokio runtime with its timer enabled.

#![forbid(unsafe_code)]

mod body;
mod caller;
mod choices;
mod completions;
mod cross_site;
mod error;
mod intake;
mod keys;
mod limits;
mod messages;
mod metrics;
mod operator;
mod parse;
mod reply;
mod responses;
mod routes;
mod server;
mod tokens;

pub use self::caller::Caller;
pub use self::error::ApiError;
pub use self::keys::{Keys, KeysError};
pub use self::metrics::Metrics;
pub use self::operator::{BadOrigin, Origin};
pub use self::server::Server;
