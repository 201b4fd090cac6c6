//! Binds the parameters of `PREPARE` and `EXECUTE`.

use sqlparser::ast;
use weir_types::{Datum, Result, SqlError, SqlState, Type};

use super::scope::Scope;
use super::select::Clause;
use super::{Binder, blame, refuse};
use crate::cast::Context;

impl Binder<'_> {
    pub fn declared_types(&self, written: &[ast::DataType]) -> Result<Vec<Type>> {
        written.iter().map(|ty| self.data_type(ty).map(|ty| ty.base())).collect()
    }

    /// The values of as many arguments as there are types.
    pub fn parameter_values(&mut self, args: &[ast::Expr], types: &[Type]) -> Result<Vec<Datum>> {
        let mut values = Vec::new();
        for (syntax, ty) in args.iter().zip(types) {
            let clause = Clause::plain("EXECUTE parameters");
            let arg = self.in_clause(clause, |binder| binder.expr(syntax, &Scope::default()))?;
            refuse(&[(!arg.columns().is_empty(), "a subquery in an EXECUTE parameter")])?;
            let (number, found) = (values.len() + 1, arg.ty.base());
            let Some(arg) = self.convert(arg, ty, Context::Assignment)? else {
                let message = format!(
                    "parameter ${number} of type {found} cannot be coerced to the expected type {ty}"
                );
                return Err(blame(SqlError::new(SqlState::DATATYPE_MISMATCH, message), syntax));
            };
            values.push(arg.constant()?);
        }
        Ok(values)
    }
}
