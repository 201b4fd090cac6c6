//! The schema of a sink that was given none.
//!
//! It has ksqlDB's names, numbers and encodings, so a reader that was built for ksqlDB's schema
//! reads it. What it adds keeps NULL apart from zero and from empty: scalars are `optional`, and a
//! repeated field has a [null flag](NULL_FLAG_OFFSET).

use std::collections::BTreeSet;

use itertools::Itertools;
use weir_types::record::{Language, SchemaText};
use weir_types::{Field, Result, SqlError, SqlState, Type};

use super::layout::{MADE_UP, NULL_FLAG_OFFSET, NULL_FLAG_SUFFIX, SQL_TYPE};
use super::load::{FIELD_META, META, is_identifier};
use super::{File, check_depth};

pub fn generate(shape: &Type, full_name: &str) -> Result<String> {
    let Type::Struct(fields) = shape else {
        return Err(SqlError::unsupported(format!("a bare {shape} in Protobuf"))
            .with_hint("A Protobuf record is a message, with a field for each column."));
    };
    full_name.split('.').try_for_each(check_name)?;
    let (package, name) = full_name.rsplit_once('.').unwrap_or(("", full_name));
    // From the package `io.confluent.app`, `confluent.type` would be looked for in `io`.
    let shadows = full_name.split('.').skip(1).any(|part| matches!(part, "confluent" | "google"));
    let root = if shadows { "." } else { "" };
    let mut generator = Generator { root, imports: BTreeSet::new(), messages: 1 };
    let body = generator.message(name, fields, 0)?;

    let mut text = "syntax = \"proto3\";\n".to_owned();
    if !package.is_empty() {
        text.push_str(&format!("package {package};\n"));
    }
    text.extend(generator.imports.iter().map(|path| format!("import \"{path}\";\n")));
    text.push('\n');
    text.push_str(&body);

    // Names can still clash: Protobuf takes `a_b` and `ab` for the same.
    let schema = SchemaText { language: Language::Protobuf, text, references: Vec::new() };
    let checked = File::parse(&schema).and_then(|file| file.codec(&[0]));
    checked.map_err(|error| error.with_hint("Rename the columns, or give the topic a schema."))?;
    Ok(schema.text)
}

struct Generator {
    /// What precedes an imported name.
    root: &'static str,
    imports: BTreeSet<&'static str>,
    /// How many there are so far.
    messages: usize,
}

impl Generator {
    fn message(&mut self, name: &str, fields: &[Field], depth: usize) -> Result<String> {
        check_depth(depth)?;
        let (indent, mut lines, mut nested) = ("  ".repeat(depth), String::new(), String::new());
        for (number, Field { name, ty }) in (1u32..).zip(fields) {
            check_name(name)?;
            let item = ty.element().unwrap_or(ty);
            if ty.element().is_some() && matches!(item, Type::Array(_) | Type::Map(..)) {
                return Err(SqlError::unsupported(format!("type {ty} in Protobuf"))
                    .with_hint("Put the inner array or map in a struct."));
            }
            let written = self.item(item, depth, &mut nested)?;
            let repeated = matches!(ty, Type::Array(_) | Type::Map(..));
            // A message, which alone has a capital in its name, can be absent as it is.
            let is_message = written.contains(|c: char| c.is_ascii_uppercase());
            let label = match (repeated, is_message) {
                (true, _) => "repeated ",
                (_, true) => "",
                _ => "optional ",
            };
            let options = self.options(item);
            lines.push_str(&format!("{indent}  {label}{written} {name} = {number}{options};\n"));
            if repeated {
                let flag = number + NULL_FLAG_OFFSET;
                lines.push_str(&format!("{indent}  bool {name}{NULL_FLAG_SUFFIX} = {flag};\n"));
            }
        }
        Ok(format!("{indent}message {name} {{\n{lines}{nested}{indent}}}\n"))
    }

    /// The name of a type. Any message that it needs is declared in `nested`.
    fn item(&mut self, ty: &Type, depth: usize, nested: &mut String) -> Result<String> {
        let (name, import) = match ty.unrounded() {
            Type::Struct(fields) => return self.declare("", fields, depth, nested),
            // A map of Protobuf's own has the same bytes, but no NULL and few types of key.
            Type::Map(key, value) => {
                let entry = [("key", key), ("value", value)];
                let fields = entry.map(|(name, ty)| Field::new(name, Type::clone(ty)));
                return self.declare("Entry", &fields, depth, nested);
            }
            Type::Bool => ("bool", None),
            Type::Int2 | Type::Int4 => ("int32", None),
            Type::Int8 => ("int64", None),
            Type::Float4 => ("float", None),
            Type::Float8 => ("double", None),
            Type::Bytea => ("bytes", None),
            Type::Text | Type::Varchar(_) | Type::Bpchar(_) | Type::Name => ("string", None),
            Type::Uuid | Type::Interval | Type::Json | Type::Jsonb => ("string", None),
            Type::Numeric(_) => ("confluent.type.Decimal", Some("confluent/type/decimal.proto")),
            Type::Date => ("google.type.Date", Some("google/type/date.proto")),
            Type::Time => ("google.type.TimeOfDay", Some("google/type/timeofday.proto")),
            Type::Timestamp | Type::Timestamptz => {
                ("google.protobuf.Timestamp", Some("google/protobuf/timestamp.proto"))
            }
            _ => {
                return Err(SqlError::unsupported(format!("type {ty} in Protobuf"))
                    .with_hint("Cast it to text."));
            }
        };
        self.imports.extend(import);
        Ok(format!("{}{name}", if import.is_some() { self.root } else { "" }))
    }

    fn declare(
        &mut self,
        suffix: &str,
        fields: &[Field],
        depth: usize,
        nested: &mut String,
    ) -> Result<String> {
        self.messages += 1;
        let name = format!("{MADE_UP}{}{suffix}", self.messages);
        nested.push_str(&self.message(&name, fields, depth + 1)?);
        Ok(name)
    }

    /// The parameters by which a reader gets the SQL type back.
    fn options(&mut self, ty: &Type) -> String {
        let parameters = match ty.unrounded() {
            Type::Int2 => vec![("connect.type", "int16".to_owned())],
            Type::Numeric(Some((precision, scale))) => {
                vec![("precision", precision.to_string()), ("scale", scale.to_string())]
            }
            Type::Timestamp | Type::Uuid | Type::Interval | Type::Json | Type::Jsonb => {
                vec![(SQL_TYPE, ty.short_name().to_owned())]
            }
            _ => return String::new(),
        };
        self.imports.insert(META);
        let entry =
            |(key, value): (&str, String)| format!("{{key: \"{key}\", value: \"{value}\"}}");
        let entries = parameters.into_iter().map(entry).join(", ");
        format!(" [({}{FIELD_META}) = {{params: [{entries}]}}]", self.root)
    }
}

fn check_name(name: &str) -> Result<()> {
    if is_identifier(name) {
        return Ok(());
    }
    let message = format!("\"{name}\" cannot be a name in a Protobuf schema");
    Err(SqlError::new(SqlState::FEATURE_NOT_SUPPORTED, message)
        .with_hint("Use ASCII letters, digits and underscores, and don't begin with a digit."))
}
