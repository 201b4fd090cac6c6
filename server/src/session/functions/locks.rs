//! `pg_advisory_lock` and its kin.

use std::time::Duration;

use weir_planner::bind::HostFunction;
use weir_types::{Datum, Result, Type};

use super::agenda::{Agenda, Step};
use super::{function, void};
use crate::database::Lock;
use crate::session::Session;

const UNLOCK_ALL: &str = "pg_advisory_unlock_all";
const KEYED: [&str; 10] = [
    "pg_advisory_lock",
    "pg_advisory_lock_shared",
    "pg_advisory_unlock",
    "pg_advisory_unlock_shared",
    "pg_advisory_xact_lock",
    "pg_advisory_xact_lock_shared",
    "pg_try_advisory_lock",
    "pg_try_advisory_lock_shared",
    "pg_try_advisory_xact_lock",
    "pg_try_advisory_xact_lock_shared",
];

/// Once the statement has something to wait for, what follows keeps its turn. A failure is left to
/// the step too, which may outwait it.
fn take(agenda: &Agenda, lock: Lock, timeout: Option<Duration>) -> Result<Datum> {
    if !agenda.is_idle() || agenda.locks.try_take(lock) != Ok(true) {
        agenda.add(Step::Take(lock, timeout))?;
    }
    Ok(void())
}

fn release(agenda: &Agenda, lock: Lock) -> Result<bool> {
    if agenda.is_idle() {
        return Ok(agenda.locks.release(lock));
    }
    agenda.add(Step::Release(lock))?;
    Ok(agenda.locks.has(lock) || agenda.will_take(lock))
}

impl Session {
    pub(super) fn lock_functions(&self, name: &str) -> Vec<HostFunction> {
        if name == UNLOCK_ALL {
            let agenda = self.agenda.for_call();
            return vec![function(UNLOCK_ALL, Vec::new(), Type::Text, true, move |_| {
                agenda.add(Step::ReleaseAll).map(|()| void())
            })];
        }
        let Some(name) = KEYED.into_iter().find(|known| *known == name) else { return Vec::new() };
        let [tries, releases, shared, transactional] =
            ["_try", "_unlock", "_shared", "_xact"].map(|part| name.contains(part));
        let overload = |params: Vec<Type>| {
            let (agenda, timeout) = (self.agenda.for_call(), self.settings.lock_timeout());
            let returns = if tries || releases { Type::Bool } else { Type::Text };
            function(name, params, returns, true, move |args| {
                let key = match (args[0].as_int(), args.get(1).map(Datum::as_int)) {
                    (None, _) | (_, Some(None)) => return Ok(Datum::Null),
                    (Some(first), second) => (first, second.flatten()),
                };
                let lock = Lock { key, shared, transactional };
                match (tries, releases) {
                    (true, _) => agenda.locks.try_take(lock).map(Datum::Bool),
                    (_, true) => release(&agenda, lock).map(Datum::Bool),
                    _ => take(&agenda, lock, timeout),
                }
            })
        };
        vec![overload(vec![Type::Int8]), overload(vec![Type::Int4, Type::Int4])]
    }
}
