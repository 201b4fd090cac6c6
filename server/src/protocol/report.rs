//! An error or a notice, as the fields of the message that carries it.

use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use weir_types::SqlError;

use super::STALE_PLAN;

pub(super) fn message(error: &SqlError, severity: &str, sql: Option<&str>) -> Backend {
    const LONGEST: usize = 4096;
    let position = error.location.zip(sql).map(|((line, column), sql)| {
        let before: usize = sql
            .split_inclusive('\n')
            .take(line as usize - 1)
            .map(|line| line.chars().count())
            .sum();
        (before as u64 + column).to_string()
    });
    let (detail, hint, context) =
        (error.detail.as_deref(), error.hint.as_deref(), error.context.as_deref());
    let always = [(b'S', severity), (b'V', severity), (b'C', error.code.0), (b'M', &error.message)]
        .map(Some);
    let (schema, table) = error.table.as_ref().map(|it| (it.0.as_str(), it.1.as_str())).unzip();
    let optional = [
        (b'D', detail),
        (b'H', hint),
        (b'W', context),
        (b'P', position.as_deref()),
        (b's', schema),
        (b't', table),
        (b'c', error.column.as_deref()),
        (b'n', error.constraint.as_deref()),
    ]
    .map(|(tag, text)| Some((tag, text?)));
    let field = |(tag, text): (u8, &str)| {
        (tag, text[..text.floor_char_boundary(LONGEST)].replace('\0', "\\0"))
    };
    // Drivers go by the name of PostgreSQL's routine to prepare the statement again themselves.
    let routine = (error.message == STALE_PLAN).then_some((b'R', "RevalidateCachedQuery"));
    let fields = always.into_iter().chain(optional).chain([routine]).flatten().map(field).collect();
    match severity {
        "ERROR" | "FATAL" => Backend::ErrorResponse(ErrorResponse::new(fields)),
        _ => Backend::NoticeResponse(NoticeResponse::new(fields)),
    }
}
