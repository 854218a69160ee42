//! The fields of Kubernetes' built-in types, from the table in `schema.txt`.
//!
//! A type's line has its `apiVersion` and name, and `kind` if it is a whole object. Each of its fields
//! follows on a line that starts with a space: the protobuf number, the JSON name or `-` for an inlined
//! struct, the type as in Go, and perhaps `omitempty` or `omitzero`.

use std::collections::HashMap;
use std::sync::LazyLock;

pub(super) const METADATA: &str = "meta.k8s.io/v1.ObjectMeta";

static TYPES: LazyLock<HashMap<&str, Struct>> = LazyLock::new(|| parse(include_str!("schema.txt")));

#[derive(Default)]
pub(super) struct Struct {
    is_kind: bool,
    /// In the order of their numbers.
    pub fields: Vec<Field>,
}

pub(super) struct Field {
    pub number: u64,
    /// `None` if its own fields stand in its place.
    pub name: Option<&'static str>,
    pub shape: Shape,
    pub element: Type,
    pub omit: Omit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Plain,
    Pointer,
    List,
    Map,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Type {
    String,
    Bool,
    Int,
    Bytes,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    Json,
    /// A list that protobuf wraps in a message, so that it can be a map's value.
    Strings,
    Struct(&'static str),
}

/// When Go's JSON leaves a field out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Omit {
    Never,
    /// That never applies to a plain struct.
    Empty,
    Zero,
}

/// The type with this `apiVersion` and name, joined by a dot.
pub(super) fn find(name: &str) -> Option<&'static Struct> {
    TYPES.get(name)
}

/// The API group and the name of every kind, once for each version.
pub(super) fn kinds() -> impl Iterator<Item = (&'static str, &'static str)> {
    let names = TYPES.iter().filter(|(_, it)| it.is_kind).filter_map(|(it, _)| it.rsplit_once('.'));
    names.map(|(version, kind)| (version.rsplit_once('/').unwrap_or_default().0, kind))
}

fn parse(table: &'static str) -> HashMap<&'static str, Struct> {
    let mut types = Vec::<(_, Struct)>::new();
    for line in table.lines().filter(|line| !line.starts_with('#')) {
        if let Some((line, (_, current))) = line.strip_prefix(' ').zip(types.last_mut()) {
            current.fields.extend(Field::parse(line));
        } else {
            let kind = line.strip_suffix(" kind");
            types.push((
                kind.unwrap_or(line),
                Struct { is_kind: kind.is_some(), fields: Vec::new() },
            ));
        }
    }
    types.into_iter().collect()
}

impl Field {
    fn parse(line: &'static str) -> Option<Self> {
        let mut words = line.split(' ');
        let (number, name, whole) = (words.next()?.parse().ok()?, words.next()?, words.next()?);
        let (shape, element) = [("*", Shape::Pointer), ("[]", Shape::List), ("map[]", Shape::Map)]
            .into_iter()
            .find_map(|(start, shape)| Some((shape, whole.strip_prefix(start)?)))
            .unwrap_or((Shape::Plain, whole));
        let element = match element {
            "string" => Type::String,
            "bool" => Type::Bool,
            "int" => Type::Int,
            "bytes" => Type::Bytes,
            "time" => Type::Time,
            "microtime" => Type::MicroTime,
            "quantity" => Type::Quantity,
            "intorstring" => Type::IntOrString,
            "json" => Type::Json,
            "strings" => Type::Strings,
            name => Type::Struct(name),
        };
        let omit = match words.next() {
            None => Omit::Never,
            Some("omitempty") => Omit::Empty,
            Some(_) => Omit::Zero,
        };
        Some(Self { number, name: (name != "-").then_some(name), shape, element, omit })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn depth(name: &str, left: usize) -> usize {
        assert!(left > 0, "{name} contains itself");
        let inner = find(name).expect(name).fields.iter().map(|field| match field.element {
            Type::Struct(inner) => depth(inner, left - 1),
            _ => 0,
        });
        1 + inner.max().unwrap_or(0)
    }

    /// The decoder relies on this, since it recurses as the table does.
    #[test]
    fn every_line_is_read_and_no_type_contains_itself() {
        let read: usize = TYPES.values().map(|it| 1 + it.fields.len()).sum();
        assert_eq!(read, include_str!("schema.txt").lines().count() - 1);
        assert!(TYPES.keys().map(|name| depth(name, 20)).max() > Some(8));
    }
}
