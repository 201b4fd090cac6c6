//! Binds `RETURNING`, to a query over the rows that the statement writes.

use sqlparser::ast;
use weir_types::{Result, Type};

use crate::bind::query::Slice;
use crate::bind::scope::Scope;
use crate::bind::select::Clause;
use crate::bind::{Binder, Query};
use crate::catalog::Relation;
use crate::expr::SortKey;
use crate::parse::fold;
use crate::plan::{Column, Op, Plan};

impl Binder<'_> {
    /// The [given](Plan::GIVEN) rows, and the column that numbers them.
    pub(super) fn given_rows(&mut self, mut columns: Vec<Column>) -> (Plan, Column) {
        let number = self.ids.anonymous(Type::Int8);
        columns.push(number.clone());
        (Plan::leaf(Op::Previous { id: Plan::GIVEN }, columns), number)
    }

    /// The names by which an `INSERT` reaches a row of its table. They leave out a record's
    /// `rowtime`, which may be unknown until it is produced.
    pub(super) fn insert_scope(
        &mut self,
        insert: &ast::Insert,
        table: &Relation,
        row: &[Column],
    ) -> Scope<'static> {
        let (name, schema) = match &insert.table_alias {
            Some(alias) => (fold(&alias.alias), None),
            None => (table.name.clone(), self.catalog.get(table.schema).map(|it| it.name.clone())),
        };
        let (row, mut scope) = (&row[..table.columns.len()], Scope::default());
        self.sources.push((table.id, row.iter().map(|column| column.id).collect()));
        scope.add(Some(name.as_str()), row);
        scope.schemas.push((name, schema));
        scope
    }

    pub(super) fn returning(
        &mut self,
        items: &[ast::SelectItem],
        written: Vec<Column>,
        scope: &Scope,
    ) -> Result<Query> {
        let listed =
            self.in_clause(Clause::plain("RETURNING"), |binder| binder.select_list(items, scope))?;
        let (mut outputs, mut read, mut joins) = (Vec::new(), Vec::new(), false);
        for (name, value) in listed {
            let value = self.typed(value)?;
            read.extend(value.columns());
            joins |= self.needs_subquery(&value);
            outputs.push((self.ids.column(name, value.ty.clone()), value));
        }
        let (rows, number) = self.given_rows(written);
        let mut plan = self.attach(rows, read)?;
        // Clients match the results to their rows by position, and a join keeps no order.
        if joins {
            let key = SortKey { expr: number.expr(), descending: false, nulls_first: false };
            plan = self.sort_and_slice(plan, vec![key], Slice::default());
        }
        self.ready_query(plan.project(outputs))
    }
}
