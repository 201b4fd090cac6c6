//! Ordered partitions: window functions over them, and the slice of each that is kept.
//!
//! `ORDER BY`, `LIMIT`, `DISTINCT ON`, top-N per group and `OVER (…)` are all this one step.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use weir_types::{Datum, Result, SqlError, SqlState, Type, column};

use crate::aggregate::{self, Accumulator};
use crate::expr::{Expr, SortKey};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub partition: Vec<Expr>,
    pub order: Vec<SortKey>,
    /// Each adds a column.
    pub calls: Vec<Call>,
    /// How many of each partition's first rows are dropped, before any call sees them.
    pub offset: usize,
    /// How many of the rest are kept, before any call sees them.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub function: Function,
    pub args: Vec<Expr>,
    pub frame: Frame,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Function {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile,
    /// Like the next, it takes the value, the distance and the default.
    Lag,
    Lead,
    FirstValue,
    LastValue,
    NthValue,
    Aggregate(aggregate::Call),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub start: Edge,
    pub end: Edge,
}

/// One end of a frame. A distance is negative for `PRECEDING`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Edge {
    Unbounded,
    Rows(i64),
    /// Counts groups of peers, the rows that tie in the order.
    Groups(i64),
    /// Where the sort key reaches `bound`. Both are of one type.
    Value {
        key: Expr,
        bound: Expr,
    },
}

impl Call {
    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        let mut exprs: Vec<_> = self.args.iter_mut().collect();
        if let Function::Aggregate(call) = &mut self.function {
            exprs.extend(call.exprs_mut());
        }
        for edge in [&mut self.frame.start, &mut self.frame.end] {
            if let Edge::Value { key, bound } = edge {
                exprs.extend([key, bound]);
            }
        }
        exprs
    }

    fn show(&self, names: &[&str]) -> String {
        let name = match &self.function {
            Function::RowNumber => "row_number",
            Function::Rank => "rank",
            Function::DenseRank => "dense_rank",
            Function::PercentRank => "percent_rank",
            Function::CumeDist => "cume_dist",
            Function::Ntile => "ntile",
            Function::Lag => "lag",
            Function::Lead => "lead",
            Function::FirstValue => "first_value",
            Function::LastValue => "last_value",
            Function::NthValue => "nth_value",
            Function::Aggregate(call) => return call.show(names),
        };
        format!("{name}({})", Expr::show_all(&self.args, names))
    }
}

impl Window {
    /// Whether it only sorts.
    pub fn is_sort(&self) -> bool {
        self.calls.is_empty() && self.offset == 0 && self.limit.is_none()
    }

    /// Whether it only keeps a slice of each partition, and perhaps numbers that.
    pub fn is_top_n(&self) -> bool {
        self.limit.is_some() && self.calls.iter().all(|call| call.function == Function::RowNumber)
    }

    /// How many of each partition's first rows matter, if not all.
    pub fn depth(&self) -> Option<usize> {
        self.limit.map(|limit| limit.saturating_add(self.offset))
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let order = self.order.iter_mut().map(|key| &mut key.expr);
        self.partition
            .iter_mut()
            .chain(order)
            .chain(self.calls.iter_mut().flat_map(Call::exprs_mut))
    }

    /// The output for one partition, given its rows in order.
    pub fn apply(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let start = self.offset.min(rows.num_rows());
        let rows = rows.slice(start, self.limit.unwrap_or(usize::MAX).min(rows.num_rows() - start));
        if self.calls.is_empty() {
            return Ok(rows);
        }
        let partition = Partition::new(&rows, &self.order)?;
        let computed =
            self.calls.iter().map(|call| Ok(column::build(&call.ty, &partition.compute(call)?)));
        let columns: Result<Vec<ArrayRef>> =
            rows.columns().iter().cloned().map(Ok).chain(computed).collect();
        Ok(column::batch(columns?, rows.num_rows()))
    }

    pub fn show(&self, names: &[&str]) -> String {
        let kind = match (self.calls.is_empty(), self.order.is_empty(), self.limit) {
            (_, false, Some(_)) => "TopN",
            (false, ..) => "Window",
            (true, true, _) => "Limit",
            (true, false, None) => "Sort",
        };
        let parts = [
            ("", self.calls.iter().map(|call| call.show(names)).join(", ")),
            ("partition by ", Expr::show_all(&self.partition, names)),
            ("order by ", SortKey::show_all(&self.order, names)),
            ("limit ", self.limit.iter().join("")),
            ("offset ", Some(self.offset).filter(|&offset| offset > 0).iter().join("")),
        ];
        let parts = parts.iter().filter(|part| !part.1.is_empty());
        format!("{kind} {}", parts.map(|(label, text)| format!("{label}{text}")).join(" "))
    }
}

struct Partition<'a> {
    rows: &'a RecordBatch,
    order: &'a [SortKey],
    /// Each row's group of peers.
    group: Vec<usize>,
    /// Where each group starts, and then the number of rows.
    starts: Vec<usize>,
}

impl<'a> Partition<'a> {
    fn new(rows: &'a RecordBatch, order: &'a [SortKey]) -> Result<Self> {
        let keys = transpose(order.iter().map(|key| &key.expr), rows)?;
        let (mut group, mut starts) = (Vec::new(), Vec::new());
        for row in 0..rows.num_rows() {
            if row == 0 || keys[row] != keys[row - 1] {
                starts.push(row);
            }
            group.push(starts.len() - 1);
        }
        starts.push(rows.num_rows());
        Ok(Self { rows, order, group, starts })
    }

    fn compute(&self, call: &Call) -> Result<Vec<Datum>> {
        let (count, args) = (self.group.len(), transpose(call.args.iter(), self.rows)?);
        let frames = self.frames(&call.frame)?;
        if let Function::Aggregate(call) = &call.function {
            return self.aggregate(call, &frames);
        }
        let value_at = |row: Option<usize>| row.map_or(Datum::Null, |row| args[row][0].clone());
        let one = |row: usize| {
            let (group, mut frame) = (self.group[row], frames[row].clone());
            Ok(match &call.function {
                Function::RowNumber => Datum::Int8(row as i64 + 1),
                Function::Rank => Datum::Int8(self.starts[group] as i64 + 1),
                Function::DenseRank => Datum::Int8(group as i64 + 1),
                Function::PercentRank => {
                    Datum::Float8(self.starts[group] as f64 / (count - 1).max(1) as f64)
                }
                Function::CumeDist => Datum::Float8(self.starts[group + 1] as f64 / count as f64),
                Function::Ntile => positive(&args[0][0], "ntile", "22014")?
                    .map(|tiles| tile(row, count, tiles))
                    .into(),
                Function::Lag | Function::Lead => {
                    let Some(distance) = args[row][1].as_int() else { return Ok(Datum::Null) };
                    let other = row as i64
                        + if call.function == Function::Lag { -distance } else { distance };
                    let found = usize::try_from(other).ok().and_then(|other| args.get(other));
                    found.map_or(&args[row][2], |other| &other[0]).clone()
                }
                Function::FirstValue => value_at(frame.next()),
                Function::LastValue => value_at(frame.next_back()),
                _ => value_at(
                    positive(&args[row][1], "nth_value", "22016")?
                        .and_then(|nth| frame.nth(nth - 1)),
                ),
            })
        };
        (0..count).map(one).collect()
    }

    /// A frame that only grows at its end costs one addition per row; any other is recomputed.
    fn aggregate(&self, call: &aggregate::Call, frames: &[Range<usize>]) -> Result<Vec<Datum>> {
        let operands = transpose(call.operands(), self.rows)?;
        let passes = call.filter.as_ref().map(|filter| filter.test(self.rows)).transpose()?;
        let (mut accumulator, mut held, mut out) =
            (Accumulator::new(call), 0..0, Vec::<Datum>::new());
        for frame in frames {
            if let Some(last) = out.last().filter(|_| *frame == held) {
                out.push(last.clone());
                continue;
            }
            if frame.start != held.start || frame.end < held.end {
                (accumulator, held) = (Accumulator::new(call), frame.start..frame.start);
            }
            for row in (held.end..frame.end)
                .filter(|&row| passes.as_ref().is_none_or(|passes| passes.value(row)))
            {
                accumulator.add(call, &operands[row], 1);
            }
            held.end = frame.end;
            out.push(accumulator.finish(call)?);
        }
        Ok(out)
    }

    fn frames(&self, frame: &Frame) -> Result<Vec<Range<usize>>> {
        let edges = self.edges(&frame.start, false)?.into_iter().zip(self.edges(&frame.end, true)?);
        Ok(edges.map(|(start, end)| start..end.max(start)).collect())
    }

    /// For each row, the first row of its frame or, for the `end`, the one after the last.
    fn edges(&self, edge: &Edge, end: bool) -> Result<Vec<usize>> {
        let count = self.group.len();
        let shift = |from: usize, by: i64, most: usize| {
            ((from + usize::from(end)) as i64).saturating_add(by).clamp(0, most as i64) as usize
        };
        Ok(match edge {
            Edge::Unbounded => vec![if end { count } else { 0 }; count],
            Edge::Rows(by) => (0..count).map(|row| shift(row, *by, count)).collect(),
            Edge::Groups(by) => self
                .group
                .iter()
                .map(|&group| self.starts[shift(group, *by, self.starts.len() - 1)])
                .collect(),
            Edge::Value { key, bound } => {
                let pairs = transpose([key, bound].into_iter(), self.rows)?;
                let edge = |bound: &Datum| {
                    pairs.partition_point(|pair| match self.order[0].compare(&pair[0], bound) {
                        std::cmp::Ordering::Equal => end,
                        order => order.is_lt(),
                    })
                };
                pairs.iter().map(|pair| edge(&pair[1])).collect()
            }
        })
    }
}

/// The values of some expressions, row by row.
fn transpose<'a>(
    exprs: impl Iterator<Item = &'a Expr>,
    rows: &RecordBatch,
) -> Result<Vec<Vec<Datum>>> {
    let columns: Vec<_> = exprs.map(|expr| expr.eval(rows)).collect::<Result<_>>()?;
    Ok((0..rows.num_rows())
        .map(|row| columns.iter().map(|values| column::get(values, row)).collect())
        .collect())
}

fn positive(value: &Datum, function: &str, code: &'static str) -> Result<Option<usize>> {
    match value.as_int() {
        Some(..=0) => Err(SqlError::new(
            SqlState(code),
            format!("argument of {function} must be greater than zero"),
        )),
        value => Ok(value.map(|value| value as usize)),
    }
}

/// The first `count % tiles` tiles hold one row more than the others.
fn tile(row: usize, count: usize, tiles: usize) -> i32 {
    let (size, larger) = (count / tiles, count % tiles);
    let in_larger = larger * (size + 1);
    1 + if row < in_larger { row / (size + 1) } else { larger + (row - in_larger) / size } as i32
}
