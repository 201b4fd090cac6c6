//! The functions that read or act on the connection and the server.

mod agenda;
mod configuration;
mod locks;
mod sequences;

pub use agenda::Agenda;

use std::sync::Arc;
use std::time::Duration;

use weir_planner::bind::{self, HostFunction};
use weir_planner::expr::Host;
use weir_types::{Datum, Result, SqlError, SqlState, Type};

use self::agenda::Step;
use super::Session;
use crate::database::Backend;

/// Far enough off to be never, and near enough for the clock.
const LONGEST_SLEEP_SECONDS: f64 = 1e9;

fn function(
    name: &'static str,
    params: Vec<Type>,
    returns: Type,
    volatile: bool,
    body: impl Fn(&[Datum]) -> Result<Datum> + Send + Sync + 'static,
) -> HostFunction {
    HostFunction { params, returns, host: Host { name, volatile, body: Arc::new(body) } }
}

fn constant(name: &'static str, ty: Type, value: Datum) -> Vec<HostFunction> {
    vec![function(name, Vec::new(), ty, false, move |_| Ok(value.clone()))]
}

/// What PostgreSQL's functions of type `void` give, here as text.
fn void() -> Datum {
    Datum::Text(String::new())
}

impl Session {
    pub(super) fn connection_functions(&self, name: &str) -> Vec<HostFunction> {
        match name {
            "current_setting" => self.current_setting(),
            "set_config" => self.set_config(),
            "pg_is_in_recovery" => {
                constant("pg_is_in_recovery", Type::Bool, self.database.is_replica.into())
            }
            "pg_backend_pid" => constant("pg_backend_pid", Type::Int4, self.link.pid.into()),
            "pg_postmaster_start_time" => constant(
                "pg_postmaster_start_time",
                Type::Timestamptz,
                self.database.started.into(),
            ),
            "inet_server_port" => {
                let port = i32::from(self.database.address.port());
                constant("inet_server_port", Type::Int4, port.into())
            }
            "pg_cancel_backend" => {
                self.signal("pg_cancel_backend", "query is being canceled", |it| {
                    it.canceller.send_replace(())
                })
            }
            "pg_terminate_backend" => {
                self.signal("pg_terminate_backend", "process is being terminated", |it| {
                    it.terminator.send_replace(true);
                })
            }
            "pg_sleep" => {
                let agenda = self.agenda.for_call();
                vec![function("pg_sleep", vec![Type::Float8], Type::Text, true, move |args| {
                    let Some(seconds) = args[0].as_float() else { return Ok(Datum::Null) };
                    if seconds > 0.0 {
                        let length = Duration::from_secs_f64(seconds.min(LONGEST_SLEEP_SECONDS));
                        agenda.add(Step::Sleep(length))?;
                    }
                    Ok(void())
                })]
            }
            "nextval" | "currval" | "lastval" | "setval" => self.sequence_functions(name),
            _ => self.lock_functions(name),
        }
    }

    /// A function that interrupts a connection, and returns whether there is one with that pid.
    fn signal(
        &self,
        name: &'static str,
        what: &'static str,
        send: fn(&Backend),
    ) -> Vec<HostFunction> {
        let (database, role) = (self.database.clone(), bind::Session::role(self));
        vec![function(name, vec![Type::Int4], Type::Bool, true, move |args| {
            let Some(pid) = args[0].as_int() else { return Ok(Datum::Null) };
            let Some(other) = database.backends.find(pid as i32) else {
                return Ok(Datum::Bool(false));
            };
            let catalog = database.hub.latest()?.catalog.clone();
            let is_own = !catalog.is_superuser(other.user) && catalog.is_member(role, other.user);
            if !is_own && !catalog.is_superuser(role) {
                let message = format!("must be a superuser, or a member of the role whose {what}");
                return Err(SqlError::new(SqlState::INSUFFICIENT_PRIVILEGE, message));
            }
            send(&other);
            Ok(Datum::Bool(true))
        })]
    }
}
