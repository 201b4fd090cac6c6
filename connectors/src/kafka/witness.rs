//! Says why the brokers can't be reached.
//!
//! librdkafka fails a request with "transport failure" or a timeout, whatever the cause. Only its
//! log tells a wrong password from a wrong port, so the latest failure is kept from there.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::KafkaError;

/// librdkafka logs a failure that lasts every 30 seconds, so one older than this is over.
const MEMORY: Duration = Duration::from_secs(45);
/// For this long, an address where nothing listens doesn't hide what another address answered.
const PRECEDENCE: Duration = Duration::from_secs(5);

const CERTIFICATE: &str = "-X ssl.certificate.location and ssl.key.location";

#[derive(Default)]
pub struct Witness {
    events: AtomicUsize,
    has_been_answered: AtomicBool,
    latest: Mutex<Option<Failure>>,
}

struct Failure {
    account: String,
    connected: bool,
    at: Instant,
}

impl Witness {
    /// How many lines and errors it has been given.
    pub fn events(&self) -> usize {
        self.events.load(Ordering::Relaxed)
    }

    pub fn note_answer(&self) {
        self.has_been_answered.store(true, Ordering::Relaxed);
    }

    /// Brokers that have answered may be restarting. Until then, a setting is likelier at fault.
    pub fn has_been_answered(&self) -> bool {
        self.has_been_answered.load(Ordering::Relaxed)
    }

    /// What is wrong, and what to do about it.
    pub fn account(&self) -> String {
        let latest = self.latest.lock();
        if let Some(failure) = latest.as_ref().filter(|failure| failure.at.elapsed() < MEMORY) {
            return failure.account.clone();
        }
        let addresses = if self.has_been_answered() { "advertised.listeners" } else { "--brokers" };
        format!(
            "no answer came in time. Check that the brokers are running, and that the addresses \
             in {addresses} can be reached from here"
        )
    }

    fn note(&self, account: String, connected: bool) {
        let mut latest = self.latest.lock();
        let prevails = |known: &Failure| known.connected && known.at.elapsed() < PRECEDENCE;
        if connected || !latest.as_ref().is_some_and(prevails) {
            *latest = Some(Failure { account, connected, at: Instant::now() });
        }
    }
}

impl ClientContext for Witness {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.events.fetch_add(1, Ordering::Relaxed);
        tracing::debug!(target: "librdkafka", "{facility} {line}");
        let thread = line.strip_prefix("[thrd:").and_then(|rest| rest.split_once("]: "));
        let text = thread.map_or(line, |parts| parts.1);
        match (level, facility) {
            (RDKafkaLogLevel::Debug, _) => {}
            (_, "FAIL") => {
                let line = Line::parse(text);
                match line.refusal().or_else(|| line.hint().filter(|_| !self.has_been_answered())) {
                    Some(account) => self.note(account, true),
                    None => self.note(line.outage(), false),
                }
            }
            (_, "BROKER") if text.contains("parse error") => {
                self.note("that is no address. Give --brokers as host:port,...".to_owned(), false);
            }
            _ => {}
        }
    }

    fn error(&self, _: KafkaError, _: &str) {
        self.events.fetch_add(1, Ordering::Relaxed);
    }
}

impl ConsumerContext for Witness {}

/// The parts of `[protocol://]host:port/node: what (after 3ms in state STATE[, remark])`.
struct Line<'a> {
    tls: bool,
    sasl: bool,
    address: &'a str,
    node: &'a str,
    what: &'a str,
    state: &'a str,
}

impl<'a> Line<'a> {
    fn parse(text: &'a str) -> Self {
        let (name, rest) = text.split_once(": ").unwrap_or(("", text));
        let (protocol, name) = name.split_once("://").unwrap_or(("plaintext", name));
        let (address, node) = name.rsplit_once('/').unwrap_or((name, ""));
        let (what, rest) = rest.rsplit_once(" (after ").unwrap_or((rest, ""));
        let state = rest.split_once("in state ").and_then(|parts| parts.1.split([',', ')']).next());
        let (tls, sasl) = (protocol.ends_with("ssl"), protocol.starts_with("sasl"));
        Self { tls, sasl, address, node, what, state: state.unwrap_or_default() }
    }

    fn says(&self, words: &str) -> bool {
        self.what.contains(words)
    }

    fn hung_up(&self) -> bool {
        ["Disconnected", "Broken pipe", "Invalid response size", "wrong version number"]
            .iter()
            .any(|words| self.says(words))
    }

    /// If one side has said why it turns the other away.
    fn refusal(&self) -> Option<String> {
        Some(if self.says("SASL authentication error") && !self.hung_up() {
            "the broker refused the login. Check -X sasl.username, sasl.password and sasl.mechanism"
                .to_owned()
        } else if self.says("Unsupported SASL mechanism") {
            format!(
                "the broker doesn't offer this SASL mechanism. Set -X sasl.mechanism to one of {}",
                self.what.rsplit(": ").next().unwrap_or_default()
            )
        } else if self.says("not valid in current SASL state") {
            format!(
                "this listener takes no SASL login. Check the port, or set {}",
                protocol(self.tls, false)
            )
        } else if self.says("certificate verify failed") {
            format!(
                "the certificate of {} is untrusted, has expired or is for another host. Set -X \
                 ssl.ca.location to its authority's certificate, and use a host name that it has",
                self.address
            )
        } else if self.says("alert") && (self.says("certificate") || self.says("unknown ca")) {
            format!("the broker wants a client certificate that it trusts. Check {CERTIFICATE}")
        } else {
            return None;
        })
    }

    /// A broker hangs up on the wrong protocol without a reason. The moment tells which.
    fn hint(&self) -> Option<String> {
        Some(match self.state {
            _ if !self.hung_up() => return None,
            "SSL_HANDSHAKE" => format!(
                "the broker broke off the TLS handshake. If this listener has no TLS, check the \
                 port, or set {}",
                protocol(false, self.sasl)
            ),
            "APIVERSION_QUERY" if self.tls => format!(
                "the broker closed the connection. If it wants a client certificate, check \
                 {CERTIFICATE}"
            ),
            "APIVERSION_QUERY" => format!(
                "the connection ended with no answer from Kafka. If this listener has TLS, set {}; \
                 otherwise check the port",
                protocol(true, self.sasl)
            ),
            "UP" if !self.sasl => format!(
                "the broker closed the connection. If it wants a login, set {}, sasl.mechanism, \
                 sasl.username and sasl.password",
                protocol(self.tls, true)
            ),
            _ => return None,
        })
    }

    fn outage(&self) -> String {
        let Self { address, what, .. } = self;
        let advice = match self.node {
            "bootstrap" => "--brokers has its address",
            _ => "this address, from its advertised.listeners, can be reached from here",
        };
        format!(
            "cannot reach {address} ({what}). Check that the broker is running, and that {advice}"
        )
    }
}

fn protocol(tls: bool, sasl: bool) -> &'static str {
    match (tls, sasl) {
        (false, false) => "-X security.protocol=plaintext",
        (false, true) => "-X security.protocol=sasl_plaintext",
        (true, false) => "-X security.protocol=ssl",
        (true, true) => "-X security.protocol=sasl_ssl",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn account(failures: &[&str]) -> String {
        let witness = Witness::default();
        for failure in failures {
            witness.log(RDKafkaLogLevel::Error, "FAIL", &format!("[thrd:[::1]:9/1]: {failure}"));
        }
        witness.account()
    }

    #[test]
    fn an_address_that_a_broker_gave_is_told_from_one_that_the_user_gave() {
        let refused = "Connection refused (after 0ms in state CONNECT)";
        let given = account(&[&format!("ssl://[::1]:9/bootstrap: {refused}")]);
        assert!(given.starts_with("cannot reach [::1]:9 (Connection refused). "), "{given}");
        assert!(given.contains("--brokers"));
        assert!(account(&[&format!("kafka:9/1: {refused}")]).contains("advertised.listeners"));
    }

    #[test]
    fn a_broker_that_is_down_does_not_hide_a_refused_login() {
        let found = account(&[
            "sasl_ssl://a:9/bootstrap: SASL authentication error: no (after 9ms in state AUTH_REQ)",
            "sasl_ssl://b:9/bootstrap: Connection refused (after 0ms in state CONNECT)",
        ]);
        assert!(found.contains("refused the login"), "{found}");
    }

    #[test]
    fn a_broker_that_has_answered_and_then_hangs_up_is_down() {
        let witness = Witness::default();
        witness.note_answer();
        witness.log(RDKafkaLogLevel::Info, "FAIL", "a:9/1: Disconnected (after 5ms in state UP)");
        assert!(witness.account().starts_with("cannot reach a:9"));
    }

    #[test]
    fn a_repeated_failure_reads_as_the_first() {
        let line = |remark| format!("a:9/bootstrap: Disconnected (after 1ms in state UP{remark})");
        let first = account(&[&line("")]);
        assert!(first.contains("security.protocol=sasl_plaintext"), "{first}");
        assert_eq!(account(&[&line(", 9 identical error(s) suppressed")]), first);
    }
}
