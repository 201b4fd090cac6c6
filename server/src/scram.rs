//! The server's side of SCRAM-SHA-256 (RFC 5802 and RFC 7677), on ring's primitives.
//!
//! pgwire's own needs the salted password, which is as good as the password to whoever reads it.
//! Weir keeps only a verifier, in PostgreSQL's spelling:
//!
//! ```text
//! SCRAM-SHA-256$iterations:salt$stored key:server key
//! ```

use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroU32;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use itertools::Itertools;
use ring::rand::{SecureRandom, SystemRandom};
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;
use weir_types::{Result, SqlError, SqlState};

pub const MECHANISM: &str = "SCRAM-SHA-256";
/// The same, bound to the server's certificate.
pub const BOUND_MECHANISM: &str = "SCRAM-SHA-256-PLUS";

const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
const SALT_BYTES: usize = 16;
const KEY_BYTES: usize = 32;

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| SqlError::internal("no randomness"))?;
    Ok(bytes)
}

fn sign(key: &[u8], message: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message).as_ref().to_vec()
}

fn hash(bytes: &[u8]) -> Vec<u8> {
    digest::digest(&digest::SHA256, bytes).as_ref().to_vec()
}

/// A salt that is always the same for a name, and looks random to whoever lacks the key.
pub fn salt_for(name: &str, key: &[u8]) -> Vec<u8> {
    sign(key, name.as_bytes())[..SALT_BYTES].to_vec()
}

/// The verifier to store for what follows `PASSWORD`, which may be one already.
pub fn encrypt(password: &str) -> Result<String> {
    let is_md5 = |digits: &str| digits.len() == 32 && digits.bytes().all(|d| d.is_ascii_hexdigit());
    if password.strip_prefix("md5").is_some_and(is_md5) {
        return Err(SqlError::unsupported("an MD5 password")
            .with_hint("Give the password itself, or a SCRAM-SHA-256 verifier."));
    }
    let salt = random::<SALT_BYTES>()?.to_vec();
    Ok(Verifier::parse(password).unwrap_or_else(|| Verifier::new(password, salt)).to_string())
}

#[derive(Clone, PartialEq)]
pub struct Verifier {
    iterations: NonZeroU32,
    salt: Vec<u8>,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

impl Verifier {
    pub fn new(password: &str, salt: Vec<u8>) -> Self {
        // As in libpq, a password that SASLprep refuses is used as it is.
        let password = stringprep::saslprep(password).unwrap_or(Cow::Borrowed(password));
        let (algorithm, mut salted) = (pbkdf2::PBKDF2_HMAC_SHA256, [0; KEY_BYTES]);
        pbkdf2::derive(algorithm, ITERATIONS, &salt, password.as_bytes(), &mut salted);
        let (stored_key, server_key) =
            (hash(&sign(&salted, b"Client Key")), sign(&salted, b"Server Key"));
        Self { iterations: ITERATIONS, salt, stored_key, server_key }
    }

    /// One that no password satisfies.
    pub fn decoy(salt: Vec<u8>) -> Self {
        let key = vec![0; KEY_BYTES];
        Self { iterations: ITERATIONS, salt, stored_key: key.clone(), server_key: key }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let parts = text.strip_prefix(MECHANISM)?.strip_prefix('$')?.split(['$', ':']);
        let (iterations, salt, stored_key, server_key) = parts.collect_tuple()?;
        let key = |text: &str| BASE64.decode(text).ok().filter(|key| key.len() == KEY_BYTES);
        Some(Self {
            iterations: str::parse(iterations).ok()?,
            salt: BASE64.decode(salt).ok()?,
            stored_key: key(stored_key)?,
            server_key: key(server_key)?,
        })
    }
}

impl fmt::Display for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [salt, stored, server] =
            [&self.salt, &self.stored_key, &self.server_key].map(|bytes| BASE64.encode(bytes));
        write!(f, "{MECHANISM}${}:{salt}${stored}:{server}", self.iterations)
    }
}

pub fn malformed(why: &str) -> SqlError {
    SqlError::new(SqlState::PROTOCOL_VIOLATION, "malformed SCRAM message").with_detail(why)
}

/// An exchange that awaits the client's proof.
pub struct Challenge<'a> {
    verifier: &'a Verifier,
    /// How the client's last message must begin: with the channel's binding and both nonces.
    expected: String,
    /// The client's first message, without its header.
    opening: String,
    /// The server's answer to it.
    pub message: String,
}

impl<'a> Challenge<'a> {
    /// `binding` is the certificate's hash, if the bound mechanism was offered.
    pub fn new(
        verifier: &'a Verifier,
        mechanism: &str,
        first: &str,
        binding: Option<&[u8]>,
        own_nonce: &str,
    ) -> Result<Self> {
        // The user's name in here counts for nothing: the startup message has given it.
        let parts = first.split_once(",,").filter(|parts| parts.1.starts_with("n="));
        let (flag, opening) = parts.ok_or_else(|| malformed("Its header is wrong."))?;
        let bound: &[u8] = match (mechanism, flag, binding) {
            (BOUND_MECHANISM, "p=tls-server-end-point", Some(hash)) => hash,
            // With "y", the client says that it saw no offer to bind, so one must have been removed.
            (MECHANISM, "n", _) | (MECHANISM, "y", None) => &[],
            _ => return Err(malformed("Its mechanism or channel binding isn't on offer.")),
        };
        let nonce = opening.split(',').nth(1).and_then(|nonce| nonce.strip_prefix("r="));
        let nonce = nonce
            .filter(|nonce| !nonce.is_empty() && nonce.bytes().all(|byte| byte.is_ascii_graphic()))
            .ok_or_else(|| malformed("It has no valid nonce."))?;
        let channel = BASE64.encode([format!("{flag},,").as_bytes(), bound].concat());
        let (salt, iterations) = (BASE64.encode(&verifier.salt), verifier.iterations);
        Ok(Self {
            verifier,
            expected: format!("c={channel},r={nonce}{own_nonce},"),
            opening: opening.to_owned(),
            message: format!("r={nonce}{own_nonce},s={salt},i={iterations}"),
        })
    }

    /// The server's last message, or `None` if the password is wrong.
    pub fn verify(&self, last: &str) -> Result<Option<String>> {
        if !last.starts_with(&self.expected) {
            return Err(malformed("Its channel binding or nonce doesn't match."));
        }
        let (proven, proof) = last.rsplit_once(",p=").unwrap_or_default();
        let proof = BASE64.decode(proof).ok().filter(|proof| proof.len() == KEY_BYTES);
        let proof = proof.ok_or_else(|| malformed("It has no valid proof."))?;
        let transcript = format!("{},{},{proven}", self.opening, self.message);
        let Verifier { stored_key, server_key, .. } = self.verifier;
        let signature = sign(stored_key, transcript.as_bytes());
        let client_key: Vec<u8> = proof.iter().zip(signature).map(|(a, b)| a ^ b).collect();
        let is_right = bool::from(hash(&client_key).as_slice().ct_eq(stored_key.as_slice()));
        let answer = format!("v={}", BASE64.encode(sign(server_key, transcript.as_bytes())));
        Ok(is_right.then_some(answer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // The example of RFC 7677.
    const FIRST: &str = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
    const NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const LAST: &str = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

    fn verifier(password: &str) -> Verifier {
        let made = Verifier::new(password, BASE64.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap());
        Verifier::parse(&made.to_string()).unwrap()
    }

    #[test]
    fn only_the_right_password_proves_itself() {
        let answer = |password: &str, nonce: &str| {
            let verifier = verifier(password);
            Challenge::new(&verifier, MECHANISM, FIRST, None, nonce).unwrap().verify(LAST)
        };
        let expected = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";
        assert_eq!(answer("pencil", NONCE), Ok(Some(expected.to_owned())));
        assert_eq!(answer("pen", NONCE), Ok(None));
        assert!(answer("pencil", "another").is_err());
    }

    #[test]
    fn a_binding_must_be_as_it_was_offered() {
        let verifier = verifier("pencil");
        let accepts = |mechanism: &str, flag: &str, offered: bool| {
            let (first, binding) = (format!("{flag},,n=,r=a"), offered.then_some(&b"hash"[..]));
            Challenge::new(&verifier, mechanism, &first, binding, NONCE).is_ok()
        };
        assert!(accepts(MECHANISM, "y", false) && !accepts(MECHANISM, "y", true));
        assert!(accepts(BOUND_MECHANISM, "p=tls-server-end-point", true));
        assert!(!accepts(BOUND_MECHANISM, "p=tls-server-end-point", false));
        assert!(!accepts(BOUND_MECHANISM, "n", true));
    }
}
