//! The log, on standard error. An event is one line, whatever names and values it quotes.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::{self, Write};
use std::io::{IsTerminal, stderr};
use std::sync::OnceLock;

use tracing::Level;
use tracing::field::Field;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::{Writer, debug_fn};

/// Weir reports an outage itself, where the Kafka client would for every attempt to connect.
const MUTED: &str = "rdkafka::client=off";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

static FORMAT: OnceLock<Format> = OnceLock::new();

/// `level` holds unless `WEIR_LOG` is set.
pub fn start(format: Format, level: &str) {
    let filter = EnvFilter::try_from_env("WEIR_LOG")
        .unwrap_or_else(|_| EnvFilter::new(format!("{level},{MUTED}")));
    // Saying that a full disk took no line of the log would panic.
    let log = tracing_subscriber::fmt().log_internal_errors(false);
    let log = log.with_env_filter(filter).with_writer(stderr);
    match *FORMAT.get_or_init(|| format) {
        Format::Text => log.with_ansi(stderr().is_terminal()).fmt_fields(debug_fn(field)).init(),
        Format::Json => log.with_ansi(false).json().flatten_event(true).init(),
    }
    log_panics();
}

/// The message comes first.
fn field(out: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    match field.name() {
        "message" => {}
        // Where a library's record came from, which the target says already.
        name if name.starts_with("log.") => return Ok(()),
        name => write!(out, " {name}=")?,
    }
    write!(Escaping(out), "{value:?}")
}

/// Spells out what would break a line, or command a terminal.
struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|ch| match ch.is_control() {
            true => write!(self.0, "{}", ch.escape_debug()),
            false => self.0.write_char(ch),
        })
    }
}

fn log_panics() {
    let unfiltered = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !tracing::enabled!(Level::ERROR) {
            return unfiltered(panic);
        }
        let (thread, trace) = (std::thread::current(), Backtrace::capture());
        tracing::error!(
            thread = thread.name(),
            at = panic.location().map(ToString::to_string),
            why = panic.payload_as_str(),
            backtrace = (trace.status() == BacktraceStatus::Captured).then(|| trace.to_string()),
            "a thread has panicked"
        );
    }));
}

/// Says why the process ends, whatever the filter.
pub fn last_words(error: &dyn std::error::Error) {
    match FORMAT.get() {
        Some(Format::Json) if tracing::enabled!(Level::ERROR) => tracing::error!("{error}"),
        // `eprintln!` would panic on a full disk.
        _ => drop(std::io::Write::write_fmt(&mut stderr(), format_args!("weir: {error}\n"))),
    }
}
