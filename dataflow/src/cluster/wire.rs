//! A connection between two nodes: a handshake, and then messages, each after its length.
//!
//! Both sides prove that they know the secret, by signing each other's nonce. The caller goes
//! first, so a stranger who calls learns nothing to guess from.

use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use ring::hmac;
use ring::rand::SystemRandom;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_storage::{Error, FORMAT_VERSION, Result};

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
/// The longest message before the handshake is over.
const HANDSHAKE_BYTES: usize = 4096;

type Nonce = [u8; 32];

/// What two nodes must agree on. No release may change how it is written.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Terms {
    format: u8,
    release: String,
    cluster: String,
    workers: usize,
}

pub struct Credentials {
    terms: Terms,
    key: hmac::Key,
}

impl Credentials {
    pub fn new(cluster: &str, workers: usize, secret: Option<&str>) -> Self {
        let (format, release) = (FORMAT_VERSION, env!("CARGO_PKG_VERSION").to_owned());
        let terms = Terms { format, release, cluster: cluster.to_owned(), workers };
        Self {
            terms,
            key: hmac::Key::new(hmac::HMAC_SHA256, secret.unwrap_or_default().as_bytes()),
        }
    }

    fn sign(&self, nonces: [Nonce; 2]) -> Vec<u8> {
        hmac::sign(&self.key, nonces.as_flattened()).as_ref().to_vec()
    }

    fn verify(&self, nonces: [Nonce; 2], proof: &[u8]) -> Result<(), String> {
        hmac::verify(&self.key, nonces.as_flattened(), proof)
            .map_err(|_| "the two have different values of --peer-secret".to_owned())
    }

    fn compare(&self, theirs: &Terms) -> Result<(), String> {
        let ours = &self.terms;
        let differences = [
            ("format version", theirs.format.to_string(), ours.format.to_string()),
            ("version", theirs.release.clone(), ours.release.clone()),
            ("--cluster", theirs.cluster.clone(), ours.cluster.clone()),
            ("--workers", theirs.workers.to_string(), ours.workers.to_string()),
        ];
        match differences.into_iter().find(|(_, theirs, ours)| theirs != ours) {
            Some((what, theirs, ours)) => {
                Err(format!("it has {what} {ours}, and this node has {theirs}"))
            }
            None => Ok(()),
        }
    }
}

/// It reads no further than a message, so its socket can be handed on.
pub struct Wire {
    pub socket: TcpStream,
    longest: usize,
}

fn lost(error: impl std::fmt::Display) -> Error {
    Error::Reforming(error.to_string())
}

fn nonce() -> Result<Nonce> {
    Ok(ring::rand::generate(&SystemRandom::new()).map_err(lost)?.expose())
}

impl Wire {
    fn new(socket: TcpStream) -> Result<Self> {
        socket.set_nodelay(true).map_err(lost)?;
        let wire = Self { socket, longest: HANDSHAKE_BYTES };
        wire.set_patience(Some(HANDSHAKE_TIMEOUT)).map(|()| wire)
    }

    /// Fails with [`Error::Mismatch`] if the other node will never have this one.
    pub fn dial(address: &str, credentials: &Credentials) -> Result<Self> {
        let connect = |address| TcpStream::connect_timeout(&address, HANDSHAKE_TIMEOUT).ok();
        let socket = address.to_socket_addrs().map_err(lost)?.find_map(connect);
        let mut wire =
            Self::new(socket.ok_or_else(|| lost(format!("{address} does not answer")))?)?;
        let (theirs, ours): (Nonce, _) = (wire.receive()?, nonce()?);
        wire.send(&(ours, credentials.sign([theirs, ours]), &credentials.terms))?;
        let answer: Result<Vec<u8>, String> = wire.receive()?;
        answer.and_then(|proof| credentials.verify([ours, theirs], &proof)).map_err(|why| {
            Error::Mismatch(format!("the node at {address} refuses this one: {why}"))
        })?;
        Ok(Self { longest: usize::MAX, ..wire })
    }

    pub fn accept(socket: TcpStream, credentials: &Credentials) -> Result<Self> {
        let (mut wire, ours) = (Self::new(socket)?, nonce()?);
        wire.send(&ours)?;
        let (theirs, proof, terms): (Nonce, Vec<u8>, Terms) = wire.receive()?;
        let verdict =
            credentials.verify([ours, theirs], &proof).and_then(|()| credentials.compare(&terms));
        wire.send(&verdict.clone().map(|()| credentials.sign([theirs, ours])))?;
        verdict.map_err(Error::Mismatch).map(|()| Self { longest: usize::MAX, ..wire })
    }

    pub fn set_patience(&self, patience: Option<Duration>) -> Result<()> {
        self.socket
            .set_read_timeout(patience)
            .and(self.socket.set_write_timeout(patience))
            .map_err(lost)
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let mut bytes = postcard::to_extend(message, vec![0; 8]).map_err(lost)?;
        let length = bytes.len() as u64 - 8;
        bytes[..8].copy_from_slice(&length.to_be_bytes());
        self.socket.write_all(&bytes).map_err(lost)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut length = [0; 8];
        self.socket.read_exact(&mut length).map_err(lost)?;
        let length =
            usize::try_from(u64::from_be_bytes(length)).ok().filter(|&it| it <= self.longest);
        let mut bytes = vec![0; length.ok_or_else(|| lost("the other side is no Weir node"))?];
        self.socket.read_exact(&mut bytes).map_err(lost)?;
        postcard::from_bytes(&bytes).map_err(lost)
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    fn meet(caller: &Credentials) -> Result<String> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        std::thread::spawn(move || {
            let known = Credentials::new("c", 2, Some("sesame"));
            Wire::accept(listener.accept().unwrap().0, &known)?.send(&"welcome")
        });
        Wire::dial(&address, caller)?.receive()
    }

    #[test]
    fn only_a_node_with_the_same_secret_and_terms_gets_in() {
        assert_eq!(meet(&Credentials::new("c", 2, Some("sesame"))).unwrap(), "welcome");
        let mut newer = Credentials::new("c", 2, Some("sesame"));
        newer.terms.format += 1;
        let refused = [
            (Credentials::new("c", 2, Some("barley")), "--peer-secret"),
            (Credentials::new("c", 2, None), "--peer-secret"),
            (Credentials::new("c", 3, Some("sesame")), "it has --workers 2, and this node has 3"),
            (newer, "format version"),
        ];
        for (caller, reason) in refused {
            assert!(
                matches!(meet(&caller), Err(Error::Mismatch(why)) if why.contains(reason)),
                "{reason}"
            );
        }
    }
}
