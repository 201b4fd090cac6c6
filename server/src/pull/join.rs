//! Joins, by DataFusion's hash join. The right input is held in memory, and the left streams by.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use datafusion_common::{JoinSide, JoinType, NullEquality};
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_plan::ColumnarValue;
use datafusion_physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion_physical_plan::joins::{HashJoinExec, PartitionMode};
use weir_planner::expr::Expr;
use weir_planner::plan::{Join, JoinKind, Plan};
use weir_storage::row::Rows;
use weir_types::{Result, Type, column};

use super::datafusion::{keyed_input, output, unwrap, wrap};
use super::{Batches, Reading, map, with_keys};

pub fn run(reading: &Reading, join: Join, left: Plan, right: Plan) -> Result<Batches> {
    let types = [left.types(), right.types()];
    let input = |side: usize, plan: Plan| {
        let keys: Vec<_> =
            join.keys.iter().map(|key| [&key.left, &key.right][side].clone()).collect();
        let nulls_match: Vec<_> = join.keys.iter().map(|key| key.nulls_match).collect();
        let keyed = map(reading.run(plan)?, move |batch| {
            let keys = Expr::eval_all(&keys, &batch)?;
            let never_matches =
                |row| keys.iter().zip(&nulls_match).any(|(key, nulls)| !nulls && key.is_null(row));
            Ok(with_keys(&batch, &Rows::encode(&keys, batch.num_rows()), never_matches))
        });
        keyed_input(&types[side], keyed)
    };
    // DataFusion builds its table from what it calls the left.
    let ((probe, probe_key), (build, build_key)) = (input(0, left)?, input(1, right)?);
    let (left_width, right_width) = (types[0].len(), types[1].len());
    let filter = join.residual.map(|residual| {
        let columns = |side, width| (0..width).map(move |index| ColumnIndex { index, side });
        let columns =
            columns(JoinSide::Right, left_width).chain(columns(JoinSide::Left, right_width));
        JoinFilter::new(
            Arc::new(Residual(residual)),
            columns.collect(),
            column::schema(types.iter().flatten().map(Type::arrow)),
        )
    });
    let kind = match join.kind {
        JoinKind::Inner => JoinType::Inner,
        JoinKind::Left => JoinType::Right,
        JoinKind::Full => JoinType::Full,
        JoinKind::Semi => JoinType::RightSemi,
        JoinKind::Anti => JoinType::RightAnti,
    };
    let (on, mode, nulls) =
        (vec![(build_key, probe_key)], PartitionMode::CollectLeft, NullEquality::NullEqualsNothing);
    let operator = HashJoinExec::try_new(build, probe, on, filter, &kind, None, mode, nulls, false)
        .map_err(unwrap)?;
    let positions = match join.kind.pairs() {
        true => (right_width + 1..).take(left_width).chain(0..right_width).collect(),
        false => (0..left_width).collect(),
    };
    output(reading, &operator, positions)
}

/// One of Weir's expressions, as DataFusion calls it.
#[derive(Debug, PartialEq)]
struct Residual(Expr);

impl Eq for Residual {}

impl Hash for Residual {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.columns().hash(state);
    }
}

impl fmt::Display for Residual {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("residual")
    }
}

impl PhysicalExpr for Residual {
    fn data_type(&self, _: &Schema) -> datafusion_common::Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> datafusion_common::Result<bool> {
        Ok(false)
    }

    fn evaluate(&self, batch: &RecordBatch) -> datafusion_common::Result<ColumnarValue> {
        Ok(ColumnarValue::Array(Arc::new(self.0.test(batch).map_err(wrap)?)))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn PhysicalExpr>>,
    ) -> datafusion_common::Result<Arc<dyn PhysicalExpr>> {
        Ok(self)
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
