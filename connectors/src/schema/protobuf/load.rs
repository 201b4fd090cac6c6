//! A schema's texts, as descriptors.
//!
//! An import is built in, or is among the schema's references. No file is ever opened.
//!
//! Each given file is first cut down to what decides how its messages are encoded. That spares
//! prost-reflect the services and custom options, which it would interpret with no bound on depth.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost::Message;
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, EnumOptions, FieldDescriptorProto, FieldOptions,
    FileDescriptorProto, MessageOptions, UninterpretedOption,
};
use prost_reflect::{DescriptorPool, FileDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};
use weir_types::record::SchemaText;
use weir_types::{Result, SqlError, SqlState};

use crate::format::MAX_DEPTH;

/// Of a schema and its references together. protox itself bounds how deep declarations nest.
const MAX_SCHEMA_BYTES: usize = 2 << 20;
/// Of a full name, which is stored once more for each name within it.
const MAX_NAME_BYTES: usize = 512;
/// What errors call the schema itself.
const MAIN: &str = "<schema>";

pub const META: &str = "confluent/meta.proto";
pub const FIELD_META: &str = "confluent.field_meta";

/// The files that Confluent's registry knows without a reference, other than those that protox
/// knows: each one's path, package and declarations.
const BUILT_IN: [(&str, &str, &str); 9] = [
    (
        META,
        "confluent",
        r#"import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        "confluent.type",
        "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "google/type/date.proto",
        "google.type",
        "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "google.type",
        "message TimeOfDay {
          int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4;
        }",
    ),
    (
        "google/type/dayofweek.proto",
        "google.type",
        "enum DayOfWeek { DAY_OF_WEEK_UNSPECIFIED = 0; MONDAY = 1; TUESDAY = 2; WEDNESDAY = 3;
        THURSDAY = 4; FRIDAY = 5; SATURDAY = 6; SUNDAY = 7; }",
    ),
    ("google/type/decimal.proto", "google.type", "message Decimal { string value = 1; }"),
    (
        "google/type/interval.proto",
        "google.type",
        r#"import "google/protobuf/timestamp.proto";
        message Interval {
          google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2;
        }"#,
    ),
    (
        "google/type/latlng.proto",
        "google.type",
        "message LatLng { double latitude = 1; double longitude = 2; }",
    ),
    (
        "google/type/money.proto",
        "google.type",
        "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
];

pub fn load(schema: &SchemaText) -> Result<FileDescriptor> {
    let referred: usize = schema.references.iter().map(|(_, text)| text.len()).sum();
    if schema.text.len() + referred > MAX_SCHEMA_BYTES {
        let limit = MAX_SCHEMA_BYTES >> 20;
        let message = format!("a Protobuf schema and its references may hold at most {limit} MiB");
        return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
    }
    let mut loader = Loader { schema, pool: DescriptorPool::new(), importers: Vec::new() };
    // Both libraries assert things that protoc would have checked, but that a registry need not.
    let loaded = catch_unwind(AssertUnwindSafe(|| {
        // Options are read by this file's messages, so no other may declare them.
        loader.add("google/protobuf/descriptor.proto")?;
        loader.add(MAIN)
    }));
    loaded.unwrap_or_else(|_| Err(refused("it is malformed")))?;
    loader.pool.get_file_by_name(MAIN).ok_or_else(|| SqlError::internal("a schema was not loaded"))
}

struct Loader<'a> {
    schema: &'a SchemaText,
    pool: DescriptorPool,
    /// The files that are waiting for an import, outermost first.
    importers: Vec<String>,
}

impl Loader<'_> {
    fn add(&mut self, path: &str) -> Result<()> {
        if self.pool.get_file_by_name(path).is_some() {
            return Ok(());
        }
        if self.importers.iter().any(|importer| importer == path) {
            return Err(refused(format!("\"{path}\" imports itself")));
        }
        if self.importers.len() == MAX_DEPTH {
            return Err(refused(format!("imports nest over {MAX_DEPTH} levels deep")));
        }
        let file = self.open(path)?;
        self.importers.push(path.to_owned());
        file.dependency.iter().try_for_each(|import| self.add(import))?;
        self.importers.pop();
        self.pool.add_file_descriptor_proto(file).map_err(|error| refused(format!("{error:?}")))
    }

    /// A built-in file wins over a reference, so its path vouches for its messages' fields.
    fn open(&self, path: &str) -> Result<FileDescriptorProto> {
        if let Ok(file) = GoogleFileResolver::new().open_file(path) {
            return Ok(file.into());
        }
        if let Some((_, package, body)) = BUILT_IN.iter().find(|file| file.0 == path) {
            return parse(path, &format!("syntax = \"proto3\"; package {package}; {body}"));
        }
        let text = match self.schema.references.iter().find(|(name, _)| name == path) {
            _ if path == MAIN => &self.schema.text,
            Some((_, text)) => text,
            None => {
                return Err(refused(format!("import \"{path}\" is not found")).with_hint(
                    "An import must be a well-known file, or a reference of the registry's schema.",
                ));
            }
        };
        let mut file = parse(path, text)?;
        prune_file(&mut file)?;
        Ok(file)
    }
}

/// Takes source text, or a descriptor in base64. No source that declares anything is valid base64.
fn parse(path: &str, text: &str) -> Result<FileDescriptorProto> {
    let text = text.trim_start_matches('\u{FEFF}');
    let file = match BASE64_STANDARD.decode(text.trim_ascii()) {
        Ok(bytes) => FileDescriptorProto::decode(bytes.as_slice())
            .map_err(|_| refused(format!("{path} is neither source text nor a descriptor")))?,
        // An error's debugging form is the one that has its line and column.
        Err(_) => {
            File::from_source(path, text).map_err(|error| refused(format!("{error:?}")))?.into()
        }
    };
    Ok(FileDescriptorProto { name: Some(path.to_owned()), source_code_info: None, ..file })
}

fn prune_file(file: &mut FileDescriptorProto) -> Result<()> {
    file.syntax.take_if(|syntax| syntax.is_empty());
    if !matches!(file.syntax(), "" | "proto2" | "proto3") {
        return Err(refused(format!("its syntax is \"{}\"", file.syntax())));
    }
    let mut scope = 0;
    for part in file.package().split_terminator('.') {
        scope = enter(scope, part)?;
    }
    file.options = None;
    file.service.clear();
    file.extension.clear();
    let has_meta = file.dependency.iter().any(|import| import == META);
    file.enum_type.iter_mut().try_for_each(|labels| prune_enum(labels, scope))?;
    file.message_type.iter_mut().try_for_each(|message| prune_message(message, scope, has_meta))
}

fn prune_message(message: &mut DescriptorProto, scope: usize, has_meta: bool) -> Result<()> {
    let scope = enter(scope, message.name())?;
    message.options = message.options.take().map(|given| MessageOptions {
        map_entry: given.map_entry.or(flag(&given.uninterpreted_option, "map_entry")),
        ..MessageOptions::default()
    });
    message.extension.clear();
    message.extension_range.clear();
    message.reserved_range.clear();
    message.reserved_name.clear();
    for oneof in &mut message.oneof_decl {
        enter(scope, oneof.name())?;
        oneof.options = None;
    }
    for field in &mut message.field {
        enter(scope, field.name())?;
        prune_field(field, has_meta);
    }
    message.enum_type.iter_mut().try_for_each(|labels| prune_enum(labels, scope))?;
    message.nested_type.iter_mut().try_for_each(|nested| prune_message(nested, scope, has_meta))
}

fn prune_field(field: &mut FieldDescriptorProto, has_meta: bool) {
    field.json_name.clone_from(&field.name);
    // Confluent's registry finds these names even from a package such as `io.confluent.app`.
    if field.type_name() == "confluent.type.Decimal" {
        field.type_name = Some(".confluent.type.Decimal".to_owned());
    }
    let parameters = |mut option: UninterpretedOption| {
        let sets_parameters = match option.name.as_slice() {
            [_] => option.aggregate_value().contains("params"),
            [_, member] => member.name_part == "params",
            _ => false,
        };
        let extension = option.name.first_mut()?;
        let is_meta = extension.name_part.trim_start_matches('.') == FIELD_META;
        extension.name_part = format!(".{FIELD_META}");
        (has_meta && is_meta && sets_parameters).then_some(option)
    };
    field.options = field.options.take().map(|given| FieldOptions {
        packed: given.packed.or(flag(&given.uninterpreted_option, "packed")),
        uninterpreted_option: given
            .uninterpreted_option
            .into_iter()
            .filter_map(parameters)
            .collect(),
        ..FieldOptions::default()
    });
}

fn prune_enum(labels: &mut EnumDescriptorProto, scope: usize) -> Result<()> {
    enter(scope, labels.name())?;
    labels.options = Some(EnumOptions { allow_alias: Some(true), ..EnumOptions::default() });
    labels.reserved_range.clear();
    labels.reserved_name.clear();
    for value in &mut labels.value {
        enter(scope, value.name())?;
        value.options = None;
    }
    Ok(())
}

/// A boolean option as source text has it.
fn flag(options: &[UninterpretedOption], name: &str) -> Option<bool> {
    let option = options.iter().find(|option| {
        matches!(option.name.as_slice(), [part] if !part.is_extension && part.name_part == name)
    });
    option.map(|option| option.identifier_value() == "true")
}

/// Checks a name, and gives the length of its full name from that of its scope's.
fn enter(scope: usize, name: &str) -> Result<usize> {
    match scope + name.len() + 1 {
        length if length > MAX_NAME_BYTES => {
            Err(refused(format!("a full name is over {MAX_NAME_BYTES} bytes long")))
        }
        _ if !is_identifier(name) => Err(refused(format!("{name:?} is not a name"))),
        length => Ok(length),
    }
}

pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn refused(why: impl Display) -> SqlError {
    SqlError::invalid_parameter(format!("invalid Protobuf schema: {why}"))
        .with_hint("Weir reads proto2 and proto3, but not editions. See docs/protobuf.md.")
}
