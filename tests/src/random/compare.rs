//! Compares two answers as multisets of rows.

use std::collections::BTreeMap;

use postgres::Client;
use postgres::types::Type;

use super::expr::Column;

pub type Rows = Vec<Vec<String>>;

/// The name and type of each column.
pub type Heading = Vec<(String, Type)>;

pub fn describe(client: &mut Client, sql: &str) -> Result<Heading, postgres::Error> {
    let statement = client.prepare(sql)?;
    let columns = statement.columns().iter();
    Ok(columns.map(|column| (column.name().to_owned(), column.type_().clone())).collect())
}

/// The rows that only one side has, if there are any.
pub fn difference(
    expected: &Rows,
    found: &Rows,
    columns: &[Column],
    heading: &Heading,
) -> Option<String> {
    let mut surplus = BTreeMap::<Vec<&str>, isize>::new();
    for (rows, weight) in [(expected, -1), (found, 1)] {
        for row in rows {
            let values = row.iter().zip(columns).map(|(value, column)| spelling(value, column));
            *surplus.entry(values.collect()).or_default() += weight;
        }
    }
    let (mut missing, mut extra) = (Vec::<&[&str]>::new(), Vec::<&[&str]>::new());
    for (row, copies) in &surplus {
        let side = if *copies < 0 { &mut missing } else { &mut extra };
        side.extend(std::iter::repeat_n(row.as_slice(), copies.unsigned_abs()));
    }
    // The floats of other kinds are exact.
    let last = columns.len() - 1;
    if columns[last].kind == "final" && heading[last].1 == Type::FLOAT8 {
        missing.retain(|row| {
            let twin = extra
                .iter()
                .position(|other| row[..last] == other[..last] && close(row[last], other[last]));
            twin.map(|at| extra.remove(at)).is_none()
        });
    }
    let show = |rows: &[&[&str]]| format!("{} rows {:?}", rows.len(), &rows[..rows.len().min(8)]);
    (!missing.is_empty() || !extra.is_empty())
        .then(|| format!("missing {}\nextra {}", show(&missing), show(&extra)))
}

/// SQL doesn't say whether a group of 1.0 and 1.00 shows one or the other.
fn spelling<'a>(value: &'a str, column: &Column) -> &'a str {
    if column.kind == "decimal" && value.contains('.') {
        value.trim_end_matches('0').trim_end_matches('.')
    } else {
        value
    }
}

fn close(a: &str, b: &str) -> bool {
    match (a.parse::<f64>(), b.parse::<f64>()) {
        (Ok(a), Ok(b)) => (a - b).abs() <= 1e-9 * a.abs().max(1.0),
        _ => false,
    }
}
