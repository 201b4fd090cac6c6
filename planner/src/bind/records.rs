//! What an ordinary query gets from a topic's records beyond the rows: the pseudo-columns, and a
//! table as it was at some time.
//!
//! A table stores neither, so both are worked out from its topic by the usual relational steps.

use std::sync::Arc;

use sqlparser::ast::TableVersion;
use weir_types::{Result, SqlError, SqlState, Type};

use super::scope::Scope;
use super::select::Clause;
use super::subquery::Subquery;
use super::{Binder, blame};
use crate::aggregate;
use crate::catalog::{Kind, Pseudo, Relation};
use crate::expr::{Comparison, Expr, SortKey};
use crate::parse::Name;
use crate::plan::{Column, Op, Plan};
use crate::window::{self, Edge, Frame, Window};

/// The pseudo-columns that a query can name.
const NAMED: [Pseudo; 3] = [Pseudo::Time, Pseudo::Partition, Pseudo::Offset];
/// More than a topic has partitions.
const PARTITIONS: i64 = 1 << 20;

pub fn has_no_versions(name: &Name) -> SqlError {
    let message = format!("\"{name}\" has no past versions");
    name.blame(SqlError::new(SqlState::WRONG_OBJECT_TYPE, message).with_hint(
        "FOR SYSTEM_TIME AS OF needs a table that is declared on a topic, with a PRIMARY KEY.",
    ))
}

/// All of a table's records, those with no value too.
struct History {
    plan: Plan,
    key: Vec<Column>,
    /// Those of [`NAMED`].
    pseudo: Vec<Column>,
    deleted: Column,
}

impl History {
    /// Each key's records in order of time if `by_time`, and otherwise or then of offset.
    fn by_key(&self, by_time: bool, descending: bool) -> Window {
        let [time, partition, offset] = [0, 1, 2].map(|at| &self.pseudo[at]);
        // Sorting by `deleted` too keeps it in the scan, which would otherwise give the rows.
        let order = by_time.then_some(time).into_iter().chain([offset, partition, &self.deleted]);
        let sorted =
            |column: &Column| SortKey { expr: column.expr(), descending, nulls_first: false };
        Window {
            partition: self.key.iter().map(|column| column.expr().keyed()).collect(),
            order: order.map(sorted).collect(),
            ..Window::default()
        }
    }
}

impl Binder<'_> {
    /// A relation's visible columns, and then whichever pseudo-columns cost nothing unless used.
    pub(super) fn with_pseudo_columns(
        &mut self,
        relation: &Arc<Relation>,
        name: &Name,
    ) -> Result<Plan> {
        match relation.kind {
            Kind::Stream(_) => Ok(self.topic_scan(relation, &NAMED)),
            _ => self.read(relation.clone(), name),
        }
    }

    fn topic_scan(&mut self, relation: &Arc<Relation>, pseudo: &[Pseudo]) -> Plan {
        self.named.insert(relation.id);
        self.scan_with(relation, pseudo)
    }

    pub(super) fn scan_with(&mut self, relation: &Arc<Relation>, pseudo: &[Pseudo]) -> Plan {
        let fields = relation.columns.iter().cloned().chain(pseudo.iter().map(|one| one.field()));
        let columns = fields.map(|field| self.ids.column(field.name, field.ty)).collect();
        let positions = (0..relation.columns.len()).chain(pseudo.iter().map(|one| one.position()));
        Plan::leaf(Op::scan(relation.clone(), positions.collect()), columns)
    }

    fn history(&mut self, table: &Arc<Relation>) -> History {
        let plan = self.topic_scan(table, &Pseudo::ALL[..=NAMED.len()]);
        let key = table.key.iter().flatten().map(|&at| plan.columns[at].clone()).collect();
        let (pseudo, rest) = plan.columns[table.columns.len()..].split_at(NAMED.len());
        let (pseudo, deleted) = (pseudo.to_vec(), rest[0].clone());
        History { plan, key, pseudo, deleted }
    }

    /// An order of a stream's records that is the same on every run, from their pseudo-columns.
    pub(super) fn order_of_offsets(&mut self, pseudo: &[Column]) -> Result<Expr> {
        let spaced = vec![pseudo[2].expr(), Expr::literal(PARTITIONS, Type::Int8)];
        let args = vec![self.call("*", spaced)?, self.coerce(pseudo[1].expr(), &Type::Int8)?];
        self.call("+", args)
    }

    /// The pseudo-columns of the last record for each of a table's `rows`. They are a subquery's,
    /// so the topic is read only by a query that uses one.
    pub(super) fn last_record(&mut self, table: &Arc<Relation>, rows: &[Column]) -> Vec<Column> {
        let history = self.history(table);
        let last = Window { limit: Some(1), ..history.by_key(false, true) };
        let same = |(&at, column): (&usize, &Column)| {
            let comparison =
                if table.not_null.contains(&at) { Comparison::Eq } else { Comparison::NotDistinct };
            column.expr().compare(comparison, rows[at].expr())
        };
        let conditions = table.key.iter().flatten().zip(&history.key).map(same).collect();
        let only = |column: &Column| {
            let (args, ty) = (vec![column.expr()], column.ty.clone());
            (self.ids.copy(column), aggregate::Call::new(aggregate::Function::Min, args, ty))
        };
        let calls = history.pseudo.iter().map(only).collect();
        let record = history.plan.window(last, Vec::new(), &mut self.ids).filter(conditions);
        let plan = record.aggregate(Vec::new(), calls, &mut self.ids);
        self.subqueries.push_mut(Subquery(plan, None)).0.columns.clone()
    }

    /// A table's rows at an event time, and then their pseudo-columns. A record holds from its own
    /// time until that of its key's next.
    pub(super) fn as_of(
        &mut self,
        table: &Arc<Relation>,
        name: &Name,
        version: &TableVersion,
        lateral: Option<&Scope>,
    ) -> Result<Plan> {
        let (Kind::TopicTable(_), TableVersion::ForSystemTimeAsOf(syntax)) = (&table.kind, version)
        else {
            return Err(has_no_versions(name));
        };
        if table.topic().is_some_and(|topic| topic.has_partial_rows()) {
            return Err(name.blame(
                SqlError::unsupported("FOR SYSTEM_TIME AS OF on a Debezium table")
                    .with_hint("Its records may leave columns out. Join its present rows instead."),
            ));
        }
        let moment = self.in_clause(Clause::plain("FOR SYSTEM_TIME AS OF"), |binder| {
            binder.expr(syntax, &Scope::within(lateral))
        })?;
        let moment = self.event_time(moment).map_err(|error| blame(error, syntax))?;

        let history = self.history(table);
        let (from, until) = (history.pseudo[0].expr(), self.ids.column("until", Type::Int8));
        let next = window::Call {
            function: window::Function::Lead,
            args: vec![
                from.clone(),
                Expr::literal(1, Type::Int4),
                Expr::literal(i64::MAX, Type::Int8),
            ],
            frame: Frame { start: Edge::Unbounded, end: Edge::Unbounded },
            ty: Type::Int8,
        };
        let window = Window { calls: vec![next], ..history.by_key(true, false) };
        let columns = history.plan.columns[..table.columns.len() + NAMED.len()].to_vec();
        let current = vec![
            history.deleted.expr().negated(),
            from.compare(Comparison::LtEq, moment.clone()),
            until.expr().compare(Comparison::Gt, moment),
        ];
        let versions = history.plan.window(window, vec![until], &mut self.ids);
        Ok(self.restrict(versions, current)?.select(columns))
    }

    /// A time as bigint milliseconds.
    fn event_time(&mut self, time: Expr) -> Result<Expr> {
        if time.is_volatile() {
            return Err(SqlError::unsupported("a volatile function in FOR SYSTEM_TIME AS OF"));
        }
        let in_utc = match time.ty.base() {
            Type::Int2 | Type::Int4 | Type::Int8 => return self.coerce(time, &Type::Int8),
            Type::Timestamp | Type::Date => self.coerce(time, &Type::Timestamp)?,
            Type::Timestamptz | Type::Unknown => {
                let instant = self.coerce(time, &Type::Timestamptz)?;
                self.call("timezone", vec![Expr::literal("UTC", Type::Text), instant])?
            }
            _ => {
                let message = format!("FOR SYSTEM_TIME AS OF cannot take type {}", time.ty);
                return Err(SqlError::new(SqlState::DATATYPE_MISMATCH, message)
                    .with_hint("Give a timestamp, or a bigint of milliseconds since 1970."));
            }
        };
        self.call("ksql.unix_timestamp", vec![in_utc])
    }
}
