//! PostgreSQL 15's keywords, and the names that they make need quotes.

use itertools::Itertools;
use weir_types::{Datum, Result, Type};

use crate::functions::registry::{Args, Param, Registry, RowIter};

const RESERVED: &str = "\
    all analyse analyze and any array as asc asymmetric both case cast check collate column \
    constraint create current_catalog current_date current_role current_time current_timestamp \
    current_user default deferrable desc distinct do else end except false fetch for foreign from \
    grant group having in initially intersect into lateral leading limit localtime localtimestamp \
    not null offset on only or order placing primary references returning select session_user \
    some symmetric table then to trailing true union unique user using variadic when where window \
    with";
const FUNCTION_NAMES: &str = "\
    authorization binary collation concurrently cross current_schema freeze full ilike inner is \
    isnull join left like natural notnull outer overlaps right similar tablesample verbose";
const COLUMN_NAMES: &str = "\
    between bigint bit boolean char character coalesce dec decimal exists extract float greatest \
    grouping inout int integer interval least national nchar none normalize nullif numeric out \
    overlay position precision real row setof smallint substring time timestamp treat trim values \
    varchar xmlattributes xmlconcat xmlelement xmlexists xmlforest xmlnamespaces xmlparse xmlpi \
    xmlroot xmlserialize xmltable";
const UNRESERVED: &str = "\
    abort absolute access action add admin after aggregate also alter always asensitive assertion \
    assignment at atomic attach attribute backward before begin breadth by cache call called \
    cascade cascaded catalog chain characteristics checkpoint class close cluster columns comment \
    comments commit committed compression configuration conflict connection constraints content \
    continue conversion copy cost csv cube current cursor cycle data database day deallocate \
    declare defaults deferred definer delete delimiter delimiters depends depth detach dictionary \
    disable discard document domain double drop each enable encoding encrypted enum escape event \
    exclude excluding exclusive execute explain expression extension external family filter \
    finalize first following force forward function functions generated global granted groups \
    handler header hold hour identity if immediate immutable implicit import include including \
    increment index indexes inherit inherits inline input insensitive insert instead invoker \
    isolation key label language large last leakproof level listen load local location lock \
    locked logged mapping match matched materialized maxvalue merge method minute minvalue mode \
    month move name names new next nfc nfd nfkc nfkd no normalized nothing notify nowait nulls \
    object of off oids old operator option options ordinality others over overriding owned owner \
    parallel parameter parser partial partition passing password plans policy preceding prepare \
    prepared preserve prior privileges procedural procedure procedures program publication quote \
    range read reassign recheck recursive ref referencing refresh reindex relative release rename \
    repeatable replace replica reset restart restrict return returns revoke role rollback rollup \
    routine routines rows rule savepoint schema schemas scroll search second security sequence \
    sequences serializable server session set sets share show simple skip snapshot sql stable \
    standalone start statement statistics stdin stdout storage stored strict strip subscription \
    support sysid system tables tablespace temp template temporary text ties transaction \
    transform trigger truncate trusted type types uescape unbounded uncommitted unencrypted \
    unknown unlisten unlogged until update vacuum valid validate validator value varying version \
    view views volatile whitespace within without work wrapper write xml year yes zone";
/// The words that are an alias only after `AS`.
const NEED_AS: &str = "\
    array as char character create day except fetch filter for from grant group having hour \
    intersect into isnull limit minute month notnull offset on order over overlaps precision \
    returning second to union varying where window with within without year";

pub(super) fn register(registry: &mut Registry) {
    let columns = [
        ("word", Type::Text),
        ("catcode", Type::Char),
        ("barelabel", Type::Bool),
        ("catdesc", Type::Text),
        ("baredesc", Type::Text),
    ];
    registry.set("pg_get_keywords", &[], &columns.map(|(name, ty)| (name, Param::Is(ty))), list);
}

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|other| other == word)
}

/// A name as SQL has to write it.
pub fn identifier(name: &str) -> String {
    let plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && ![RESERVED, FUNCTION_NAMES, COLUMN_NAMES].into_iter().any(|words| is_among(name, words));
    if plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

fn list(_: &Args) -> Result<RowIter> {
    let categories = [
        (RESERVED, "R", "reserved"),
        (FUNCTION_NAMES, "T", "reserved (can be function or type name)"),
        (COLUMN_NAMES, "C", "unreserved (cannot be function or type name)"),
        (UNRESERVED, "U", "unreserved"),
    ];
    let rows = categories.into_iter().flat_map(|(words, code, category)| {
        words.split(' ').map(move |word| -> Vec<Datum> {
            let is_bare = !is_among(word, NEED_AS);
            let as_alias = if is_bare { "can be bare label" } else { "requires AS" };
            vec![word.into(), code.into(), is_bare.into(), category.into(), as_alias.into()]
        })
    });
    Ok(Box::new(rows.sorted().map(Ok)))
}
