//! Turns a built-in kind's protobuf into the JSON that the API server would serve for it.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use prost::encoding::decode_varint;
use serde_json::{Map, Value, json};

use super::object::{Extent, Undecodable};
use super::schema::{self, Field, METADATA, Omit, Shape, Type};

pub(super) const MAGIC: &[u8] = b"k8s\0";
/// How the name of a field that the table lacks begins. Its number follows.
const UNKNOWN: &str = "unknownField";
/// Two bytes can stand for a whole struct, so the size of a value does not bound its JSON.
const MAX_VALUES: usize = 500_000;
/// Seconds from 1970 to Go's zero time.
const ZERO_TIME: i64 = -62_135_596_800;
const BAD: Undecodable = Undecodable::Protobuf;

type Result<T> = std::result::Result<T, Undecodable>;

/// One occurrence of a field.
#[derive(Clone, Copy)]
enum Wire<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// A message, split into its fields.
struct Message<'a>(Vec<(u64, Wire<'a>)>);

impl<'a> Message<'a> {
    fn split(mut bytes: &'a [u8]) -> Result<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let tag = decode_varint(&mut bytes).map_err(|_| BAD)?;
            let wire = match tag & 7 {
                0 => Wire::Number(decode_varint(&mut bytes).map_err(|_| BAD)?),
                1 => Wire::Bytes(bytes.split_off(..8).ok_or(BAD)?),
                2 => {
                    let size = prost::decode_length_delimiter(&mut bytes).map_err(|_| BAD)?;
                    Wire::Bytes(bytes.split_off(..size).ok_or(BAD)?)
                }
                5 => Wire::Bytes(bytes.split_off(..4).ok_or(BAD)?),
                _ => return Err(BAD),
            };
            fields.push((tag >> 3, wire));
        }
        Ok(Self(fields))
    }

    fn all(&self, number: u64) -> impl DoubleEndedIterator<Item = Wire<'a>> {
        self.0.iter().filter(move |(own, _)| *own == number).map(|(_, wire)| *wire)
    }

    fn one(&self, number: u64) -> Option<Wire<'a>> {
        self.all(number).next_back()
    }
}

/// In these functions an absent field is a zero, as in Go.
fn bytes(wire: Option<Wire<'_>>) -> Result<&[u8]> {
    match wire {
        None => Ok(&[]),
        Some(Wire::Bytes(bytes)) => Ok(bytes),
        Some(Wire::Number(_)) => Err(BAD),
    }
}

fn integer(wire: Option<Wire<'_>>) -> Result<i64> {
    match wire {
        None => Ok(0),
        Some(Wire::Number(number)) => Ok(number.cast_signed()),
        Some(Wire::Bytes(_)) => Err(BAD),
    }
}

fn string(wire: Option<Wire<'_>>) -> Result<String> {
    Ok(String::from_utf8_lossy(bytes(wire)?).into_owned())
}

fn message(wire: Option<Wire<'_>>) -> Result<Message<'_>> {
    Message::split(bytes(wire)?)
}

/// `digits` are those after the seconds.
fn time(wire: Option<Wire<'_>>, digits: usize) -> Result<Value> {
    let parts = message(wire)?;
    let (seconds, nanoseconds) = (integer(parts.one(1))?, integer(parts.one(2))?);
    if parts.0.is_empty() || seconds == ZERO_TIME {
        return Ok(Value::Null);
    }
    let at = Timestamp::new(seconds, nanoseconds.try_into().map_err(|_| BAD)?).map_err(|_| BAD)?;
    Ok(format!("{at:.digits$}").into())
}

/// Decodes what follows [`MAGIC`]. It also names each kind or field that the table lacks.
pub(super) fn decode(envelope: &[u8], extent: Extent) -> Result<(Value, BTreeSet<String>)> {
    let envelope = Message::split(envelope)?;
    let (header, mut body) = (message(envelope.one(1))?, message(envelope.one(2))?);
    let (api_version, kind) = (string(header.one(1))?, string(header.one(2))?);
    let name = format!("{api_version}.{kind}");
    let mut decoder = Decoder { unknown: BTreeSet::new(), values: 0 };
    let mut object = Map::new();
    if extent == Extent::Whole && schema::find(&name).is_some() {
        decoder.fill(&mut object, &name, &body)?;
    } else {
        object.insert("metadata".into(), decoder.value(Type::Struct(METADATA), body.one(1))?);
        if extent == Extent::Whole {
            body.0.retain(|(number, _)| *number != 1);
            body.0
                .iter()
                .try_for_each(|(number, wire)| decoder.raw(&mut object, *number, *wire))?;
            decoder.unknown.insert(format!("the kind {kind} of {api_version}"));
        }
    }
    object.extend([("apiVersion".into(), api_version.into()), ("kind".into(), kind.into())]);
    Ok((object.into(), decoder.unknown))
}

struct Decoder {
    unknown: BTreeSet<String>,
    values: usize,
}

impl Decoder {
    fn count(&mut self) -> Result<()> {
        self.values += 1;
        if self.values > MAX_VALUES { Err(Undecodable::TooLarge) } else { Ok(()) }
    }

    /// Adds the fields of the struct `name` to `object`.
    fn fill(
        &mut self,
        object: &mut Map<String, Value>,
        name: &str,
        body: &Message<'_>,
    ) -> Result<()> {
        let fields = &schema::find(name).ok_or(BAD)?.fields;
        for field in fields {
            match (field.name, field.element) {
                (Some(name), _) => {
                    object.extend(self.field(field, body)?.map(|value| (name.to_owned(), value)));
                }
                (None, Type::Struct(inner)) => {
                    self.fill(object, inner, &message(body.one(field.number))?)?;
                }
                (None, _) => return Err(BAD),
            }
        }
        for &(number, wire) in &body.0 {
            // Older API servers wrote zeros into fields that have since been removed.
            let is_leftover = matches!(wire, Wire::Number(0) | Wire::Bytes([]))
                && fields.last().is_some_and(|last| number < last.number);
            if !is_leftover && fields.iter().all(|field| field.number != number) {
                self.raw(object, number, wire)?;
                self.unknown.insert(format!("field {number} of {name}"));
            }
        }
        Ok(())
    }

    fn raw(&mut self, object: &mut Map<String, Value>, number: u64, wire: Wire<'_>) -> Result<()> {
        self.count()?;
        let occurrences = object.entry(format!("{UNKNOWN}{number}")).or_insert_with(|| json!([]));
        occurrences.as_array_mut().ok_or(BAD)?.push(match wire {
            Wire::Number(number) => number.into(),
            Wire::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
        });
        Ok(())
    }

    /// `None` if JSON leaves it out.
    fn field(&mut self, field: &Field, body: &Message<'_>) -> Result<Option<Value>> {
        let &Field { number, shape, element, omit, .. } = field;
        let last = body.one(number);
        if last.is_none() && (shape != Shape::Plain || omit == Omit::Zero) {
            return Ok((omit == Omit::Never).then_some(Value::Null));
        }
        let value = match shape {
            Shape::Plain | Shape::Pointer => self.value(element, last)?,
            Shape::List => self.list(element, body.all(number))?,
            Shape::Map => {
                let entry = |entry| {
                    let entry = message(Some(entry))?;
                    Ok((string(entry.one(1))?, self.value(element, entry.one(2))?))
                };
                body.all(number).map(entry).collect::<Result<_>>()?
            }
        };
        let is_empty = match element {
            Type::String | Type::Bytes => value == "",
            Type::Bool => value == false,
            Type::Int => value == 0,
            _ => omit == Omit::Zero && value.is_null(),
        };
        Ok((omit == Omit::Never || shape != Shape::Plain || !is_empty).then_some(value))
    }

    fn list<'a>(&mut self, element: Type, wires: impl Iterator<Item = Wire<'a>>) -> Result<Value> {
        let mut list = Vec::new();
        for wire in wires {
            // Numbers may be packed into one occurrence.
            if let (Type::Int | Type::Bool, Wire::Bytes(mut packed)) = (element, wire) {
                while !packed.is_empty() {
                    let number = decode_varint(&mut packed).map_err(|_| BAD)?;
                    list.push(self.value(element, Some(Wire::Number(number)))?);
                }
            } else {
                list.push(self.value(element, Some(wire))?);
            }
        }
        Ok(list.into())
    }

    fn value(&mut self, element: Type, wire: Option<Wire<'_>>) -> Result<Value> {
        self.count()?;
        Ok(match element {
            Type::String => string(wire)?.into(),
            Type::Bool => (integer(wire)? != 0).into(),
            Type::Int => integer(wire)?.into(),
            Type::Bytes => BASE64_STANDARD.encode(bytes(wire)?).into(),
            Type::Time => time(wire, 0)?,
            Type::MicroTime => time(wire, 6)?,
            Type::Quantity => string(message(wire)?.one(1).or(Some(Wire::Bytes(b"0"))))?.into(),
            Type::IntOrString => match message(wire)? {
                either if integer(either.one(1))? == 0 => integer(either.one(2))?.into(),
                either => string(either.one(3))?.into(),
            },
            Type::Json => match bytes(message(wire)?.one(1))? {
                [] => Value::Null,
                json => serde_json::from_slice(json)?,
            },
            Type::Strings => self.list(Type::String, message(wire)?.all(1))?,
            Type::Struct(name) => {
                let mut object = Map::new();
                self.fill(&mut object, name, &message(wire)?)?;
                object.into()
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(number: u8, contents: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        prost::encoding::bytes::encode(number.into(), &contents.to_vec(), &mut bytes);
        bytes
    }

    fn object(kind: &str, body: &[u8]) -> Result<(Value, BTreeSet<String>)> {
        let header = [field(1, b"v1"), field(2, kind.as_bytes())].concat();
        decode(&[field(1, &header), field(2, body)].concat(), Extent::Whole)
    }

    #[test]
    fn what_the_table_lacks_is_kept_and_named() {
        // ObjectMeta's field 15 was removed, and its field 99 does not exist yet.
        let metadata = field(1, &[field(1, b"a"), field(15, b""), field(99, b"")].concat());
        let (value, unknown) = object("Future", &[metadata, field(2, b"new")].concat()).unwrap();
        assert_eq!(value["metadata"], json!({"name": "a", "unknownField99": [""]}));
        assert_eq!(value["unknownField2"], json!(["bmV3"]));
        assert!(unknown.iter().eq([&format!("field 99 of {METADATA}"), "the kind Future of v1"]));
    }

    #[test]
    fn a_small_value_cannot_become_a_huge_object() {
        let containers = field(2, &field(2, b"").repeat(100_000));
        assert!(matches!(object("Pod", &containers), Err(Undecodable::TooLarge)));
    }
}
