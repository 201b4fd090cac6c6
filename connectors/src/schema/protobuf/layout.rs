//! What a message's fields are on the wire, and as SQL types.
//!
//! A field whose message can lead back to the one that holds it is `jsonb`. That cuts every cycle,
//! and gives each message one type, wherever it is used.

use std::collections::HashMap;
use std::sync::Arc;

use prost_reflect::prost::encoding::WireType;
use prost_reflect::{
    Cardinality, EnumDescriptor, FieldDescriptor, Kind, MapKey, MessageDescriptor, Value,
};
use weir_types::{Datum, Field, Numeric, Result, SqlError, SqlState, Type};

use super::check_depth;
use super::known::Known;
use super::load::FIELD_META;
use crate::schema::within;

/// Of all the messages that a record can hold, and also of one type with its structs spelled out.
const MAX_FIELDS: usize = 10_000;

/// A repeated field can't be absent. If there is a `bool` whose number is so much higher and whose
/// name has this suffix, that one is no column, and says whether the repeated field is NULL.
pub const NULL_FLAG_OFFSET: u32 = 20_000;
pub const NULL_FLAG_SUFFIX: &str = "_is_null";
/// How Kafka Connect and ksqlDB begin the names of the messages that they make up.
pub const MADE_UP: &str = "ConnectDefault";
/// The parameter that names a field's SQL type, where Protobuf has none like it.
pub const SQL_TYPE: &str = "weir.type";

pub struct Layout {
    /// The record's message, and then every one that it can hold.
    pub messages: Vec<Message>,
}

pub struct Message {
    /// In the order of their numbers.
    pub members: Vec<Member>,
    /// A struct of the members.
    pub row: Type,
    pub known: Option<Known>,
    /// The slots that reading needs: one for each member, and then one for each oneof.
    pub width: usize,
}

pub struct Member {
    pub name: String,
    pub number: u32,
    pub arity: Arity,
    pub item: Item,
    /// Of one item.
    pub wire: WireType,
    /// What an absent plain field is, or what a required one takes for NULL.
    pub default: Datum,
    /// The slot of its oneof, if that has other members.
    pub oneof: Option<usize>,
    pub has_null_flag: bool,
    /// Whether its items are `jsonb` because they can hold its own message.
    pub cyclic: bool,
    /// Its items' type, if its parameters give a narrower one than Protobuf's.
    pub refined: Option<Type>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arity {
    /// NULL when absent.
    Optional,
    /// Absent when it has its default.
    Plain,
    Required,
    /// A map's key or value, which is read as if plain, and written as if required.
    Entry,
    List,
    Packed,
    Map,
}

pub enum Item {
    Scalar(Kind),
    Enum(Arc<Labels>),
    /// Its position in the layout.
    Message(usize),
}

pub struct Labels {
    pub descriptor: EnumDescriptor,
    /// The first name of each number.
    pub names: HashMap<i32, String>,
}

impl Arity {
    pub fn is_repeated(self) -> bool {
        matches!(self, Arity::List | Arity::Packed | Arity::Map)
    }
}

impl Message {
    pub fn position(&self, number: u32) -> Option<usize> {
        self.members.binary_search_by_key(&number, |member| member.number).ok()
    }
}

impl Member {
    pub fn blame(&self, error: SqlError) -> SqlError {
        within("field", &self.name, error)
    }

    fn message(&self) -> Option<usize> {
        match self.item {
            Item::Message(at) => Some(at),
            _ => None,
        }
    }
}

impl Layout {
    pub fn new(root: MessageDescriptor) -> Result<Self> {
        let (mut survey, mut messages, mut fields) = (Survey::default(), Vec::new(), 0);
        survey.place(root);
        while let Some(descriptor) = survey.found.get(messages.len()).cloned() {
            fields += descriptor.fields().len();
            check_fields(fields)?;
            messages.push(survey.message(&descriptor));
        }
        mark_cycles(&mut messages);
        let mut typing = Typing { messages: &messages, rows: vec![None; messages.len()] };
        let rows = (0..messages.len()).map(|at| typing.row(at, 0)).collect::<Result<Vec<_>>>()?;
        for (message, row) in messages.iter_mut().zip(rows) {
            message.row = row.ty;
        }
        Ok(Self { messages })
    }
}

/// Finds the messages and enums that a record can hold.
#[derive(Default)]
struct Survey {
    found: Vec<MessageDescriptor>,
    positions: HashMap<String, usize>,
    enums: HashMap<String, Arc<Labels>>,
}

impl Survey {
    fn place(&mut self, message: MessageDescriptor) -> usize {
        *self.positions.entry(message.full_name().to_owned()).or_insert_with(|| {
            self.found.push(message);
            self.found.len() - 1
        })
    }

    fn message(&mut self, descriptor: &MessageDescriptor) -> Message {
        let fields: Vec<_> = descriptor.fields().filter(|field| !is_null_flag(field)).collect();
        let (mut members, mut oneofs) = (Vec::new(), HashMap::new());
        for field in &fields {
            let mut member = self.member(field);
            let oneof = field.containing_oneof().filter(|oneof| oneof.fields().len() > 1);
            if let Some(oneof) = oneof.filter(|_| member.arity == Arity::Optional) {
                let slot = fields.len() + oneofs.len();
                member.oneof = Some(*oneofs.entry(oneof.name().to_owned()).or_insert(slot));
            }
            members.push(member);
        }
        let width = fields.len() + oneofs.len();
        Message { members, row: Type::Unknown, known: Known::of(descriptor), width }
    }

    fn member(&mut self, field: &FieldDescriptor) -> Member {
        let (kind, parent) = (field.kind(), field.parent_message());
        let arity = match field.cardinality() {
            Cardinality::Repeated if kind.as_message().is_some_and(is_entry) => Arity::Map,
            Cardinality::Repeated if field.is_packed() => Arity::Packed,
            Cardinality::Repeated => Arity::List,
            Cardinality::Required => Arity::Required,
            _ if parent.is_map_entry() => Arity::Entry,
            _ if field.supports_presence() => Arity::Optional,
            _ => Arity::Plain,
        };
        let default = match arity {
            Arity::Plain | Arity::Entry => constant(kind.default_value()),
            Arity::Required if field.field_descriptor_proto().default_value.is_some() => {
                constant(field.default_value())
            }
            _ => Datum::Null,
        };
        let flag = parent.get_field(field.number() + NULL_FLAG_OFFSET);
        Member {
            name: field.name().to_owned(),
            number: field.number(),
            arity,
            wire: if field.is_group() { WireType::StartGroup } else { kind.wire_type() },
            default,
            oneof: None,
            has_null_flag: flag.is_some_and(|flag| is_null_flag(&flag)),
            cyclic: false,
            refined: refined(field),
            item: match kind {
                Kind::Message(message) => Item::Message(self.place(message)),
                Kind::Enum(descriptor) => Item::Enum(self.labels(descriptor)),
                scalar => Item::Scalar(scalar),
            },
        }
    }

    fn labels(&mut self, descriptor: EnumDescriptor) -> Arc<Labels> {
        let labels = self.enums.entry(descriptor.full_name().to_owned()).or_insert_with(|| {
            let values = descriptor.enum_descriptor_proto().value.iter().rev();
            let names = values.map(|value| (value.number(), value.name().to_owned())).collect();
            Arc::new(Labels { descriptor, names })
        });
        Arc::clone(labels)
    }
}

fn is_null_flag(field: &FieldDescriptor) -> bool {
    let number = field.number().checked_sub(NULL_FLAG_OFFSET);
    let flagged = number.and_then(|number| field.parent_message().get_field(number));
    matches!((field.kind(), field.cardinality()), (Kind::Bool, Cardinality::Optional))
        && flagged.is_some_and(|flagged| {
            flagged.cardinality() == Cardinality::Repeated
                && field.name().strip_suffix(NULL_FLAG_SUFFIX) == Some(flagged.name())
        })
}

/// Whether a list of this message is a map: one of Protobuf's own, or one as Connect writes it.
fn is_entry(message: &MessageDescriptor) -> bool {
    let is_connects = message.name().starts_with(MADE_UP) && message.name().ends_with("Entry");
    let names = message.fields().filter(|field| !is_null_flag(field));
    (message.is_map_entry() || is_connects)
        && names.map(|field| field.name().to_owned()).eq(["key", "value"])
}

/// A default, as it would have been read.
fn constant(value: Value) -> Datum {
    match value {
        Value::Bool(value) => Datum::Bool(value),
        Value::I32(value) | Value::EnumNumber(value) => Datum::Int4(value),
        Value::I64(value) => Datum::Int8(value),
        Value::U32(value) => Datum::Int8(value.into()),
        Value::U64(value) => unsigned(value),
        Value::F32(value) => Datum::Float4(value),
        Value::F64(value) => Datum::Float8(value),
        Value::String(value) => Datum::Text(value),
        Value::Bytes(value) => Datum::Bytes(value.to_vec()),
        Value::Message(_) | Value::List(_) | Value::Map(_) => Datum::Null,
    }
}

pub fn unsigned(value: u64) -> Datum {
    Datum::Numeric(Numeric::new(value.into(), 0).expect("20 digits fit"))
}

/// The type that the parameters in a field's `confluent.field_meta` option give it.
fn refined(field: &FieldDescriptor) -> Option<Type> {
    let extension = field.parent_pool().get_extension_by_name(FIELD_META)?;
    let options = field.options();
    let meta = options.get_extension(&extension);
    let parameters = meta.as_message()?.get_field_by_name("params")?;
    let parameters = parameters.as_map()?;
    let get = |name: &str| parameters.get(&MapKey::String(name.to_owned())).and_then(Value::as_str);
    let named = get(SQL_TYPE).and_then(Type::from_short_name);
    let kind = match field.kind() {
        Kind::Message(message) => match Known::of(&message)? {
            Known::Wrapper => message.get_field(1)?.kind(),
            Known::Timestamp => return named.filter(|ty| *ty == Type::Timestamp),
            Known::Decimal => {
                let precision: u8 = get("precision")?.parse().ok()?;
                let scale: u8 = get("scale")?.parse().ok()?;
                let fits = (1..=38).contains(&precision) && scale <= precision;
                return fits.then_some(Type::Numeric(Some((precision, scale))));
            }
            _ => return None,
        },
        other => other,
    };
    match kind {
        Kind::Int32 => matches!(get("connect.type")?, "int8" | "int16").then_some(Type::Int2),
        Kind::String => {
            named.filter(|ty| matches!(ty, Type::Uuid | Type::Interval | Type::Json | Type::Jsonb))
        }
        _ => None,
    }
}

/// A map stays a map: a cycle through it is cut at its value.
fn mark_cycles(messages: &mut [Message]) {
    for at in 0..messages.len() {
        for index in 0..messages[at].members.len() {
            let member = &messages[at].members[index];
            let held = member.message().filter(|&held| messages[held].known.is_none());
            let cyclic =
                member.arity != Arity::Map && held.is_some_and(|held| leads_to(messages, held, at));
            messages[at].members[index].cyclic = cyclic;
        }
    }
}

fn leads_to(messages: &[Message], from: usize, to: usize) -> bool {
    let (mut seen, mut pending) = (vec![false; messages.len()], vec![from]);
    while let Some(at) = pending.pop() {
        if !std::mem::replace(&mut seen[at], true) {
            pending.extend(messages[at].members.iter().filter_map(Member::message));
        }
    }
    seen[to]
}

/// A type with its size. Types share their parts, so a short schema can stand for a vast one.
#[derive(Clone)]
struct Measured {
    ty: Type,
    fields: usize,
    /// How many structs, arrays and maps deep it goes.
    levels: usize,
}

struct Typing<'a> {
    messages: &'a [Message],
    rows: Vec<Option<Measured>>,
}

impl Typing<'_> {
    fn row(&mut self, at: usize, depth: usize) -> Result<Measured> {
        if let Some(row) = &self.rows[at] {
            return Ok(row.clone());
        }
        check_depth(depth)?;
        let (messages, mut members, mut fields, mut levels) = (self.messages, Vec::new(), 0, 0);
        for member in &messages[at].members {
            let item = self.item(member, depth)?;
            let is_list = matches!(member.arity, Arity::List | Arity::Packed);
            fields += item.fields + 1;
            levels = usize::max(levels, item.levels + usize::from(is_list));
            let ty = match (member.arity, item.ty) {
                (Arity::Map, Type::Struct(entry)) => {
                    Type::map(entry[0].ty.clone(), entry[1].ty.clone())
                }
                (_, ty) if is_list => Type::array(ty),
                (_, ty) => ty,
            };
            members.push(Field::new(&member.name, ty));
        }
        check_fields(fields)?;
        check_depth(levels)?;
        let row = Measured { ty: Type::structure(members), fields, levels: levels + 1 };
        self.rows[at] = Some(row.clone());
        Ok(row)
    }

    fn item(&mut self, member: &Member, depth: usize) -> Result<Measured> {
        let messages = self.messages;
        let ty = match (&member.refined, &member.item) {
            (Some(ty), _) => ty.clone(),
            _ if member.cyclic => Type::Jsonb,
            (_, Item::Enum(_)) => Type::Text,
            (_, Item::Scalar(kind)) => scalar_type(kind),
            (_, Item::Message(at)) => match messages[*at].known {
                None => return self.row(*at, depth + 1),
                Some(Known::Wrapper) => return self.item(&messages[*at].members[0], depth),
                Some(Known::Timestamp) => Type::Timestamptz,
                Some(Known::Duration) => Type::Interval,
                Some(Known::Date) => Type::Date,
                Some(Known::TimeOfDay) => Type::Time,
                Some(Known::Decimal) => Type::NUMERIC,
                Some(Known::Struct | Known::List | Known::Value) => Type::Jsonb,
            },
        };
        Ok(Measured { ty, fields: 0, levels: 0 })
    }
}

fn scalar_type(kind: &Kind) -> Type {
    match kind {
        Kind::Bool => Type::Bool,
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Type::Int4,
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => Type::Int8,
        Kind::Uint64 | Kind::Fixed64 => Type::Numeric(Some((20, 0))),
        Kind::Float => Type::Float4,
        Kind::Double => Type::Float8,
        Kind::Bytes => Type::Bytea,
        _ => Type::Text,
    }
}

fn check_fields(count: usize) -> Result<()> {
    if count <= MAX_FIELDS {
        return Ok(());
    }
    let message = format!("a Protobuf message may have at most {MAX_FIELDS} fields, at all depths");
    Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message))
}
