//! Sends result rows, as DataRow messages or as the lines of a `COPY`.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::{BufMut, BytesMut};
use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::copy::{CopyData, CopyOutResponse};
use pgwire::messages::data::{DataRow, FieldDescription, RowDescription};
use weir_planner::parse::CopyOptions;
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
}

enum Form {
    Rows { binary: Vec<bool> },
    Copy(CopyOptions),
}

impl Encoding {
    pub fn rows(fields: Arc<[Field]>, formats: &[i16], zone: Zone) -> Result<Self> {
        Ok(Self { form: Form::Rows { binary: is_binary(formats, fields.len())? }, fields, zone })
    }

    pub fn copy(fields: Arc<[Field]>, options: CopyOptions, zone: Zone) -> Self {
        Self { fields, zone, form: Form::Copy(options) }
    }

    /// Sends what comes before the rows.
    pub fn describe(&self, link: &mut Link) {
        match &self.form {
            Form::Rows { binary } => {
                let describe = |(Field { name, ty }, &binary): (&Field, &bool)| {
                    FieldDescription::new(
                        name.clone(),
                        0,
                        0,
                        ty.oid(),
                        ty.length(),
                        ty.modifier(),
                        binary.into(),
                    )
                };
                link.send(Backend::RowDescription(RowDescription::new(
                    self.fields.iter().zip(binary).map(describe).collect(),
                )));
            }
            Form::Copy(options) => {
                link.send(Backend::CopyOutResponse(CopyOutResponse::new(
                    0,
                    self.fields.len() as i16,
                    vec![0; self.fields.len()],
                )));
                if options.header {
                    send_line(
                        self.fields.iter().map(|field| Some(field.name.as_str())),
                        options,
                        link,
                    );
                }
            }
        }
    }

    pub async fn send(&self, batch: &RecordBatch, link: &mut Link) -> Result<()> {
        let (mut written, mut bytes) = (String::new(), Vec::new());
        for row in 0..batch.num_rows() {
            let values =
                batch.columns().iter().map(|array| column::get(array, row)).zip(&*self.fields);
            match &self.form {
                Form::Rows { binary } => {
                    let mut data = BytesMut::with_capacity(16 * binary.len());
                    for ((value, field), &binary) in values.zip(binary) {
                        let encoded = if value.is_null() {
                            data.put_i32(-1);
                            continue;
                        } else if binary {
                            bytes.clear();
                            binary::write(&value, &field.ty, &mut bytes);
                            &bytes
                        } else {
                            written.clear();
                            text::write(&value, &field.ty, self.zone, &mut written);
                            written.as_bytes()
                        };
                        data.put_i32(encoded.len() as i32);
                        data.put_slice(encoded);
                    }
                    link.send(Backend::DataRow(DataRow::new(data, binary.len() as i16)));
                }
                Form::Copy(options) => {
                    let texts: Vec<_> = values
                        .map(|(value, field)| {
                            (!value.is_null())
                                .then(|| text::to_string(&value, &field.ty, self.zone))
                        })
                        .collect();
                    send_line(texts.iter().map(Option::as_deref), options, link);
                }
            }
            link.flush_if_full().await?;
        }
        Ok(())
    }
}

fn send_line<'a>(
    values: impl Iterator<Item = Option<&'a str>>,
    options: &CopyOptions,
    link: &mut Link,
) {
    let mut line = Vec::new();
    copy::write_line(values, options, &mut line);
    link.send(Backend::CopyData(CopyData::new(line.into())));
}
