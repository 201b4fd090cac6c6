//! Chooses among a function's or operator's overloads, by the steps that PostgreSQL's manual
//! gives under "Type Conversion".

use itertools::Itertools;
use weir_types::{Category, Result, SqlError, SqlState, Type};

use super::Binder;
use super::coerce::{common_type, converts_implicitly, is_preferred, or_text};
use crate::expr::{Expr, Op, shown_name};
use crate::functions::{self, FunctionRef, Param};

/// An overload that can take the arguments.
pub struct Candidate<T> {
    pub which: T,
    /// What each argument becomes.
    pub types: Vec<Type>,
    /// What the polymorphic parameters stand for.
    pub element: Type,
    /// Which parameters name a type of their own.
    concrete: Vec<bool>,
}

impl<T> Candidate<T> {
    pub fn new(which: T, params: &[Param], variadic: bool, args: &[Type]) -> Option<Self> {
        if if variadic { args.len() + 1 < params.len() } else { args.len() != params.len() } {
            return None;
        }
        let pairs = || {
            args.iter().enumerate().map(|(index, arg)| (&params[index.min(params.len() - 1)], arg))
        };
        let mut elements = Vec::new();
        for (param, arg) in pairs() {
            match param {
                Param::Is(ty) if !converts_implicitly(arg, ty) => return None,
                Param::Element => elements.push(arg.base()),
                Param::Array if *arg != Type::Unknown => elements.push(arg.member()?.base()),
                _ => {}
            }
        }
        let element = or_text(common_type(elements.iter(), "").ok()?);
        // An array of arrays is taken as it is, but an untyped argument never becomes one.
        let given = pairs().any(|(param, arg)| *param == Param::Array && *arg != Type::Unknown);
        if params.contains(&Param::Array) && element.element().is_some() && !given {
            return None;
        }
        let becomes = |(param, arg): (&Param, &Type)| {
            if *param == Param::Any { or_text(arg.clone()) } else { param.given(&element) }
        };
        let concrete = pairs().map(|(param, _)| matches!(param, Param::Is(_))).collect();
        Some(Self { which, types: pairs().map(becomes).collect(), element, concrete })
    }

    fn declared(&self, index: usize) -> Option<&Type> {
        self.concrete[index].then(|| &self.types[index])
    }
}

/// Keeps the candidates with the best score.
fn keep_best<T>(candidates: &mut Vec<Candidate<T>>, score: impl Fn(&Candidate<T>) -> usize) {
    let best = candidates.iter().map(&score).max();
    candidates.retain(|candidate| Some(score(candidate)) == best);
}

pub fn choose<T>(
    name: &str,
    mut candidates: Vec<Candidate<T>>,
    args: &[Type],
) -> Result<Candidate<T>> {
    let is_operator = !name.starts_with(char::is_alphabetic);
    let args: Vec<_> = args.iter().map(Type::base).collect();
    let (unknown, known): (Vec<_>, Vec<_>) =
        (0..args.len()).partition(|&index| args[index] == Type::Unknown);
    let only_known = known.iter().map(|&index| &args[index]).all_equal_value().ok();
    let as_the_known = |candidate: &Candidate<T>| {
        usize::from(candidate.types.iter().all(|ty| Some(ty) == only_known))
    };

    if is_operator && !unknown.is_empty() {
        keep_best(&mut candidates, as_the_known);
    }
    let count = |test: &dyn Fn(usize) -> bool| known.iter().filter(|&&index| test(index)).count();
    keep_best(&mut candidates, |c| count(&|at| c.declared(at) == Some(&args[at])));
    keep_best(&mut candidates, |c| {
        let preferred = |ty: &Type, arg: &Type| is_preferred(ty) && ty.category() == arg.category();
        count(&|at| c.declared(at).is_some_and(|ty| *ty == args[at] || preferred(ty, &args[at])))
    });
    for &at in &unknown {
        keep_best(&mut candidates, |c| {
            usize::from(c.declared(at).is_some_and(|ty| ty.category() == Category::String))
        });
        if candidates.iter().map(|c| c.types[at].category()).all_equal() {
            keep_best(&mut candidates, |c| usize::from(c.declared(at).is_some_and(is_preferred)));
        }
    }
    keep_best(&mut candidates, as_the_known);

    match candidates.len() {
        1 => Ok(candidates.remove(0)),
        0 => Err(no_overload(name, &args)),
        _ => {
            let hint = "Could not choose a best candidate.";
            Err(unresolved(SqlState::AMBIGUOUS_FUNCTION, name, &args, "is not unique", hint))
        }
    }
}

pub fn no_overload(name: &str, args: &[Type]) -> SqlError {
    let hint = "No overload matches the given name and argument types.";
    unresolved(SqlState::UNDEFINED_FUNCTION, name, args, "does not exist", hint)
}

fn unresolved(code: SqlState, name: &str, args: &[Type], problem: &str, hint: &str) -> SqlError {
    let is_operator = !name.starts_with(char::is_alphabetic);
    let message = match args {
        [left, right] if is_operator => format!("operator {problem}: {left} {name} {right}"),
        [operand] if is_operator => format!("operator {problem}: {name} {operand}"),
        _ => format!("function {name}({}) {problem}", args.iter().join(", ")),
    };
    SqlError::new(code, message)
        .with_hint(format!("{hint} You might need to add explicit type casts."))
}

pub fn types_of(args: &[Expr]) -> Vec<Type> {
    args.iter().map(|arg| arg.ty.clone()).collect()
}

impl Binder<'_> {
    pub(super) fn coerce_all(&mut self, args: Vec<Expr>, types: &[Type]) -> Result<Vec<Expr>> {
        args.into_iter().zip(types).map(|(arg, ty)| self.coerce(arg, ty)).collect()
    }

    /// A built-in function, its arguments made to fit, and the type of its polymorphic ones,
    /// or of the result if the function works out its own types.
    pub(super) fn overload(
        &mut self,
        name: &str,
        args: Vec<Expr>,
    ) -> Result<(FunctionRef, Vec<Expr>, Type)> {
        let args = self.spell_out(name, args)?;
        let types = types_of(&args);
        let candidate = |function: FunctionRef| {
            Candidate::new(
                function,
                &function.params[usize::from(function.is_zoned())..],
                function.variadic,
                &types,
            )
        };
        let generic = functions::overloads(name).find_map(|which| {
            let (types, element) = which.typing?(&types)?;
            Some(Candidate { which, types, element, concrete: Vec::new() })
        });
        let declared = functions::overloads(name).filter(|function| function.typing.is_none());
        let name = shown_name(name);
        let chosen = match generic {
            Some(chosen) => chosen,
            None => choose(name, declared.filter_map(candidate).collect(), &types)?,
        };
        if chosen.which.volatile && self.maintained {
            let message =
                format!("volatile function \"{name}\" is not allowed in a materialized view");
            let hint = format!("Call {name}() in the query that reads the view instead.");
            return Err(SqlError::new(SqlState::FEATURE_NOT_SUPPORTED, message).with_hint(hint));
        }
        let mut args = self.coerce_all(args, &chosen.types)?;
        if chosen.which.is_zoned() {
            args.insert(0, Expr::literal(self.session.zone().to_string(), Type::Text));
        }
        Ok((chosen.which, args, chosen.element))
    }

    /// Calls a built-in function or operator.
    pub(super) fn call(&mut self, name: &str, args: Vec<Expr>) -> Result<Expr> {
        let (function, args, element) = self.overload(name, args)?;
        match function.set_columns(&element) {
            None => Ok(Expr::new(Op::Call(function), args, function.returns.given(&element))),
            Some(columns) => self.collect_set(function, args, columns),
        }
    }
}
