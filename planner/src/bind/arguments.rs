//! Makes plain positional arguments of a call's `name => value` and `table.*`.

use std::borrow::Cow;

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments, Value};
use weir_types::{Result, SqlError, SqlState};

use super::call::function_name;
use crate::parse::fold;

/// The parameters of `make_interval`, each of which defaults to zero.
const INTERVAL_FIELDS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];

fn unnamed(expr: ast::Expr) -> FunctionArg {
    FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))
}

fn is_named(arg: &FunctionArg) -> bool {
    matches!(arg, FunctionArg::Named { .. })
}

pub fn starred_table(arg: &FunctionArg) -> Option<&ast::ObjectName> {
    match arg {
        FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table)) => Some(table),
        _ => None,
    }
}

pub fn simplify(function: &ast::Function) -> Result<Cow<'_, ast::Function>> {
    let FunctionArguments::List(list) = &function.args else { return Ok(Cow::Borrowed(function)) };
    let args = if list.args.iter().any(is_named) && function_name(&function.name) == "make_interval"
    {
        interval_fields(&list.args)?
    } else if list.args.iter().any(|arg| starred_table(arg).is_some()) {
        let plain = |arg: &FunctionArg| match starred_table(arg) {
            Some(table) => {
                unnamed(ast::Expr::QualifiedWildcard(table.clone(), AttachedToken::empty()))
            }
            None => arg.clone(),
        };
        list.args.iter().map(plain).collect()
    } else {
        return Ok(Cow::Borrowed(function));
    };
    let args = FunctionArguments::List(ast::FunctionArgumentList { args, ..list.clone() });
    Ok(Cow::Owned(ast::Function { args, ..function.clone() }))
}

fn interval_fields(args: &[FunctionArg]) -> Result<Vec<FunctionArg>> {
    let mut fields: Vec<_> =
        args.iter().take_while(|arg| !is_named(arg)).cloned().map(Some).collect();
    let named = &args[fields.len()..];
    fields.resize(fields.len().max(INTERVAL_FIELDS.len()), None);
    for arg in named {
        let FunctionArg::Named { name, arg, .. } = arg else {
            return Err(SqlError::syntax("positional argument cannot follow named argument"));
        };
        let name = fold(name);
        let at = INTERVAL_FIELDS.iter().position(|field| *field == name).ok_or_else(|| {
            let message = format!("function make_interval has no parameter \"{name}\"");
            SqlError::new(SqlState::UNDEFINED_FUNCTION, message)
                .with_hint(format!("It takes {}.", INTERVAL_FIELDS.join(", ")))
        })?;
        if fields[at].replace(FunctionArg::Unnamed(arg.clone())).is_some() {
            return Err(SqlError::syntax(format!("argument name \"{name}\" used more than once")));
        }
    }
    let zero = || unnamed(ast::Expr::value(Value::Number("0".to_owned(), false)));
    Ok(fields.into_iter().map(|field| field.unwrap_or_else(zero)).collect())
}
