//! Avro's binary encoding to a value.
//!
//! A few bytes can claim billions of items that take no bytes, so the reader adds up the memory
//! that the value takes, and stops at the limit for any value.

use std::fmt::Display;

use weir_types::{Datum, Result, SqlError, SqlState, Zone, json, text};

use super::{Avro, Kind, Member, Node, Union, blame, deeper, logical};

pub(super) fn read(avro: &Avro, bytes: &[u8]) -> Result<Datum> {
    let mut reader = Reader { avro, input: Input(bytes), size: 0, lenient: false };
    let value = reader.value(&avro.root, 0)?;
    reader.input.finish()?;
    Ok(value)
}

struct Reader<'a> {
    avro: &'a Avro,
    input: Input<'a>,
    size: usize,
    /// Whether this is within a [lenient](Member::lenient) field.
    lenient: bool,
}

impl Reader<'_> {
    fn value(&mut self, node: &Node, depth: usize) -> Result<Datum> {
        Ok(match &node.kind {
            Kind::Null => Datum::Null,
            Kind::Boolean => match self.input.chunk::<1>()? {
                [byte @ 0..=1] => Datum::Bool(byte == 1),
                [byte] => return Err(malformed(format!("{byte} is not a boolean"))),
            },
            Kind::Int => {
                let long = self.input.long()?;
                Datum::Int4(long.try_into().map_err(|_| malformed(format!("{long} is no int")))?)
            }
            Kind::Long => Datum::Int8(self.input.long()?),
            Kind::Float => Datum::Float4(f32::from_le_bytes(self.input.chunk()?)),
            Kind::Double => Datum::Float8(f64::from_le_bytes(self.input.chunk()?)),
            Kind::Bytes => Datum::Bytes(self.input.bytes()?.to_vec()),
            Kind::Fixed(size) => Datum::Bytes(self.input.take(*size)?.to_vec()),
            Kind::String => {
                let string = text::from_utf8(self.input.bytes()?);
                self.meant(string.map(Datum::from))?
            }
            Kind::BigDecimal => {
                let mut inner = Input(self.input.bytes()?);
                let number = logical::decimal(inner.bytes()?, inner.long()?);
                inner.finish()?;
                self.meant(number.map(Datum::Numeric))?
            }
            Kind::Enum(symbols) => {
                let symbol = &symbols[self.input.index(symbols.len(), "symbol")?];
                self.charge(symbol.len())?;
                symbol.as_str().into()
            }
            Kind::Array(items) => {
                let depth = deeper(depth)?;
                Datum::Array(self.blocks(|reader| reader.value(items, depth))?)
            }
            Kind::Map(values) => {
                let depth = deeper(depth)?;
                Datum::map(self.blocks(|reader| {
                    let key = Datum::from(text::from_utf8(reader.input.bytes()?)?);
                    Ok((key, reader.value(values, depth)?))
                })?)
            }
            Kind::Entries(entry) => {
                let depth = deeper(depth)?;
                let pairs = Datum::Array(self.blocks(|reader| reader.value(entry, depth))?);
                if pairs.entries().any(|(key, _)| key.is_null()) {
                    return Err(malformed("a map's key is null"));
                }
                Datum::map(pairs.entries().map(|(key, value)| (key.clone(), value.clone())))
            }
            Kind::Record(members) => self.record(members, deeper(depth)?)?,
            Kind::Union(union) => self.union(union, depth)?,
            Kind::Logical(logical, carrier) => {
                let carried = self.value(carrier, depth)?;
                self.meant(logical.read(carried))?
            }
            Kind::Recursive(at) => self.document(*at, depth)?,
        })
    }

    fn meant(&self, value: Result<Datum>) -> Result<Datum> {
        if self.lenient { Ok(value.unwrap_or_default()) } else { value }
    }

    fn record(&mut self, members: &[Member], depth: usize) -> Result<Datum> {
        self.charge(members.len() * size_of::<Datum>())?;
        let (lenient, mut values) = (self.lenient, Vec::with_capacity(members.len()));
        for member in members {
            self.lenient = lenient || member.lenient;
            values.push(self.value(&member.node, depth).map_err(|error| blame(member, error))?);
        }
        self.lenient = lenient;
        Ok(Datum::Array(values))
    }

    fn union(&mut self, union: &Union, depth: usize) -> Result<Datum> {
        let count = union.branches.len();
        let at = self.input.index(count + usize::from(union.null.is_some()), "branch")?;
        if union.null == Some(at) {
            return Ok(Datum::Null);
        }
        let at = at - usize::from(union.null.is_some_and(|null| null < at));
        self.charge((count - 1) * size_of::<Datum>())?;
        Ok(union.holding(at, self.value(&union.branches[at], depth)?))
    }

    fn document(&mut self, named: usize, depth: usize) -> Result<Datum> {
        let avro = self.avro;
        let (node, mut written) = (&avro.named[named], String::new());
        json::write(&self.value(node, depth)?, &node.shape, Zone::default(), &mut written);
        self.charge(written.len())?;
        json::normalize(&written).map(Datum::Text)
    }

    /// The items of an array or a map.
    fn blocks<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        loop {
            let count = self.input.long()?;
            match count {
                0 => return Ok(items),
                // A negative count is followed by the block's size.
                ..0 => _ = self.input.long()?,
                1.. => {}
            }
            let count = count.unsigned_abs() as usize;
            self.charge(count.saturating_mul(size_of::<T>()))?;
            for _ in 0..count {
                items.push(item(self)?);
            }
        }
    }

    fn charge(&mut self, bytes: usize) -> Result<()> {
        self.size = self.size.saturating_add(bytes);
        text::check_size(self.size)
    }
}

/// The bytes that are left.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(cut_short)
    }

    fn chunk<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (chunk, rest) = self.0.split_first_chunk::<N>().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*chunk)
    }

    /// Seven bits to a byte, the lowest first, with the sign in the lowest of all.
    fn long(&mut self) -> Result<i64> {
        let mut bits = 0u64;
        for shift in (0..64).step_by(7) {
            let [byte] = self.chunk::<1>()?;
            if shift == 63 && byte > 1 {
                break;
            }
            bits |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((bits >> 1) as i64 ^ -((bits & 1) as i64));
            }
        }
        Err(malformed("a number has more than 64 bits"))
    }

    fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.long()?.try_into().map_err(|_| malformed("a length is negative"))?;
        self.take(length)
    }

    fn index(&mut self, count: usize, what: &str) -> Result<usize> {
        let at = self.long()?;
        let known = usize::try_from(at).ok().filter(|&at| at < count);
        known.ok_or_else(|| malformed(format!("the schema has no {what} {at}")))
    }

    fn finish(&self) -> Result<()> {
        match self.0.len() {
            0 => Ok(()),
            left => Err(malformed(format!("bytes follow the value's end ({left})"))),
        }
    }
}

fn cut_short() -> SqlError {
    malformed("the bytes end before the value does")
}

fn malformed(cause: impl Display) -> SqlError {
    SqlError::new(SqlState::INVALID_BINARY_REPRESENTATION, format!("invalid Avro: {cause}"))
}
