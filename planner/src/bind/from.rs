//! Binds `FROM`: relations, subqueries, functions and joins.

use std::sync::Arc;

use sqlparser::ast::{self, JoinConstraint, JoinOperator, TableFactor};
use weir_types::{Result, SqlError, SqlState, Type};

use super::call::{function_name, positional};
use super::records::has_no_versions;
use super::scope::{Item, Role, Scope};
use super::select::Clause;
use super::time_window::TimeWindow;
use super::{Binder, blame, refuse};
use crate::catalog::{Kind, Relation};
use crate::expr::{self, Comparison, Expansion, Expr, SetCall};
use crate::functions;
use crate::parse::{Name, fold};
use crate::plan::{JoinKind, Op, Plan};

/// Rows, and the names by which their columns go. The scope has no outer one.
type Source = (Plan, Scope<'static>);

/// `scope` as what a lateral subquery, or a join's condition, sees.
fn inside<'a>(scope: &Scope, outer: Option<&'a Scope<'a>>) -> Scope<'a> {
    let (items, keys, schemas) = (scope.items.clone(), scope.keys.clone(), scope.schemas.clone());
    Scope { items, keys, schemas, arrival: None, outer }
}

/// Adds the next table's columns. Rows arrive in the order of the leftmost stream's.
fn append(scope: &mut Scope, mut next: Scope) -> Result<()> {
    scope.arrival = scope.arrival.take().or(next.arrival.take());
    scope.append(next)
}

/// Gives a plan's first columns the names in an alias.
pub fn rename(plan: &mut Plan, table: &str, names: &[&ast::Ident]) -> Result<()> {
    if names.len() > plan.columns.len() {
        let (has, given) = (plan.columns.len(), names.len());
        let message =
            format!("table \"{table}\" has {has} columns available but {given} columns specified");
        return Err(SqlError::new(SqlState::INVALID_COLUMN_REFERENCE, message));
    }
    plan.columns.iter_mut().zip(names).for_each(|(column, name)| column.name = fold(name).into());
    Ok(())
}

pub fn alias_columns(alias: &ast::TableAlias) -> Result<Vec<&ast::Ident>> {
    refuse(&[(
        alias.columns.iter().any(|column| column.data_type.is_some()),
        "a column definition list",
    )])?;
    Ok(alias.columns.iter().map(|column| &column.name).collect())
}

impl Binder<'_> {
    pub(super) fn sources<'s>(
        &mut self,
        from: &[ast::TableWithJoins],
        outer: Option<&'s Scope<'s>>,
    ) -> Result<(Plan, Scope<'s>)> {
        let (mut plan, mut scope) = (None::<Plan>, Scope::within(outer));
        for item in from {
            let (next, names) = self.joined(item, Some(&scope), outer)?;
            append(&mut scope, names).map_err(|error| blame(error, item))?;
            plan = Some(match plan {
                Some(plan) => Plan::within_limits(plan.apply(
                    JoinKind::Inner,
                    next,
                    Vec::new(),
                    &mut self.ids,
                )?)?,
                None => next,
            });
        }
        Ok((plan.unwrap_or_else(Plan::unit), scope))
    }

    /// `lateral` has the tables to the left as well as the `outer` queries'.
    fn joined(
        &mut self,
        item: &ast::TableWithJoins,
        lateral: Option<&Scope>,
        outer: Option<&Scope>,
    ) -> Result<Source> {
        let first = self.factor(&item.relation, lateral, outer)?;
        item.joins.iter().try_fold(first, |left, join| {
            let right = self.factor(&join.relation, Some(&inside(&left.1, lateral)), outer)?;
            self.join(left, right, &join.join_operator, outer).map_err(|error| blame(error, join))
        })
    }

    fn join(
        &mut self,
        left: Source,
        right: Source,
        operator: &JoinOperator,
        outer: Option<&Scope>,
    ) -> Result<Source> {
        use JoinOperator as J;
        let (kind, swapped, constraint) = match operator {
            J::Join(on) | J::Inner(on) | J::CrossJoin(on) => (JoinKind::Inner, false, on),
            J::Left(on) | J::LeftOuter(on) => (JoinKind::Left, false, on),
            J::Right(on) | J::RightOuter(on) => (JoinKind::Left, true, on),
            J::FullOuter(on) => (JoinKind::Full, false, on),
            _ => return Err(SqlError::unsupported("this kind of join")),
        };
        let ((mut left, mut scope), (mut right, mut right_scope)) = (left, right);
        let shared: Vec<_> = match constraint {
            JoinConstraint::Using(names) => {
                names.iter().map(|name| Name::of_object(name).to_string()).collect()
            }
            JoinConstraint::Natural => {
                let names = scope.visible(None).map(|item| item.name.clone());
                names
                    .filter(|name| right_scope.visible(None).any(|item| item.name == *name))
                    .collect()
            }
            JoinConstraint::None if !matches!(operator, J::CrossJoin(_)) => {
                return Err(SqlError::syntax("a JOIN needs ON or USING"));
            }
            _ => Vec::new(),
        };
        let (mut on, mut merged) = (Vec::new(), Vec::new());
        for name in shared {
            let pair = vec![
                take_for_using(&mut scope, &name, "left")?,
                take_for_using(&mut right_scope, &name, "right")?,
            ];
            on.push(self.compare(Comparison::Eq, pair[0].clone(), pair[1].clone())?);
            let (mut pair, ty) = self.unify(pair, "JOIN/USING")?;
            let value = if kind == JoinKind::Full {
                Expr::new(expr::Op::Coalesce, pair, ty.clone())
            } else {
                pair.remove(usize::from(swapped))
            };
            merged.push((name, value));
        }
        if swapped || kind == JoinKind::Full {
            left = self.mark_presence(left, &mut scope);
        }
        if !swapped && kind != JoinKind::Inner {
            right = self.mark_presence(right, &mut right_scope);
        }
        append(&mut scope, right_scope)?;
        if let JoinConstraint::On(condition) = constraint {
            let visible = inside(&scope, outer);
            on = self
                .in_clause(Clause::plain("JOIN conditions"), |binder| {
                    binder.condition(condition, &visible, "JOIN/ON")
                })?
                .conjuncts();
        }

        let is_lateral = right.outer_columns().into_iter().any(|id| left.has(id));
        if is_lateral && (swapped || kind == JoinKind::Full) {
            return Err(SqlError::new(
                SqlState::INVALID_COLUMN_REFERENCE,
                "a LATERAL reference needs an INNER or LEFT join",
            ));
        }
        if swapped {
            std::mem::swap(&mut left, &mut right);
        }
        let plan = if kind == JoinKind::Inner {
            let pairs = left.apply(kind, right, Vec::new(), &mut self.ids)?;
            self.restrict(pairs, on)?
        } else if kind == JoinKind::Left
            && on.iter().any(|condition| self.spans_sides(condition, [&left, &right]))
        {
            let matches = self.restrict(right, on)?;
            left.apply(kind, matches, Vec::new(), &mut self.ids)?
        } else {
            let (left, right) = self.attach_to_sides(left, right, &on)?;
            left.apply(kind, right, on, &mut self.ids)?
        };

        let (mut computed, mut items) = (Vec::new(), Vec::new());
        for (name, value) in merged {
            let known =
                plan.columns.iter().find(|column| value.as_column() == Some(column.id)).cloned();
            let column = known.unwrap_or_else(|| {
                computed
                    .push_mut((self.ids.column(name.as_str(), value.ty.clone()), value))
                    .0
                    .clone()
            });
            items.push(Item { table: None, name, column, merged: false, role: Role::Column });
        }
        scope.items.splice(..0, items);
        Ok((Plan::within_limits(plan.extend(computed))?, scope))
    }

    /// Whether a condition has a subquery that reads both sides of a join.
    fn spans_sides(&mut self, condition: &Expr, sides: [&Plan; 2]) -> bool {
        condition.columns().into_iter().any(|id| {
            let read = self.columns_read(vec![id]);
            sides.iter().all(|side| read.iter().any(|&id| side.has(id)))
        })
    }

    /// Gives each subquery in an outer join's condition to the one side that it reads.
    fn attach_to_sides(
        &mut self,
        mut left: Plan,
        mut right: Plan,
        on: &[Expr],
    ) -> Result<(Plan, Plan)> {
        for id in on.iter().flat_map(Expr::columns) {
            let Some(subquery) = self.subqueries.iter_mut().find(|subquery| subquery.gives(id))
            else {
                continue;
            };
            let reads = subquery.0.outer_columns();
            match [&left, &right].map(|side| reads.iter().any(|&id| side.has(id))) {
                _ if left.has(id) || right.has(id) => {}
                [true, true] => {
                    return Err(SqlError::unsupported(
                        "a subquery that reads both sides of a FULL JOIN",
                    ));
                }
                [true, false] => left = self.attach(left, [id])?,
                [false, _] => right = self.attach(right, [id])?,
            }
        }
        Ok((left, right))
    }

    pub(super) fn factor(
        &mut self,
        factor: &TableFactor,
        lateral: Option<&Scope>,
        outer: Option<&Scope>,
    ) -> Result<Source> {
        // The relation whose present rows it gives, and how many of its last columns are hidden.
        let (mut present, mut hidden) = (None, 0);
        let mut schema = None;
        let (plan, name, alias) = match factor {
            _ if let Some(call) = TimeWindow::of(factor)? => {
                let (plan, name) =
                    self.time_window(&call, outer).map_err(|error| blame(error, factor))?;
                (plan, name, call.alias)
            }
            TableFactor::Table { name, alias, args: None, with_hints, sample, version, .. } => {
                refuse(&[
                    (sample.is_some(), "TABLESAMPLE"),
                    (!with_hints.is_empty(), "a table hint"),
                ])?;
                let name = Name::of_object(name);
                let plan = match self.cte(&name)? {
                    Some(_) if version.is_some() => return Err(has_no_versions(&name)),
                    Some(plan) => plan,
                    None => {
                        let relation = self.relation(&name)?;
                        self.check_read(&relation)?;
                        let plan = match version {
                            Some(version) => self.as_of(&relation, &name, version, lateral)?,
                            None => self.with_pseudo_columns(&relation, &name)?,
                        };
                        hidden = plan.columns.len() - relation.visible().len();
                        let (plan, home) = self.as_referenced(plan, &relation, &name);
                        schema = alias.is_none().then_some(home);
                        present = version.is_none().then_some(relation);
                        plan
                    }
                };
                (plan, name.last().to_owned(), alias)
            }
            TableFactor::Table { name, version: Some(_), .. } => {
                return Err(has_no_versions(&Name::of_object(name)));
            }
            TableFactor::Table {
                name,
                alias,
                args: Some(ast::TableFunctionArgs { args, .. }),
                with_ordinality,
                ..
            }
            | TableFactor::Function { name, args, with_ordinality, alias, .. } => {
                let name = function_name(name);
                (
                    self.function_source(
                        &name,
                        vec![positional(args)?],
                        *with_ordinality,
                        alias.as_ref(),
                        lateral,
                    )?,
                    name,
                    alias,
                )
            }
            TableFactor::UNNEST {
                alias, array_exprs, with_offset: false, with_ordinality, ..
            } => {
                let calls = array_exprs.iter().map(|array| vec![array]).collect();
                (
                    self.function_source(
                        "unnest",
                        calls,
                        *with_ordinality,
                        alias.as_ref(),
                        lateral,
                    )?,
                    "unnest".to_owned(),
                    alias,
                )
            }
            TableFactor::Derived { lateral: is_lateral, subquery, alias, sample: None } => (
                self.typed_query(subquery, if *is_lateral { lateral } else { outer })?,
                String::new(),
                alias,
            ),
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let (plan, scope) =
                    self.nested(|binder| binder.joined(table_with_joins, lateral, outer))?;
                if alias.is_none() {
                    return Ok((plan, scope));
                }
                let output = |item: &Item| {
                    (
                        self.ids.column(item.name.as_str(), item.column.ty.clone()),
                        item.column.expr(),
                    )
                };
                (
                    plan.project(scope.visible(None).map(output).collect::<Vec<_>>()),
                    String::new(),
                    alias,
                )
            }
            other => return Err(blame(SqlError::unsupported(format!("{other} in FROM")), other)),
        };

        let (mut plan, table) = (plan, alias.as_ref().map_or(name, |alias| fold(&alias.name)));
        let width = plan.columns.len() - hidden;
        if let Some(alias) = alias.as_ref().filter(|alias| !alias.columns.is_empty()) {
            plan = plan.renamed(&mut self.ids);
            let pseudo = plan.columns.split_off(width);
            rename(&mut plan, &table, &alias_columns(alias)?)?;
            plan.columns.extend(pseudo);
        }
        let (mut scope, mut columns) = (Scope::default(), plan.columns.clone());
        if let Some(relation) = present {
            let ids = columns[..width].iter().map(|column| column.id).collect();
            self.sources.push((relation.id, ids));
            match relation.kind {
                Kind::Stream(_) => scope.arrival = Some(self.order_of_offsets(&columns[width..])?),
                Kind::TopicTable(_) => columns.extend(self.last_record(&relation, &plan.columns)),
                _ => {}
            }
            if let Some(key) = relation.key.as_ref().filter(|key| !key.is_empty()) {
                scope.keys.push((key.iter().map(|&at| columns[at].id).collect(), columns.clone()));
            }
        }
        let table = Some(table.as_str()).filter(|table| !table.is_empty());
        scope.schemas.extend(table.map(|table| (table.to_owned(), schema)));
        scope.add(table, &columns[..width]);
        scope.add_hidden(table, &columns[width..]);
        let is_function = matches!(
            factor,
            TableFactor::Table { args: Some(_), .. }
                | TableFactor::Function { .. }
                | TableFactor::UNNEST { .. }
        );
        if is_function && let [only] = scope.items.as_mut_slice() {
            only.role = Role::Scalar;
        }
        Ok((plan, scope))
    }

    pub(super) fn scan(&mut self, relation: Arc<Relation>) -> Plan {
        let columns: Vec<_> = relation
            .columns
            .iter()
            .map(|field| self.ids.column(field.name.as_str(), field.ty.clone()))
            .collect();
        Plan::leaf(Op::scan(relation, (0..columns.len()).collect()), columns)
    }

    /// One or more calls of a function, advancing in step.
    fn function_source(
        &mut self,
        name: &str,
        calls: Vec<Vec<&ast::Expr>>,
        ordinality: bool,
        alias: Option<&ast::TableAlias>,
        lateral: Option<&Scope>,
    ) -> Result<Plan> {
        let (scope, clause) = (Scope::within(lateral), Clause::plain("functions in FROM"));
        let label =
            alias.filter(|_| calls.len() == 1).map_or(name.to_owned(), |alias| fold(&alias.name));
        let (mut expansion, mut columns) =
            (Expansion { calls: Vec::new(), ordinality }, Vec::new());
        for args in calls {
            let args = self.in_clause(clause, |binder| binder.exprs(args, &scope))?;
            if functions::overloads(name)
                .all(|function| function.set_columns(&Type::Text).is_none())
            {
                let value = self.plain_call(name, args)?;
                let plan = self.attach(Plan::unit(), value.columns())?;
                let number = ordinality.then(|| {
                    (self.ids.column("ordinality", Type::Int8), Expr::literal(1_i64, Type::Int8))
                });
                return Ok(plan.project(
                    [(self.ids.column(label, value.ty.clone()), value)].into_iter().chain(number),
                ));
            }
            let (function, args, element) = self.overload(name, args)?;
            let fields = function.set_columns(&element).unwrap_or_default();
            expansion.calls.push(SetCall { function, args, width: fields.len() });
            let named = |field: weir_types::Field| {
                self.ids
                    .column(if field.name == name { label.clone() } else { field.name }, field.ty)
            };
            columns.extend(fields.into_iter().map(named));
        }
        columns.extend(ordinality.then(|| self.ids.column("ordinality", Type::Int8)));
        let read: Vec<_> =
            expansion.calls.iter().flat_map(|call| &call.args).flat_map(Expr::columns).collect();
        Ok(self
            .attach(Plan::unit(), read)?
            .expand(expansion, columns.clone(), &mut self.ids)
            .select(columns))
    }
}

/// One side's column of a `USING`, which its bare name no longer reaches.
fn take_for_using(scope: &mut Scope, name: &str, side: &str) -> Result<Expr> {
    let message =
        format!("column \"{name}\" specified in USING clause does not exist in {side} table");
    let column = scope
        .find(None, name)?
        .ok_or_else(|| SqlError::new(SqlState::UNDEFINED_COLUMN, message))?
        .column
        .clone();
    scope.items.iter_mut().filter(|item| item.name == name).for_each(|item| item.merged = true);
    Ok(column.expr())
}
