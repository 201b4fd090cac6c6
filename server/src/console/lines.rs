//! A session's answer to some SQL, as lines of JSON.
//!
//! The session is read only as fast as the HTTP client takes the lines, and ends when it goes.

use std::convert::Infallible;

use axum::body::Body;
use bytes::BytesMut;
use futures::stream;
use pgwire::messages::copy::CopyFail;
use pgwire::messages::data::{DataRow, FieldDescription};
use pgwire::messages::response::TransactionStatus;
use pgwire::messages::simplequery::Query;
use pgwire::messages::terminate::Terminate;
use pgwire::messages::{DecodeContext, PgWireBackendMessage as Backend, ProtocolVersion};
use serde_json::{Map, Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use weir_types::{Result, SqlError};

use crate::protocol::Message;

const READ_BYTES: usize = 64 << 10;

pub async fn answer(mut session: DuplexStream, sql: &str) -> Result<Body> {
    // All that the session will need is sent at once. Outside a COPY it ignores the CopyFail.
    let mut output = BytesMut::new();
    for message in [
        Message::Query(Query::new(sql.to_owned())),
        Message::CopyFail(CopyFail::new("the console has no data to send".to_owned())),
        Message::Terminate(Terminate::new()),
    ] {
        message.encode(&mut output).map_err(SqlError::internal)?;
    }
    // A session that has ended already has said why, and that is read below.
    let _ = session.write_all(&output).await;
    let chunks = stream::unfold(Some((session, BytesMut::new())), |state| async move {
        let (mut session, mut input) = state?;
        let (chunk, state) = match next_chunk(&mut session, &mut input).await {
            Ok(chunk) => (chunk?, Some((session, input))),
            Err(failure) => (format!("{}\n", error(&failure)), None),
        };
        Some((Ok::<_, Infallible>(chunk), state))
    });
    Ok(Body::from_stream(chunks))
}

/// The lines that are ready, or `None` once the session has ended and given up its seat.
async fn next_chunk(session: &mut DuplexStream, input: &mut BytesMut) -> Result<Option<String>> {
    let (mut chunk, context) = (String::new(), DecodeContext::new(ProtocolVersion::PROTOCOL3_0));
    while chunk.is_empty() {
        input.reserve(READ_BYTES);
        if session.read_buf(input).await.map_err(SqlError::internal)? == 0 {
            return Ok(None);
        }
        while let Some(message) = Backend::decode(input, &context).map_err(SqlError::internal)? {
            chunk.extend(line(message).map(|line| format!("{line}\n")));
        }
    }
    Ok(Some(chunk))
}

fn line(message: Backend) -> Option<Value> {
    Some(match message {
        Backend::RowDescription(description) => {
            let column = |it: &FieldDescription| json!({ "name": it.name, "type": it.type_id });
            json!({ "columns": description.fields.iter().map(column).collect::<Value>() })
        }
        Backend::DataRow(row) => values(&row),
        Backend::CopyOutResponse(_) => json!({ "columns": [{ "name": "line", "type": 25 }] }),
        Backend::CopyData(copy) => {
            json!([String::from_utf8_lossy(copy.data.strip_suffix(b"\n").unwrap_or(&copy.data))])
        }
        Backend::CommandComplete(complete) => json!({ "done": complete.tag }),
        Backend::ErrorResponse(response) => json!({ "error": report(response.fields) }),
        Backend::NoticeResponse(response) => json!({ "notice": report(response.fields) }),
        Backend::ReadyForQuery(ready) if !matches!(ready.status, TransactionStatus::Idle) => {
            let message = "the transaction was left open, and is rolled back";
            let hint = "Each run is a session of its own, so put COMMIT in the same run.";
            json!({ "notice": { "code": "01000", "message": message, "hint": hint } })
        }
        _ => return None,
    })
}

/// Each value follows its length, which is -1 for a null.
fn values(row: &DataRow) -> Value {
    let mut rest = &row.data[..];
    std::iter::from_fn(|| {
        let (length, after) = rest.split_first_chunk::<4>()?;
        let length = usize::try_from(i32::from_be_bytes(*length)).ok();
        let (text, after) = after.split_at_checked(length.unwrap_or(0))?;
        rest = after;
        Some(length.map(|_| String::from_utf8_lossy(text).into_owned()))
    })
    .collect()
}

fn report(fields: Vec<(u8, String)>) -> Map<String, Value> {
    let named = |(tag, text): (u8, String)| {
        let name = match tag {
            b'C' => "code",
            b'M' => "message",
            b'D' => "detail",
            b'H' => "hint",
            b'W' => "context",
            b'P' => "position",
            _ => return None,
        };
        Some((name.to_owned(), Value::String(text)))
    };
    fields.into_iter().filter_map(named).collect()
}

/// The line for an error that isn't the session's.
pub fn error(error: &SqlError) -> Value {
    let (detail, hint) = (error.detail.clone(), error.hint.clone());
    let mut fields = vec![(b'C', error.code.0.to_owned()), (b'M', error.message.clone())];
    fields.extend(detail.map(|text| (b'D', text)).into_iter().chain(hint.map(|text| (b'H', text))));
    json!({ "error": report(fields) })
}
