//! `nextval` and its like. They work in memory, and leave the statement's end to make that durable.

use std::sync::Arc;

use parking_lot::Mutex;
use weir_planner::bind::HostFunction;
use weir_planner::catalog::Privilege::{self, Select, Update, Usage};
use weir_planner::catalog::{Numbering, Position, Relation, RelationId, Sequence, denied};
use weir_planner::expr::HostBody;
use weir_types::{Datum, Reg, Result, SqlError, SqlState, Type};

use super::function;
use crate::database::{Database, Office};
use crate::session::Session;
use crate::session::sequence::Drawn;
use crate::session::truncate::Restart;

type Body = fn(&Caller, &[Datum]) -> Result<i64>;

/// What a statement's calls need of its connection.
struct Caller {
    database: Arc<Database>,
    /// Of the formation that the statement began in.
    office: Result<Arc<Office>>,
    role: RelationId,
    read_only: bool,
    drawn: Arc<Mutex<Drawn>>,
    restarts: Vec<Restart>,
}

fn oid(value: &Datum) -> u32 {
    value.as_int().unwrap_or_default() as u32
}

fn sequence_of(relation: &Relation) -> Result<&Sequence> {
    relation.sequence().ok_or_else(|| {
        let message = format!("\"{}\" is not a sequence", relation.name);
        SqlError::new(SqlState::WRONG_OBJECT_TYPE, message)
    })
}

fn undefined(what: &str) -> SqlError {
    let message = format!("{what} is not yet defined in this session");
    SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
}

impl Caller {
    /// A sequence as it is now, if the role has one of these privileges or none is asked for.
    fn find(&self, oid: u32, privileges: &[Privilege]) -> Result<Arc<Relation>> {
        let catalog = self.database.hub.catalog();
        let relation = catalog.by_oid(oid).ok_or_else(|| {
            let message = format!("sequence with OID {oid} does not exist");
            SqlError::new(SqlState::UNDEFINED_TABLE, message)
        })?;
        sequence_of(&relation)?;
        let is_allowed = privileges.is_empty()
            || privileges.iter().any(|&it| catalog.allows(self.role, it, &relation));
        if is_allowed { Ok(relation) } else { Err(denied(&relation)) }
    }

    fn check_writable(&self, function: &str) -> Result<()> {
        if !self.read_only {
            return Ok(());
        }
        let message = format!("cannot execute {function}() in a read-only transaction");
        Err(SqlError::new(SqlState::READ_ONLY_SQL_TRANSACTION, message))
    }

    fn office(&self) -> Result<&Arc<Office>> {
        self.office.as_ref().map_err(SqlError::clone)
    }

    /// The transaction's own position, if it has restarted the sequence.
    fn restarted(&self, id: RelationId) -> Option<&Mutex<Position>> {
        self.restarts.iter().rfind(|restart| restart.0 == id).map(|restart| &*restart.1)
    }

    fn next(&self, oid: u32, privileges: &[Privilege]) -> Result<i64> {
        let relation = self.find(oid, privileges)?;
        let (id, name, sequence) = (relation.id, &relation.name, sequence_of(&relation)?);
        self.check_writable("nextval")?;
        let mut drawn = self.drawn.lock();
        let value = match self.restarted(id) {
            Some(own) => sequence.advance(name, &mut own.lock())?,
            None => drawn.next_value(self.office()?, (id, name.as_str()), sequence)?,
        };
        drawn.current.insert(id, value);
        drawn.last = Some(id);
        Ok(value)
    }

    fn nextval(&self, args: &[Datum]) -> Result<i64> {
        self.next(oid(&args[0]), &[Usage, Update])
    }

    fn currval(&self, args: &[Datum]) -> Result<i64> {
        let relation = self.find(oid(&args[0]), &[Usage, Select])?;
        let value = self.drawn.lock().current_value(relation.id);
        value.ok_or_else(|| undefined(&format!("currval of sequence \"{}\"", relation.name)))
    }

    fn lastval(&self, _: &[Datum]) -> Result<i64> {
        let last = self.drawn.lock().last;
        match last.filter(|&id| self.database.hub.catalog().get(id).is_some()) {
            Some(id) => self.currval(&[Datum::Int8(id.oid().into())]),
            None => Err(undefined("lastval")),
        }
    }

    fn setval(&self, args: &[Datum]) -> Result<i64> {
        let relation = self.find(oid(&args[0]), &[Update])?;
        let (id, name, sequence) = (relation.id, &relation.name, sequence_of(&relation)?);
        self.check_writable("setval")?;
        let (value, min, max) = (args[1].as_int().unwrap_or_default(), sequence.min, sequence.max);
        if !(min..=max).contains(&value) {
            let message = format!(
                "setval: value {value} is out of bounds for sequence \"{name}\" ({min}..{max})"
            );
            return Err(SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message));
        }
        let position =
            Position { value, taken: args.get(2).and_then(Datum::as_bool) != Some(false) };
        let mut drawn = self.drawn.lock();
        match self.restarted(id) {
            Some(own) => *own.lock() = position,
            None => drawn.set_value(self.office()?, id, sequence, position)?,
        }
        drawn.current.extend(position.taken.then_some((id, value)));
        Ok(value)
    }
}

impl Session {
    fn caller(&self) -> Caller {
        Caller {
            database: self.database.clone(),
            office: self.database.hub.office(),
            role: self.current_role(),
            read_only: self.transaction.read_only,
            drawn: self.drawn.clone(),
            restarts: self.transaction.writes.restarts.clone(),
        }
    }

    pub(super) fn sequence_functions(&self, name: &str) -> Vec<HostFunction> {
        let (name, arities, body): (&'static str, &[usize], Body) = match name {
            "nextval" => ("nextval", &[1], Caller::nextval),
            "currval" => ("currval", &[1], Caller::currval),
            "lastval" => ("lastval", &[0], Caller::lastval),
            _ => ("setval", &[2, 3], Caller::setval),
        };
        let overload = |&arity: &usize| {
            let (params, caller) = ([Type::Reg(Reg::Class), Type::Int8, Type::Bool], self.caller());
            function(name, params[..arity].to_vec(), Type::Int8, true, move |args| {
                if args.iter().any(Datum::is_null) {
                    return Ok(Datum::Null);
                }
                body(&caller, args).map(Datum::Int8)
            })
        };
        arities.iter().map(overload).collect()
    }

    /// A serial column's default is a call of `nextval`. An identity column's needs no privilege.
    pub(in crate::session) fn column_values(&self, sequence: &Relation) -> HostBody {
        let is_serial = sequence.sequence().is_some_and(|it| it.role == Numbering::Serial);
        let privileges: &'static [Privilege] = if is_serial { &[Usage, Update] } else { &[] };
        let (caller, oid) = (self.caller(), sequence.id.oid());
        Arc::new(move |_: &[Datum]| caller.next(oid, privileges).map(Datum::Int8))
    }
}
