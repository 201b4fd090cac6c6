//! Binds a whole query: `WITH`, set operations, `VALUES`, and the order and slice of the result.

use sqlparser::ast::{self, LimitClause, OrderByKind, SetExpr, SetOperator, SetQuantifier};
use weir_types::{Result, SqlError, SqlState, Type};

use super::coerce::{check_comparable, common_type, or_text};
use super::from::{alias_columns, rename};
use super::scope::Scope;
use super::select::{Clause, output_reference};
use super::{Binder, blame, refuse};
use crate::aggregate::{Call, Function};
use crate::expr::{self, Comparison, Expansion, Expr, SetCall, SortKey};
use crate::parse::{Name, fold};
use crate::plan::{Column, Op, Plan};
use crate::window::{self, Edge, Frame, Window};

pub struct Cte {
    name: String,
    plan: Plan,
    uses: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Slice {
    offset: usize,
    limit: Option<usize>,
    /// The rows that tie with the last one are kept too.
    ties: bool,
}

impl Binder<'_> {
    /// A query whose columns all have types.
    pub(super) fn typed_query(
        &mut self,
        query: &ast::Query,
        outer: Option<&Scope>,
    ) -> Result<Plan> {
        let plan = self.open_query(query, outer)?;
        self.with_types(plan)
    }

    fn with_types(&mut self, plan: Plan) -> Result<Plan> {
        match plan.columns.iter().any(|column| column.ty == Type::Unknown) {
            true => self.convert_columns(plan, |binder, _, expr| binder.typed(expr)),
            false => Ok(plan),
        }
    }

    /// A query whose quoted literals have yet to be given types by what takes its rows.
    pub(super) fn open_query(&mut self, query: &ast::Query, outer: Option<&Scope>) -> Result<Plan> {
        refuse(&[
            (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE anywhere but on a SELECT statement"),
            (
                query.for_clause.is_some()
                    || query.settings.is_some()
                    || query.format_clause.is_some(),
                "this clause of a query",
            ),
            (query.fetch.as_ref().is_some_and(|fetch| fetch.percent), "FETCH with PERCENT"),
        ])?;
        let order_by = match query.order_by.as_ref().map(|order| &order.kind) {
            Some(OrderByKind::Expressions(keys)) => keys.as_slice(),
            Some(OrderByKind::All(_)) => return Err(SqlError::unsupported("ORDER BY ALL")),
            None => &[],
        };
        let enclosing = self.ctes.len();
        let plan = self.nested(|binder| {
            query.with.iter().try_for_each(|with| binder.with(with, outer))?;
            let slice = binder.slice(query)?;
            match &*query.body {
                SetExpr::Select(select) => binder.select(select, order_by, slice, outer),
                body => binder
                    .body(body, outer)
                    .and_then(|plan| binder.order_result(plan, order_by, slice)),
            }
        });
        self.ctes.truncate(enclosing);
        Plan::within_limits(plan?)
    }

    fn body(&mut self, body: &SetExpr, outer: Option<&Scope>) -> Result<Plan> {
        self.nested(|binder| match body {
            SetExpr::Select(select) => binder.select(select, &[], Slice::default(), outer),
            SetExpr::Query(query) => binder.open_query(query, outer),
            SetExpr::Values(values) => binder.values(values, outer),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let sides = [binder.body(left, outer)?, binder.body(right, outer)?];
                binder
                    .set_operation(*op, is_all(*set_quantifier)?, sides)
                    .map_err(|error| blame(error, &**right))
            }
            _ => Err(blame(SqlError::unsupported("this statement within a query"), body)),
        })
    }

    /// Sorts a result by its own columns.
    fn order_result(
        &mut self,
        plan: Plan,
        order_by: &[ast::OrderByExpr],
        slice: Slice,
    ) -> Result<Plan> {
        if order_by.is_empty() && slice.offset == 0 && slice.limit.is_none() {
            return Ok(plan);
        }
        let (plan, mut scope, mut order) = (self.with_types(plan)?, Scope::default(), Vec::new());
        scope.add(None, &plan.columns);
        let outputs: Vec<_> =
            plan.columns.iter().map(|column| (column.name.to_string(), column.expr())).collect();
        for key in order_by {
            let expr = match output_reference(&key.expr, &outputs, "ORDER BY")? {
                Some(index) => outputs[index].1.clone(),
                None => self.in_clause(Clause::plain("this ORDER BY"), |binder| {
                    binder.expr(&key.expr, &scope)
                })?,
            };
            refuse(&[(self.needs_subquery(&expr), "a subquery in this ORDER BY")])?;
            order.push(self.sort_key(expr, key)?);
        }
        let columns = plan.columns.clone();
        Ok(self.sort_and_slice(plan, order, slice).project(crate::plan::passed(&columns)))
    }

    pub(super) fn sort_and_slice(
        &mut self,
        mut plan: Plan,
        mut order: Vec<SortKey>,
        Slice { offset, mut limit, ties }: Slice,
    ) -> Plan {
        if let Some(rows) = limit.take_if(|rows| ties && *rows > 0) {
            plan = plan.precompute(order.iter_mut().map(|key| &mut key.expr), &mut self.ids);
            plan = self.ranked_within(plan, order.clone(), offset.saturating_add(rows));
        }
        let window = Window { order, offset, limit, ..Window::default() };
        if window == Window::default() {
            plan
        } else {
            plan.window(window, Vec::new(), &mut self.ids)
        }
    }

    /// The rows whose rank is at most `last`.
    fn ranked_within(&mut self, plan: Plan, order: Vec<SortKey>, last: usize) -> Plan {
        let frame = Frame { start: Edge::Unbounded, end: Edge::Unbounded };
        let (function, rank) = (window::Function::Rank, self.ids.column("rank", Type::Int8));
        let calls = vec![window::Call { function, args: Vec::new(), frame, ty: Type::Int8 }];
        let last = Expr::literal(i64::try_from(last).unwrap_or(i64::MAX), Type::Int8);
        let within = rank.expr().compare(Comparison::LtEq, last);
        plan.window(Window { order, calls, ..Window::default() }, vec![rank], &mut self.ids)
            .filter(vec![within])
    }

    fn slice(&mut self, query: &ast::Query) -> Result<Slice> {
        let ties = query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties);
        if ties && query.order_by.is_none() {
            return Err(SqlError::syntax("WITH TIES cannot be specified without ORDER BY clause"));
        }
        let (limit, offset) = match &query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(_) => return Err(SqlError::unsupported("this form of LIMIT")),
            None => (None, None),
        };
        let mut rows = |syntax: Option<&ast::Expr>, clause, code| {
            let count = syntax.map(|syntax| self.count(syntax, clause)).transpose()?.flatten();
            count
                .map(usize::try_from)
                .transpose()
                .map_err(|_| SqlError::new(code, format!("{clause} must not be negative")))
        };
        let limit = match &query.fetch {
            Some(_) if limit.is_some() => {
                return Err(SqlError::syntax("multiple LIMIT clauses not allowed"));
            }
            Some(ast::Fetch { quantity: None, .. }) => Some(1),
            fetch => rows(
                limit.or(fetch.as_ref().and_then(|fetch| fetch.quantity.as_ref())),
                "LIMIT",
                SqlState::INVALID_ROW_COUNT_IN_LIMIT,
            )?,
        };
        Ok(Slice { limit, ties, offset: rows(offset, "OFFSET", SqlState("2201X"))?.unwrap_or(0) })
    }

    /// A constant number of rows; 0 stands in for a parameter that has no value yet.
    pub(super) fn count(
        &mut self,
        syntax: &ast::Expr,
        clause: &'static str,
    ) -> Result<Option<i64>> {
        let count =
            self.in_clause(Clause::plain(clause), |binder| binder.expr(syntax, &Scope::default()))?;
        let count = self.require(count, &Type::Int8, clause)?;
        refuse(&[(!count.columns().is_empty(), "a subquery as a number of rows")])?;
        if self.parameters.values.is_none() { Ok(Some(0)) } else { Ok(count.constant()?.as_int()) }
    }

    pub(super) fn with(&mut self, with: &ast::With, outer: Option<&Scope>) -> Result<()> {
        let first = self.ctes.len();
        for cte in &with.cte_tables {
            let (name, columns) = (fold(&cte.alias.name), alias_columns(&cte.alias)?);
            if self.ctes[first..].iter().any(|earlier| earlier.name == name) {
                return Err(SqlError::new(
                    SqlState::DUPLICATE_ALIAS,
                    format!("WITH query name \"{name}\" specified more than once"),
                ));
            }
            let recursive = if with.recursive {
                self.recursive(&name, &columns, &cte.query, outer)?
            } else {
                None
            };
            let mut plan = recursive
                .map_or_else(|| self.typed_query(&cte.query, outer), Ok)?
                .renamed(&mut self.ids);
            rename(&mut plan, &name, &columns)?;
            self.ctes.push(Cte { name, plan, uses: 0 });
        }
        Ok(())
    }

    /// `None` if the query doesn't refer to itself.
    fn recursive(
        &mut self,
        name: &str,
        columns: &[&ast::Ident],
        query: &ast::Query,
        outer: Option<&Scope>,
    ) -> Result<Option<Plan>> {
        let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } =
            &*query.body
        else {
            return Ok(None);
        };
        let enclosing = self.ctes.len();
        query.with.iter().try_for_each(|with| self.with(with, outer))?;
        let base = self.body(left, outer).map_err(|error| {
            match error.message == format!("relation \"{name}\" does not exist") {
                true => invalid_recursion(name, "within its non-recursive term"),
                false => error,
            }
        })?;
        let mut base = self.with_types(base)?.renamed(&mut self.ids);
        rename(&mut base, name, columns)?;
        let columns: Vec<_> = base.columns.iter().map(|column| self.ids.copy(column)).collect();
        let id = self.ids.anonymous(Type::Unknown).id;
        self.ctes.push(Cte {
            name: name.to_owned(),
            plan: Plan::leaf(Op::Previous { id }, columns.clone()),
            uses: 0,
        });
        let step = self.body(right, outer)?;
        let uses = self.ctes.drain(enclosing..).next_back().map_or(0, |cte| cte.uses);
        match uses {
            0 => return Ok(None),
            1 => {}
            _ => return Err(invalid_recursion(name, "more than once")),
        }
        refuse(&[(
            query.order_by.is_some() || query.limit_clause.is_some(),
            "ORDER BY or LIMIT in a recursive query",
        )])?;
        let types = result_types(&base, &step, "UNION")?;
        if let Some((wide, column)) =
            types.iter().zip(&columns).find(|(ty, column)| **ty != column.ty)
        {
            let message = format!(
                "recursive query \"{name}\" has type {} in its non-recursive term but type {wide} overall",
                column.ty
            );
            return Err(SqlError::new(SqlState::DATATYPE_MISMATCH, message)
                .with_hint("Cast the output of the non-recursive term."));
        }
        let step =
            self.convert_columns(step, |binder, at, expr| binder.coerce(expr, &types[at]))?;
        Ok(Some(Plan {
            op: Op::Recursive { id, distinct: !is_all(*set_quantifier)? },
            inputs: vec![base, step],
            columns,
        }))
    }

    /// A copy of the `WITH` query that has this name.
    pub(super) fn cte(&mut self, name: &Name) -> Result<Option<Plan>> {
        let Some(cte) = self.ctes.iter_mut().rfind(|cte| name.parts == [cte.name.as_str()]) else {
            return Ok(None);
        };
        cte.uses += 1;
        let mut volatile = false;
        cte.plan.for_each_expr(&mut |expr| volatile |= expr.is_volatile());
        refuse(&[(
            volatile && cte.uses > 1,
            "reading a WITH query that calls a volatile function twice",
        )])?;
        Ok(Some(cte.plan.clone().renamed(&mut self.ids)))
    }

    fn values(&mut self, values: &ast::Values, outer: Option<&Scope>) -> Result<Plan> {
        let scope = Scope::within(outer);
        let bind = |binder: &mut Self| {
            values.rows.iter().map(|row| binder.exprs(&row.content, &scope)).collect()
        };
        let rows: Vec<Vec<_>> = self.in_clause(Clause::plain("VALUES"), bind)?;
        if rows.iter().any(|row| row.len() != rows[0].len()) {
            return Err(SqlError::syntax("VALUES lists must all be the same length"));
        }
        let types = (0..rows[0].len())
            .map(|at| common_type(rows.iter().map(|row| &row[at].ty), "VALUES").map(or_text));
        let types: Vec<_> = types.collect::<Result<_>>()?;
        let rows =
            rows.into_iter().map(|row| self.coerce_all(row, &types)).collect::<Result<_>>()?;
        let columns = types
            .into_iter()
            .zip(1..)
            .map(|(ty, number)| self.ids.column(format!("column{number}"), ty))
            .collect();
        self.rows(rows, columns)
    }

    /// Rows of expressions that have their columns' types.
    pub(super) fn rows(&mut self, rows: Vec<Vec<Expr>>, columns: Vec<Column>) -> Result<Plan> {
        if !rows.iter().flatten().any(|expr| self.needs_subquery(expr)) {
            return Ok(Plan::leaf(Op::Values(rows), columns));
        }
        let mut row = |row: Vec<Expr>| {
            let plan =
                self.attach(Plan::unit(), row.iter().flat_map(Expr::columns).collect::<Vec<_>>())?;
            Ok(plan.project(columns.iter().cloned().zip(row)))
        };
        Ok(Plan::union(rows.into_iter().map(&mut row).collect::<Result<_>>()?, columns))
    }

    fn set_operation(
        &mut self,
        operator: SetOperator,
        all: bool,
        [left, right]: [Plan; 2],
    ) -> Result<Plan> {
        let types = result_types(&left, &right, &operator.to_string())?;
        let mut convert =
            |side| self.convert_columns(side, |binder, at, expr| binder.coerce(expr, &types[at]));
        let sides = [convert(left)?, convert(right)?];
        let columns: Vec<_> = sides[0].columns.iter().map(|column| self.ids.copy(column)).collect();
        if operator == SetOperator::Union && all {
            return Ok(Plan::union(sides.into(), columns));
        }
        types.iter().try_for_each(|ty| check_comparable(ty, false))?;
        if operator == SetOperator::Union {
            return Ok(Plan::union(sides.into(), columns).distinct(&mut self.ids));
        }

        // Counts each row's copies on the left and on the right.
        let tag = self.ids.column("is_left", Type::Bool);
        let tagged = sides
            .into_iter()
            .zip([true, false])
            .map(|(side, left)| side.extend(vec![(tag.clone(), Expr::literal(left, Type::Bool))]));
        let both = Plan::union(tagged.collect(), [columns.clone(), vec![tag.clone()]].concat());
        let counts = [("left", tag.expr()), ("right", tag.expr().negated())].map(|(name, side)| {
            (
                self.ids.column(name, Type::Int8),
                Call { filter: Some(side), ..Call::new(Function::Count, Vec::new(), Type::Int8) },
            )
        });
        let [left, right] = counts.each_ref().map(|count| count.0.expr());
        let counted = both.aggregate(crate::plan::passed(&columns), counts.into(), &mut self.ids);
        let number = |value: i64| Expr::literal(value, Type::Int8);
        let copies = match operator {
            SetOperator::Intersect => Expr::new(expr::Op::Least, vec![left, right], Type::Int8),
            _ if all => self.call("-", vec![left, right])?,
            _ => {
                return Ok(counted
                    .filter(vec![right.compare(Comparison::Eq, number(0))])
                    .select(columns));
            }
        };
        if !all {
            return Ok(counted
                .filter(vec![copies.compare(Comparison::Gt, number(0))])
                .select(columns));
        }
        let (function, args, _) = self.overload("generate_series", vec![number(1), copies])?;
        let repeat =
            Expansion { calls: vec![SetCall { function, args, width: 1 }], ordinality: false };
        Ok(counted
            .expand(repeat, vec![self.ids.anonymous(Type::Int8)], &mut self.ids)
            .select(columns))
    }
}

fn invalid_recursion(name: &str, how: &str) -> SqlError {
    SqlError::new(
        SqlState("42P19"),
        format!("recursive reference to query \"{name}\" must not appear {how}"),
    )
}

fn is_all(quantifier: SetQuantifier) -> Result<bool> {
    match quantifier {
        SetQuantifier::All => Ok(true),
        SetQuantifier::Distinct | SetQuantifier::None => Ok(false),
        other => Err(SqlError::unsupported(other)),
    }
}

fn result_types(left: &Plan, right: &Plan, operator: &str) -> Result<Vec<Type>> {
    if left.columns.len() != right.columns.len() {
        return Err(SqlError::syntax(format!(
            "each {operator} query must have the same number of columns"
        )));
    }
    left.columns
        .iter()
        .zip(&right.columns)
        .map(|(a, b)| common_type([&a.ty, &b.ty].into_iter(), operator).map(or_text))
        .collect()
}
