//! Answers a query for one whole key with one `get`, and with no plan or batch.
//!
//! What was bound for a statement's last execution is kept: with the statement if it is prepared,
//! and else under its [`Template`]. Whenever that may not give what planning would, nothing is
//! sent, and the statement runs as any other does. So its errors all come from there.

mod point;

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use weir_dataflow::Committed;
use weir_planner::bind::{Lookup, Parameters};
use weir_planner::catalog::{Catalog, RelationId};
use weir_planner::parse::{Rows, Statement, Template, parse};
use weir_types::{Datum, Dialect, Field, Result, Type, Zone, text};

use self::point::Point;
use super::cursor::Cursor;
use super::transaction::Mode;
use super::{Portal, Session};
use crate::database::shown_text;
use crate::protocol::Encoding;
use crate::pull::check_populated;

/// How many a connection remembers.
const MAX_TEMPLATES: usize = 128;

/// What is known of a statement since it last ran.
#[derive(Clone, Default)]
pub struct Memo(Arc<Mutex<Option<Bound>>>);

/// The outcome of binding a statement, and all that it depends on.
struct Bound {
    /// Both for names and for privileges.
    catalog: Weak<Catalog>,
    role: RelationId,
    search_path: String,
    zone: Zone,
    /// `None` if it is no lookup.
    point: Option<Arc<Point>>,
}

/// A lookup that is sure to give what its plan would.
struct Ready {
    point: Arc<Point>,
    at: Arc<Committed>,
}

impl Session {
    /// Runs a portal that has yet to start, if it is a lookup, and returns its command tag.
    pub(super) fn look_up(
        &mut self,
        portal: &mut Portal,
        describe: bool,
        most: Option<u64>,
    ) -> Result<Option<String>> {
        let Parameters { types, values } = &portal.parameters;
        // A portal is suspended when it reaches its limit, even with its last row.
        let memo = portal.memo.take().filter(|_| most.is_none_or(|most| most > 1));
        let ready = memo.and_then(|memo| {
            self.ready_lookup(&memo, |at| self.bind_lookup(&portal.statement, types, at))
        });
        let (Some(Ready { point, at }), Some(values)) = (ready, values) else { return Ok(None) };
        let Lookup { fields, origins, .. } = &point.lookup;
        let is_stale = portal.fields.as_ref().is_some_and(|promised| differ(promised, fields));
        let Some(key) = point.key(values).filter(|_| !is_stale) else { return Ok(None) };
        let tag = self.send_row(&point, at, &key, &portal.formats, describe)?;
        portal.cursor = Some(Cursor::ended(fields.clone(), origins.clone()));
        Ok(Some(tag))
    }

    /// The same for the text of a Query message.
    pub fn look_up_text(&mut self, sql: &str) -> Result<Option<String>> {
        let Some(template) = Template::of(sql) else { return Ok(None) };
        let memo = self.memo_of(&template.text);
        let ready = self.ready_lookup(&memo, |at| {
            match parse(&template.text, self.settings.context()).ok()?.as_slice() {
                [statement] => self.bind_lookup(statement, &[], at),
                _ => None,
            }
        });
        let Some(Ready { point, at }) = ready else { return Ok(None) };
        let (types, zone) = (&point.lookup.parameters, self.settings.zone());
        let values = template.values.iter().enumerate();
        let values: Option<Vec<Datum>> =
            values.map(|(index, value)| text::parse(value, types.get(index)?, zone).ok()).collect();
        let Some(key) = values.and_then(|values| point.key(&values)) else { return Ok(None) };
        self.presence.begin(shown_text(sql));
        self.agenda.clear();
        self.begin_statement();
        self.send_row(&point, at, &key, &[], true).map(Some)
    }

    fn memo_of(&mut self, template: &str) -> Memo {
        if let Some(memo) = self.templates.get(template) {
            return memo.clone();
        }
        if self.templates.len() >= MAX_TEMPLATES {
            self.templates.clear();
        }
        self.templates.entry(template.to_owned()).or_default().clone()
    }

    fn bind_lookup(&self, statement: &Statement, types: &[Type], at: &Committed) -> Option<Lookup> {
        let Statement::Rows(Rows::Query(query)) = statement else { return None };
        self.check_statement(statement).ok()?;
        self.binder(at, &Parameters { types: types.to_vec(), values: None }).lookup(query)
    }

    /// Calls `bind` unless what `memo` has still holds.
    fn ready_lookup(
        &self,
        memo: &Memo,
        bind: impl FnOnce(&Committed) -> Option<Lookup>,
    ) -> Option<Ready> {
        let at = self.transaction.peek(&self.database).ok()?;
        if self.transaction.mode == Mode::Aborted
            || self.settings.dialect() != Dialect::Postgres
            || !Arc::ptr_eq(&at.catalog, &self.database.hub.catalog())
        {
            return None;
        }
        let (role, search_path, zone) =
            (self.current_role(), self.settings.search_path(), self.settings.zone());
        let mut known = memo.0.lock();
        known.take_if(|bound| {
            !std::ptr::eq(bound.catalog.as_ptr(), Arc::as_ptr(&at.catalog))
                || (bound.role, bound.search_path.as_str(), bound.zone) != (role, search_path, zone)
        });
        let bound = known.get_or_insert_with(|| Bound {
            catalog: Arc::downgrade(&at.catalog),
            role,
            search_path: search_path.to_owned(),
            zone,
            point: bind(&at).map(Point::new).map(Arc::new),
        });
        let point = bound.point.clone()?;
        let relation = &point.lookup.relation;
        let is_stored = !self.transaction.writes.tables.contains_key(&relation.id)
            && check_populated(relation, &at).is_ok();
        is_stored.then_some(Ready { point, at })
    }

    /// Returns the command tag.
    fn send_row(
        &mut self,
        point: &Point,
        at: Arc<Committed>,
        key: &[u8],
        formats: &[i16],
        describe: bool,
    ) -> Result<String> {
        let Lookup { fields, origins, positions, .. } = &point.lookup;
        let snapshot = &self.transaction.at.insert(at).snapshot;
        let zone = self.settings.zone();
        let encoding = Encoding::rows(fields.clone(), origins.clone(), formats, zone)?;
        if describe {
            encoding.describe(&mut self.link);
        }
        self.link.check_not_interrupted()?;
        let Some(row) = point.read(snapshot, key)? else { return Ok("SELECT 0".to_owned()) };
        encoding.send_row(positions.iter().map(|&at| &row[at]), &mut self.link);
        Ok("SELECT 1".to_owned())
    }
}

/// Whether a client would see other types.
fn differ(promised: &[Field], fields: &[Field]) -> bool {
    promised.len() != fields.len()
        || promised.iter().zip(fields).any(|(a, b)| a.ty != b.ty && a.ty.oid() != b.ty.oid())
}
