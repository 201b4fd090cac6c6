//! The further settings of PostgreSQL's that its clients read or set.

use super::{Definition, Normalize, one_of, setting, switch, timeout};

const fn fixed(name: &'static str, value: &'static str) -> Definition {
    setting(name, value, false, None)
}

const fn inert(name: &'static str, default: &'static str, normalize: Normalize) -> Definition {
    setting(name, default, false, Some(normalize))
}

pub(super) const MEANINGFUL: &[Definition] = &[
    fixed("block_size", "8192"),
    setting("idle_in_transaction_session_timeout", "10min", false, Some(timeout)),
    setting("is_superuser", "off", true, None),
    fixed("lc_collate", "C"),
    fixed("lc_ctype", "C"),
    setting("lock_timeout", "0", false, Some(timeout)),
    fixed("max_connections", "1000"),
    fixed("max_identifier_length", "63"),
    fixed("max_index_keys", "32"),
    fixed("max_prepared_transactions", "0"),
    setting("session_authorization", "", true, None),
    fixed("transaction_read_only", "off"),
];

/// No value that these take could change a result.
pub(super) const INERT: &[Definition] = &[
    inert("check_function_bodies", "on", switch),
    inert("cursor_tuple_fraction", "0.1", amount),
    inert("default_statistics_target", "100", amount),
    inert("default_table_access_method", "heap", |value| one_of(value, &["heap"])),
    inert("default_tablespace", "", |value| one_of(value, &["", "pg_default"])),
    inert("default_transaction_deferrable", "off", switch),
    inert("default_with_oids", "off", |value| switch(value).filter(|value| value == "off")),
    inert("effective_cache_size", "4GB", amount),
    inert("enable_bitmapscan", "on", switch),
    inert("enable_hashagg", "on", switch),
    inert("enable_hashjoin", "on", switch),
    inert("enable_indexonlyscan", "on", switch),
    inert("enable_indexscan", "on", switch),
    inert("enable_material", "on", switch),
    inert("enable_memoize", "on", switch),
    inert("enable_mergejoin", "on", switch),
    inert("enable_nestloop", "on", switch),
    inert("enable_seqscan", "on", switch),
    inert("enable_sort", "on", switch),
    inert("escape_string_warning", "off", switch),
    inert("from_collapse_limit", "8", amount),
    inert("geqo", "on", switch),
    inert("jit", "off", switch),
    inert("join_collapse_limit", "8", amount),
    inert("lc_messages", "C", plain_locale),
    inert("lc_monetary", "C", plain_locale),
    inert("lc_numeric", "C", plain_locale),
    inert("lc_time", "C", plain_locale),
    inert("maintenance_work_mem", "64MB", amount),
    inert("max_parallel_workers_per_gather", "0", amount),
    inert("plan_cache_mode", "auto", |value| {
        one_of(value, &["auto", "force_custom_plan", "force_generic_plan"])
    }),
    inert("random_page_cost", "4", amount),
    inert("row_security", "on", switch),
    inert("seq_page_cost", "1", amount),
    inert("synchronize_seqscans", "on", switch),
    // A commit is durable by the time it returns, whichever of these is asked for.
    inert("synchronous_commit", "on", |value| {
        switch(value).or_else(|| one_of(value, &["local", "remote_write", "remote_apply"]))
    }),
    inert("temp_buffers", "8MB", amount),
    inert("transaction_deferrable", "off", switch),
    inert("work_mem", "4MB", amount),
    inert("xmlbinary", "base64", |value| one_of(value, &["base64", "hex"])),
    inert("xmloption", "content", |value| one_of(value, &["content", "document"])),
];

/// A number, perhaps with a unit of memory.
fn amount(value: &str) -> Option<String> {
    let number =
        ["kB", "MB", "GB", "TB", "B"].into_iter().find_map(|unit| value.strip_suffix(unit));
    let number: f64 = number.unwrap_or(value).trim().parse().ok()?;
    (number.is_finite() && number >= 0.0).then(|| value.to_owned())
}

fn plain_locale(value: &str) -> Option<String> {
    one_of(value, &["c", "posix", "c.utf-8", "c.utf8"]).map(|_| value.to_owned())
}
