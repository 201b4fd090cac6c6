//! Binds `name(arguments)`, whatever kind of function that is.

use sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments,
};
use weir_types::{Field, Result, SqlError, SqlState, Type};

use super::coerce::check_comparable;

use super::scope::Scope;
use super::{Binder, aggregate, arguments, refuse};
use crate::cast::Context;
use crate::expr::{Comparison, Expr, Op, SetCall};
use crate::functions::{EXPAND_ARRAY, FunctionRef};
use crate::parse::Name;

/// A call's syntax, with what Weir doesn't support ruled out.
pub struct Written<'a> {
    pub name: String,
    pub args: Vec<&'a ast::Expr>,
    pub star: bool,
    pub distinct: bool,
    pub order: &'a [ast::OrderByExpr],
    pub within_group: &'a [ast::OrderByExpr],
    pub filter: Option<&'a ast::Expr>,
}

pub fn function_name(name: &ast::ObjectName) -> String {
    let name = Name::of_object(name);
    if name.parts.len() == 2 && name.parts[0] == "pg_catalog" {
        name.last().to_owned()
    } else {
        name.to_string()
    }
}

pub fn positional(args: &[FunctionArg]) -> Result<Vec<&ast::Expr>> {
    args.iter()
        .map(|arg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
            other => Err(SqlError::unsupported(format!("the argument {other}"))),
        })
        .collect()
}

impl<'a> Written<'a> {
    pub fn new(function: &'a ast::Function) -> Result<Self> {
        refuse(&[
            (function.parameters != FunctionArguments::None, "a second argument list"),
            (function.null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS"),
        ])?;
        let (name, filter) = (function_name(&function.name), function.filter.as_deref());
        let (args, within_group) = (Vec::new(), &function.within_group);
        let mut written =
            Self { name, args, star: false, distinct: false, order: &[], within_group, filter };
        match &function.args {
            FunctionArguments::None => {}
            FunctionArguments::Subquery(_) => {
                return Err(SqlError::syntax(
                    "a subquery as an argument needs its own parentheses",
                ));
            }
            FunctionArguments::List(list) => {
                written.distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
                written.star =
                    matches!(list.args[..], [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]);
                written.args = if written.star { Vec::new() } else { positional(&list.args)? };
                for clause in &list.clauses {
                    let FunctionArgumentClause::OrderBy(order) = clause else {
                        return Err(SqlError::unsupported(clause));
                    };
                    written.order = order;
                }
            }
        }
        Ok(written)
    }

    pub fn check_plain(&self) -> Result<()> {
        if self.star
            || self.distinct
            || self.filter.is_some()
            || !self.order.is_empty()
            || !self.within_group.is_empty()
        {
            return Err(SqlError::new(
                SqlState::WRONG_OBJECT_TYPE,
                format!("{} is not an aggregate function", self.name),
            ));
        }
        Ok(())
    }
}

impl Binder<'_> {
    pub(super) fn function(&mut self, function: &ast::Function, scope: &Scope) -> Result<Expr> {
        if let FunctionArguments::Subquery(query) = &function.args
            && function_name(&function.name) == "array"
        {
            return self.array_subquery(query, scope);
        }
        let function = arguments::simplify(function)?;
        let written = Written::new(&function)?;
        if let Some(over) = &function.over {
            return self.window_call(&written, over, scope);
        }
        if aggregate::exists(&written.name) || self.is_ksql_aggregate(&written) {
            return self.collect_aggregate(&written, scope);
        }
        written.check_plain()?;
        self.scalar_call(&written, scope)
    }

    /// A function with no aggregate or window clause.
    pub(super) fn plain_call(&mut self, name: &str, args: Vec<Expr>) -> Result<Expr> {
        let variadic = |op| match name {
            _ if args.is_empty() => Err(SqlError::syntax(format!("{name} needs an argument"))),
            _ => Ok(op),
        };
        let op = match (name, args.as_slice()) {
            ("coalesce", _) => variadic(Op::Coalesce)?,
            // Being no plain column, a copy of a key column is free to go in a record's value.
            ("ifnull", [_, _]) | ("as_value", [_]) => Op::Coalesce,
            ("greatest", _) => variadic(Op::Greatest)?,
            ("least", _) => variadic(Op::Least)?,
            ("nullif", [value, other]) => return self.nullif(value, other),
            ("grouping", _) => return self.collect_grouping(args),
            ("statement_timestamp", []) => return self.statement_timestamp(),
            ("current_timestamp" | "localtimestamp" | "localtime", [digits]) => {
                let now = self.plain_call(name, Vec::new())?;
                return self.round_seconds(now, Some(digits.clone()));
            }
            ("age", [then]) => {
                let today = self.plain_call("current_date", Vec::new())?;
                return self.call(name, vec![today, then.clone()]);
            }
            ("pg_typeof", [value]) => return Ok(self.type_of(value)),
            (EXPAND_ARRAY, [array]) => return self.expand_array(array.clone()),
            _ if let Some(overloads) = self.catalog_functions(name) => {
                return self.host_call(name, overloads, args);
            }
            _ => {
                return match (
                    self.session_value(name, &args)?,
                    Type::from_short_name(name),
                    args.as_slice(),
                ) {
                    (Some(value), ..) => Ok(value),
                    _ if let overloads = self.session.functions(name)
                        && !overloads.is_empty() =>
                    {
                        self.host_call(name, overloads, args)
                    }
                    (_, Some(ty), [value]) if crate::cast::context(&value.ty, &ty).is_some() => {
                        self.cast(value.clone(), &ty, Context::Explicit)
                    }
                    _ if super::window::exists(name) => Err(SqlError::new(
                        SqlState::WRONG_OBJECT_TYPE,
                        format!("window function {name} requires an OVER clause"),
                    )),
                    _ => self.written_call(name, args),
                };
            }
        };
        let (args, ty) = self.unify(args, &name.to_uppercase())?;
        if op != Op::Coalesce {
            check_comparable(&ty, true)?;
        }
        Ok(Expr::new(op, args, ty))
    }

    fn nullif(&mut self, value: &Expr, other: &Expr) -> Result<Expr> {
        use Type::{Date, Float4, Float8, Int2, Int4, Int8, Timestamp, Timestamptz};
        let equal = self.compare(Comparison::Eq, value.clone(), other.clone())?;
        // The result has the type of the operator's left operand, and PostgreSQL has operators
        // that take these pairs as they are.
        let value = match (&value.ty, &equal.args[0].ty) {
            (Int2 | Int4, Int4 | Int8)
            | (Float4, Float8)
            | (Date | Timestamp, Timestamp | Timestamptz) => value.clone(),
            (own, compared) if self.is_ksql() && own.base() == *compared => value.clone(),
            _ => equal.args[0].clone(),
        };
        let ty = value.ty.clone();
        Ok(Expr::new(Op::Case, vec![equal, Expr::null(ty.clone()), value], ty))
    }

    /// The functions whose value is settled when the statement is bound, but for a view's clock.
    fn session_value(&mut self, name: &str, args: &[Expr]) -> Result<Option<Expr>> {
        let text = |value: &str| Expr::literal(value, Type::Text);
        let now = match self.maintained {
            true => Expr::new(Op::Now, Vec::new(), Type::Timestamptz),
            false => Expr::literal(self.session.now(), Type::Timestamptz),
        };
        let value = match (name, args) {
            ("now" | "current_timestamp" | "transaction_timestamp", []) => now,
            ("current_date", []) => self.cast(now, &Type::Date, Context::Explicit)?,
            ("localtimestamp", []) => self.cast(now, &Type::Timestamp, Context::Explicit)?,
            ("localtime", []) => self.cast(now, &Type::Time, Context::Explicit)?,
            ("version", []) => text(&format!(
                "PostgreSQL {} (Weir {})",
                self.session.setting("server_version")?,
                env!("CARGO_PKG_VERSION")
            )),
            ("current_database" | "current_catalog", []) => text("weir"),
            ("current_schema", []) => self.current_schema(),
            ("current_schemas", [implied]) => self.current_schemas(implied)?,
            ("current_user" | "current_role" | "user", []) => text(self.acting_name()),
            ("session_user", []) => text(self.session.user()),
            _ => return Ok(None),
        };
        if self.maintained && !value.reads_clock() {
            return Err(super::host::not_maintainable(name));
        }
        Ok(Some(value))
    }

    /// Notes a set-returning function in a select list.
    pub(super) fn collect_set(
        &mut self,
        function: FunctionRef,
        args: Vec<Expr>,
        columns: Vec<Field>,
    ) -> Result<Expr> {
        let nested = args
            .iter()
            .flat_map(Expr::columns)
            .any(|id| self.collected.sets.iter().any(|set| set.0.id == id));
        refuse(&[
            (
                !self.collected.clause.sets,
                "a set-returning function outside FROM, GROUP BY and the select list",
            ),
            (nested, "a set-returning function within another"),
            (columns.len() > 1, "a function that returns records, outside FROM"),
        ])?;
        let is_stable = !args.iter().any(Expr::is_volatile);
        let call = SetCall { function, args, width: 1 };
        if let Some(known) = self.collected.sets.iter().find(|known| is_stable && known.1 == call) {
            return Ok(known.0.expr());
        }
        let column = self.ids.column(function.name, columns[0].ty.clone());
        Ok(self.collected.sets.push_mut((column, call)).0.expr())
    }
}
