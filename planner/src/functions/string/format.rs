//! Text built from values of any type: `||`, `concat`, `format` and SQL quoting.

use weir_types::native::Text;
use weir_types::{Datum, Result, SqlError, SqlState, Type, text};

use super::{append, join, pad, text_arg};
use crate::functions::identifier;
use crate::functions::registry::{Args, Param, Registry};

/// What `||` joins to text. They are listed because `Any` would take arrays too.
const JOINED_TO_TEXT: [Type; 17] = [
    Type::Bool,
    Type::Int2,
    Type::Int4,
    Type::Int8,
    Type::Float4,
    Type::Float8,
    Type::NUMERIC,
    Type::Bytea,
    Type::Date,
    Type::Time,
    Type::Timestamp,
    Type::Timestamptz,
    Type::Interval,
    Type::Uuid,
    Type::Json,
    Type::Jsonb,
    Type::Oid,
];

pub(super) fn register(registry: &mut Registry) {
    for ty in JOINED_TO_TEXT {
        let unzoned = usize::from(ty != Type::Timestamptz);
        for (left, right) in [(Type::Text, ty.clone()), (ty, Type::Text)] {
            let params = [Param::Zone, Param::Is(left), Param::Is(right)];
            registry.row("||", &params[unzoned..], Type::Text, |args| {
                join(&[cast(args, 0).as_str(), cast(args, 1).as_str()]).map(Datum::Text)
            });
        }
    }

    let params = [Param::Zone, Param::Any, Param::Any];
    registry
        .row("concat", &params, Type::Text, |args| concat(args, 0, ""))
        .variadic()
        .takes_nulls();
    let params = [Param::Zone, Param::Is(Type::Text), Param::Any, Param::Any];
    registry.row("concat_ws", &params, Type::Text, concat_ws).variadic().takes_nulls();
    registry.row("format", &params[..3], Type::Text, format).variadic().takes_nulls();

    registry.f1::<Text, Text>("quote_ident", quote_ident);
    let params = [Param::Zone, Param::Any];
    registry.row("quote_literal", &params, Type::Text, quote_nullable);
    registry.row("quote_nullable", &params, Type::Text, quote_nullable).takes_nulls();
}

/// An argument as it is sent to a client.
fn output(args: &Args, index: usize) -> String {
    text::to_string(&args.values[index], &args.types[index], args.zone)
}

/// An argument cast to text, which unlike its output spells a boolean out.
fn cast(args: &Args, index: usize) -> String {
    args.values[index].as_bool().map_or_else(|| output(args, index), |value| value.to_string())
}

fn concat(args: &Args, first: usize, separator: &str) -> Result<Datum> {
    let mut out = String::new();
    let present = (first..args.values.len()).filter(|&index| !args.values[index].is_null());
    for (count, index) in present.enumerate() {
        append(&mut out, if count > 0 { separator } else { "" })?;
        append(&mut out, &output(args, index))?;
    }
    Ok(Datum::Text(out))
}

fn concat_ws(args: &Args) -> Result<Datum> {
    args.values[0].as_text().map_or(Ok(Datum::Null), |separator| concat(args, 1, separator))
}

fn quote_ident(name: &str) -> Result<String> {
    let quoted = identifier(name);
    text::check_size(quoted.len()).map(|()| quoted)
}

fn quote_literal(text: &str) -> Result<String> {
    let opening = if text.contains('\\') { "E'" } else { "'" };
    join(&[opening, text.replace('\'', "''").replace('\\', "\\\\").as_str(), "'"])
}

fn quote_nullable(args: &Args) -> Result<Datum> {
    if args.values[0].is_null() {
        return Ok("NULL".into());
    }
    quote_literal(&cast(args, 0)).map(Datum::Text)
}

fn format(args: &Args) -> Result<Datum> {
    if args.values[0].is_null() {
        return Ok(Datum::Null);
    }
    let (mut out, mut rest, mut index) = (String::new(), text_arg(args, 0), 0);
    while let Some((before, after)) = rest.split_once('%') {
        append(&mut out, before)?;
        if let Some(after) = after.strip_prefix('%') {
            out.push('%');
            rest = after;
            continue;
        }
        rest = after;
        let specifier = Specifier::read(&mut rest)?;
        index = specifier.position.unwrap_or(index + 1);
        append(&mut out, &specifier.apply(args, index)?)?;
    }
    append(&mut out, rest)?;
    Ok(Datum::Text(out))
}

/// What follows a `%`: `[position$][-][width]kind`.
struct Specifier {
    position: Option<usize>,
    align_left: bool,
    width: i32,
    kind: char,
}

impl Specifier {
    fn read(rest: &mut &str) -> Result<Self> {
        let invalid = |message: &str| {
            SqlError::invalid_parameter(message).with_hint("For a single \"%\" use \"%%\".")
        };
        let number = |digits: &str| match digits {
            "" => Ok(0),
            _ => digits.parse::<i32>().map_err(|_| {
                SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "number is out of range")
            }),
        };
        let mut position = None;
        let (digits, after) = split_digits(rest);
        if let Some(after) = after.strip_prefix('$').filter(|_| !digits.is_empty()) {
            position = Some(number(digits)? as usize);
            *rest = after;
        }
        if position == Some(0) {
            let message = "format specifies argument 0, but arguments are numbered from 1";
            return Err(SqlError::invalid_parameter(message));
        }
        let align_left = rest.starts_with('-');
        let (digits, after) = split_digits(rest.trim_start_matches('-'));
        let kind = match after.chars().next() {
            Some(kind @ ('s' | 'I' | 'L')) => kind,
            Some('*') => return Err(SqlError::unsupported("a format() width given by \"*\"")),
            Some(other) => {
                return Err(invalid(&format!("unrecognized format() type specifier \"{other}\"")));
            }
            None => return Err(invalid("unterminated format() type specifier")),
        };
        *rest = &after[1..];
        Ok(Self { position, align_left, width: number(digits)?, kind })
    }

    fn apply(&self, args: &Args, index: usize) -> Result<String> {
        let too_few = || SqlError::invalid_parameter("too few arguments for format()");
        let is_null = args.values.get(index).ok_or_else(too_few)?.is_null();
        let text = match self.kind {
            'I' if is_null => {
                let message = "null values cannot be formatted as an SQL identifier";
                return Err(SqlError::new(SqlState::NULL_VALUE_NOT_ALLOWED, message));
            }
            'I' => quote_ident(&output(args, index))?,
            'L' if is_null => "NULL".to_owned(),
            'L' => quote_literal(&output(args, index))?,
            _ => output(args, index),
        };
        if text.chars().count() >= self.width as usize {
            return Ok(text);
        }
        pad(&text, self.width, " ", !self.align_left)
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}
