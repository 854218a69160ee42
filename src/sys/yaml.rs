//! Other programs' YAML files, measured before they are loaded.
//!
//! The loader recurses once for each level, and copies all that an anchor or an alias names.

use std::collections::HashMap;

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::{ScanError, Yaml, YamlLoader};

use super::text;

/// etcd's static pod takes 3 KiB, and is eight levels deep.
const MAX_SIZE: usize = 256 << 10;
const MAX_DEPTH: usize = 32;
/// The most memory that the loaded document may take, with every copy that an alias makes.
const MAX_MEMORY: usize = 16 << 20;

/// Parses the first document. Errors do not quote the text, which could hold a password.
pub fn parse(text: &str) -> Result<Yaml, String> {
    if text.len() > MAX_SIZE {
        return Err(format!("it is larger than {}", text::bytes(MAX_SIZE as u64)));
    }
    measure(text)?;
    let documents = YamlLoader::load_from_str(text).map_err(|error| invalid(&error))?;
    Ok(documents.into_iter().next().unwrap_or(Yaml::Null))
}

fn invalid(error: &ScanError) -> String {
    format!("line {} is not valid YAML", error.marker().line())
}

#[derive(Clone, Copy)]
struct Node {
    memory: usize,
    /// Of the collections in it, itself included.
    depth: usize,
}

impl Node {
    const SCALAR: Self = Self { memory: size_of::<Yaml>(), depth: 0 };
    const COLLECTION: Self = Self { depth: 1, ..Self::SCALAR };
}

fn measure(text: &str) -> Result<(), String> {
    let mut parser = Parser::new_from_str(text);
    let (mut open, mut anchors, mut total) = (Vec::<(Node, usize)>::new(), HashMap::new(), 0);
    loop {
        let (event, place) = parser.next_token().map_err(|error| invalid(&error))?;
        let too_deep = || format!("line {} is nested over {MAX_DEPTH} levels deep", place.line());
        let (node, anchor, added) = match event {
            Event::StreamEnd => return Ok(()),
            Event::SequenceStart(..) | Event::MappingStart(..) if open.len() == MAX_DEPTH => {
                return Err(too_deep());
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push((Node::COLLECTION, anchor));
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some((node, anchor)) = open.pop() else { continue };
                (node, anchor, Node::COLLECTION.memory)
            }
            Event::Scalar(value, _, anchor, _) => {
                let memory = Node::SCALAR.memory + value.len();
                (Node { memory, ..Node::SCALAR }, anchor, memory)
            }
            Event::Alias(anchor) => {
                let node = anchors.get(&anchor).copied().unwrap_or(Node::SCALAR);
                (node, 0, node.memory)
            }
            _ => continue,
        };
        total += added;
        if anchor != 0 {
            anchors.insert(anchor, node);
            total += node.memory;
        }
        if total > MAX_MEMORY {
            let limit = text::bytes(MAX_MEMORY as u64);
            return Err(format!("by line {} it expands beyond {limit}", place.line()));
        }
        if open.len() + node.depth > MAX_DEPTH {
            return Err(too_deep());
        }
        if let Some((parent, _)) = open.last_mut() {
            parent.memory += node.memory;
            parent.depth = parent.depth.max(node.depth + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line holds `copies` of the one before.
    fn aliases(lines: usize, copies: usize) -> String {
        let line = |n: usize| format!("- &a{} [{}]\n", n + 1, format!("*a{n},").repeat(copies));
        (0..lines).map(line).fold("- &a0 x\n".to_owned(), |text, line| text + &line)
    }

    #[test]
    fn aliases_work_within_the_limits() {
        assert_eq!(parse(&aliases(2, 2)).unwrap()[2][1][1].as_str(), Some("x"));
        assert!(parse(&"- ".repeat(MAX_DEPTH)).is_ok());
    }

    #[test]
    fn what_would_exhaust_the_stack_or_the_memory_is_refused() {
        for (text, problem) in [
            ("- ".repeat(100_000), "nested"),
            ("? ".repeat(100_000), "nested"),
            (aliases(1000, 1), "nested"),
            (aliases(20, 10), "expands"),
            ("#".repeat(MAX_SIZE + 1), "larger"),
        ] {
            let error = parse(&text).unwrap_err();
            assert!(error.contains(problem), "{error}");
        }
    }
}
