//! A client's socket: messages in, messages out, and everything that can interrupt a statement.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures::FutureExt;
pub use pgwire::messages::PgWireFrontendMessage as Message;
use pgwire::messages::response::{CommandComplete, SslResponse};
use pgwire::messages::{DecodeContext, PgWireBackendMessage as Backend, ProtocolVersion};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use weir_types::{Result, SqlError, SqlState, text};

use super::tls::{Socket, Tls};
use super::{report, violation, weight};
use crate::database::{Hub, next_pid, remote};
use crate::pull::Reservation;
use crate::session::Agenda;

const MAX_MESSAGE_BYTES: usize = 256 << 20;
/// Of every message until the client has logged in.
const MAX_STARTUP_BYTES: usize = 10_000;
/// Output is sent once there is this much, and input read ahead of a statement only this far.
pub(super) const BUFFER_BYTES: usize = 64 << 10;
/// A longer message counts as the queries' memory, and its buffer is not kept for the next.
const LARGE_BYTES: usize = 256 << 10;
/// A longer statement counts too.
const LONG_STATEMENT_BYTES: usize = 4 << 10;

/// How long a connection that is ending waits for its client to take the last of the output.
const LAST_WORDS: Duration = Duration::from_secs(5);

pub struct Link {
    socket: Socket,
    pub peer: Option<SocketAddr>,
    input: BytesMut,
    output: BytesMut,
    pub hub: Arc<Hub>,
    /// The type of the last message received.
    last_type: u8,
    pub canceller: watch::Sender<()>,
    cancelled: watch::Receiver<()>,
    /// Set, for good, by `pg_terminate_backend`.
    pub terminator: watch::Sender<bool>,
    /// What the client, and `pg_backend_pid()`, know the connection by.
    pub pid: i32,
    /// Its session's, once it has one.
    pub agenda: Option<Arc<Agenda>>,
    /// For the last message and its statement, once the client has logged in.
    pub memory: Option<Reservation>,
    deadline: Option<Instant>,
    /// How long a statement, which pins an epoch, waits for a client that neither reads nor sends.
    pub stall_limit: Option<Duration>,
    broken: bool,
}

pub fn gone() -> SqlError {
    SqlError::new(SqlState("08003"), "the client has gone")
}

pub fn idle_too_long() -> SqlError {
    SqlError::new(SqlState("25P03"), "terminating connection due to idle-in-transaction timeout")
}

fn too_large(what: &str, bytes: usize) -> SqlError {
    let message = format!("a {what} of {bytes} bytes needs more memory than queries may use");
    SqlError::new(SqlState::OUT_OF_MEMORY, message)
        .with_hint("Send it in parts, load rows with COPY, or raise --memory.")
}

fn termination() -> SqlError {
    SqlError::new(SqlState::ADMIN_SHUTDOWN, "terminating connection due to administrator command")
}

fn in_doubt_if_cancelled(error: SqlError) -> SqlError {
    if error.code == SqlState::QUERY_CANCELED { remote::in_doubt(&error) } else { error }
}

fn cancelled(why: &str) -> SqlError {
    SqlError::new(SqlState::QUERY_CANCELED, format!("canceling statement due to {why}"))
}

async fn terminated(terminator: &watch::Sender<bool>) -> SqlError {
    let _ = terminator.subscribe().wait_for(|&is_set| is_set).await;
    termination()
}

impl Link {
    pub fn new(socket: TcpStream, hub: Arc<Hub>) -> Self {
        // Failing that, the connection is only slower.
        let _ = socket.set_nodelay(true);
        let peer = socket.peer_addr().ok();
        Self::over(Socket::Plain(socket), peer, hub)
    }

    pub(super) fn over(socket: Socket, peer: Option<SocketAddr>, hub: Arc<Hub>) -> Self {
        let ((canceller, cancelled), (input, output)) = (watch::channel(()), Default::default());
        Self {
            peer,
            socket,
            input,
            output,
            hub,
            last_type: 0,
            canceller,
            cancelled,
            terminator: watch::channel(false).0,
            pid: next_pid(),
            agenda: None,
            memory: None,
            deadline: None,
            stall_limit: None,
            broken: false,
        }
    }

    pub fn is_local(&self) -> bool {
        self.peer.is_some_and(|peer| peer.ip().to_canonical().is_loopback())
    }

    pub fn is_encrypted(&self) -> bool {
        matches!(self.socket, Socket::Encrypted(_))
    }

    /// Accepts a request for TLS.
    pub async fn encrypt(&mut self, tls: &Tls) -> Result<()> {
        // Anyone on the way could have added it, and it would pass for the client's own.
        if !self.input.is_empty() {
            return Err(violation("received unencrypted data after SSL request"));
        }
        self.send(Backend::SslResponse(SslResponse::Accept));
        self.flush().await?;
        self.socket.encrypt(tls).await.map_err(|error| {
            tracing::debug!(%error, "a TLS handshake has failed");
            gone()
        })
    }

    fn check_not_terminated(&self) -> Result<()> {
        if *self.terminator.borrow() { Err(termination()) } else { Ok(()) }
    }

    /// The next whole message, whose length follows `offset` bytes.
    async fn frame(&mut self, offset: usize, most: usize) -> Result<BytesMut> {
        loop {
            self.check_not_terminated()?;
            let header = self.input.get(offset..offset + 4);
            let length = header.map(|mut header| header.get_u32() as usize);
            self.hold_message(length.filter(|length| (LARGE_BYTES..=most).contains(length)))?;
            if let Some(length) = length {
                if !(4..=most).contains(&length) {
                    self.broken = true;
                    return Err(violation(format!(
                        "invalid message length {length}; the most is {most}"
                    )));
                }
                if self.input.len() >= offset + length {
                    let frame = self.input.split_to(offset + length);
                    if length >= LARGE_BYTES {
                        self.input = BytesMut::from(&self.input[..]);
                    }
                    return Ok(frame);
                }
            }
            self.input.reserve(BUFFER_BYTES / 8);
            tokio::select! {
                biased;
                read = self.socket.read_buf(&mut self.input) => read.ok().filter(|&count| count > 0).ok_or_else(gone)?,
                reason = self.hub.halted() => return Err(reason),
                reason = terminated(&self.terminator) => return Err(reason),
            };
        }
    }

    /// Gives back the last message's memory, and takes enough for a large one.
    fn hold_message(&mut self, length: Option<usize>) -> Result<()> {
        let (length, Some(memory)) = (length.unwrap_or(0), &self.memory) else { return Ok(()) };
        if memory.resize(2 * length).is_err() {
            self.broken = true;
            return Err(too_large("message", length));
        }
        Ok(())
    }

    /// Takes the memory that parsing and planning will, until the next message.
    pub fn hold_statement(&self, sql: &str) -> Result<()> {
        let memory = self.memory.as_ref().filter(|_| sql.len() >= LONG_STATEMENT_BYTES);
        let held = memory.map_or(Ok(()), |memory| memory.grow(weight::of(sql)));
        held.map_err(|_| too_large("statement", sql.len()))
    }

    fn decode(&mut self, mut frame: BytesMut, context: &DecodeContext) -> Result<Message> {
        // pgwire panics on some messages that are shorter than their own counts say.
        let decoded = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            Message::decode(&mut frame, context)
        }));
        decoded.ok().and_then(Result::ok).flatten().ok_or_else(|| {
            self.broken = true;
            violation("invalid message")
        })
    }

    /// A message of the kind that opens a connection, which has no type byte.
    pub async fn receive_opening(&mut self) -> Result<Message> {
        let (frame, mut context) = (
            self.frame(0, MAX_STARTUP_BYTES).await?,
            DecodeContext::new(ProtocolVersion::PROTOCOL3_0),
        );
        match self.decode(frame.clone(), &context)? {
            Message::SslNegotiation(pgwire::messages::SslNegotiationMetaMessage::None) => {
                context.awaiting_frontend_ssl = false;
                self.decode(frame, &context)
            }
            request => Ok(request),
        }
    }

    /// The body of a client's answer to a request for its password.
    pub async fn receive_password(&mut self) -> Result<Vec<u8>> {
        let frame = self.frame(1, MAX_STARTUP_BYTES).await?;
        match frame[0] {
            b'p' => Ok(frame[5..].to_vec()),
            b'X' => Err(gone()),
            _ => Err(violation("expected a SASL response")),
        }
    }

    /// The outer error ends the connection; the inner only fails this message.
    pub async fn receive(&mut self) -> Result<Result<Message>> {
        let (frame, mut context) = (
            self.frame(1, MAX_MESSAGE_BYTES).await?,
            DecodeContext::new(ProtocolVersion::PROTOCOL3_0),
        );
        (context.awaiting_frontend_ssl, context.awaiting_frontend_startup, self.last_type) =
            (false, false, frame[0]);
        // pgwire would replace bytes that aren't UTF-8, and so change the statement.
        let strings = frame[5..].split(|&byte| byte == 0).take(match frame[0] {
            b'Q' => 1,
            b'P' => 2,
            _ => 0,
        });
        if let Some(error) = strings.map(text::from_utf8).find_map(Result::err) {
            return Ok(Err(error));
        }
        self.decode(frame, &context).map(Ok)
    }

    /// [`Self::receive`], for a statement that is under way.
    pub async fn receive_more(&mut self) -> Result<Result<Message>> {
        let Some(limit) = self.stall_limit else { return self.receive().await };
        loop {
            let before = self.input.len();
            if let Ok(message) = timeout(limit, self.receive()).await {
                return message;
            }
            if self.input.len() == before {
                self.broken = true;
                return Err(idle_too_long());
            }
        }
    }

    /// Whether the next message has come already, so that there is no wait to put a limit on.
    pub fn has_message(&self) -> bool {
        self.input.get(1..5).is_some_and(|mut length| self.input.len() > length.get_u32() as usize)
    }

    /// Whether the last message is one that ReadyForQuery answers.
    pub fn ends_exchange(&self) -> bool {
        matches!(self.last_type, b'Q' | b'S')
    }

    /// Forgets a cancel that came too late for the statement before.
    pub fn begin_message(&mut self) {
        self.cancelled.mark_unchanged();
    }

    pub fn begin_statement(&mut self, timeout: Option<Duration>) {
        self.deadline = timeout.map(|timeout| Instant::now() + timeout);
    }

    pub fn check_not_interrupted(&self) -> Result<()> {
        self.check_not_terminated()?;
        if self.cancelled.has_changed().unwrap_or(false) {
            return Err(cancelled("user request"));
        }
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Err(cancelled("statement timeout"));
        }
        Ok(())
    }

    /// Waits for part of a statement, unless it is cancelled, times out, or loses its client or
    /// its database first.
    pub async fn wait<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let agenda = self.agenda.clone();
        let work = async move {
            let outcome = work.await?;
            if let Some(agenda) = agenda {
                agenda.work_off().await?;
            }
            Ok::<_, SqlError>(outcome)
        };
        self.check_not_interrupted()?;
        let Self { socket, input, deadline, .. } = self;
        let hung_up = async {
            while input.len() < BUFFER_BYTES {
                if !matches!(socket.read_buf(input).await, Ok(1..)) {
                    return;
                }
            }
            std::future::pending().await
        };
        let timed_out = async {
            match *deadline {
                Some(deadline) => sleep_until(deadline).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            _ = self.cancelled.changed() => Err(cancelled("user request")),
            () = timed_out => Err(cancelled("statement timeout")),
            () = hung_up => Err(gone()),
            reason = self.hub.halted() => Err(reason),
            reason = terminated(&self.terminator) => Err(reason),
        }
    }

    /// As `wait`, for work that may commit even if it is given up.
    pub async fn wait_for_commit<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.check_not_interrupted()?;
        self.wait(work).await.map_err(in_doubt_if_cancelled)
    }

    /// As `wait_for_commit`, for work that goes on to its end even if the statement is interrupted.
    pub async fn see_through<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let task = tokio::spawn(work);
        let outcome = self.wait(async { task.await.map_err(SqlError::internal)? }).await;
        outcome.map_err(in_doubt_if_cancelled)
    }

    pub fn is_fatal(&self, error: &SqlError) -> bool {
        self.broken
            || [gone().code, SqlState::ADMIN_SHUTDOWN, SqlState::CANNOT_CONNECT_NOW]
                .contains(&error.code)
    }

    pub fn send(&mut self, message: Backend) {
        let start = self.output.len();
        if let Err(error) = message.encode(&mut self.output) {
            self.output.truncate(start);
            self.broken = true;
            self.report(
                &SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, error.to_string()),
                "FATAL",
                None,
            );
        }
    }

    /// Sends runs of whole messages.
    pub async fn send_encoded(&mut self, runs: &[Bytes]) -> Result<()> {
        for run in runs {
            self.output.extend_from_slice(run);
            self.flush_if_full().await?;
        }
        Ok(())
    }

    pub fn complete(&mut self, tag: String) {
        self.send(Backend::CommandComplete(CommandComplete::new(tag)));
    }

    /// `sql` is the text that the error's location is in.
    pub fn error(&mut self, error: &SqlError, sql: Option<&str>) {
        self.report(error, "ERROR", sql);
    }

    pub fn report(&mut self, error: &SqlError, severity: &str, sql: Option<&str>) {
        self.send(report::message(error, severity, sql));
    }

    pub async fn flush(&mut self) -> Result<()> {
        let Some(limit) = self.stall_limit else { return self.write_output().await };
        // Nearly always the socket has room, and no timer is needed.
        if let Some(outcome) = self.write_output().now_or_never() {
            return outcome;
        }
        loop {
            let before = self.output.len();
            if let Ok(outcome) = timeout(limit, self.write_output()).await {
                return outcome;
            }
            if self.output.len() == before {
                self.broken = true;
                return Err(idle_too_long());
            }
        }
    }

    async fn write_output(&mut self) -> Result<()> {
        let is_large = self.output.len() >= LARGE_BYTES;
        tokio::select! {
            biased;
            written = self.socket.write_all_buf(&mut self.output) => written.map_err(|_| gone())?,
            reason = terminated(&self.terminator) => return Err(reason),
        }
        if is_large {
            self.output = BytesMut::new();
        }
        if self.broken { Err(gone()) } else { Ok(()) }
    }

    pub fn is_full(&self) -> bool {
        self.output.len() >= BUFFER_BYTES
    }

    pub async fn flush_if_full(&mut self) -> Result<()> {
        if self.is_full() { self.flush().await } else { Ok(()) }
    }

    /// Says why the connection ends, if there is anyone to tell.
    pub async fn close(&mut self, reason: &SqlError) {
        if reason.code != gone().code {
            self.report(reason, "FATAL", None);
            let _ = timeout(LAST_WORDS, self.write_output()).await;
        }
        self.socket.close().await;
    }
}
