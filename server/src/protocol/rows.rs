//! Sends result rows, as DataRow messages or as the data of a `COPY`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use bytes::{BufMut, BytesMut};
use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::copy::{CopyData, CopyDone, CopyOutResponse};
use pgwire::messages::data::{DataRow, FieldDescription, RowDescription};
use weir_planner::bind::Origins;
use weir_planner::parse::{CopyOptions, Header};
use weir_types::{Field, Result, Zone, binary, column, text};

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
                    send_line(names, options, &[], link);
                }
            }
            Form::Tuples => link.send(copy_out(1)),
            Form::Skipped => {}
        }
    }

    pub async fn send(&self, batch: &RecordBatch, link: &mut Link) -> Result<()> {
        let (mut scratch, count) = ((String::new(), Vec::new()), self.fields.len() as i16);
        for row in 0..batch.num_rows() {
            match &self.form {
                Form::Rows { binary, .. } => {
                    let data = self.values(batch, row, |at| binary[at], &mut scratch);
                    link.send(Backend::DataRow(DataRow::new(data, count)));
                }
                Form::Lines { options, quoted } => {
                    let values = batch.columns().iter().map(|array| column::get(array, row));
                    let texts: Vec<_> = values
                        .zip(&*self.fields)
                        .map(|(value, field)| {
                            (!value.is_null())
                                .then(|| text::to_string(&value, &field.ty, self.zone))
                        })
                        .collect();
                    send_line(texts.iter().map(Option::as_deref), options, quoted, link);
                }
                Form::Tuples => {
                    let data = self.values(batch, row, |_| true, &mut scratch);
                    self.send_binary(&count.to_be_bytes(), &data, link);
                }
                Form::Skipped => break,
            }
            link.flush_if_full().await?;
        }
        Ok(())
    }

    /// Sends what comes after the rows of a `COPY`.
    pub fn end_copy(&self, link: &mut Link) {
        if matches!(self.form, Form::Tuples) {
            self.send_binary(copy::binary::TRAILER, &[], link);
        }
        link.send(Backend::CopyDone(CopyDone::new()));
    }

    /// A row's values, each after its length.
    fn values(
        &self,
        batch: &RecordBatch,
        row: usize,
        is_binary: impl Fn(usize) -> bool,
        (written, bytes): &mut (String, Vec<u8>),
    ) -> BytesMut {
        let mut data = BytesMut::with_capacity(16 * self.fields.len());
        for (at, (array, field)) in batch.columns().iter().zip(&*self.fields).enumerate() {
            let value = column::get(array, row);
            let encoded = if value.is_null() {
                data.put_i32(-1);
                continue;
            } else if is_binary(at) {
                bytes.clear();
                binary::write(&value, &field.ty, bytes);
                bytes.as_slice()
            } else {
                written.clear();
                text::write(&value, &field.ty, self.zone, written);
                written.as_bytes()
            };
            data.put_i32(encoded.len() as i32);
            data.put_slice(encoded);
        }
        data
    }

    /// Drivers take each message for one row, so the header has none of its own.
    fn send_binary(&self, count: &[u8], values: &[u8], link: &mut Link) {
        let opened = self.opened.swap(true, Ordering::Relaxed);
        let header: &[u8] = if opened { &[] } else { copy::binary::HEADER };
        link.send(Backend::CopyData(CopyData::new([header, count, values].concat().into())));
    }
}

fn send_line<'a>(
    values: impl Iterator<Item = Option<&'a str>>,
    options: &CopyOptions,
    quoted: &[bool],
    link: &mut Link,
) {
    let mut line = Vec::new();
    copy::write_line(values, options, quoted, &mut line);
    link.send(Backend::CopyData(CopyData::new(line.into())));
}
