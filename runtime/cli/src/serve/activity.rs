//! Tracks whether a connection is idle, receiving or answering. hyper doesn't expose that, so it is
//! inferred by wrapping the socket and the bodies.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Sleep, sleep};

#[derive(Clone, Copy, Default)]
pub struct Activity {
    /// The number of requests whose reply hyper has not finished taking from the routes.
    pub replies: usize,
    /// The number of requests whose body the routes are still reading.
    pub bodies: usize,
    /// Whether hyper has bytes to send that didn't fit in the socket's buffer.
    is_backed_up: bool,
}

impl Activity {
    /// Whether the connection is only waiting for a request, so that closing it loses nothing.
    pub fn is_idle(self) -> bool {
        self.replies == 0 && !self.is_backed_up
    }

    /// Whether a whole request has arrived and is being answered, so that no more input is needed.
    pub fn is_answering(self) -> bool {
        self.replies > 0 && self.bodies == 0
    }
}

/// Adds one to `counter`, a field of `activity`, until the guard that is returned is dropped.
pub fn count(
    activity: watch::Sender<Activity>,
    counter: fn(&mut Activity) -> &mut usize,
) -> impl Drop {
    activity.send_modify(|it| *counter(it) += 1);
    scopeguard::guard(activity, move |activity| activity.send_modify(|it| *counter(it) -= 1))
}

/// Makes `body` own `guard`. hyper and the routes both drop a body as soon as they have read it to
/// its end, which then drops the guard.
pub fn guarded<B: Body, G>(body: B, guard: G) -> impl Body<Data = B::Data, Error = B::Error> {
    // Unlike `map_frame`, `map_err` keeps the body's declared length.
    body.map_err(move |error| {
        let _held = &guard;
        error
    })
}

/// A borrowed socket for hyper, so that the connection's task can still watch it for a disconnect.
/// It also records when writes block.
pub struct Socket<'a> {
    stream: &'a TcpStream,
    activity: &'a watch::Sender<Activity>,
    stall_timeout: Duration,
    /// A timer for `stall_timeout`, which runs while writes to the socket are blocked.
    stall: Option<Pin<Box<Sleep>>>,
}

impl<'a> Socket<'a> {
    /// Wraps `stream`. A write fails once the client has read nothing for `stall_timeout`.
    pub fn new(
        stream: &'a TcpStream,
        activity: &'a watch::Sender<Activity>,
        stall_timeout: Duration,
    ) -> Self {
        Self { stream, activity, stall_timeout, stall: None }
    }
}

/// Tries `operation` each time that the socket is `ready`, until it no longer would block.
fn poll_io(
    mut ready: impl FnMut() -> Poll<io::Result<()>>,
    mut operation: impl FnMut() -> io::Result<usize>,
) -> Poll<io::Result<usize>> {
    loop {
        ready!(ready())?;
        match operation() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            outcome => return Poll::Ready(outcome),
        }
    }
}

impl AsyncRead for Socket<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = || self.stream.try_read_buf(buffer);
        poll_io(|| self.stream.poll_read_ready(cx), read).map_ok(drop)
    }
}

impl AsyncWrite for Socket<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = || self.stream.try_write_vectored(slices);
        let written = poll_io(|| self.stream.poll_write_ready(cx), write);
        let is_backed_up = written.is_pending();
        self.activity.send_if_modified(|it| {
            std::mem::replace(&mut it.is_backed_up, is_backed_up) != is_backed_up
        });
        if !is_backed_up {
            self.stall = None;
            return written;
        }
        let timeout = self.stall_timeout;
        ready!(self.stall.get_or_insert_with(|| Box::pin(sleep(timeout))).poll_unpin(cx));
        // The timer has expired, but the kernel reports a socket as writable only once a third of
        // its buffer is free. A client that has read less than that is slow, not stalled. A direct
        // write tells which: it fails only if it would block.
        self.stall = None;
        Poll::Ready(Ok(rustix::io::writev(self.stream, slices)?))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(rustix::net::shutdown(self.stream, rustix::net::Shutdown::Write)?))
    }
}
