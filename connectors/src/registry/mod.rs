//! The schemas that records name, fetched from a registry and kept.
//!
//! Fetching blocks and decoding doesn't, so whoever reads a topic fetches what a batch needs before
//! it is decoded. An id never changes its schema, so what was found is kept for good.

mod client;
mod subjects;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use weir_storage::Error;
use weir_storage::log::Fetched;
use weir_types::record::{Format, RecordSchema, Side};
use weir_types::{Result, SqlError, SqlState, Zone, json};

pub use self::client::RegistryConfig;
use self::client::{Client, UNAVAILABLE};
use crate::format::{self, MAX_RECORD_BYTES, frame};
use crate::schema::{Parsed, protobuf};

/// After how long an id that gave no schema is asked for again.
const RETRY: Duration = Duration::from_secs(1);
/// How many such ids are remembered. Records that only seem framed can name any.
const MAX_MISSES: usize = 4096;

/// By default there is no registry.
#[derive(Default)]
pub struct Schemas {
    client: Option<Client>,
    cache: RwLock<Cache>,
}

#[derive(Default)]
struct Cache {
    found: HashMap<u32, Arc<Parsed>>,
    misses: HashMap<u32, (Instant, SqlError)>,
}

fn unknown(id: u32) -> SqlError {
    SqlError::new(SqlState::UNDEFINED_OBJECT, format!("schema {id} is not in the registry"))
}

/// Says what an error is about, unless that is the registry itself.
fn about(what: String, error: SqlError) -> SqlError {
    if error.code == UNAVAILABLE {
        return error;
    }
    let mut new = SqlError::new(error.code, format!("{what}: {error}"));
    if let Some(detail) = &error.detail {
        new = new.with_detail(detail);
    }
    match &error.hint {
        Some(hint) => new.with_hint(hint),
        None => new,
    }
}

/// The ids that these sides of the records begin with.
fn ids(records: &Fetched, sides: &[Side]) -> BTreeSet<u32> {
    let parts = records.iter().flat_map(|message| {
        sides.iter().filter_map(move |side| match side {
            Side::Key => message.key,
            Side::Value => message.value,
        })
    });
    let mut ids = BTreeSet::new();
    ids.extend(parts.filter_map(|bytes| Some(frame::split(bytes)?.0)));
    ids
}

impl Schemas {
    /// It does not connect.
    pub fn new(config: &RegistryConfig) -> Result<Self> {
        let wrong =
            |why| SqlError::invalid_parameter(format!("cannot use the schema registry: {why}"));
        Ok(Self { client: Some(Client::new(config).map_err(wrong)?), cache: RwLock::default() })
    }

    /// Blocks until every schema that these records name is cached, or known to be of no use. It
    /// fails with [`Error::Unavailable`] while the registry is down or refuses us.
    pub fn fetch(&self, schema: &RecordSchema, records: &Fetched) -> weir_storage::Result<()> {
        let is_needed =
            |side: &Side| schema.is_framed(*side) && schema.format(*side) != Format::JsonSr;
        let sides: Vec<_> = Side::BOTH.into_iter().filter(is_needed).collect();
        if sides.is_empty() {
            return Ok(());
        }
        let loaded = ids(records, &sides).into_iter().try_for_each(|id| self.load(id));
        loaded.map_err(|error| Error::Unavailable(error.message.clone()))
    }

    /// Has the next fetch ask again for what the registry lacked a moment ago.
    pub fn forget_missing(&self) {
        self.cache.write().misses.clear();
    }

    fn load(&self, id: u32) -> Result<()> {
        let is_settled = |cache: &Cache| {
            cache.found.contains_key(&id)
                || cache.misses.get(&id).is_some_and(|(at, _)| at.elapsed() < RETRY)
        };
        if is_settled(&self.cache.read()) {
            return Ok(());
        }
        let client = self.client.as_ref().ok_or_else(|| {
            let message = "the records need a schema registry, and the server was started without --schema-registry";
            SqlError::new(UNAVAILABLE, message)
        })?;
        let parsed = client.by_id(id).and_then(|text| text.as_ref().map(Parsed::new).transpose());
        let outcome = match parsed {
            Ok(parsed) => parsed.ok_or_else(|| unknown(id)),
            Err(error) if error.code == UNAVAILABLE => return Err(error),
            Err(error) => Err(about(format!("schema {id} cannot be used"), error)),
        };
        self.keep(id, outcome);
        Ok(())
    }

    pub(crate) fn keep(&self, id: u32, outcome: Result<Parsed>) {
        let mut cache = self.cache.write();
        match outcome {
            Ok(parsed) => {
                cache.misses.remove(&id);
                cache.found.insert(id, Arc::new(parsed));
            }
            Err(error) => {
                if cache.misses.len() >= MAX_MISSES {
                    cache.misses.clear();
                }
                cache.misses.insert(id, (Instant::now(), error));
            }
        }
    }

    /// Fails with why a record that names this id is bad.
    pub(crate) fn cached(&self, id: u32) -> Result<Arc<Parsed>> {
        let cache = self.cache.read();
        let why = || cache.misses.get(&id).map_or_else(|| unknown(id), |miss| miss.1.clone());
        cache.found.get(&id).cloned().ok_or_else(why)
    }

    /// Fetches what [`show`](Self::show) could use, as far as the registry answers.
    pub fn fetch_to_show(&self, batches: &[Fetched]) {
        for id in batches.iter().flat_map(|records| ids(records, &Side::BOTH)) {
            if self.load(id).is_err() {
                break;
            }
        }
    }

    /// A key or value of unknown format: as JSON if a cached schema reads it, else as it is.
    pub fn show(&self, bytes: &[u8]) -> String {
        self.as_json(bytes).unwrap_or_else(|| format::show(bytes))
    }

    fn as_json(&self, bytes: &[u8]) -> Option<String> {
        let (id, rest) = frame::split(bytes).filter(|_| bytes.len() <= MAX_RECORD_BYTES)?;
        let (codec, body) = match &*self.cached(id).ok()? {
            Parsed::Json => return Some(format::show(rest)),
            Parsed::Avro(codec) => (codec.clone(), rest),
            Parsed::Protobuf(file) => {
                let (indexes, body) = protobuf::read_indexes(rest).ok()?;
                (file.codec(&indexes).ok()?, body)
            }
        };
        let mut shown = String::new();
        json::write(&codec.read(body).ok()?, codec.shape(), Zone::default(), &mut shown);
        Some(shown)
    }
}
