//! Binds the date and time syntax that isn't a plain call of a built-in function.

use sqlparser::ast::{self, DataType};
use weir_types::{Result, SqlError, Type};

use super::Binder;
use super::scope::Scope;
use crate::expr::Expr;

/// The type that a cast gives, and the digits of a second that it keeps, if not all.
pub fn cast_target(written: &DataType) -> (DataType, Option<Expr>) {
    let (plain, digits) = match written {
        DataType::Time(Some(digits), zone) => (DataType::Time(None, *zone), *digits),
        DataType::Timestamp(Some(digits), zone) => (DataType::Timestamp(None, *zone), *digits),
        DataType::Interval { fields: None, precision: Some(digits) } => {
            (DataType::Interval { fields: None, precision: None }, *digits)
        }
        _ => return (written.clone(), None),
    };
    (plain, (digits < 6).then(|| Expr::literal(digits as i32, Type::Int4)))
}

impl Binder<'_> {
    pub(super) fn round_seconds(&mut self, value: Expr, digits: Option<Expr>) -> Result<Expr> {
        match digits {
            Some(digits) => self.call("round_seconds", vec![value, digits]),
            None => Ok(value),
        }
    }

    /// The clock is read once for the whole statement.
    pub(super) fn statement_timestamp(&mut self) -> Result<Expr> {
        let now = self.call("statement_timestamp", Vec::new())?.constant()?;
        Ok(Expr::literal(self.started.get_or_insert(now).clone(), Type::Timestamptz))
    }

    /// Each side is a start, and then an end or a length.
    pub(super) fn overlaps(&mut self, sides: [&ast::Expr; 2], scope: &Scope) -> Result<Expr> {
        let mut bounds = Vec::new();
        for side in sides {
            let Ok([mut start, mut end]) = <[Expr; 2]>::try_from(self.row(side, scope)?) else {
                return Err(SqlError::syntax("each side of OVERLAPS must be a pair of values"));
            };
            if end.ty == Type::Interval {
                if start.ty == Type::Unknown {
                    start = self.coerce(start, &Type::Timestamptz)?;
                }
                end = self.call("+", vec![start.clone(), end])?;
            }
            bounds.extend([start, end]);
        }
        self.call("overlaps", bounds)
    }
}
