//! `current_setting` and `set_config`.
//!
//! `set_config` changes a copy of the settings, which `current_setting` reads from then on. The
//! session makes the same changes once the statement has run.

use std::sync::Arc;

use parking_lot::Mutex;
use weir_planner::bind::HostFunction;
use weir_types::{Datum, Result, SqlError, SqlState, Type};

use super::function;
use crate::session::{Session, Settings, assumed};

struct Change {
    name: String,
    value: Option<String>,
    local: bool,
}

pub struct Draft {
    settings: Settings,
    /// At most two for a setting, so that a call for each of many rows costs no memory.
    changes: Vec<Change>,
}

impl Draft {
    /// Returns the new value.
    fn set(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<String> {
        self.settings.set(name, value, local)?;
        let (name, shown) = self.settings.get(name)?;
        self.changes.retain(|earlier| earlier.name != name || local && !earlier.local);
        let (name, value) = (name.into_owned(), value.map(str::to_owned));
        self.changes.push(Change { name, value, local });
        Ok(shown)
    }
}

impl Session {
    fn draft(&self) -> Arc<Mutex<Draft>> {
        self.agenda.draft().unwrap_or_else(|| {
            Arc::new(Mutex::new(Draft { settings: self.settings.clone(), changes: Vec::new() }))
        })
    }

    pub(super) fn current_setting(&self) -> Vec<HostFunction> {
        // Unless `set_config` has come before it, it is a constant, by which a key can be looked up.
        let (volatile, draft) = (self.agenda.draft().is_some(), self.draft());
        let overload = |params: Vec<Type>| {
            let draft = draft.clone();
            function("current_setting", params, Type::Text, volatile, move |args| {
                let missing_ok = args.get(1).map_or(Some(false), Datum::as_bool);
                let (Some(name), Some(missing_ok)) = (args[0].as_text(), missing_ok) else {
                    return Ok(Datum::Null);
                };
                match draft.lock().settings.get(name) {
                    Err(_) if missing_ok => Ok(Datum::Null),
                    found => found.map(|(_, value)| Datum::Text(value)),
                }
            })
        };
        vec![overload(vec![Type::Text]), overload(vec![Type::Text, Type::Bool])]
    }

    pub(super) fn set_config(&self) -> Vec<HostFunction> {
        let (agenda, draft) = (self.agenda.for_call(), self.draft());
        agenda.keep_draft(draft.clone());
        let (database, login) = (self.database.clone(), self.seat.role);
        let params = vec![Type::Text, Type::Text, Type::Bool];
        vec![function("set_config", params, Type::Text, true, move |args| {
            let name = args[0].as_text().ok_or_else(|| {
                SqlError::new(SqlState::NULL_VALUE_NOT_ALLOWED, "SET requires parameter name")
            })?;
            if let Some(role) = args[1].as_text().filter(|_| name.eq_ignore_ascii_case("role")) {
                assumed(login, role, &database.hub.catalog())?;
            }
            // A cursor's rows are computed by later statements than the one that bound them.
            agenda.keep_draft(draft.clone());
            let local = args[2].as_bool() == Some(true);
            draft.lock().set(name, args[1].as_text(), local).map(Datum::Text)
        })]
    }

    pub(in crate::session) fn adopt_draft(&mut self) -> Result<()> {
        let Some(draft) = self.agenda.draft() else { return Ok(()) };
        let changes = std::mem::take(&mut draft.lock().changes);
        for Change { name, value, local } in changes {
            self.settings.set(&name, value.as_deref(), local)?;
        }
        Ok(())
    }
}
