//! Expressions as `EXPLAIN` shows them.

use itertools::Itertools;
use weir_types::{Category, Datum, Zone, text};

use super::{Comparison, Expansion, Expr, Op, SortKey};

impl Comparison {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Eq => "=",
            Self::NotEq => "<>",
            Self::Lt => "<",
            Self::LtEq => "<=",
            Self::Gt => ">",
            Self::GtEq => ">=",
            Self::NotDistinct => "IS NOT DISTINCT FROM",
        }
    }
}

impl Expr {
    /// As SQL, given the names of the input's columns.
    pub fn show(&self, names: &[&str]) -> String {
        let args: Vec<_> = self.args.iter().map(|arg| arg.show(names)).collect();
        let call = |name: &str| format!("{name}({})", args.join(", "));
        match &self.op {
            Op::Column(index) => names[*index].to_owned(),
            Op::Literal(Datum::Null) => "NULL".to_owned(),
            Op::Literal(Datum::Bool(value)) => value.to_string(),
            Op::Literal(value) => match text::to_string(value, &self.ty, Zone::default()) {
                number if self.ty.category() == Category::Number => number,
                other => format!("'{}'", other.replace('\'', "''")),
            },
            Op::Parameter(index) => format!("${}", index + 1),
            Op::Now => "now()".to_owned(),
            Op::Call(function) => {
                match (function.name, &args[usize::from(function.is_zoned())..]) {
                    (name, args) if name.starts_with(char::is_alphabetic) => {
                        format!("{name}({})", args.join(", "))
                    }
                    (symbol, [operand]) => format!("({symbol}{operand})"),
                    (symbol, operands) => format!("({})", operands.join(&format!(" {symbol} "))),
                }
            }
            Op::Cast { explicit: true, .. } => format!("{}::{}", args[0], self.ty),
            Op::Cast { .. } | Op::Canonical => args[0].clone(),
            Op::OnlyRow => args[1].clone(),
            Op::Compare(comparison) => format!("({} {} {})", args[0], comparison.symbol(), args[1]),
            Op::IsNull => format!("({} IS NULL)", args[0]),
            Op::Not => format!("(NOT {})", args[0]),
            Op::And => format!("({})", args.join(" AND ")),
            Op::Or => format!("({})", args.join(" OR ")),
            Op::Case => {
                let branch = |parts: &[String]| match parts {
                    [condition, result] => format!("WHEN {condition} THEN {result}"),
                    default => format!("ELSE {}", default[0]),
                };
                format!("CASE {} END", args.chunks(2).map(branch).join(" "))
            }
            Op::Coalesce => call("coalesce"),
            Op::Greatest => call("greatest"),
            Op::Least => call("least"),
            Op::Array => format!("ARRAY[{}]", args.join(", ")),
            Op::Quantified { all, test } => test
                .show(&[&args[0], &format!("{} ({})", if *all { "ALL" } else { "ANY" }, args[1])]),
        }
    }

    pub fn show_all(exprs: &[Expr], names: &[&str]) -> String {
        exprs.iter().map(|expr| expr.show(names)).join(", ")
    }
}

impl SortKey {
    pub fn show_all(keys: &[SortKey], names: &[&str]) -> String {
        let show = |key: &SortKey| {
            let direction = match (key.descending, key.nulls_first) {
                (false, false) => "",
                (false, true) => " NULLS FIRST",
                (true, true) => " DESC",
                (true, false) => " DESC NULLS LAST",
            };
            key.expr.show(names) + direction
        };
        keys.iter().map(show).join(", ")
    }
}

impl Expansion {
    pub fn show(&self, names: &[&str]) -> String {
        let calls = self.calls.iter();
        calls
            .map(|call| format!("{}({})", call.function.name, Expr::show_all(&call.args, names)))
            .join(", ")
    }
}
