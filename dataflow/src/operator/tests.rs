//! Each operator against recomputation from scratch, under seeded random changes.
//!
//! An epoch's changes come shuffled and in random batches, so retractions overtake insertions.
//! Between epochs the caches may be evicted, or the operators rebuilt from their stored state.

mod circuit;

use std::collections::BTreeMap;

use fastrand::Rng;
use itertools::{Itertools, iproduct};

use self::circuit::Circuit;

type Value = Option<i64>;
type Row = Vec<Value>;
/// The rows `(k, v)` of a table.
type Table = Vec<(Value, Value)>;

/// Changes tables `a` and `b` at random, and compares the view with `expected` after each epoch.
fn check(query: &str, expected: impl Fn(&Table, &Table) -> Vec<Row>) {
    check_in_time(query, |a, b, _| expected(a, b));
}

/// `expected` is also given the clock, in seconds.
fn check_in_time(query: &str, expected: impl Fn(&Table, &Table, i64) -> Vec<Row>) {
    // Few values make duplicates and empty groups; many overflow a group's cached rows.
    for (seed, values, largest_step) in [(1, 3, 4), (2, 6, 30), (3, 400, 150)] {
        let (mut rng, mut circuit) = (Rng::with_seed(seed), Circuit::new(query));
        let mut tables = [Table::new(), Table::new()];
        for epoch in 0..14 {
            let mut changes = Vec::new();
            for _ in 0..rng.usize(..=largest_step) {
                let side = rng.usize(..2);
                let table = &mut tables[side];
                if !table.is_empty() && rng.u8(..10) < if epoch < 8 { 3 } else { 9 } {
                    changes.push((side, table.swap_remove(rng.usize(..table.len())), -1));
                } else {
                    let mut value = |below| (rng.u8(..8) > 0).then(|| rng.i64(0..below));
                    changes.push((side, *table.push_mut((value(3), value(values))), 1));
                }
            }
            rng.shuffle(&mut changes);
            circuit.epoch(&changes, &mut rng);
            let wanted: BTreeMap<_, _> = expected(&tables[0], &tables[1], epoch)
                .into_iter()
                .counts()
                .into_iter()
                .map(|(row, n)| (row, n as i64))
                .collect();
            assert_eq!(circuit.view, wanted, "{query}: seed {seed}, epoch {epoch}");
        }
    }
}

fn groups(table: &Table) -> impl Iterator<Item = (Value, Vec<Value>)> {
    table.iter().copied().into_group_map().into_iter()
}

fn summary(values: &[Value]) -> Row {
    let known = || values.iter().flatten().copied();
    let count = |count: usize| Some(count as i64);
    let sum = known().reduce(|a, b| a + b);
    vec![
        count(values.len()),
        count(known().count()),
        sum,
        known().min(),
        known().max(),
        count(known().unique().count()),
    ]
}

const SUMMARY: &str = "count(*) n, count(v) c, sum(v) s, min(v), max(v), count(DISTINCT v) d";

#[test]
fn filter_and_project_leave_out_the_rows_that_fail() {
    check("SELECT k, 12 / v q FROM a WHERE 6 / k > 0", |a, _| {
        let fits = |(k, v): &&(Value, Value)| k.is_some_and(|k| k != 0) && *v != Some(0);
        a.iter().filter(fits).map(|(k, v)| vec![*k, v.map(|v| 12 / v)]).collect()
    });
}

#[test]
fn grouped_aggregates() {
    check(&format!("SELECT k, {SUMMARY} FROM a GROUP BY k"), |a, _| {
        groups(a).map(|(k, values)| [vec![k], summary(&values)].concat()).collect()
    });
}

#[test]
fn an_aggregate_puts_off_no_more_than_it_may_and_works_it_all_off() {
    const ROWS: usize = 2000;
    for (seed, deferrable, most_behind) in [(1, usize::MAX, usize::MAX), (2, 10_000, 3 * ROWS)] {
        let query = format!("SELECT k, {SUMMARY} FROM a GROUP BY k");
        let (mut circuit, mut rng) = (Circuit::new(&query).appending(), Rng::with_seed(seed));
        (circuit.time.ration, circuit.time.deferrable) = (Some(1), deferrable);
        let mut table = Table::new();
        let mut insert = |circuit: &mut Circuit, rows: usize| {
            let mut value = |below| (rng.u8(..8) > 0).then(|| rng.i64(0..below));
            let rows = (0..rows).map(|_| (0, *table.push_mut((value(1500), value(9))), 1));
            circuit.epoch(&rows.collect_vec(), &mut rng);
            table.len() - circuit.view.keys().map(|row| row[1].unwrap() as usize).sum::<usize>()
        };
        let behind = (0..12).map(|_| insert(&mut circuit, ROWS)).max().unwrap();
        assert!((ROWS..most_behind).contains(&behind), "{behind} rows behind");

        circuit.time.deferrable = 0;
        let mut epochs = 0;
        // However many groups the new input changes.
        while insert(&mut circuit, ROWS) > 0 {
            assert!(circuit.has_deferred && epochs < 20);
            epochs += 1;
        }
        assert!(!circuit.has_deferred && (epochs > 0 || deferrable < usize::MAX));
        let rows = groups(&table).map(|(k, values)| ([vec![k], summary(&values)].concat(), 1));
        assert_eq!(circuit.view, rows.collect());
    }
}

#[test]
fn a_global_aggregate_always_has_its_row() {
    check(&format!("SELECT {SUMMARY} FROM a"), |a, _| {
        vec![summary(&a.iter().map(|row| row.1).collect_vec())]
    });
}

#[test]
fn aggregates_that_revisit_their_group() {
    check("SELECT k, percentile_disc(0.5) WITHIN GROUP (ORDER BY v) FROM a GROUP BY k", |a, _| {
        let median = |values: Vec<Value>| {
            let sorted = values.into_iter().flatten().sorted().collect_vec();
            sorted.get(sorted.len().saturating_sub(1) / 2).copied()
        };
        groups(a).map(|(k, values)| vec![k, median(values)]).collect()
    });
}

type Condition = fn(&(Value, Value), &(Value, Value)) -> bool;

const CONDITIONS: [(&str, Condition); 4] = [
    ("a.k = b.k", |a, b| a.0.is_some() && a.0 == b.0),
    ("a.k IS NOT DISTINCT FROM b.k AND a.v = b.v", |a, b| a == b && a.1.is_some()),
    ("a.k = b.k AND a.v < b.v", |a, b| a.0.is_some() && a.0 == b.0 && a.1.is_some() && a.1 < b.1),
    ("a.v > b.v + 1", |a, b| b.1.is_some_and(|v| a.1 > Some(v + 1))),
];

#[test]
fn inner_and_outer_joins() {
    for ((on, matches), (kind, keep_left, keep_right)) in iproduct!(
        CONDITIONS,
        [("INNER", false, false), ("LEFT", true, false), ("FULL", true, true)]
    ) {
        check(&format!("SELECT a.k, a.v, b.k j, b.v w FROM a {kind} JOIN b ON {on}"), |a, b| {
            let pairs = iproduct!(a, b).filter(|(a, b)| matches(a, b)).map(|(a, b)| (*a, *b));
            let left = a
                .iter()
                .filter(|row| keep_left && !b.iter().any(|b| matches(row, b)))
                .map(|a| (*a, (None, None)));
            let right = b
                .iter()
                .filter(|row| keep_right && !a.iter().any(|a| matches(a, row)))
                .map(|b| ((None, None), *b));
            pairs.chain(left).chain(right).map(|(a, b)| vec![a.0, a.1, b.0, b.1]).collect()
        });
    }
}

#[test]
fn semi_and_anti_joins() {
    for ((on, matches), not) in iproduct!(CONDITIONS, ["", "NOT"]) {
        check(
            &format!("SELECT k, v FROM a WHERE {not} EXISTS (SELECT FROM b WHERE {on})"),
            |a, b| {
                a.iter()
                    .filter(|row| b.iter().any(|b| matches(row, b)) == not.is_empty())
                    .map(|a| vec![a.0, a.1])
                    .collect()
            },
        );
    }
}

#[test]
fn a_join_of_inputs_that_have_keys() {
    let side = |table| format!("(SELECT k, count(*) n FROM {table} GROUP BY k) {table}");
    check(
        &format!("SELECT a.k, a.n, b.n m FROM {} LEFT JOIN {} ON a.k = b.k", side("a"), side("b")),
        |a, b| {
            let count = |table: &Table, k| {
                Some(table.iter().filter(|row| row.0 == k).count() as i64).filter(|&n| n > 0)
            };
            groups(a).map(|(k, _)| vec![k, count(a, k), k.and(count(b, k))]).collect()
        },
    );
}

#[test]
fn top_n_and_window_functions() {
    let ranked = |a: &Table| {
        let rank = |(k, values): (Value, Vec<Value>)| {
            values.into_iter().sorted().zip(1..).map(move |(v, n)| vec![k, v, Some(n)])
        };
        groups(a).flat_map(rank).collect_vec()
    };
    let numbered =
        "SELECT k, v, row_number() OVER (PARTITION BY k ORDER BY v NULLS FIRST) n FROM a";
    check(numbered, |a, _| ranked(a));
    check(&format!("SELECT * FROM ({numbered}) r WHERE n <= 3"), |a, _| {
        ranked(a).into_iter().filter(|row| row[2] <= Some(3)).collect()
    });
    check("SELECT v FROM a ORDER BY v DESC NULLS LAST LIMIT 4 OFFSET 2", |a, _| {
        a.iter().map(|row| vec![row.1]).sorted().rev().skip(2).take(4).collect()
    });
}

#[test]
fn sets_and_constant_rows() {
    check("SELECT g FROM a, generate_series(1, k) g UNION ALL VALUES (7)", |a, _| {
        a.iter().flat_map(|row| 1..=row.0.unwrap_or(0)).chain([7]).map(|g| vec![Some(g)]).collect()
    });
}

#[test]
fn rows_enter_and_leave_by_the_clock() {
    let now = "extract(epoch FROM now())";
    check_in_time(
        &format!("SELECT k, v FROM a WHERE v > {now} - 3 AND k * 4 <= {now}"),
        |a, _, now| {
            let is_in =
                |(k, v): &&(Value, Value)| *v > Some(now - 3) && k.is_some_and(|k| k * 4 <= now);
            a.iter().filter(is_in).map(|row| vec![row.0, row.1]).collect()
        },
    );
    check_in_time(&format!("SELECT DISTINCT v FROM a WHERE v = floor({now} / 2)"), |a, _, now| {
        a.iter().filter(|row| row.1 == Some(now / 2)).map(|row| vec![row.1]).unique().collect()
    });
}
