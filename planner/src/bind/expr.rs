//! Binds an expression's syntax.

use sqlparser::ast::{
    self, AccessExpr, CastKind, CeilFloorKind, DateTimeField, Subscript, TrimWhereField, Value,
};
use weir_types::{Numeric, Result, SqlError, SqlState, Type, Zone, text};

use super::datetime::cast_target;
use super::scope::Scope;
use super::{Binder, blame};
use crate::cast::Context;
use crate::expr::{Comparison, Expr, Op};
use crate::parse::Name;

/// The protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = u16::MAX as usize;

pub fn unknown(text: &str) -> Expr {
    Expr::literal(text, Type::Unknown)
}

pub fn negated_if(negated: bool, expr: Expr) -> Expr {
    if negated { expr.negated() } else { expr }
}

pub fn unnested(mut expr: &ast::Expr) -> &ast::Expr {
    while let ast::Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

impl Binder<'_> {
    pub(super) fn expr(&mut self, syntax: &ast::Expr, scope: &Scope) -> Result<Expr> {
        use ast::Expr as E;
        let known_subqueries = self.subqueries.len();
        let expr = self
            .nested(|binder| binder.any_expr(syntax, scope))
            .map_err(|error| blame(error, syntax))?;
        if matches!(syntax, E::Case { .. } | E::Function(_) | E::BinaryOp { .. }) {
            self.note_guards(&expr, known_subqueries);
        }
        Ok(expr)
    }

    pub(super) fn exprs<'e>(
        &mut self,
        list: impl IntoIterator<Item = &'e ast::Expr>,
        scope: &Scope,
    ) -> Result<Vec<Expr>> {
        list.into_iter().map(|syntax| self.expr(syntax, scope)).collect()
    }

    pub(super) fn condition(
        &mut self,
        syntax: &ast::Expr,
        scope: &Scope,
        clause: &str,
    ) -> Result<Expr> {
        let expr = self.expr(syntax, scope)?;
        self.require(expr, &Type::Bool, clause).map_err(|error| blame(error, syntax))
    }

    fn any_expr(&mut self, syntax: &ast::Expr, scope: &Scope) -> Result<Expr> {
        use ast::Expr as E;
        match syntax {
            E::Identifier(ident) => {
                let name = Name::of([ident]);
                match name.last() {
                    "current_schema" | "current_role" if ident.quote_style.is_none() => {
                        self.plain_call(name.last(), Vec::new())
                    }
                    _ => Ok(scope.resolve(&name)?.expr()),
                }
            }
            E::CompoundIdentifier(idents) => Ok(scope.resolve(&Name::of(idents))?.expr()),
            E::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain, scope),
            E::Nested(inner) => self.expr(inner, scope),
            E::Value(value) => self.value(&value.value),
            E::TypedString(typed) => {
                let value = self.value(&typed.value.value)?;
                let (ty, digits) = cast_target(&typed.data_type);
                let ty = self.data_type(&ty)?;
                let value = self
                    .cast(value, &ty, Context::Explicit)
                    .map_err(|error| blame(error, &typed.value))?;
                self.round_seconds(value, digits)
            }
            E::Cast {
                kind: CastKind::Cast | CastKind::DoubleColon,
                expr,
                data_type,
                array: false,
                format: None,
            } => {
                let (ty, digits) = cast_target(data_type);
                let ty = self.data_type(&ty)?;
                let value = self.towards(&ty, |binder| match (unnested(expr), ty.element()) {
                    (E::Array(array), Some(element))
                        if !binder.is_ksql() || array.elem.is_empty() =>
                    {
                        binder.array(&array.elem, Some(element), scope)
                    }
                    _ => binder.expr(expr, scope),
                })?;
                self.written_cast(value, &ty).and_then(|value| self.round_seconds(value, digits))
            }
            E::Interval(interval) => self.interval(interval, scope),
            E::Array(array) => self.array(&array.elem, None, scope),
            E::Struct { values, fields } if fields.is_empty() => self.make_struct(values, scope),
            E::Map(map) => self.make_map(map, scope),
            E::Lambda(_) => {
                Err(SqlError::syntax("only TRANSFORM, FILTER and REDUCE take a lambda"))
            }
            E::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref(), scope)
            }
            E::Collate { expr, collation } => match Name::of_object(collation).last() {
                "C" | "POSIX" | "default" | "ucs_basic" => self.expr(expr, scope),
                other => Err(SqlError::unsupported(format!("collation \"{other}\""))
                    .with_hint("Text sorts by its bytes, as under \"C\".")),
            },
            E::Function(function) => self.function(function, scope),
            E::Exists { subquery, negated } => {
                Ok(negated_if(*negated, self.exists(subquery, scope)?))
            }
            E::Subquery(query) => self.scalar_subquery(query, scope),
            _ => match self.keyword_call(syntax, scope)? {
                Some(call) => Ok(call),
                None => self.operator(syntax, scope),
            },
        }
    }

    /// The functions that have a syntax of their own.
    fn keyword_call(&mut self, syntax: &ast::Expr, scope: &Scope) -> Result<Option<Expr>> {
        use ast::Expr as E;
        const PLAIN: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        let (name, args): (_, Vec<&ast::Expr>) = match syntax {
            E::AtTimeZone { timestamp, time_zone } => ("timezone", vec![time_zone, timestamp]),
            E::Extract { expr, .. } => ("extract", vec![expr]),
            E::Ceil { expr, field } if *field == PLAIN => ("ceil", vec![expr]),
            E::Floor { expr, field } if *field == PLAIN => ("floor", vec![expr]),
            E::Position { expr, r#in } => ("position", vec![r#in, expr]),
            E::Substring { expr, substring_from, substring_for, shorthand, .. } => {
                let args = [Some(expr), substring_from.as_ref(), substring_for.as_ref()];
                (
                    if *shorthand { "substr" } else { "substring" },
                    args.into_iter().flatten().map(|arg| &**arg).collect(),
                )
            }
            E::Trim { trim_where, trim_what, expr, trim_characters } => (
                trim_function(trim_where.as_ref()),
                [&**expr]
                    .into_iter()
                    .chain(trim_what.as_deref())
                    .chain(trim_characters.iter().flatten())
                    .collect(),
            ),
            E::Overlay { expr, overlay_what, overlay_from, overlay_for } => (
                "overlay",
                [expr, overlay_what, overlay_from]
                    .into_iter()
                    .chain(overlay_for)
                    .map(|arg| &**arg)
                    .collect(),
            ),
            _ => return Ok(None),
        };
        let mut args = self.exprs(args, scope)?;
        match syntax {
            E::Extract { field, .. } => {
                args.insert(0, unknown(field.to_string().to_lowercase().trim_matches(['\'', '"'])))
            }
            E::Substring { substring_from: None, substring_for: Some(_), .. } => {
                args.insert(1, Expr::literal(1, Type::Int4))
            }
            _ => {}
        }
        self.keyword_function(name, args).map(Some)
    }

    pub(super) fn value(&mut self, value: &Value) -> Result<Expr> {
        match value {
            Value::Number(digits, _) => self.number(digits),
            Value::SingleQuotedString(text)
            | Value::EscapedStringLiteral(text)
            | Value::UnicodeStringLiteral(text) => Ok(unknown(text)),
            Value::DollarQuotedString(text) => Ok(unknown(&text.value)),
            Value::Boolean(value) => Ok(Expr::literal(*value, Type::Bool)),
            Value::Null => Ok(Expr::null(Type::Unknown)),
            Value::Placeholder(name) => self.parameter(name),
            other => Err(SqlError::unsupported(format!("the literal {other}"))),
        }
    }

    fn parameter(&mut self, name: &str) -> Result<Expr> {
        let missing = || {
            SqlError::new(SqlState::UNDEFINED_PARAMETER, format!("there is no parameter {name}"))
        };
        let number = name.strip_prefix('$').and_then(|number| number.parse::<usize>().ok());
        let index =
            number.filter(|number| (1..=MAX_PARAMETERS).contains(number)).ok_or_else(missing)? - 1;
        let types = &mut self.parameters.types;
        match &self.parameters.values {
            Some(values) => Ok(Expr::literal(
                values.get(index).ok_or_else(missing)?.clone(),
                types[index].clone(),
            )),
            None => {
                types.resize(types.len().max(index + 1), Type::Unknown);
                Ok(Expr::new(Op::Parameter(index), Vec::new(), types[index].clone()))
            }
        }
    }

    fn interval(&mut self, interval: &ast::Interval, scope: &Scope) -> Result<Expr> {
        let mut value = self.expr(&interval.value, scope)?;
        if let Some(unit) = &interval.leading_field {
            let whole =
                value.as_literal().and_then(|text| text.as_text()?.trim().parse::<i64>().ok());
            let simple = whole.filter(|_| {
                interval.last_field.is_none() && interval.fractional_seconds_precision.is_none()
            });
            let unsupported = || {
                SqlError::unsupported("this interval qualifier")
                    .with_hint("Put the units in the string, as in '1.5 days'.")
            };
            value = unknown(&format!("{} {unit}", simple.ok_or_else(unsupported)?));
        }
        self.cast(value, &Type::Interval, Context::Explicit)
    }

    fn array(
        &mut self,
        elements: &[ast::Expr],
        cast_to: Option<&Type>,
        scope: &Scope,
    ) -> Result<Expr> {
        let elements = self.exprs(elements, scope)?;
        let (elements, ty) = match cast_to {
            Some(ty) => (
                elements
                    .into_iter()
                    .map(|element| self.cast(element, ty, Context::Explicit))
                    .collect::<Result<_>>()?,
                ty.clone(),
            ),
            None if elements.is_empty() => {
                let error = SqlError::new(
                    SqlState::INDETERMINATE_DATATYPE,
                    "cannot determine type of empty array",
                );
                return Err(error.with_hint("Cast it, as in ARRAY[]::integer[]."));
            }
            None => self.unify(elements, "ARRAY")?,
        };
        self.make_array(elements, ty)
    }

    fn access(&mut self, root: &ast::Expr, chain: &[AccessExpr], scope: &Scope) -> Result<Expr> {
        // `t.tags[1]` comes as the root `t`, then `.tags`, then the subscript.
        let dotted = chain.iter().map_while(|step| match step {
            AccessExpr::Dot(ast::Expr::Identifier(ident)) => Some(ident),
            _ => None,
        });
        let (mut value, rest) = match root {
            ast::Expr::Identifier(first) => {
                let name = Name::of([first].into_iter().chain(dotted));
                (scope.resolve(&name)?.expr(), &chain[name.parts.len() - 1..])
            }
            _ => (self.tight_operand(root, scope)?, chain),
        };
        for step in rest {
            if let AccessExpr::Subscript(Subscript::Index { index }) = step
                && self.has_ksql_subscript(&value.ty)
            {
                value = self.ksql_subscript(value, index, scope)?;
                continue;
            }
            if let (AccessExpr::Dot(ast::Expr::Identifier(word)), Type::Struct(_)) =
                (step, &value.ty)
            {
                value = self.member_of(value, word, scope)?;
                continue;
            }
            let mut index = |written: Option<&ast::Expr>, default: i32| match written {
                Some(written) => self
                    .expr(written, scope)
                    .and_then(|index| self.require(index, &Type::Int4, "a subscript")),
                None => Ok(Expr::literal(default, Type::Int4)),
            };
            let (name, args) = match (step, &value.ty) {
                (AccessExpr::Subscript(Subscript::Index { index: key }), Type::Jsonb) => {
                    ("->", vec![value, self.expr(key, scope)?])
                }
                (AccessExpr::Subscript(Subscript::Index { index: at }), ty)
                    if ty.member().is_some() =>
                {
                    ("subscript", vec![value, index(Some(at), 0)?])
                }
                (
                    AccessExpr::Subscript(Subscript::Slice {
                        lower_bound,
                        upper_bound,
                        stride: None,
                    }),
                    ty,
                ) if ty.member().is_some() => (
                    "slice",
                    vec![
                        value,
                        index(lower_bound.as_ref(), 0)?,
                        index(upper_bound.as_ref(), i32::MAX)?,
                    ],
                ),
                (AccessExpr::Dot(_), _) => {
                    let message = format!("type {} has no such field", value.ty);
                    return Err(SqlError::new(SqlState::WRONG_OBJECT_TYPE, message));
                }
                (_, ty) => {
                    return Err(SqlError::new(
                        SqlState::DATATYPE_MISMATCH,
                        format!("cannot subscript type {ty}"),
                    ));
                }
            };
            value = self.call(name, args)?;
        }
        Ok(value)
    }

    fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        default: Option<&ast::Expr>,
        scope: &Scope,
    ) -> Result<Expr> {
        let operand = operand
            .map(|operand| self.expr(operand, scope).and_then(|operand| self.typed(operand)))
            .transpose()?;
        // The default comes first in choosing the type.
        let mut results = vec![
            default.map_or(Ok(Expr::null(Type::Unknown)), |default| self.expr(default, scope))?,
        ];
        let mut conditions = Vec::new();
        for branch in branches {
            conditions.push(match &operand {
                Some(operand) => {
                    let value = self.expr(&branch.condition, scope)?;
                    self.compare(Comparison::Eq, operand.clone(), value)?
                }
                None => self.condition(&branch.condition, scope, "CASE/WHEN")?,
            });
            results.push(self.expr(&branch.result, scope)?);
        }
        // In ksqlDB's dialect it comes last.
        let turn = usize::from(self.is_ksql());
        results.rotate_left(turn);
        let (mut results, ty) = self.unify(results, "CASE")?;
        results.rotate_right(turn);
        let default = results.remove(0);
        Ok(Expr::new(
            Op::Case,
            itertools::interleave(conditions, results).chain([default]).collect(),
            ty,
        ))
    }
}

/// The narrowest of integer, bigint and numeric that holds a number. One that is too large or too
/// small for numeric and has an exponent is a float.
pub fn number(digits: &str) -> Result<Expr> {
    Ok(match digits.parse::<i64>() {
        Ok(wide) => i32::try_from(wide)
            .map_or(Expr::literal(wide, Type::Int8), |narrow| Expr::literal(narrow, Type::Int4)),
        Err(_) => match digits.parse::<Numeric>() {
            Ok(exact) if exact.scale() < Numeric::MAX_SCALE => Expr::literal(exact, Type::NUMERIC),
            _ if digits.contains(['e', 'E']) => {
                Expr::literal(text::parse(digits, &Type::Float8, Zone::default())?, Type::Float8)
            }
            rounded => Expr::literal(rounded?, Type::NUMERIC),
        },
    })
}

pub fn trim_function(side: Option<&TrimWhereField>) -> &'static str {
    match side {
        Some(TrimWhereField::Leading) => "ltrim",
        Some(TrimWhereField::Trailing) => "rtrim",
        _ => "btrim",
    }
}
