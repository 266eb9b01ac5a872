//! `laneway serve`: serves a model over HTTP, until a signal stops it.

mod access;
mod activity;
mod allocator;
mod connection;
mod connections;
mod descriptors;
mod recording;
mod signals;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::{StatusCode, Uri};
use axum::middleware::from_fn;
use laneway::policies::Registry;
use laneway::server::{ApiError, Metrics, Server};
use laneway::{Builder, Bytes, Engine, Settings};
use tokio::net::TcpSocket;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing::Level;

use self::access::AccessArgs;
use self::connections::ConnectionArgs;
use self::recording::Recording;
use self::signals::{Stops, reload};
use crate::model::{ChatModelArgs, note_memory, spawn_driver};
use crate::stderr::Stderr;
use crate::{bars, numbers, warnings};

#[derive(clap::Args)]
#[command(
    after_help = "SIGHUP reloads the policy and the keys. SIGTERM or Ctrl-C drains, and a second one aborts.

Examples:
  laneway serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8000
  laneway serve model.gguf --context 8192 --record monday.jsonl"
)]
pub struct Args {
    /// The model to serve, in place of --model
    #[arg(value_name = "MODEL", conflicts_with = "model")]
    named: Option<PathBuf>,
    /// The port to listen on. 0 picks a free one
    #[arg(long, value_name = "N", default_value_t = 8000)]
    port: u16,
    /// The address to listen on
    #[arg(long, value_name = "H", default_value = "127.0.0.1")]
    host: String,
    /// A preset's name, or a policy file
    #[arg(long, value_name = "P", default_value = "default")]
    policy: String,
    /// How many requests may wait for a slot. Further requests get 429
    #[arg(long, value_name = "N", default_value_t = 1024)]
    queue: usize,
    /// The memory that requests may hold outside the KV cache: bodies, pictures and unsent replies
    /// [default: 1GiB, or less if the model leaves little]
    #[arg(long, value_name = "SIZE", value_parser = request_memory)]
    request_memory: Option<Bytes>,
    #[command(flatten)]
    connections: ConnectionArgs,
    #[command(flatten)]
    access: AccessArgs,
    /// Let tenants reuse each other's cached prompts. This lets them find out what others have sent
    #[arg(long)]
    share_cache: bool,
    /// The model's name in the API [default: MODEL, as it was typed]
    #[arg(long)]
    name: Option<String>,
    /// How long requests may take to finish after SIGTERM or Ctrl-C, before they are aborted
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    drain_timeout: u32,
    /// Record the traffic in this new file, as a trace for `simulate`. It holds no prompt or answer
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// The lowest level that is logged: error, warn, info, debug or trace. The line for each request
    /// is at info, and for /health and /metrics at debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log: Level,
    #[command(flatten)]
    model: ChatModelArgs,
}

pub fn run(mut args: Args, registry: &Registry) -> Result<()> {
    args.model.choose(args.named.take());
    allocator::return_large_blocks();
    let (policy, access) = (registry.load(&args.policy)?, args.access.open()?);
    let socket = bind(&args.host, args.port)
        .with_context(|| format!("can't listen on {}, port {}", args.host, args.port))?;
    let record_file = args.record.as_deref().map(recording::claim).transpose()?;
    let logs = tracing_subscriber::fmt().with_max_level(args.log).with_writer(|| Stderr);
    // This fails only if a user's own `main` has set a subscriber, which then gets the log.
    let _ = logs.with_ansi(false).log_internal_errors(false).try_init();
    // Two threads are enough for HTTP, and leave the other cores to the device.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    // Handle SIGHUP before loading the model, or one sent during the load would end the process.
    let hangups = runtime.block_on(async { signal(SignalKind::hangup()) })?;

    let model = args.model.load()?;
    let name = args.name.clone().unwrap_or_else(|| args.model.name());
    let (backend, metrics) = (model.weights().backend(args.model.given_limits())?, Metrics::new());
    note_memory(backend.memory());
    let builder = Engine::builder(backend).name(&*name).policy(policy).queue(args.queue);
    let builder = builder.settings(Settings::default().share_cache(args.share_cache));
    let builder = args.request_memory.into_iter().fold(builder, Builder::request_memory);
    let recording = record_file.map(Recording::start).transpose()?;
    let builder = recording.iter().map(Recording::observer).fold(builder, Builder::observer);
    let (engine, driver) = builder.recorder(metrics.clone()).build()?;
    let _warnings = warnings::at_end(&engine);
    // The driver gets its own thread, so that launching a step never waits behind HTTP work.
    spawn_driver(driver)?;
    Stderr::never_block()?;

    let server = Server::new(model.text_engine(engine.clone()), &*name).metrics(metrics);
    let connections = args.connections.fit()?;
    let app = access.guard(server.stall_timeout(connections.stall_timeout), |routes| {
        routes.fallback(no_route).layer(from_fn(connection::refuse_surplus))
    });
    let served = runtime.block_on(async {
        let (listener, stops) = (socket.listen(1024)?, Stops::new()?);
        let (device, it) = (model.weights().device_name(), engine.capabilities());
        bars::note(format_args!("{name} on {device}: {} slots, a pool of {}", it.slots, it.pool()));
        bars::note(format_args!("Listening on http://{}", listener.local_addr()?));
        tokio::spawn(reload(hangups, args.policy, registry.clone(), engine.clone(), access));
        let (stays_open, closing) = watch::channel(());
        let http = tokio::spawn(connections.serve(listener, app, closing));
        let close = async {
            drop(stays_open);
            http.await
        };
        stops.drain(&engine, Duration::from_secs(args.drain_timeout.into()), close).await
    });
    // Wait briefly for the tasks to be dropped, which logs the requests that an abort has cut off.
    runtime.shutdown_timeout(Duration::from_secs(1));
    let recorded = recording.map_or(Ok(()), Recording::finish);
    served.and(recorded)
}

/// Parses `--request-memory`. A budget below 16 MiB would refuse even short requests.
fn request_memory(text: &str) -> Result<Bytes, &'static str> {
    let size = Some(numbers::size(text)?).filter(|&size| size >= Bytes(16 << 20));
    size.ok_or("it must be at least 16MiB")
}

/// Binds the port without listening yet. A port in use is then reported before the model loads, and
/// nobody can connect until it has loaded.
fn bind(host: &str, port: u16) -> Result<TcpSocket> {
    let addresses = (host.trim_matches(['[', ']']), port).to_socket_addrs()?;
    let address = addresses.min_by_key(SocketAddr::is_ipv6).context("it has no address")?;
    let socket = if address.is_ipv6() { TcpSocket::new_v6()? } else { TcpSocket::new_v4()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

async fn no_route(uri: Uri) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, format!("there is no route {}", uri.path()))
}
