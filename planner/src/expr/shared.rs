//! Computes once what some expressions have in common.
//!
//! Only a part that every row needs is shared, so `CASE`, `AND` and `OR` stay lazy. It is computed
//! earlier than it is written, so a row that could fail in two ways may fail in the other.

use arrow::array::RecordBatch;
use weir_types::{Result, column};

use super::{Expr, Op};

/// Each candidate costs a search through all the expressions.
const MAX_CANDIDATES: usize = 256;

pub struct Shared {
    /// Each is one more column, and may read those before it.
    parts: Vec<Expr>,
    /// Over a batch that has been [extended](Self::extend).
    pub exprs: Vec<Expr>,
}

impl Shared {
    /// Of expressions over `width` columns.
    pub fn new(mut exprs: Vec<Expr>, width: usize) -> Self {
        let mut candidates = Vec::new();
        exprs.iter().for_each(|expr| unconditional(expr, &mut candidates));
        let is_repeated = |part: &&Expr| {
            let mut seen = 0;
            exprs.iter().any(|expr| {
                expr.any(&mut |other| {
                    seen += usize::from(other == *part);
                    seen > 1
                })
            })
        };
        let mut parts: Vec<Expr> = candidates.into_iter().filter(is_repeated).cloned().collect();
        let (mut rest, mut index) = (parts.as_mut_slice(), width);
        while let Some((part, later)) = rest.split_first_mut() {
            let computed = Expr::column(index, part.ty.clone());
            for expr in later.iter_mut().chain(&mut exprs) {
                expr.replace(&mut |other| (*other == *part).then(|| computed.clone()));
            }
            (rest, index) = (later, index + 1);
        }
        Self { parts, exprs }
    }

    pub fn extend(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut batch = batch.clone();
        for part in &self.parts {
            let columns = [batch.columns(), &[part.eval(&batch)?]].concat();
            batch = column::batch(columns, batch.num_rows());
        }
        Ok(batch)
    }
}

/// Adds the calls and casts that are evaluated for every row, each after those within it.
fn unconditional<'a>(expr: &'a Expr, found: &mut Vec<&'a Expr>) {
    let eager = match expr.op {
        Op::And | Op::Or | Op::Case | Op::Coalesce => 1,
        Op::Lambda(..) | Op::OrNull => 0,
        _ => expr.args.len(),
    };
    expr.args.iter().take(eager).for_each(|arg| unconditional(arg, found));
    if matches!(expr.op, Op::Call(_) | Op::Cast { .. })
        && found.len() < MAX_CANDIDATES
        && !expr.is_volatile()
        && !found.contains(&expr)
    {
        found.push(expr);
    }
}

#[cfg(test)]
mod tests {
    use weir_types::{Datum, Type};

    use super::*;

    fn cast(value: Expr, ty: Type) -> Expr {
        Expr::new(Op::Cast { explicit: true, zone: None }, vec![value], ty)
    }

    #[test]
    fn only_what_every_row_needs_is_shared() {
        let [first, second] = [0, 1].map(|at| cast(Expr::column(at, Type::Text), Type::Int4));
        let wide = cast(first.clone(), Type::Int8);
        let lazy = Expr::new(Op::Coalesce, vec![first, second], Type::Int4);
        let exprs = vec![wide.clone(), lazy.clone(), wide, lazy];
        let shared = Shared::new(exprs.clone(), 2);
        assert_eq!(shared.parts.len(), 2);

        let rows: [[Datum; 2]; 2] = [["1".into(), "no number".into()], [Datum::Null, "2".into()]];
        let batch = column::batch_of_rows(&[Type::Text, Type::Text], &rows);
        let found = Expr::eval_all(&shared.exprs, &shared.extend(&batch).unwrap());
        assert_eq!(found.unwrap(), Expr::eval_all(&exprs, &batch).unwrap());
    }
}
