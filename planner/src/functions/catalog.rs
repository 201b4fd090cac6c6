//! The functions that clients call beside the catalog, and that need nothing from it.

mod keywords;
mod vector;

pub use keywords::identifier;
pub use vector::SUBSCRIPTED;

use weir_types::native::{self, Int4, Int8, Text};
use weir_types::{Datum, Result, SqlError, Type};

use super::array::{array_arg, collect_array};
use super::registry::{Args, Param, Registry, RowIter};
use super::string::text_arg;

/// In the order of PostgreSQL's numbers for them.
const ENCODINGS: &str = "\
    SQL_ASCII EUC_JP EUC_CN EUC_KR EUC_TW EUC_JIS_2004 UTF8 MULE_INTERNAL LATIN1 LATIN2 LATIN3 \
    LATIN4 LATIN5 LATIN6 LATIN7 LATIN8 LATIN9 LATIN10 WIN1256 WIN1258 WIN866 WIN874 KOI8R WIN1251 \
    WIN1252 ISO_8859_5 ISO_8859_6 ISO_8859_7 ISO_8859_8 WIN1250 WIN1253 WIN1254 WIN1255 WIN1257 \
    KOI8U SJIS BIG5 GBK UHC GB18030 JOHAB SHIFT_JIS_2004";

pub const EXPAND_ARRAY: &str = "information_schema._pg_expandarray";

pub(super) fn register(registry: &mut Registry) {
    keywords::register(registry);
    vector::register(registry);

    registry.f1::<Int8, Text>("pg_size_pretty", |bytes| Ok(pretty_size(bytes)));
    registry.f1::<native::Numeric, Text>("pg_size_pretty", |bytes| {
        match bytes.trunc(0)?.to_i64().ok_or_else(|| SqlError::out_of_range(Type::Int8))? {
            -10_239..=10_239 => Ok(format!("{bytes} bytes")),
            whole => Ok(pretty_size(whole)),
        }
    });
    registry.row("pg_encoding_to_char", &[Type::Int4.into()], Type::Name, |args| {
        let number = args.values[0].as_int().and_then(|number| usize::try_from(number).ok());
        Ok(number.and_then(|number| ENCODINGS.split(' ').nth(number)).unwrap_or_default().into())
    });
    registry.f1::<Text, Int4>("pg_char_to_encoding", |name| {
        let name = name.replace(['-', '_'], "");
        let is_it = |known: &str| known.replace('_', "").eq_ignore_ascii_case(&name);
        Ok(ENCODINGS.split(' ').position(is_it).map_or(-1, |number| number as i32))
    });
    let params = [Param::Is(Type::Text), Param::Is(Type::Bool)];
    for params in [&params[..1], &params[..]] {
        registry.row("parse_ident", params, Type::array(Type::Text), parse_ident);
    }
    let columns = [("x", Param::Element), ("n", Param::Is(Type::Int4))];
    registry.set(EXPAND_ARRAY, &[Param::Array], &columns, numbered);
}

fn numbered(args: &Args) -> Result<RowIter> {
    let elements = array_arg(args, 0).iter().cloned();
    let rows: Vec<_> = elements.zip(1..).map(|(x, n)| vec![x, Datum::Int4(n)]).collect();
    Ok(Box::new(rows.into_iter().map(Ok)))
}

/// In the smallest unit of which there are fewer than 10,240.
fn pretty_size(bytes: i64) -> String {
    if bytes.unsigned_abs() < 10_240 {
        return format!("{bytes} bytes");
    }
    let (mut halves, mut unit) = (bytes / 512, "kB");
    for larger in ["MB", "GB", "TB", "PB"] {
        if halves.abs() >= 20_479 {
            (halves, unit) = (halves / 1024, larger);
        }
    }
    format!("{} {unit}", (halves + halves.signum()) / 2)
}

/// The parts of the dotted name that a text begins with, and the rest of the text. `is_plain` says
/// which characters need no quotes.
pub fn split_name(text: &str, is_plain: fn(char) -> bool) -> Option<(Vec<String>, &str)> {
    let (mut parts, mut rest) = (Vec::new(), text);
    loop {
        rest = rest.trim_ascii_start();
        let mut part = String::new();
        if rest.starts_with('"') {
            // A doubled quote ends one run and begins the next.
            while let Some(opened) = rest.strip_prefix('"') {
                let (run, after) = opened.split_once('"')?;
                part.push_str(run);
                part.extend(after.starts_with('"').then_some('"'));
                rest = after;
            }
        } else {
            let (word, after) = rest.split_at(rest.find(|c| !is_plain(c)).unwrap_or(rest.len()));
            (part, rest) = (word.to_ascii_lowercase(), after);
        }
        parts.push(Some(part).filter(|part| !part.is_empty())?);
        rest = rest.trim_ascii_start();
        match rest.strip_prefix('.') {
            Some(after) => rest = after,
            None => return Some((parts, rest)),
        }
    }
}

fn parse_ident(args: &Args) -> Result<Datum> {
    let (text, strict) = (text_arg(args, 0), args.values.get(1) != Some(&Datum::Bool(false)));
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii();
    let begins_well = !text.trim_ascii_start().starts_with(|c: char| c.is_ascii_digit());
    match split_name(text, is_plain) {
        Some((parts, rest)) if begins_well && (rest.is_empty() || !strict) => {
            collect_array(parts.into_iter().map(Datum::Text)).map(Datum::Array)
        }
        _ => Err(SqlError::invalid_parameter(format!(
            "string is not a valid identifier: \"{text}\""
        ))),
    }
}
