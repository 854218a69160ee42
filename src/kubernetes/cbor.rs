//! Turns a custom resource's CBOR into JSON.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ciborium::Value as Cbor;
use serde_json::{Number, Value};

/// The tag that marks a value as CBOR.
pub(super) const MAGIC: &[u8] = b"\xd9\xd9\xf7";
/// The tag of bytes that JSON would have in base64. Kubernetes writes its strings as untagged bytes.
const AS_BASE64: u64 = 22;
/// The same as for JSON.
const MAX_DEPTH: usize = 127;

/// Decodes what follows [`MAGIC`].
pub(super) fn decode(mut bytes: &[u8]) -> Option<Value> {
    let value = ciborium::de::from_reader_with_recursion_limit(&mut bytes, MAX_DEPTH).ok()?;
    convert(value).filter(|_| bytes.is_empty())
}

fn convert(cbor: Cbor) -> Option<Value> {
    Some(match cbor {
        Cbor::Null => Value::Null,
        Cbor::Bool(truth) => truth.into(),
        Cbor::Integer(number) => Number::from_i128(number.into())?.into(),
        Cbor::Float(number) => Number::from_f64(number)?.into(),
        Cbor::Text(text) => text.into(),
        Cbor::Bytes(text) => String::from_utf8_lossy(&text).into(),
        Cbor::Tag(AS_BASE64, bytes) => BASE64_STANDARD.encode(bytes.as_bytes()?).into(),
        Cbor::Array(items) => items.into_iter().map(convert).collect::<Option<_>>()?,
        Cbor::Map(entries) => {
            let entry = |(key, value)| Some((convert(key)?.as_str()?.to_owned(), convert(value)?));
            entries.into_iter().map(entry).collect::<Option<_>>()?
        }
        _ => return None,
    })
}
