//! Who may log in, on what proof, and how many at once.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_planner::catalog::{Catalog, Privilege, RelationId};
use weir_types::{Result, SqlError, SqlState};

use crate::flags::Serve;
use crate::scram::{self, Verifier};

const NAME: &str = "weir";
/// How many connections are kept for superusers, though never over a tenth.
const RESERVED: usize = 3;

type Connected = Arc<Mutex<HashMap<RelationId, usize>>>;

pub struct Logins {
    /// From `--password`. It takes the place of the founder's stored one.
    given: Option<Verifier>,
    /// Makes the salts of roles that don't exist. It is kept in a file, since a salt that changed
    /// with a restart would give them away.
    salt_key: Vec<u8>,
    pub most: usize,
    connected: Connected,
}

/// A connection's place within the limits, which is free again when this is dropped.
pub struct Seat {
    /// That it logged in as.
    pub role: RelationId,
    connected: Connected,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.connected.lock().entry(self.role).and_modify(|count| *count -= 1);
    }
}

pub fn too_many(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState("53300"), message)
}

fn salt_key(path: &Path) -> Result<Vec<u8>> {
    let fresh = scram::random::<32>()?;
    if let Some(kept) = std::fs::read(path).ok().filter(|kept| kept.len() == fresh.len()) {
        return Ok(kept);
    }
    std::fs::write(path, fresh).map_err(|error| {
        SqlError::new(SqlState::IO_ERROR, format!("cannot write {}: {error}", path.display()))
    })?;
    Ok(fresh.to_vec())
}

impl Logins {
    pub fn open(flags: &Serve) -> Result<Self> {
        let key = salt_key(&flags.data_dir.join("salt-key"))?;
        Ok(Self::new(flags.password.as_deref(), key, flags.max_connections as usize))
    }

    fn new(password: Option<&str>, salt_key: Vec<u8>, most: usize) -> Self {
        let salt = scram::salt_for(NAME, &salt_key);
        let given = password.map(|password| Verifier::new(password, salt));
        Self { given, salt_key, most, connected: Arc::default() }
    }

    /// Whether the founder's password comes from the command line.
    pub fn is_overridden(&self) -> bool {
        self.given.is_some()
    }

    /// Whether the founder has a password.
    pub fn is_guarded(&self, catalog: &Catalog) -> bool {
        self.is_overridden()
            || catalog.role(RelationId::FOUNDER).is_some_and(|role| role.verifier.is_some())
    }

    /// What a client must prove itself against, or `None` if it is trusted. A role that has no
    /// password, or doesn't exist, is asked like any other, and fails.
    pub fn verifier(&self, user: &str, catalog: &Catalog, is_local: bool) -> Option<Verifier> {
        let decoy = Verifier::decoy(scram::salt_for(user, &self.salt_key));
        let role = catalog.role_named(user).and_then(|role| catalog.role(role.id));
        match role.and_then(|role| role.verifier.as_deref()) {
            _ if user == NAME && self.is_overridden() => self.given.clone(),
            Some(stored) => Some(Verifier::parse(stored).unwrap_or(decoy)),
            None if is_local && !self.is_guarded(catalog) => None,
            None => Some(decoy),
        }
    }

    /// For a client that has proved itself.
    pub fn seat(&self, user: &str, database: Option<&str>, catalog: &Catalog) -> Result<Seat> {
        let refusal = |why| SqlError::new(SqlState("28000"), format!("role \"{user}\" {why}"));
        let found = catalog.role_named(user).and_then(|it| Some((it.id, catalog.role(it.id)?)));
        let (id, role) = found.ok_or_else(|| {
            refusal("does not exist").with_hint(format!("Connect as \"{NAME}\", and create it."))
        })?;
        if !role.login {
            return Err(refusal("is not permitted to log in"));
        }
        if let Some(database) = database.filter(|database| *database != NAME) {
            let message = format!("database \"{database}\" does not exist");
            return Err(SqlError::new(SqlState::INVALID_CATALOG_NAME, message)
                .with_hint(format!("The database is \"{NAME}\".")));
        }
        if !catalog.allows_database(id, Privilege::Usage) {
            let message = format!("permission denied for database \"{NAME}\"");
            return Err(SqlError::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
                .with_detail("User does not have CONNECT privilege."));
        }
        let mut connected = self.connected.lock();
        let free = self.most.saturating_sub(connected.values().sum());
        if free == 0 {
            return Err(too_many("sorry, too many clients already"));
        }
        if !role.superuser && free <= RESERVED.min(self.most / 10) {
            return Err(too_many("remaining connection slots are reserved for superusers"));
        }
        let own = connected.entry(id).or_default();
        if !role.superuser && role.connection_limit.is_some_and(|limit| *own >= limit as usize) {
            return Err(too_many(format!("too many connections for role \"{user}\"")));
        }
        *own += 1;
        Ok(Seat { role: id, connected: self.connected.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_is_trusted_and_only_until_there_is_a_password() {
        let is_trusted = |password: Option<&str>, user: &str, is_local: bool| {
            let logins = Logins::new(password, vec![7; 32], 1);
            logins.verifier(user, &Catalog::default(), is_local).is_none()
        };
        assert!(is_trusted(None, "weir", true));
        assert!(!is_trusted(None, "weir", false));
        assert!(!is_trusted(Some("secret"), "weir", true));
        assert!(!is_trusted(Some("secret"), "nobody", true));
    }
}
