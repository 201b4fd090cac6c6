//! Checks a statement's privileges while it is bound.
//!
//! Names are resolved in the transaction's catalog, but grants are looked up in the latest one, so
//! that neither an old transaction nor a prepared statement outlives a `REVOKE`.

use std::ops::ControlFlow;
use std::sync::Arc;

use sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArguments, OnConflictAction, OnInsert,
};
use weir_types::{Result, SqlError, SqlState};

use super::{Binder, Definition, Session};
use crate::catalog::{Catalog, Kind, Privilege, Purpose, Relation, RelationId, denied};
use crate::parse::is_truncation;

/// What a statement reads, and so must stay allowed to for as long as it runs.
#[derive(Clone)]
pub struct Permit {
    role: RelationId,
    /// Each with the plain view that reads it, if one does.
    reads: Vec<(RelationId, Option<RelationId>)>,
}

impl Permit {
    /// It passes over what has been dropped, as that ends the statement by itself.
    pub fn check(&self, catalog: &Catalog) -> Result<()> {
        for &(id, view) in &self.reads {
            let Some(relation) = catalog.get(id) else { continue };
            let view = view.and_then(|view| catalog.get(view));
            if view.is_none() {
                catalog.check_schema(self.role, Privilege::Usage, relation.schema)?;
            }
            let role = view.map_or(self.role, |view| view.owner);
            if !catalog.allows(role, Privilege::Select, relation) {
                return Err(denied(relation));
            }
        }
        Ok(())
    }
}

pub(super) struct Rights {
    latest: Arc<Catalog>,
    permit: Permit,
    /// The plain view whose query is being bound, with its owner's privileges.
    pub view: Option<Arc<Relation>>,
    /// The next relation is the target of a write that looks at none of its columns.
    pub blind: bool,
}

impl Rights {
    pub fn new(catalog: &Arc<Catalog>, session: &dyn Session) -> Self {
        let latest = session.latest_catalog().unwrap_or_else(|| catalog.clone());
        let permit = Permit { role: session.role(), reads: Vec::new() };
        Self { latest, permit, view: None, blind: false }
    }

    fn check(&self, role: RelationId, privilege: Privilege, relation: &Relation) -> Result<()> {
        let allowed = match self.latest.get(relation.id) {
            Some(now) => self.latest.allows(role, privilege, now),
            None if matches!(relation.kind, Kind::System(_)) => {
                self.latest.allows(role, privilege, relation)
            }
            // It has been dropped since the transaction began, and its grants with it.
            None => self.latest.owns(role, relation),
        };
        if allowed { Ok(()) } else { Err(denied(relation)) }
    }

    fn present<'r>(&'r self, object: &'r Relation) -> &'r Relation {
        self.latest.get(object.id).map_or(object, |now| &**now)
    }
}

/// Whether an expression surely names no column and no relation.
fn reads_nothing(syntax: &ast::Expr) -> bool {
    use ast::Expr::{Array, BinaryOp, Cast, Interval, Nested, TypedString, UnaryOp, Value};
    let is_value =
        |arg: &FunctionArg| matches!(arg, FunctionArg::Unnamed(FunctionArgExpr::Expr(_)));
    let visit = |part: &ast::Expr| {
        let harmless = match part {
            Value(_) | TypedString(_) | Interval(_) | Array(_) | Nested(_) => true,
            Cast { .. } | UnaryOp { .. } | BinaryOp { .. } => true,
            ast::Expr::Function(call) => match &call.args {
                FunctionArguments::None => true,
                FunctionArguments::List(list) => list.args.iter().all(is_value),
                FunctionArguments::Subquery(_) => false,
            },
            _ => false,
        };
        if harmless { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    ast::visit_expressions(syntax, visit).is_continue()
}

/// Whether an `UPDATE` or `DELETE` finds and changes its rows without reading any.
pub(super) fn is_blind(statement: &ast::Statement) -> bool {
    let is_fixed = |assignment: &ast::Assignment| {
        super::write::is_default(&assignment.value) || reads_nothing(&assignment.value)
    };
    match statement {
        ast::Statement::Update(update) => {
            update.from.is_none()
                && update.selection.iter().all(reads_nothing)
                && update.assignments.iter().all(is_fixed)
        }
        ast::Statement::Delete(delete) => {
            delete.using.is_none() && delete.selection.iter().all(reads_nothing)
        }
        _ => false,
    }
}

impl Binder<'_> {
    /// Whose privileges the statement has.
    pub(super) fn acting(&self) -> RelationId {
        self.rights.permit.role
    }

    /// `current_user`.
    pub(super) fn acting_name(&self) -> &str {
        self.rights.latest.get(self.acting()).map_or(self.session.user(), |role| &role.name)
    }

    pub fn permit(&self) -> Permit {
        self.rights.permit.clone()
    }

    /// Of a schema, or of a relation and then with `USAGE` of its schema.
    pub fn check_privilege(&self, privilege: Privilege, object: &Relation) -> Result<()> {
        if !matches!(object.kind, Kind::Schema) {
            let schema = self.rights.present(object).schema;
            self.rights.latest.check_schema(self.acting(), Privilege::Usage, schema)?;
        }
        self.rights.check(self.acting(), privilege, object)
    }

    pub fn check_owner(&self, object: &Relation) -> Result<()> {
        self.rights.latest.check_owner(self.acting(), self.rights.present(object))
    }

    /// Whether listings, descriptions and hints may show it.
    pub fn reveals(&self, relation: &Relation) -> bool {
        self.rights.latest.reveals(self.acting(), self.rights.present(relation))
    }

    /// Whether the rows that a plain view leaves out are to be kept from this statement.
    pub(super) fn is_guest_of(&self, view: &Relation) -> bool {
        !self.rights.latest.owns(self.acting(), self.rights.present(view))
    }

    /// For every relation whose rows a query asks for.
    pub(super) fn check_read(&mut self, relation: &Relation) -> Result<()> {
        if std::mem::take(&mut self.rights.blind) {
            return Ok(());
        }
        let view = self.rights.view.clone();
        match &view {
            None => self.check_privilege(Privilege::Select, relation)?,
            // A view lends its owner's privileges only for what it named when it was made.
            Some(view)
                if view.needs.contains(&relation.id)
                    || matches!(relation.kind, Kind::System(_)) =>
            {
                self.rights.check(self.rights.present(view).owner, Privilege::Select, relation)?
            }
            Some(_) => return Err(denied(relation)),
        }
        self.rights.permit.reads.push((relation.id, view.map(|view| view.id)));
        Ok(())
    }

    /// What a write needs on its target, beyond what its own expressions read.
    pub(super) fn check_write(&self, statement: &ast::Statement, target: &Relation) -> Result<()> {
        let (privilege, mut reads) = match statement {
            ast::Statement::Insert(insert) => (Privilege::Insert, insert.returning.is_some()),
            ast::Statement::Update(update) => (Privilege::Update, update.returning.is_some()),
            ast::Statement::Delete(delete) if is_truncation(delete) => (Privilege::Truncate, false),
            ast::Statement::Delete(delete) => (Privilege::Delete, delete.returning.is_some()),
            _ => return self.check_owner(target),
        };
        if let ast::Statement::Insert(insert) = statement
            && let Some(OnInsert::OnConflict(conflict)) = &insert.on
        {
            let updates = matches!(conflict.action, OnConflictAction::DoUpdate(_));
            if updates {
                self.check_privilege(Privilege::Update, target)?;
            }
            reads |= updates || conflict.conflict_target.is_some();
        }
        if reads {
            self.check_privilege(Privilege::Select, target)?;
        }
        self.check_privilege(privilege, target)
    }

    /// Checks that something may be made, and gives it its owner. A replacement keeps the owner
    /// and the grants of what it replaces.
    pub fn authorize(&self, mut definition: Definition) -> Result<Definition> {
        let (latest, role) = (&self.rights.latest, self.acting());
        let Definition { relation, companions, topic, replaces, .. } = &mut definition;
        if topic.is_some() {
            latest.check_superuser(role, "put a stream, table or sink on a topic")?;
        }
        if !replaces.is_empty() {
            for (old, new) in replaces.iter().zip([relation].into_iter().chain(companions)) {
                self.check_owner(old)?;
                (new.owner, new.grants) = (old.owner, old.grants.clone());
            }
            return Ok(definition);
        }
        if matches!(relation.kind, Kind::Schema) {
            if !latest.allows_database(role, Privilege::Create) {
                let message = "permission denied for database weir";
                return Err(SqlError::new(SqlState::INSUFFICIENT_PRIVILEGE, message));
            }
            latest.check_member(role, relation.owner)?;
            return Ok(definition);
        }
        latest.check_schema(role, Privilege::Create, relation.schema)?;
        relation.owner = role;
        companions.iter_mut().for_each(|companion| companion.owner = role);
        if let Some(table) = relation.index().and_then(|index| self.catalog.get(index.on)) {
            self.check_owner(table)?;
            relation.owner = table.owner;
        }
        if let Some(Purpose::Inserts(id)) = relation.query().map(|query| query.purpose)
            && let Some(stream) = self.catalog.get(id)
        {
            self.check_privilege(Privilege::Insert, stream)?;
        }
        Ok(definition)
    }
}
