//! Summaries that hold no more than their results do: a group's leading rows, or its distinct
//! values. Neither depends on the order in which rows are added.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use weir_types::{Datum, Result, text};

use super::{Call, Function};

/// The operands of the rows that `First` or `Last` gives, in the call's order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Leaders(Vec<Vec<Datum>>);

impl Leaders {
    pub fn add(&mut self, call: &Call, operands: &[Datum], copies: i64) {
        let (most, distinct, last) = match call.function {
            Function::First { most, distinct } => (most, distinct, false),
            Function::Last { most } => (most, false, true),
            _ => return,
        };
        let found = self.0.binary_search_by(|row| {
            call.compare(row, operands).then_with(|| row[0].cmp(&operands[0]))
        });
        let (Ok(at) | Err(at)) = found;
        let beaten = self.0.len() == most && at == if last { 0 } else { most };
        if beaten || distinct && found.is_ok() {
            return;
        }
        let copies = if distinct { 1 } else { usize::try_from(copies).unwrap_or(0).min(most) };
        self.0.splice(at..at, std::iter::repeat_n(operands.to_vec(), copies));
        if last {
            self.0.drain(..self.0.len().saturating_sub(most));
        } else {
            self.0.truncate(most);
        }
    }

    pub fn finish(&self) -> Result<Datum> {
        bounded(Datum::Array(self.0.iter().map(|row| row[0].clone()).collect()))
    }
}

/// Each distinct value with its copies for `Histogram`, or with its first arrival for `Set`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally(BTreeMap<Datum, i64>);

impl Tally {
    pub fn add(&mut self, call: &Call, operands: &[Datum], weight: i64) {
        let value = &operands[0];
        if call.function == Function::Set {
            let first = self.0.entry(value.clone()).or_insert(i64::MAX);
            *first = operands.get(1).and_then(Datum::as_int).unwrap_or(i64::MAX).min(*first);
            return;
        }
        let copies = self.0.entry(value.clone()).or_insert(0);
        *copies += weight;
        if *copies == 0 {
            self.0.remove(value);
        }
    }

    pub fn finish(&self, call: &Call) -> Result<Datum> {
        let entries = self.0.iter().map(|(value, &number)| (value.clone(), number));
        bounded(if call.function == Function::Set {
            Datum::Array(entries.sorted_by_key(|entry| entry.1).map(|entry| entry.0).collect())
        } else {
            Datum::map(entries.map(|(value, copies)| (value, Datum::Int8(copies))))
        })
    }
}

fn bounded(result: Datum) -> Result<Datum> {
    text::check_size(result.heap_size()).map(|()| result)
}

#[cfg(test)]
mod tests {
    use weir_types::Type;

    use super::*;
    use crate::expr::{Expr, SortKey};

    #[test]
    fn leaders_hold_only_their_result_in_any_order_of_arrival() {
        let (mut rng, value) = (fastrand::Rng::with_seed(1), Expr::column(0, Type::Int4));
        let order = vec![SortKey { expr: value.clone(), descending: true, nulls_first: false }];
        let cases = [
            (Function::First { most: 3, distinct: false }, [9, 9, 8]),
            (Function::First { most: 3, distinct: true }, [9, 8, 7]),
            (Function::Last { most: 3 }, [1, 0, 0]),
        ];
        for (function, expected) in cases {
            let call = Call::new(function, vec![value.clone()], Type::array(Type::Int4));
            let call = Call { order: order.clone(), ..call };
            for _ in 0..50 {
                let (mut values, mut leaders) = (Vec::from_iter(0..10), Leaders::default());
                rng.shuffle(&mut values);
                for value in values {
                    leaders.add(&call, &[Datum::Int4(value), Datum::Int4(value)], 2);
                    assert!(leaders.0.len() <= 3);
                }
                assert_eq!(leaders.finish(), Ok(Datum::Array(expected.map(Datum::Int4).into())));
            }
        }
    }
}
