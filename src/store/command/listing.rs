//! Reads what the `list` program printed: all of it, or nothing.

use std::collections::BTreeMap;

/// The size of each key.
pub type Listing = BTreeMap<String, u64>;

/// Parses `SIZE KEY` lines. Errors give only a line's number, since a program may print anything.
pub fn parse(output: &[u8]) -> Result<Listing, String> {
    if output.last().is_some_and(|byte| *byte != b'\n') {
        return Err("its last line does not end with a newline".to_owned());
    }
    let mut listing = Listing::new();
    for (line, number) in String::from_utf8_lossy(output).lines().zip(1..) {
        if line.is_empty() {
            continue;
        }
        let (key, size) = entry(line)
            .ok_or_else(|| format!("line {number} is not a size, a space and a relative name"))?;
        if listing.insert(key.to_owned(), size).is_some() {
            return Err(format!("line {number} repeats a name"));
        }
    }
    Ok(listing)
}

fn entry(line: &str) -> Option<(&str, u64)> {
    let (size, key) = line.trim_start().split_once([' ', '\t'])?;
    let key = key.strip_prefix("./").unwrap_or(key);
    let is_relative = key.split('/').all(|part| !matches!(part, "" | "." | ".."));
    Some((key, size.parse().ok().filter(|_| is_relative)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_taken_whole() {
        let listing = parse(b"  12 a b\r\n\n0\t./.manifests/c\n7 caf\xe9\n").unwrap();
        let expected = [(".manifests/c", 0), ("a b", 12), ("caf\u{fffd}", 7)];
        assert_eq!(listing, expected.map(|(key, size)| (key.to_owned(), size)).into());
        assert!(parse(b"").unwrap().is_empty());
    }

    #[test]
    fn one_bad_line_spoils_the_listing() {
        for line in ["a\n", "total 4\n", "-1 b\n", "1 /b\n", "1 ../b\n", "1 b/\n", "2 a\n", "1 b"] {
            assert!(parse(format!("1 a\n{line}").as_bytes()).is_err(), "{line:?}");
        }
    }
}
