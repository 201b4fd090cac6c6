//! Typed scalar expressions: one small tree, stored in plans and evaluated over Arrow.

mod compare;
mod display;
mod eval;
mod expand;
mod host;
mod lambda;
mod shared;
pub mod width;

pub(crate) use display::{KSQL_OPERATORS, shown_name};
pub use expand::{Expander, Expansion, SetCall};
pub use lambda::Iteration;
pub use shared::Shared;

pub use host::{Host, HostBody};

use serde::{Deserialize, Serialize};
use weir_types::{Datum, Result, Type, column};

use crate::functions::FunctionRef;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expr {
    pub op: Op,

    pub args: Vec<Expr>,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Op {
    /// A column's id while a plan is being built; its position in the input once it is finished.
    Column(usize),
    Literal(Datum),
    /// A parameter that has no value yet, in a statement that is only being described.
    Parameter(usize),
    /// `now()` in a view, where it moves on by itself.
    Now,
    Call(FunctionRef),

    /// To the expression's own type.
    Cast {
        explicit: bool,
        zone: Option<String>,
    },
    /// Of two arguments of one type.
    Compare(Comparison),
    IsNull,
    Not,
    /// Like the next three, it evaluates an argument only for the rows that still need it.
    And,
    Or,
    /// Pairs of condition and result, then the default.
    Case,
    Coalesce,
    Greatest,
    Least,
    Array,
    /// `x op ANY (array)` or `ALL`. In `test`, column 0 is `x` and column 1 an element.
    Quantified {
        all: bool,
        test: Box<Expr>,
    },
    /// The spelling that stands for all equal values, for use as a key.
    Canonical,
    /// The second argument, which comes from a scalar subquery with as many rows as the first.
    OnlyRow,
    /// Of its fields' values.
    Struct,
    /// A struct's field, by position.
    Field(usize),
    /// With the lambdas' bodies. Their columns are their [parameters](Iteration::parameters), and
    /// then the arguments after the [operands](Iteration::operands): the values that they capture.
    Lambda(Iteration, Vec<Expr>),
    /// Its argument's value, or NULL for a row for which that fails.
    OrNull,
    /// It must stay last: postcard numbers the variants, and skips this one only when reading.
    #[serde(skip)]
    Host(Host),
}

impl Op {
    fn is_volatile(&self) -> bool {
        match self {
            Op::Call(function) => function.volatile,
            Op::Host(host) => host.volatile,
            Op::Lambda(_, bodies) => bodies.iter().any(Expr::is_volatile),
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
    /// Equality under which NULL equals NULL.
    NotDistinct,
}

impl Comparison {
    /// The comparison that holds with its operands swapped.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Lt => Self::Gt,
            Self::LtEq => Self::GtEq,
            Self::Gt => Self::Lt,
            Self::GtEq => Self::LtEq,
            symmetric => symmetric,
        }
    }
}

impl Expr {
    pub fn new(op: Op, args: Vec<Expr>, ty: Type) -> Self {
        Self { op, args, ty }
    }

    pub fn column(index: usize, ty: Type) -> Self {
        Self::new(Op::Column(index), Vec::new(), ty)
    }

    pub fn literal(value: impl Into<Datum>, ty: Type) -> Self {
        Self::new(Op::Literal(value.into()), Vec::new(), ty)
    }

    pub fn null(ty: Type) -> Self {
        Self::literal(Datum::Null, ty)
    }

    pub fn boolean(op: Op, args: Vec<Expr>) -> Self {
        Self::new(op, args, Type::Bool)
    }

    pub fn compare(self, comparison: Comparison, other: Expr) -> Self {
        Self::boolean(Op::Compare(comparison), vec![self, other])
    }

    pub fn is_null(self) -> Self {
        Self::boolean(Op::IsNull, vec![self])
    }

    /// `COALESCE` of the two.
    pub fn or_else(self, default: Expr) -> Self {
        let ty = self.ty.clone();
        Self::new(Op::Coalesce, vec![self, default], ty)
    }

    pub fn negated(self) -> Self {
        Self::boolean(Op::Not, vec![self])
    }

    pub fn all(mut conjuncts: Vec<Expr>) -> Self {
        match conjuncts.len() {
            0 => Self::literal(true, Type::Bool),
            1 => conjuncts.remove(0),
            _ => Self::boolean(Op::And, conjuncts),
        }
    }

    /// The conditions that a filter's rows must all meet.
    pub fn conjuncts(mut self) -> Vec<Expr> {
        match self.op {
            // To a filter, NULL is false already.
            Op::Coalesce if self.args[1..] == [Self::literal(false, Type::Bool)] => {
                self.args.remove(0).conjuncts()
            }
            Op::And => self.args.into_iter().flat_map(Expr::conjuncts).collect(),
            Op::Literal(Datum::Bool(true)) => Vec::new(),
            _ => vec![self],
        }
    }

    /// An expression whose bytes are equal, and ordered, as this one's values are.
    pub fn keyed(self) -> Self {
        if self.ty.has_one_spelling() || self.op == Op::Canonical {
            return self;
        }
        let ty = self.ty.clone();
        Self::new(Op::Canonical, vec![self], ty)
    }

    pub fn as_column(&self) -> Option<usize> {
        match self.op {
            Op::Column(index) => Some(index),
            _ => None,
        }
    }

    pub fn as_literal(&self) -> Option<&Datum> {
        match &self.op {
            Op::Literal(value) => Some(value),
            _ => None,
        }
    }

    /// What is left without the casts that keep every value and its encoding as a key.
    pub fn uncast(&self) -> &Expr {
        let kept = |from: &Type| match (from, &self.ty) {
            (Type::Int2, Type::Int4 | Type::Int8) | (Type::Int4, Type::Int8) => true,
            (Type::Varchar(_) | Type::Bpchar(_) | Type::Name | Type::Char, Type::Text) => true,
            (Type::Reg(_), Type::Oid) => true,
            (from, to) => from.base() == *to,
        };
        match (&self.op, self.args.first()) {
            (Op::Cast { .. }, Some(arg)) if kept(&arg.ty) => arg.uncast(),
            _ => self,
        }
    }

    pub fn any(&self, test: &mut impl FnMut(&Expr) -> bool) -> bool {
        test(self) || self.args.iter().any(|arg| arg.any(test))
    }

    /// The columns that it reads, in order of appearance, with repeats.
    pub fn columns(&self) -> Vec<usize> {
        let mut columns = Vec::new();
        self.any(&mut |expr| {
            columns.extend(expr.as_column());
            false
        });
        columns
    }

    pub fn is_volatile(&self) -> bool {
        self.any(&mut |expr| expr.op.is_volatile())
    }

    /// Whether it must be computed even if nothing reads its value.
    pub fn has_effect(&self) -> bool {
        self.any(&mut |expr| matches!(&expr.op, Op::Host(host) if host.volatile))
    }

    /// The same expression, but failing wherever a part of it would be NULL for having failed.
    pub fn strict(&self) -> Expr {
        let all = |exprs: &[Expr]| exprs.iter().map(Expr::strict).collect();
        let op = match &self.op {
            Op::OrNull => return self.args[0].strict(),
            Op::Lambda(iteration, bodies) => Op::Lambda(*iteration, all(bodies)),
            other => other.clone(),
        };
        Self::new(op, all(&self.args), self.ty.clone())
    }

    pub fn reads_clock(&self) -> bool {
        self.any(&mut |expr| expr.op == Op::Now)
    }

    /// With `now()` fixed.
    pub fn at(&self, now: i64) -> Expr {
        let mut fixed = self.clone();
        fixed.replace(&mut |expr| {
            (expr.op == Op::Now).then(|| Expr::literal(now, Type::Timestamptz))
        });
        fixed
    }

    /// Replaces the outermost subexpressions for which `replacement` has one.
    pub fn replace(&mut self, replacement: &mut impl FnMut(&Expr) -> Option<Expr>) {
        match replacement(self) {
            Some(replaced) => *self = replaced,
            None => self.args.iter_mut().for_each(|arg| arg.replace(replacement)),
        }
    }

    pub fn renumber(&mut self, new: &impl Fn(usize) -> usize) {
        if let Op::Column(index) = &mut self.op {
            *index = new(*index);
        }
        self.args.iter_mut().for_each(|arg| arg.renumber(new));
    }

    /// The value of an expression that reads no column.
    pub fn constant(&self) -> Result<Datum> {
        match self.as_literal() {
            Some(value) => Ok(value.clone()),
            None => Ok(column::get(&self.eval(&column::batch(Vec::new(), 1))?, 0)),
        }
    }

    /// Computes the constant parts. One that fails is left, to fail only if it is ever reached.
    pub fn fold(&mut self) {
        self.args.iter_mut().for_each(Expr::fold);
        if self.op == Op::OrNull && self.args[0].cannot_fail() {
            *self = self.args.remove(0);
            return;
        }
        let foldable = match self.op {
            Op::Column(_) | Op::Literal(_) | Op::Parameter(_) | Op::Now => false,
            _ => !self.op.is_volatile(),
        };
        if foldable
            && self.args.iter().all(|arg| arg.as_literal().is_some())
            && let Ok(value) = self.constant()
        {
            *self = Self::literal(value, self.ty.clone());
        }
    }
}

/// One key of an `ORDER BY`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    pub fn options(&self) -> arrow::compute::SortOptions {
        arrow::compute::SortOptions { descending: self.descending, nulls_first: self.nulls_first }
    }

    pub fn compare(&self, a: &Datum, b: &Datum) -> std::cmp::Ordering {
        // Datums put NULL last.
        let reversed = if a.is_null() || b.is_null() { self.nulls_first } else { self.descending };
        if reversed { b.cmp(a) } else { a.cmp(b) }
    }
}
