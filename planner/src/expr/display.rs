//! Expressions as `EXPLAIN` shows them.

use itertools::Itertools;
use weir_types::{Category, Datum, Type, Zone, text};

use super::{Comparison, Expansion, Expr, Iteration, Op, SortKey};

/// The functions behind the binary operators of ksqlDB's dialect, and their symbols.
pub const KSQL_OPERATORS: [(&str, &str); 5] = [
    ("ksql.add", "+"),
    ("ksql.subtract", "-"),
    ("ksql.multiply", "*"),
    ("ksql.divide", "/"),
    ("ksql.modulo", "%"),
];

/// A registered function's name as users know it.
pub fn shown_name(name: &str) -> &str {
    match KSQL_OPERATORS.iter().find(|operator| operator.0 == name) {
        Some(operator) => operator.1,
        None if name == "ksql.negate" => "-",
        None => name.strip_prefix("ksql.").unwrap_or(name),
    }
}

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
            Op::Host(host) => call(host.name),
            Op::Now => "now()".to_owned(),
            Op::Call(function) if function.name == "ksql.cast" => {
                format!("CAST({} AS {})", args[0], self.ty)
            }
            Op::Call(function) => {
                match (shown_name(function.name), &args[usize::from(function.is_zoned())..]) {
                    (name, args) if name.starts_with(char::is_alphabetic) => {
                        format!("{name}({})", args.join(", "))
                    }
                    (symbol, [operand]) => format!("({symbol}{operand})"),
                    (symbol, operands) => format!("({})", operands.join(&format!(" {symbol} "))),
                }
            }
            Op::Cast { explicit: true, .. } => format!("{}::{}", args[0], self.ty),
            Op::Cast { .. } | Op::Canonical | Op::OrNull => args[0].clone(),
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
            Op::Struct => {
                let members = args
                    .iter()
                    .enumerate()
                    .map(|(at, arg)| format!("{} := {arg}", field(self, at)));
                format!("STRUCT({})", members.format(", "))
            }
            Op::Field(at) => format!("{}->{}", args[0], field(&self.args[0], *at)),
            Op::Lambda(iteration, bodies) => self.show_lambdas(*iteration, bodies, &args),
            Op::Quantified { all, test } => test
                .show(&[&args[0], &format!("{} ({})", if *all { "ALL" } else { "ANY" }, args[1])]),
        }
    }

    /// Parameters are named after their positions, and apart from any that are captured.
    fn show_lambdas(&self, iteration: Iteration, bodies: &[Expr], args: &[String]) -> String {
        let (operands, captured) = args.split_at(iteration.operands());
        let free = (1..).map(|number| format!("x{number}")).filter(|name| !captured.contains(name));
        let parameters: Vec<_> = free.take(iteration.parameters(&self.args).len()).collect();
        let names: Vec<_> = parameters.iter().chain(captured).map(String::as_str).collect();
        let lambdas = bodies
            .iter()
            .map(|body| format!("({}) => {}", parameters.join(", "), body.show(&names)));
        format!("{}({})", iteration.name(), operands.iter().cloned().chain(lambdas).join(", "))
    }

    pub fn show_all(exprs: &[Expr], names: &[&str]) -> String {
        exprs.iter().map(|expr| expr.show(names)).join(", ")
    }
}

fn field(of: &Expr, at: usize) -> &str {
    if let Type::Struct(fields) = &of.ty { &fields[at].name } else { "?" }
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
            .map(|call| {
                format!("{}({})", shown_name(call.function.name), Expr::show_all(&call.args, names))
            })
            .join(", ")
    }
}
