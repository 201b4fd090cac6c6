//! What PostgreSQL calls a result column that has no alias.

use sqlparser::ast::{self, SelectItem};

use super::call::function_name;
use super::datetime::cast_target;
use super::expr::unnested;
use super::types;
use crate::catalog::Catalog;
use crate::parse::fold;

pub fn output_name(syntax: &ast::Expr, catalog: &Catalog) -> String {
    let weak = || match unnested(syntax) {
        ast::Expr::Cast { data_type, .. }
        | ast::Expr::TypedString(ast::TypedString { data_type, .. }) => {
            Some(types::resolve(&cast_target(data_type).0, catalog).ok()?.short_name())
        }
        ast::Expr::Case { .. } => Some("case"),
        ast::Expr::Interval(_) => Some("interval"),
        _ => None,
    };
    strong_name(syntax, catalog).unwrap_or_else(|| weak().unwrap_or("?column?").to_owned())
}

/// A name that survives a cast.
fn strong_name(syntax: &ast::Expr, catalog: &Catalog) -> Option<String> {
    use ast::Expr as E;
    let name = match syntax {
        E::Identifier(ident) => return Some(fold(ident)),
        E::CompoundIdentifier(idents) => return idents.last().map(fold),
        E::Function(function) => {
            return function_name(&function.name).rsplit('.').next().map(str::to_owned);
        }
        E::Nested(inner) | E::Cast { expr: inner, .. } | E::Collate { expr: inner, .. } => {
            return strong_name(inner, catalog);
        }
        E::Case { else_result, .. } => return strong_name(else_result.as_ref()?, catalog),
        E::CompoundFieldAccess { root, access_chain } => {
            let last = access_chain.iter().rev().find_map(|step| {
                if let ast::AccessExpr::Dot(field) = step { Some(field) } else { None }
            });
            return strong_name(last.unwrap_or(root), catalog);
        }
        E::Subquery(query) => {
            let mut body = &*query.body;
            while let ast::SetExpr::SetOperation { left, .. } = body {
                body = left;
            }
            return match body.as_select()?.projection.first()? {
                SelectItem::ExprWithAlias { alias, .. } => Some(fold(alias)),
                SelectItem::UnnamedExpr(inner) => Some(output_name(inner, catalog)),
                _ => None,
            };
        }
        E::Exists { negated: false, .. } => "exists",
        E::BinaryOp { op: ast::BinaryOperator::Overlaps, .. } => "overlaps",
        E::Array(_) => "array",
        E::Struct { .. } => "struct",
        E::Map(_) => "map",
        E::AtTimeZone { .. } => "timezone",
        E::Extract { .. } => "extract",
        E::Ceil { .. } => "ceil",
        E::Floor { .. } => "floor",
        E::Position { .. } => "position",
        E::Overlay { .. } => "overlay",
        E::Substring { shorthand: true, .. } => "substr",
        E::Substring { .. } => "substring",
        E::Trim { trim_where, .. } => super::expr::trim_function(trim_where.as_ref()),
        _ => return None,
    };
    Some(name.to_owned())
}
