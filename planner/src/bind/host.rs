//! Binds calls of the functions that are closures over the catalog or the connection.

use weir_types::{Result, SqlError, SqlState, Type};

use super::Binder;
use super::overload::{Candidate, choose, types_of};
use crate::expr::{Expr, Host, Op};
use crate::functions::Param;

pub struct HostFunction {
    pub params: Vec<Type>,
    pub returns: Type,
    pub host: Host,
}

impl Binder<'_> {
    /// Calls whichever of a function's overloads fits the arguments.
    pub(super) fn host_call(
        &mut self,
        name: &str,
        overloads: Vec<HostFunction>,
        args: Vec<Expr>,
    ) -> Result<Expr> {
        if self.maintained {
            return Err(not_maintainable(name));
        }
        let types = types_of(&args);
        let candidate = |function: HostFunction| {
            let params: Vec<_> = function.params.iter().cloned().map(Param::Is).collect();
            Candidate::new(function, &params, false, &types)
        };
        let chosen = choose(name, overloads.into_iter().filter_map(candidate).collect(), &types)?;
        Ok(Expr::new(
            Op::Host(chosen.which.host),
            self.coerce_all(args, &chosen.types)?,
            chosen.which.returns,
        ))
    }
}

pub fn not_maintainable(function: &str) -> SqlError {
    let message = format!(
        "\"{function}\" is not allowed in a materialized view, as it changes without the data"
    );
    SqlError::new(SqlState::FEATURE_NOT_SUPPORTED, message)
        .with_hint("Use it in the query that reads the view instead.")
}
