//! The extended protocol: Parse, Bind, Describe, Execute and Close.
//!
//! A prepared statement is its syntax and its parameters' types. Unless it is a key lookup, it is
//! planned anew for each execution, with the values in place, and so can never be stale.

use std::sync::Arc;

use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, CloseComplete, Describe, Execute, Parse, ParseComplete, PortalSuspended,
};
use pgwire::messages::response::EmptyQueryResponse;
use weir_planner::parse::parse;
use weir_types::{Datum, Result, SqlError, Type, binary, text};

use super::rows::is_binary;
use super::{Encoding, Message, violation};
use crate::database::shown_text;
use crate::session::{Prepared, Session};

/// `character`, as which drivers bind some strings. It stands for its text less trailing blanks.
const BLANK_PADDED: u32 = 1042;

impl Session {
    /// Also returns the text that an error's location would be in.
    pub(super) async fn extended(&mut self, message: Message) -> (Result<()>, Option<Arc<str>>) {
        match message {
            Message::Parse(message) => (self.parse(&message), Some(message.query.into())),
            Message::Bind(message) => (self.bind(message), None),
            Message::Describe(message) => (self.describe_message(&message), None),
            Message::Execute(message) => (self.execute(message).await, None),
            Message::Close(message) => {
                let name = message.name.unwrap_or_default();
                match message.target_type {
                    b'S' => drop(self.prepared.remove(&name)),
                    _ => drop(self.portals.remove(&name)),
                }
                self.link.send(Backend::CloseComplete(CloseComplete::new()));
                (Ok(()), None)
            }
            _ => (Err(violation("unexpected message")), None),
        }
    }

    fn parse(&mut self, message: &Parse) -> Result<()> {
        let name = message.name.clone().unwrap_or_default();
        if !name.is_empty() {
            self.check_statement_is_free(&name)?;
        }
        self.prepared.remove(&name);
        let mut statements = parse(&message.query, self.settings.context())?;
        if statements.len() > 1 {
            return Err(SqlError::syntax(
                "cannot insert multiple commands into a prepared statement",
            ));
        }
        let declared = |&oid: &u32| match oid {
            0 => Ok(Type::Unknown),
            BLANK_PADDED => Ok(Type::Varchar(None)),
            _ => Type::from_oid(oid).ok_or_else(|| {
                SqlError::unsupported(format!("a parameter of the type with oid {oid}"))
            }),
        };
        let types = message.type_oids.iter().map(declared).collect::<Result<_>>()?;
        let mut prepared = self.prepare(statements.pop().map(Arc::new), types)?;
        for (oid, &declared) in prepared.oids.iter_mut().zip(&message.type_oids) {
            if declared == BLANK_PADDED {
                *oid = declared;
            }
        }
        prepared.text = shown_text(&message.query);
        self.prepared.insert(name, prepared);
        self.link.send(Backend::ParseComplete(ParseComplete::new()));
        Ok(())
    }

    fn bind(&mut self, message: Bind) -> Result<()> {
        let source = message.statement_name.unwrap_or_default();
        let prepared = self.prepared(&source)?;
        let Prepared { types, oids, .. } = prepared;
        if message.parameters.len() != types.len() {
            let (given, needed) = (message.parameters.len(), types.len());
            return Err(violation(format!(
                "bind message supplies {given} parameters, but prepared statement \"{source}\" requires {needed}"
            )));
        }
        let binary = is_binary(&message.parameter_format_codes, types.len())?;
        let zone = self.settings.zone();
        let name = message.portal_name.unwrap_or_default();
        let value = |(index, bytes): (usize, &Option<bytes::Bytes>)| {
            let value = match bytes {
                None => Ok(Datum::Null),
                Some(bytes) if oids[index] == BLANK_PADDED => {
                    text::from_utf8(bytes).map(|text| Datum::from(text.trim_end_matches(' ')))
                }
                Some(bytes) if binary[index] => binary::read(bytes, &types[index]),
                Some(bytes) => {
                    text::from_utf8(bytes).and_then(|given| text::parse(given, &types[index], zone))
                }
            };
            value.map_err(|error| {
                error.with_context(match name.as_str() {
                    "" => format!("unnamed portal parameter ${}", index + 1),
                    name => format!("portal \"{name}\" parameter ${}", index + 1),
                })
            })
        };
        let values = message.parameters.iter().enumerate().map(value).collect::<Result<_>>()?;
        if !name.is_empty() {
            self.check_portal_is_free(&name)?;
        }
        let portal = prepared.portal(values, message.result_column_format_codes);
        self.portals.insert(name, portal);
        self.link.send(Backend::BindComplete(BindComplete::new()));
        Ok(())
    }

    fn describe_message(&mut self, message: &Describe) -> Result<()> {
        let name = message.name.as_deref().unwrap_or_default();
        let ((fields, origins), formats) = if message.target_type == b'S' {
            let Prepared { oids, fields, origins, .. } = self.prepared(name)?.clone();
            self.link.send(Backend::ParameterDescription(ParameterDescription::new(oids)));
            ((fields, origins), Vec::new())
        } else {
            self.portal(name)?
                .as_ref()
                .map(|portal| (self.columns_of(portal), portal.formats.clone()))
                .unwrap_or_default()
        };
        match fields {
            Some(fields) => Encoding::rows(fields, origins, &formats, self.settings.zone())?
                .describe(&mut self.link),
            None => self.link.send(Backend::NoData(NoData::new())),
        }
        Ok(())
    }

    async fn execute(&mut self, message: Execute) -> Result<()> {
        let name = message.name.unwrap_or_default();
        self.portal(&name)?;
        let Some(mut portal) = self.portals.get_mut(&name).and_then(Option::take) else {
            self.link.send(Backend::EmptyQueryResponse(EmptyQueryResponse::new()));
            return Ok(());
        };
        self.presence.begin(portal.text.clone());
        let outcome = self
            .run_portal(
                &mut portal,
                false,
                u64::try_from(message.max_rows).ok().filter(|&most| most > 0),
            )
            .await;
        // A statement that ends the transaction has closed its own portal.
        self.portals.entry(name).and_modify(|place| *place = Some(portal));
        match outcome? {
            Some(tag) => self.link.complete(tag),
            None => self.link.send(Backend::PortalSuspended(PortalSuspended::new())),
        }
        Ok(())
    }
}
