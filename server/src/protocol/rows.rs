//! Sends result rows, as DataRow messages or as the data of a `COPY`.

use std::borrow::Borrow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use bytes::{BufMut, Bytes, BytesMut};
use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::copy::{CopyData, CopyDone, CopyOutResponse};
use pgwire::messages::data::{DataRow, FieldDescription, RowDescription};
use weir_planner::bind::Origins;
use weir_planner::parse::{CopyFormat, CopyOptions, Header};
use weir_types::{Datum, Field, Result, Zone, binary, column, text};

use super::link::BUFFER_BYTES;
use super::{Link, violation};
use crate::copy;

/// For each of `count` values, whether a list of format codes asks for binary.
pub fn is_binary(codes: &[i16], count: usize) -> Result<Vec<bool>> {
    if codes.iter().any(|code| !matches!(code, 0 | 1)) || codes.len() > 1 && codes.len() != count {
        return Err(violation("the format codes don't fit the values"));
    }
    Ok((0..count).map(|index| codes.get(index).or(codes.first()) == Some(&1)).collect())
}

pub struct Encoding {
    fields: Arc<[Field]>,
    zone: Zone,
    form: Form,
    /// The header of a binary `COPY` has been sent.
    opened: AtomicBool,
}

enum Form {
    Rows { binary: Vec<bool>, origins: Origins },
    Lines { options: Box<CopyOptions>, quoted: Vec<bool> },
    Tuples,
    Skipped,
}

/// All that decides which bytes a row becomes.
#[derive(PartialEq)]
pub struct Style {
    fields: Arc<[Field]>,
    zone: Zone,
    /// For each column, whether it is binary or, in a line, quoted.
    flags: Vec<bool>,
    /// A line's format, delimiter and NULL.
    line: Option<(CopyFormat, u8, String)>,
}

/// Where a value is written before its length is known.
type Scratch = (String, Vec<u8>);

impl Encoding {
    fn new(fields: Arc<[Field]>, zone: Zone, form: Form) -> Self {
        Self { fields, zone, form, opened: AtomicBool::new(false) }
    }

    pub fn rows(
        fields: Arc<[Field]>,
        origins: Origins,
        formats: &[i16],
        zone: Zone,
    ) -> Result<Self> {
        let binary = is_binary(formats, fields.len())?;
        Ok(Self::new(fields, zone, Form::Rows { binary, origins }))
    }

    pub fn copy(fields: Arc<[Field]>, options: CopyOptions, zone: Zone) -> Result<Self> {
        options.check_columns(&fields)?;
        let quoted = fields.iter().map(|field| options.force_quote.has(field)).collect();
        let form = match options.binary {
            true => Form::Tuples,
            false => Form::Lines { options: Box::new(options), quoted },
        };
        Ok(Self::new(fields, zone, form))
    }

    /// For `MOVE`, which sends nothing.
    pub fn skipped() -> Self {
        Self::new(Arc::default(), Zone::default(), Form::Skipped)
    }

    /// Sends what comes before the rows.
    pub fn describe(&self, link: &mut Link) {
        let width = self.fields.len();
        let copy_out = |format: i8| {
            let formats = vec![format.into(); width];
            Backend::CopyOutResponse(CopyOutResponse::new(format, width as i16, formats))
        };
        match &self.form {
            Form::Rows { binary, origins } => {
                let describe = |(at, Field { name, ty }): (usize, &Field)| {
                    let origin = origins.get(at).copied().flatten();
                    FieldDescription::new(
                        name.clone(),
                        origin.map_or(0, |origin| origin.relation.oid() as i32),
                        origin.map_or(0, |origin| (origin.position + 1) as i16),
                        ty.oid(),
                        ty.length(),
                        ty.modifier(),
                        binary[at].into(),
                    )
                };
                link.send(Backend::RowDescription(RowDescription::new(
                    self.fields.iter().enumerate().map(describe).collect(),
                )));
            }
            Form::Lines { options, .. } => {
                link.send(copy_out(0));
                if options.header == Header::Present {
                    let names = self.fields.iter().map(|field| Some(field.name.as_str()));
                    link.send(line(names, options, &[]));
                }
            }
            Form::Tuples => link.send(copy_out(1)),
            Form::Skipped => {}
        }
    }

    pub async fn send(&self, batch: &RecordBatch, link: &mut Link) -> Result<()> {
        let mut scratch = Scratch::default();
        for row in 0..batch.num_rows() {
            let Some(message) = self.message(row_of(batch, row), &mut scratch) else { break };
            link.send(message);
            link.flush_if_full().await?;
        }
        Ok(())
    }

    pub fn send_row<'a>(&self, values: impl Iterator<Item = &'a Datum>, link: &mut Link) {
        if let Some(message) = self.message(values, &mut Scratch::default()) {
            link.send(message);
        }
    }

    /// `None` if its messages are of no use to another connection.
    pub fn style(&self) -> Option<Style> {
        let (flags, line) = match &self.form {
            Form::Rows { binary, .. } => (binary, None),
            Form::Lines { options, quoted } => {
                (quoted, Some((options.format, options.delimiter, options.null.clone())))
            }
            Form::Tuples | Form::Skipped => return None,
        };
        Some(Style { fields: self.fields.clone(), zone: self.zone, flags: flags.clone(), line })
    }

    /// What [`Self::send`] would send, in runs of whole messages. `None` if it is over `most` bytes.
    pub fn encode(&self, batch: &RecordBatch, mut most: usize) -> Option<Arc<[Bytes]>> {
        let (mut runs, mut run, mut scratch) = (Vec::new(), BytesMut::new(), Scratch::default());
        for row in 0..batch.num_rows() {
            self.message(row_of(batch, row), &mut scratch)?.encode(&mut run).ok()?;
            if run.len() >= BUFFER_BYTES || row + 1 == batch.num_rows() {
                most = most.checked_sub(run.len())?;
                runs.push(Bytes::copy_from_slice(&run));
                run.clear();
            }
        }
        Some(runs.into())
    }

    fn message<D: Borrow<Datum>>(
        &self,
        values: impl Iterator<Item = D>,
        scratch: &mut Scratch,
    ) -> Option<Backend> {
        let count = self.fields.len() as i16;
        Some(match &self.form {
            Form::Rows { binary, .. } => {
                Backend::DataRow(DataRow::new(self.values(values, |at| binary[at], scratch), count))
            }
            Form::Lines { options, quoted } => {
                let shown = |(value, field): (D, &Field)| {
                    let value: &Datum = value.borrow();
                    (!value.is_null()).then(|| text::to_string(value, &field.ty, self.zone))
                };
                let texts: Vec<_> = values.zip(&*self.fields).map(shown).collect();
                line(texts.iter().map(Option::as_deref), options, quoted)
            }
            Form::Tuples => {
                self.tuple(&count.to_be_bytes(), &self.values(values, |_| true, scratch))
            }
            Form::Skipped => return None,
        })
    }

    /// Sends what comes after the rows of a `COPY`.
    pub fn end_copy(&self, link: &mut Link) {
        if matches!(self.form, Form::Tuples) {
            link.send(self.tuple(copy::binary::TRAILER, &[]));
        }
        link.send(Backend::CopyDone(CopyDone::new()));
    }

    /// A row's values, each after its length.
    fn values<D: Borrow<Datum>>(
        &self,
        values: impl Iterator<Item = D>,
        is_binary: impl Fn(usize) -> bool,
        (written, bytes): &mut Scratch,
    ) -> BytesMut {
        let mut data = BytesMut::with_capacity(16 * self.fields.len());
        for (at, (value, field)) in values.zip(&*self.fields).enumerate() {
            let value: &Datum = value.borrow();
            let encoded = if value.is_null() {
                data.put_i32(-1);
                continue;
            } else if is_binary(at) {
                bytes.clear();
                binary::write(value, &field.ty, bytes);
                bytes.as_slice()
            } else {
                written.clear();
                text::write(value, &field.ty, self.zone, written);
                written.as_bytes()
            };
            data.put_i32(encoded.len() as i32);
            data.put_slice(encoded);
        }
        data
    }

    /// Drivers take each message for one row, so the header has none of its own.
    fn tuple(&self, count: &[u8], values: &[u8]) -> Backend {
        let opened = self.opened.swap(true, Ordering::Relaxed);
        let header: &[u8] = if opened { &[] } else { copy::binary::HEADER };
        Backend::CopyData(CopyData::new([header, count, values].concat().into()))
    }
}

fn row_of(batch: &RecordBatch, row: usize) -> impl Iterator<Item = Datum> {
    batch.columns().iter().map(move |array| column::get(array, row))
}

fn line<'a>(
    values: impl Iterator<Item = Option<&'a str>>,
    options: &CopyOptions,
    quoted: &[bool],
) -> Backend {
    let mut line = Vec::new();
    copy::write_line(values, options, quoted, &mut line);
    Backend::CopyData(CopyData::new(line.into()))
}
