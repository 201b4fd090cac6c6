//! Binds subqueries inside expressions.
//!
//! Each becomes a global aggregate, which has exactly one row whatever the subquery gives, and is
//! then joined to the rows that ask for it. In `WHERE`, `EXISTS` and `IN` are semi-joins instead.

use sqlparser::ast::{self, BinaryOperator, UnaryOperator};
use weir_types::{Datum, Result, SqlError, Type};

use super::Binder;
use super::expr::{negated_if, unnested};
use super::operator::{chain, comparison};
use super::scope::Scope;
use super::select::Clause;
use super::types::array_of;
use crate::aggregate::{Call, Function};
use crate::expr::{Comparison, Expr, Op};
use crate::plan::{self, Column, JoinKind, Plan};
use crate::window::Window;

/// A plan of exactly one row, which may read outer columns, and its [guard](super::lazy).
#[derive(Clone)]
pub struct Subquery(pub Plan, pub Option<Expr>);

impl Subquery {
    pub fn gives(&self, id: usize) -> bool {
        self.0.has(id)
    }
}

fn count(args: Vec<Expr>) -> Call {
    Call::new(Function::Count, args, Type::Int8)
}

fn positive(count: &Expr) -> Expr {
    count.clone().compare(Comparison::Gt, Expr::literal(0_i64, Type::Int8))
}

impl Binder<'_> {
    /// Notes aggregates over all of a subquery's rows.
    fn summarize<const N: usize>(&mut self, plan: Plan, calls: [Call; N]) -> [Expr; N] {
        let calls = calls.map(|call| (self.ids.anonymous(call.ty.clone()), call));
        let results = calls.each_ref().map(|call| call.0.expr());
        self.subqueries
            .push(Subquery(plan.aggregate(Vec::new(), calls.into(), &mut self.ids), None));
        results
    }

    fn one_column(&mut self, query: &ast::Query, scope: &Scope) -> Result<(Plan, Column)> {
        let plan = self.typed_query(query, Some(scope))?;
        match plan.columns.clone().as_slice() {
            [column] => Ok((plan, column.clone())),
            _ => Err(SqlError::syntax("subquery must return only one column")),
        }
    }

    pub(super) fn scalar_subquery(&mut self, query: &ast::Query, scope: &Scope) -> Result<Expr> {
        let (plan, _) = self.one_column(query, scope)?;
        Ok(self.only_row(plan).remove(0))
    }

    pub(super) fn row_subquery(&mut self, query: &ast::Query, scope: &Scope) -> Result<Vec<Expr>> {
        let plan = self.typed_query(query, Some(scope))?;
        Ok(self.only_row(plan))
    }

    /// The values in a plan's row, which are NULL if it has none and fail if it has several.
    fn only_row(&mut self, mut plan: Plan) -> Vec<Expr> {
        let mut values: Vec<_> = plan.columns.iter().map(Column::expr).collect();
        if !plan.has_one_row() {
            let rows = self.ids.anonymous(Type::Int8);
            let mut calls = vec![(rows.clone(), count(Vec::new()))];
            for value in &mut values {
                let (ty, least) = (value.ty.clone(), self.ids.anonymous(value.ty.clone()));
                let only = Expr::new(Op::OnlyRow, vec![rows.expr(), least.expr()], ty.clone());
                let operand = std::mem::replace(value, only);
                calls.push((least, Call::new(Function::Min, vec![operand], ty)));
            }
            plan = plan.aggregate(Vec::new(), calls, &mut self.ids);
        }
        self.subqueries.push(Subquery(plan, None));
        values
    }

    pub(super) fn array_subquery(&mut self, query: &ast::Query, scope: &Scope) -> Result<Expr> {
        let (mut plan, column) = self.one_column(query, scope)?;
        let ty = array_of(column.ty.base())?;
        let mut call = Call::new(Function::ArrayAgg, vec![column.expr()], ty.clone());
        // The query's own ORDER BY becomes the aggregate's.
        if let (plan::Op::Project(exprs), [input]) = (&plan.op, plan.inputs.as_slice())
            && let plan::Op::Window(Window { order, partition, calls, .. }) = &input.op
            && partition.is_empty()
            && calls.is_empty()
        {
            (call.args, call.order) = (exprs.clone(), order.clone());
            plan = input.clone();
        }
        let [elements] = self.summarize(plan, [call]);
        Ok(Expr::new(
            Op::Coalesce,
            vec![elements, Expr::literal(Datum::Array(Vec::new()), ty.clone())],
            ty,
        ))
    }

    pub(super) fn exists(&mut self, query: &ast::Query, scope: &Scope) -> Result<Expr> {
        let plan = self.typed_query(query, Some(scope))?;
        Ok(self.has_rows(plan))
    }

    fn has_rows(&mut self, plan: Plan) -> Expr {
        positive(&self.summarize(plan, [count(Vec::new())])[0])
    }

    /// `left <symbol>` each row of a query, as a test over that query's columns.
    fn test_rows(&mut self, left: Vec<Expr>, symbol: &str, plan: &Plan) -> Result<Expr> {
        let right: Vec<_> = plan.columns.iter().map(Column::expr).collect();
        match (comparison(symbol), left.as_slice(), right.as_slice()) {
            _ if left.len() != right.len() => Err(SqlError::syntax(format!(
                "subquery has too {} columns",
                if left.len() < right.len() { "many" } else { "few" }
            ))),
            (Some(comparison), ..) => self.compare_rows(comparison, left, right),
            (None, [left], [right]) => {
                let test = self.binary(symbol, left.clone(), right.clone())?;
                self.require(test, &Type::Bool, "ANY/ALL")
            }
            _ => Err(SqlError::unsupported(format!("operator {symbol} between rows"))),
        }
    }

    /// `left <symbol> ANY (query)` or `ALL`, with SQL's three truth values.
    pub(super) fn any_row(
        &mut self,
        left: &ast::Expr,
        symbol: &str,
        all: bool,
        query: &ast::Query,
        scope: &Scope,
    ) -> Result<Expr> {
        let (left, plan) = (self.row(left, scope)?, self.typed_query(query, Some(scope))?);
        let test = self.test_rows(left, symbol, &plan)?;
        // ALL is "not ANY of the opposite".
        let test = match test {
            Expr { op: Op::Compare(Comparison::NotEq), args, .. } if all => {
                Expr::boolean(Op::Compare(Comparison::Eq), args)
            }
            test => negated_if(all, test),
        };
        let found = self.has_rows(plan.clone().filter(vec![test.clone()]));
        let unknown = match (&test.op, test.args.as_slice()) {
            // A comparison is NULL only if an operand is, which takes no pairing of rows to learn.
            (Op::Compare(_), [value, element]) => {
                let [rows, values] =
                    self.summarize(plan, [count(Vec::new()), count(vec![element.clone()])]);
                let null_value = Expr::all(vec![value.clone().is_null(), positive(&rows)]);
                Expr::boolean(Op::Or, vec![null_value, rows.compare(Comparison::Gt, values)])
            }
            _ => self.has_rows(plan.filter(vec![test.is_null()])),
        };
        let outcome = |value: Option<bool>| Expr::literal(value, Type::Bool);
        Ok(negated_if(
            all,
            Expr::boolean(
                Op::Case,
                vec![found, outcome(Some(true)), unknown, outcome(None), outcome(Some(false))],
            ),
        ))
    }

    /// Joins in the subqueries whose values are among the `wanted` columns.
    pub(super) fn attach(
        &mut self,
        mut plan: Plan,
        wanted: impl IntoIterator<Item = usize>,
    ) -> Result<Plan> {
        for id in wanted {
            if let Some(Subquery(mut subquery, guard)) =
                self.subqueries.iter().find(|sub| sub.gives(id) && !plan.has(id)).cloned()
            {
                plan = self.attach(plan, subquery.outer_columns())?;
                if let Some(guard) = guard {
                    plan = self.apply_guard(plan, &mut subquery, guard);
                }
                plan = Plan::within_limits(plan.apply(
                    JoinKind::Inner,
                    subquery,
                    Vec::new(),
                    &mut self.ids,
                )?)?;
            }
        }
        Ok(plan)
    }

    pub(super) fn needs_subquery(&self, expr: &Expr) -> bool {
        expr.columns()
            .into_iter()
            .any(|id| self.subqueries.iter().any(|subquery| subquery.gives(id)))
    }

    /// Keeps the rows that meet all the conditions.
    pub(super) fn restrict(&mut self, plan: Plan, conditions: Vec<Expr>) -> Result<Plan> {
        let conditions = self.lenient_conditions(conditions);
        let (late, early): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|condition| self.needs_subquery(condition));
        late.into_iter().try_fold(plan.filter(early), |plan, condition| {
            Ok(self.attach(plan, condition.columns())?.filter(vec![condition]))
        })
    }

    pub(super) fn where_clause(
        &mut self,
        plan: Plan,
        syntax: Option<&ast::Expr>,
        scope: &Scope,
    ) -> Result<Plan> {
        let (mut conditions, mut joins) = (Vec::new(), Vec::new());
        self.in_clause(Clause::plain("WHERE"), |binder| {
            for conjunct in syntax.map_or(Vec::new(), |syntax| chain(syntax, &BinaryOperator::And))
            {
                match binder.semi_join(conjunct, scope)? {
                    Some(join) => joins.push(join),
                    None => conditions.push(binder.condition(conjunct, scope, "WHERE")?),
                }
            }
            Ok(())
        })?;
        let plan = self.restrict(plan, conditions)?;
        joins.into_iter().try_fold(plan, |plan, (kind, subquery, on): (_, _, Vec<Expr>)| {
            let plan = self.attach(
                plan,
                on.iter().flat_map(Expr::columns).filter(|&id| !Plan::has(&subquery, id)),
            )?;
            Plan::within_limits(plan.apply(kind, subquery, on, &mut self.ids)?)
        })
    }

    fn semi_join(
        &mut self,
        conjunct: &ast::Expr,
        scope: &Scope,
    ) -> Result<Option<(JoinKind, Plan, Vec<Expr>)>> {
        let (inverted, conjunct) = match conjunct {
            ast::Expr::UnaryOp { op: UnaryOperator::Not, expr } => (true, unnested(expr)),
            other => (false, other),
        };
        Ok(match conjunct {
            ast::Expr::Exists { subquery, negated } => {
                let kind = if *negated == inverted { JoinKind::Semi } else { JoinKind::Anti };
                let plan = self.typed_query(subquery, Some(scope))?;
                Some((kind, plan.select(Vec::new()), Vec::new()))
            }
            ast::Expr::InSubquery { expr, subquery, negated: false } if !inverted => {
                let (left, plan) =
                    (self.row(expr, scope)?, self.typed_query(subquery, Some(scope))?);
                let test = self
                    .test_rows(left, "=", &plan)
                    .map_err(|error| super::blame(error, conjunct))?;
                Some((JoinKind::Semi, plan, test.conjuncts()))
            }
            _ => None,
        })
    }
}
