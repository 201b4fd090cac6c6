//! The functions that the binder knows by name, and so no registry lists, for `pg_proc`.

use weir_types::Type;

use super::{aggregate, window};
use crate::functions::Param;

const AGGREGATES: &str = "array_agg avg bit_and bit_or bit_xor bool_and bool_or corr count \
    covar_pop covar_samp every json_agg json_object_agg jsonb_agg jsonb_object_agg max min mode \
    percentile_cont percentile_disc regr_avgx regr_avgy regr_count regr_intercept regr_r2 \
    regr_slope regr_sxx regr_sxy regr_syy stddev stddev_pop stddev_samp string_agg sum var_pop \
    var_samp variance";

const WINDOW_FUNCTIONS: &str = "cume_dist dense_rank first_value lag last_value lead nth_value \
    ntile percent_rank rank row_number";

/// Those that tell of the connection.
const SESSION_VALUES: [(&str, Type); 8] = [
    ("current_database", Type::Name),
    ("current_schema", Type::Name),
    ("current_user", Type::Name),
    ("now", Type::Timestamptz),
    ("session_user", Type::Name),
    ("statement_timestamp", Type::Timestamptz),
    ("transaction_timestamp", Type::Timestamptz),
    ("version", Type::Text),
];

pub struct Signature {
    pub name: &'static str,
    /// Its `prokind`.
    pub kind: &'static str,
    pub params: Vec<Param>,
    pub returns: Param,
}

pub fn all() -> Vec<Signature> {
    let mut all = Vec::new();
    let mut add = |name, kind, params, returns| all.push(Signature { name, kind, params, returns });
    for name in AGGREGATES.split_whitespace() {
        let overloads = aggregate::function(name).map(|known| aggregate::overloads(name, known));
        for (params, returns) in overloads.unwrap_or_default() {
            add(name, "a", params, returns);
        }
    }
    for name in WINDOW_FUNCTIONS.split_whitespace() {
        if let Some((_, params, returns)) = window::signature(name) {
            add(name, "w", params, returns);
        }
    }
    for (name, returns) in SESSION_VALUES {
        add(name, "f", Vec::new(), Param::Is(returns));
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_binder_knows_every_listed_name() {
        assert!(AGGREGATES.split_whitespace().all(aggregate::exists));
        assert!(WINDOW_FUNCTIONS.split_whitespace().all(window::exists));
    }
}
