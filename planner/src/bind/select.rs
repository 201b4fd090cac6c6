//! Binds one `SELECT`, and stacks its clauses in the order that SQL evaluates them.

use std::collections::HashSet;

use sqlparser::ast::{self, SelectItem, SelectItemQualifiedWildcardKind, Value};
use weir_types::{Result, SqlError, SqlState, Type};

use super::coerce::check_comparable;
use super::expr::unnested;
use super::ksql::Namer;
use super::naming::output_name;
use super::query::Slice;
use super::row::possible_rows;
use super::scope::Scope;
use super::{Binder, blame, refuse};
use crate::aggregate;
use crate::expr::{Expansion, Expr, Op, SetCall, SortKey};
use crate::parse::{Name, fold};
use crate::plan::{Column, Plan};
use crate::window::Window;

/// What the expressions of a clause may hold.
#[derive(Clone, Copy, Default)]
pub struct Clause {
    pub name: &'static str,
    pub aggregates: bool,
    pub windows: bool,
    pub sets: bool,
}

impl Clause {
    const OUTPUT: Clause =
        Clause { name: "the select list", aggregates: true, windows: true, sets: true };

    pub const fn plain(name: &'static str) -> Self {
        Self { name, aggregates: false, windows: false, sets: false }
    }
}

/// The calls that a `SELECT` has met, each with the column that stands for it.
#[derive(Default)]
pub struct Collected {
    pub clause: Clause,
    pub aggregates: Vec<(Column, aggregate::Call)>,
    pub groupings: Vec<(Column, Vec<Expr>)>,
    pub windows: Vec<(Window, Vec<Column>)>,
    pub sets: Vec<(Column, SetCall)>,
    pub named_windows: Vec<ast::NamedWindowDefinition>,
    /// Includes each joined table whose whole row is read.
    pub possible_rows: HashSet<String>,
}

pub type Output = (String, Expr);

impl Binder<'_> {
    pub(super) fn in_clause<T>(
        &mut self,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = std::mem::replace(&mut self.collected.clause, clause);
        let result = bind(self);
        self.collected.clause = outer;
        result
    }

    pub(super) fn select(
        &mut self,
        select: &ast::Select,
        order_by: &[ast::OrderByExpr],
        slice: Slice,
        outer: Option<&Scope>,
    ) -> Result<Plan> {
        let fresh = Collected {
            clause: Clause::OUTPUT,
            named_windows: select.named_window.clone(),
            possible_rows: possible_rows(select, order_by),
            ..Collected::default()
        };
        let enclosing = std::mem::replace(&mut self.collected, fresh);
        let plan = self.clauses(select, order_by, slice, outer);
        self.collected = enclosing;
        plan
    }

    fn clauses(
        &mut self,
        select: &ast::Select,
        order_by: &[ast::OrderByExpr],
        slice: Slice,
        outer: Option<&Scope>,
    ) -> Result<Plan> {
        refuse(&[
            (select.into.is_some(), "SELECT INTO"),
            (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        ])?;
        let (plan, mut scope) = self.sources(&select.from, outer)?;
        let mut plan = self.where_clause(plan, select.selection.as_ref(), &scope)?;

        let mut outputs = self.select_list(&select.projection, &scope)?;
        let grouping = self.grouping(&select.group_by, &outputs, &scope)?;
        outputs = outputs.into_iter().map(|(name, expr)| (name, self.lenient(expr))).collect();
        let having = Clause { aggregates: true, ..Clause::plain("HAVING") };
        let mut having = self.in_clause(having, |binder| {
            select
                .having
                .as_ref()
                .map(|having| binder.condition(having, &scope, "HAVING"))
                .transpose()
        })?;
        let mut order = Vec::new();
        for key in order_by {
            let expr = self.output_or_input(&key.expr, &outputs, &scope, "ORDER BY")?;
            order.push(self.sort_key(expr, key).map_err(|error| blame(error, &key.expr))?);
        }
        let mut distinct_on = Vec::new();
        if let Some(ast::Distinct::On(list)) = &select.distinct {
            for syntax in list {
                let expr = self.output_or_input(syntax, &outputs, &scope, "DISTINCT ON")?;
                check_comparable(&expr.ty, false)?;
                distinct_on.push(self.typed(expr)?.keyed());
            }
            check_distinct_on(&distinct_on, &order)?;
        }

        let Collected { aggregates, groupings, mut windows, mut sets, .. } =
            std::mem::take(&mut self.collected);
        if let Some(grouping) = &grouping {
            let grouped: Vec<_> = sets.extract_if(.., |set| grouping.reads(set.0.id)).collect();
            // Like any column of the input, they can then be read only through the keys.
            scope.add(None, &grouped.iter().map(|set| set.0.clone()).collect::<Vec<_>>());
            plan = self.expand_sets(plan, grouped)?;
        }
        let mut later: Vec<_> = outputs.iter_mut().map(|output| &mut output.1).collect();
        later.extend(order.iter_mut().map(|key| &mut key.expr).chain(&mut distinct_on));
        later.extend(windows.iter_mut().flat_map(|window| window.0.exprs_mut()));
        later.extend(sets.iter_mut().flat_map(|set| &mut set.1.args));
        if grouping.is_some() || having.is_some() || !aggregates.is_empty() || !groupings.is_empty()
        {
            later.extend(&mut having);
            plan = self.group(
                plan,
                grouping.unwrap_or_default(),
                aggregates,
                groupings,
                later,
                &scope,
            )?;
        }
        plan = self.restrict(plan, having.map_or(Vec::new(), Expr::conjuncts))?;
        for (mut window, columns) in windows {
            let read: Vec<_> = window.exprs_mut().flat_map(|expr| expr.columns()).collect();
            plan = self.attach(plan, read)?.window(window, columns, &mut self.ids);
        }
        plan = self.expand_sets(plan, sets)?;
        let exprs = outputs
            .iter()
            .map(|output| &output.1)
            .chain(order.iter().map(|key| &key.expr))
            .chain(&distinct_on);
        plan = self.attach(plan, exprs.flat_map(Expr::columns).collect::<Vec<_>>())?;

        let distinct = select.distinct == Some(ast::Distinct::Distinct);
        if distinct || outputs.iter().any(|output| output.1.is_volatile()) {
            plan = self.settle(plan, &mut outputs, &mut order, distinct)?;
        }
        if !distinct_on.is_empty() {
            let first = Window {
                partition: distinct_on,
                order: order.clone(),
                limit: Some(1),
                ..Window::default()
            };
            plan = plan.window(first, Vec::new(), &mut self.ids);
        }
        let plan = self.sort_and_slice(plan, order, slice);
        Ok(plan.project(
            outputs.into_iter().map(|(name, expr)| (self.ids.column(name, expr.ty.clone()), expr)),
        ))
    }

    fn expand_sets(&mut self, plan: Plan, sets: Vec<(Column, SetCall)>) -> Result<Plan> {
        if sets.is_empty() {
            return Ok(plan);
        }
        let (columns, calls): (_, Vec<_>) = sets.into_iter().unzip();
        let read: Vec<_> =
            calls.iter().flat_map(|call| &call.args).flat_map(Expr::columns).collect();
        let expansion = Expansion { calls, ordinality: false };
        Ok(self.attach(plan, read)?.expand(expansion, columns, &mut self.ids))
    }

    /// Computes the outputs before sorting, once each, and drops duplicates if `distinct`.
    fn settle(
        &mut self,
        plan: Plan,
        outputs: &mut [Output],
        order: &mut [SortKey],
        distinct: bool,
    ) -> Result<Plan> {
        let mut computed = Vec::new();
        for (name, expr) in outputs {
            let value = self.typed(expr.clone())?;
            let column = self.ids.column(name.as_str(), value.ty.clone());
            order
                .iter_mut()
                .filter(|key| key.expr == value.clone().keyed())
                .for_each(|key| key.expr = column.expr().keyed());
            *expr = column.expr();
            computed.push((column, value));
        }
        if !distinct {
            return Ok(plan.extend(computed));
        }
        let plan = plan.project(computed);
        plan.columns.iter().try_for_each(|column| check_comparable(&column.ty, false))?;
        if !order.iter().all(|key| plan.covers(&key.expr)) {
            let message = "for SELECT DISTINCT, ORDER BY expressions must appear in select list";
            return Err(SqlError::new(SqlState::INVALID_COLUMN_REFERENCE, message));
        }
        Ok(plan.distinct(&mut self.ids))
    }

    pub(super) fn select_list(
        &mut self,
        items: &[SelectItem],
        scope: &Scope,
    ) -> Result<Vec<Output>> {
        let mut outputs = Vec::new();
        let mut namer = self.is_ksql().then(|| Namer::new(scope, self.dialect));
        for item in items {
            let expand = |item: &super::scope::Item| {
                let name = namer.as_ref().map_or(item.name.clone(), |namer| namer.starred(item));
                (name, item.column.expr())
            };
            match item {
                SelectItem::UnnamedExpr(syntax) => {
                    outputs.extend(self.unnamed(syntax, namer.as_mut(), scope)?);
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    outputs.push((fold(alias), self.expr(expr, scope)?))
                }
                SelectItem::Wildcard(_) if scope.items.is_empty() => {
                    return Err(blame(
                        SqlError::syntax("SELECT * with no tables specified is not valid"),
                        item,
                    ));
                }
                SelectItem::Wildcard(_) => outputs.extend(scope.visible(None).map(expand)),
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    _,
                ) => {
                    let table = Name::of_object(table);
                    let (scope, table) =
                        scope.of_qualified(&table.parts).map_err(|error| table.blame(error))?;
                    outputs.extend(scope.visible(Some(table.as_str())).map(expand));
                }
                other => return Err(blame(SqlError::unsupported(other), other)),
            }
        }
        Ok(outputs)
    }

    /// The outputs of an item with no alias, by ksqlDB's names if there is a `namer`.
    pub(super) fn unnamed(
        &mut self,
        syntax: &ast::Expr,
        namer: Option<&mut Namer>,
        scope: &Scope,
    ) -> Result<Vec<Output>> {
        if let Some(mut fields) = self.all_fields(syntax, scope)? {
            if let Some(namer) = namer {
                fields.iter_mut().for_each(|field| field.0 = namer.field(&field.0));
            }
            return Ok(fields);
        }
        let value = self.expr(syntax, scope)?;
        let name = match (namer, &value.op, value.args.first().map(|arg| &arg.ty)) {
            (Some(namer), ..) => namer.expression(syntax),
            (None, Op::Field(at), Some(Type::Struct(fields)))
                if matches!(unnested(syntax), ast::Expr::BinaryOp { .. }) =>
            {
                fields[*at].name.clone()
            }
            _ => output_name(syntax, self.catalog),
        };
        Ok(vec![(name, value)])
    }

    /// An output, by its name or position; failing that, an expression over the input.
    fn output_or_input(
        &mut self,
        syntax: &ast::Expr,
        outputs: &[Output],
        scope: &Scope,
        clause: &str,
    ) -> Result<Expr> {
        match output_reference(syntax, outputs, clause)? {
            Some(index) => Ok(outputs[index].1.clone()),
            None => self.expr(syntax, scope),
        }
    }
}

/// The output that a bare name or a number stands for.
pub fn output_reference(
    syntax: &ast::Expr,
    outputs: &[Output],
    clause: &str,
) -> Result<Option<usize>> {
    let error = |code, message: String| Err(blame(SqlError::new(code, message), syntax));
    match unnested(syntax) {
        ast::Expr::Identifier(ident) => {
            let name = fold(ident);
            let first = outputs.iter().position(|output| output.0 == name);
            match first.is_some_and(|first| {
                outputs.iter().any(|other| other.0 == name && other.1 != outputs[first].1)
            }) {
                true => {
                    error(SqlState::AMBIGUOUS_COLUMN, format!("{clause} \"{name}\" is ambiguous"))
                }
                false => Ok(first),
            }
        }
        ast::Expr::Value(ast::ValueWithSpan { value: Value::Number(number, _), .. }) => {
            match number.parse::<usize>() {
                Ok(position) if (1..=outputs.len()).contains(&position) => Ok(Some(position - 1)),
                _ => error(
                    SqlState::INVALID_COLUMN_REFERENCE,
                    format!("{clause} position {number} is not in select list"),
                ),
            }
        }
        ast::Expr::Value(ast::ValueWithSpan { value, .. })
            if !matches!(value, Value::Placeholder(_)) =>
        {
            error(SqlState::SYNTAX_ERROR, format!("non-integer constant in {clause}"))
        }
        _ => Ok(None),
    }
}

fn check_distinct_on(distinct_on: &[Expr], order: &[SortKey]) -> Result<()> {
    let leading: Vec<_> =
        order.iter().map(|key| &key.expr).take_while(|expr| distinct_on.contains(expr)).collect();
    if leading.len() < order.len() && !distinct_on.iter().all(|expr| leading.contains(&expr)) {
        let message = "SELECT DISTINCT ON expressions must match initial ORDER BY expressions";
        return Err(SqlError::new(SqlState::INVALID_COLUMN_REFERENCE, message));
    }
    Ok(())
}
