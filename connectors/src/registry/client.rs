//! Confluent's REST API.
//!
//! An error with the code [`UNAVAILABLE`] says nothing of the schema that was asked for. Only the
//! registry's own error codes do: any other answer may come from a proxy in its place.

use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use ureq::Agent;
use ureq::http::Uri;
use ureq::tls::{
    Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, TlsProvider, parse_pem,
};
use weir_types::record::{Language, Registered, SchemaText};
use weir_types::{Result, SqlError, SqlState};

pub const UNAVAILABLE: SqlState = SqlState::CONNECTION_FAILURE;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Of one answer, and of a schema with all that it refers to.
const MAX_BYTES: usize = 16 << 20;
const MAX_REFERENCES: usize = 256;
const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

const NO_SUBJECT: u32 = 40401;
const NO_VERSION: u32 = 40402;
const NO_SCHEMA: u32 = 40403;

#[derive(Default)]
pub struct RegistryConfig {
    /// It may hold `user:password@`, percent-encoded.
    pub url: String,
    /// `user:password`.
    pub auth: Option<String>,
    /// The authorities to trust in place of the system's, in PEM.
    pub ca: Option<PathBuf>,
    /// A client certificate's chain and its PKCS #8 key, in PEM.
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub struct Client {
    agent: Agent,
    /// Without the user and password, so errors may show it.
    base: String,
    authorization: Option<String>,
}

#[derive(Deserialize)]
struct Stored {
    id: Option<u32>,
    schema: String,
    #[serde(rename = "schemaType")]
    language: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, Deserialize, PartialEq)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Identified {
    id: u32,
}

#[derive(Deserialize)]
struct Verdict {
    is_compatible: bool,
    messages: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
struct Refusal {
    error_code: u32,
    message: Option<String>,
}

fn unusable(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
}

fn path_of(subject: &str) -> String {
    format!("/subjects/{}", utf8_percent_encode(subject, ESCAPED))
}

/// The start of what a registry said, on one line.
fn brief(said: &str) -> String {
    said.chars().take(600).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

fn certificates(path: &Path) -> Result<Vec<Certificate<'static>>, String> {
    let pem = read(path)?;
    let found: Vec<_> = parse_pem(&pem)
        .filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        })
        .collect();
    match found.is_empty() {
        true => Err(format!("{} holds no certificate in PEM", path.display())),
        false => Ok(found),
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

fn tls(config: &RegistryConfig) -> Result<TlsConfig, String> {
    let roots = match &config.ca {
        Some(path) => RootCerts::new_with_certs(&certificates(path)?),
        None => RootCerts::PlatformVerifier,
    };
    let mut tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots);
    if let Some((chain, path)) = &config.identity {
        let key = PrivateKey::from_pem(&read(path)?)
            .map_err(|_| format!("{} holds no private key in PEM", path.display()))?;
        tls = tls.client_cert(Some(ClientCert::new_with_certs(&certificates(chain)?, key)));
    }
    Ok(tls.build())
}

impl Client {
    /// It does not connect. Its errors never show the URL, which may hold a password.
    pub fn new(config: &RegistryConfig) -> Result<Self, String> {
        let malformed = || "its address must be one URL, such as https://host:8081".to_owned();
        let (scheme, rest) = config.url.trim().split_once("://").ok_or_else(malformed)?;
        let (login, place) = rest.rsplit_once('@').map_or((None, rest), |it| (Some(it.0), it.1));
        let base = format!("{scheme}://{}", place.trim_end_matches('/'));
        let has_host =
            base.parse::<Uri>().is_ok_and(|uri| uri.host().is_some_and(|it| !it.is_empty()));
        if !matches!(scheme, "http" | "https") || !has_host || place.contains([',', '?', '#']) {
            return Err(malformed());
        }
        if scheme == "http" && (config.ca.is_some() || config.identity.is_some()) {
            return Err("certificates have no effect unless its URL begins with https".to_owned());
        }
        let login: Option<Vec<u8>> = match (login, &config.auth) {
            (Some(_), Some(_)) => return Err("its user and password are given twice".to_owned()),
            (Some(login), None) => Some(percent_decode_str(login).collect()),
            (None, auth) => auth.clone().map(String::into_bytes),
        };
        if login.as_ref().is_some_and(|login| !login.contains(&b':')) {
            return Err("its login must be USER:PASSWORD".to_owned());
        }
        let agent = Agent::config_builder()
            .tls_config(tls(config)?)
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(REQUEST_TIMEOUT))
            .build()
            .new_agent();
        let authorization = login.map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)));
        Ok(Self { agent, base, authorization })
    }

    fn unavailable(&self, problem: impl std::fmt::Display) -> SqlError {
        SqlError::new(UNAVAILABLE, format!("the schema registry at {} {problem}", self.base))
    }

    fn exchange(
        &self,
        path: &str,
        schema: Option<&SchemaText>,
    ) -> Result<(u16, Vec<u8>), ureq::Error> {
        let url = format!("{}{path}", self.base);
        let mut response = match schema {
            None => self.headed(self.agent.get(&url)).call()?,
            Some(SchemaText { language, text, .. }) => {
                let body = match language {
                    Language::Avro => json!({"schema": text}),
                    Language::Protobuf => json!({"schema": text, "schemaType": "PROTOBUF"}),
                    Language::JsonSchema => json!({"schema": text, "schemaType": "JSON"}),
                };
                let request = self.headed(self.agent.post(&url));
                request.header("Content-Type", MEDIA_TYPE).send(body.to_string())?
            }
        };
        let body = response.body_mut().with_config().limit(MAX_BYTES as u64).read_to_vec()?;
        Ok((response.status().as_u16(), body))
    }

    fn headed<B>(&self, request: ureq::RequestBuilder<B>) -> ureq::RequestBuilder<B> {
        let request = request.header("Accept", format!("{MEDIA_TYPE}, application/json"));
        match &self.authorization {
            Some(authorization) => request.header("Authorization", authorization.as_str()),
            None => request,
        }
    }

    /// Gets `path`, or posts a schema to it. `None` for a 404 with one of the codes in `absent`.
    fn ask<T: DeserializeOwned>(
        &self,
        path: &str,
        schema: Option<&SchemaText>,
        absent: &[u32],
    ) -> Result<Option<T>> {
        let (status, body) = self.exchange(path, schema).map_err(|error| match error {
            ureq::Error::BodyExceedsLimit(_) => too_large(),
            ureq::Error::Timeout(_) => self.unavailable("did not answer in time"),
            ureq::Error::Io(error) => self.unavailable(format!("cannot be reached: {error}")),
            error => self.unavailable(format!("cannot be reached: {error}")),
        })?;
        if (200..300).contains(&status) {
            let foreign = |_| self.unavailable("gave an answer that is not a schema registry's");
            return serde_json::from_slice(&body).map(Some).map_err(foreign);
        }
        let Refusal { error_code, message } = serde_json::from_slice(&body).unwrap_or_default();
        let said = message.map(|message| format!(": {}", brief(&message))).unwrap_or_default();
        Err(match status {
            404 if absent.contains(&error_code) => return Ok(None),
            409 | 422 if schema.is_some() => unusable(format!("the registry refused it{said}")),
            401 if self.authorization.is_none() => {
                self.unavailable("asks for a user and password (HTTP 401)")
            }
            401 => self.unavailable("refused the user and password (HTTP 401)"),
            403 => self.unavailable(format!("denied access (HTTP 403){said}")),
            _ => self.unavailable(format!("answered with HTTP {status}{said}")),
        })
    }

    pub fn by_id(&self, id: u32) -> Result<Option<SchemaText>> {
        // A registry's ids are signed, and it doesn't take a larger number for one.
        if i32::try_from(id).is_err() {
            return Ok(None);
        }
        let stored = self.ask(&format!("/schemas/ids/{id}"), None, &[NO_SCHEMA])?;
        stored.map(|stored| self.complete(stored)).transpose()
    }

    pub fn latest(&self, subject: &str) -> Result<Option<Registered>> {
        let path = format!("{}/versions/latest", path_of(subject));
        let Some(stored) = self.ask::<Stored>(&path, None, &[NO_SUBJECT, NO_VERSION])? else {
            return Ok(None);
        };
        let id = stored.id.ok_or_else(|| self.unavailable("gave a schema with no id"))?;
        Ok(Some(Registered { id, schema: self.complete(stored)? }))
    }

    /// The id that a schema has under a subject. If it has none, fails unless it could be added.
    pub fn vet(&self, subject: &str, schema: &SchemaText) -> Result<Option<u32>> {
        let (path, schema) = (path_of(subject), Some(schema));
        if let Some(Identified { id }) = self.ask(&path, schema, &[NO_SUBJECT, NO_SCHEMA])? {
            return Ok(Some(id));
        }
        let path = format!("/compatibility{path}/versions/latest?verbose=true");
        match self.ask(&path, schema, &[NO_SUBJECT, NO_VERSION])? {
            Some(Verdict { is_compatible: false, messages }) => {
                let error = unusable("it is incompatible with the subject's latest schema");
                Err(match messages.filter(|messages| !messages.is_empty()) {
                    Some(messages) => error.with_detail(brief(&messages.join(" "))),
                    None => error,
                })
            }
            _ => Ok(None),
        }
    }

    pub fn register(&self, subject: &str, schema: &SchemaText) -> Result<u32> {
        let made = self.ask(&format!("{}/versions", path_of(subject)), Some(schema), &[])?;
        made.map(|Identified { id }| id).ok_or_else(|| self.unavailable("gave no id"))
    }

    /// Adds all that a schema refers to.
    fn complete(&self, stored: Stored) -> Result<SchemaText> {
        let language = match stored.language.as_deref() {
            None | Some("AVRO") => Language::Avro,
            Some("PROTOBUF") => Language::Protobuf,
            Some("JSON") => Language::JsonSchema,
            Some(other) => return Err(unusable(format!("its type is {}", brief(other)))),
        };
        let mut walk = Walk { bytes: stored.schema.len(), ..Walk::default() };
        self.follow(stored.references.unwrap_or_default(), &mut walk)?;
        Ok(SchemaText { language, text: stored.schema, references: walk.found })
    }

    fn follow(&self, references: Vec<Reference>, walk: &mut Walk) -> Result<()> {
        for reference in references {
            let Reference { name, subject, version } = &reference;
            if walk.open.contains(&reference) {
                return Err(unusable(format!("its references form a cycle, through \"{name}\"")));
            }
            if walk.found.iter().any(|found| found.0 == *name) {
                continue;
            }
            // A version that was deleted after others came to refer to it still serves them.
            let path = format!("{}/versions/{version}?deleted=true", path_of(subject));
            let stored: Stored = self.ask(&path, None, &[NO_SUBJECT, NO_VERSION])?.ok_or_else(|| {
                unusable(format!("it refers to version {version} of subject \"{subject}\", which does not exist"))
            })?;
            walk.bytes += stored.schema.len();
            if walk.bytes > MAX_BYTES || walk.found.len() + walk.open.len() >= MAX_REFERENCES {
                return Err(too_large());
            }
            walk.open.push(reference.clone());
            self.follow(stored.references.unwrap_or_default(), walk)?;
            walk.open.pop();
            walk.found.push((reference.name, stored.schema));
        }
        Ok(())
    }
}

#[derive(Default)]
struct Walk {
    found: Vec<(String, String)>,
    /// Those whose own references are being followed.
    open: Vec<Reference>,
    bytes: usize,
}

fn too_large() -> SqlError {
    unusable(format!("it has over {MAX_REFERENCES} references, or over {} MiB", MAX_BYTES >> 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(url: &str) -> Result<(String, Option<String>), String> {
        let config = RegistryConfig { url: url.to_owned(), ..RegistryConfig::default() };
        Client::new(&config).map(|client| (client.base, client.authorization))
    }

    #[test]
    fn a_login_is_taken_out_of_the_url() {
        let login = format!("Basic {}", BASE64_STANDARD.encode("me:s/c@r t"));
        assert_eq!(
            client("https://me:s/c@r%20t@localhost:8081/api/"),
            Ok(("https://localhost:8081/api".to_owned(), Some(login)))
        );
    }

    #[test]
    fn a_wrong_url_is_refused_without_being_shown() {
        for url in [
            "me:secret@localhost",
            "ftp://me:secret@localhost",
            "http://secret@localhost",
            "http://me:secret@",
        ] {
            assert!(!client(url).unwrap_err().contains("secret"), "{url}");
        }
    }
}
