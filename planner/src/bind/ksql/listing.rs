//! The functions that `SHOW FUNCTIONS` lists.

use itertools::Itertools;

use super::{AGGREGATES, SPECIAL_FUNCTIONS};
use crate::functions::ksql_functions;

/// Each of ksqlDB's functions in order, by its name in capitals, with its kind.
pub fn functions() -> Vec<(String, &'static str)> {
    let registered = ksql_functions()
        .into_iter()
        .map(|(name, is_table)| (name, if is_table { "TABLE" } else { "SCALAR" }));
    let all = registered
        .chain(SPECIAL_FUNCTIONS.iter().map(|&name| (name, "SCALAR")))
        .chain(AGGREGATES.iter().map(|&name| (name, "AGGREGATE")));
    all.map(|(name, kind)| (name.to_ascii_uppercase(), kind)).sorted().dedup().collect()
}
