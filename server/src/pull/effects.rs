//! Keeps the calls that have effects in PostgreSQL's order, which is a row at a time.

use arrow::array::{ArrayRef, RecordBatch};
use weir_planner::expr::{Expr, Op};
use weir_types::{Datum, Result, Type, column};

/// Whether one call could see what another has done, as `currval` does of `nextval`.
pub fn interleave(exprs: &[Expr]) -> bool {
    let mut calls = 0;
    let mut is_second = |part: &Expr| {
        calls += usize::from(matches!(&part.op, Op::Host(host) if host.volatile));
        calls > 1
    };
    exprs.iter().any(|expr| expr.any(&mut is_second))
}

/// Evaluates what calls on the session last, so that a batch which proves too wide for the rest is
/// cut before it has drawn on a sequence.
pub fn last(exprs: &[Expr], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let early = |expr: &Expr| {
        let is_late = expr.any(&mut |part| matches!(part.op, Op::Host(_)));
        (!is_late).then(|| expr.eval(batch)).transpose()
    };
    let columns: Vec<_> = exprs.iter().map(early).collect::<Result<_>>()?;
    exprs
        .iter()
        .zip(columns)
        .map(|(expr, done)| done.map_or_else(|| expr.eval(batch), Ok))
        .collect()
}

pub fn row_by_row(exprs: &[Expr], types: &[Type], batch: &RecordBatch) -> Result<RecordBatch> {
    let mut rows: Vec<Vec<Datum>> = Vec::new();
    for row in 0..batch.num_rows() {
        let values = Expr::eval_all(exprs, &batch.slice(row, 1))?;
        rows.push(column::row(&column::batch(values, 1), 0));
    }
    Ok(column::batch_of_rows(types, &rows))
}
