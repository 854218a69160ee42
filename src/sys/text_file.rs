//! Small files that people edit.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The largest file that is read. Settings, secrets and certificates are far smaller.
const MAX_FILE_SIZE: u64 = 4 << 20;

/// Reads a text file as editors save it: UTF-8 with or without a byte order mark, or UTF-16.
pub fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)?;
    decode(&bytes)
}

pub fn decode(bytes: &[u8]) -> io::Result<String> {
    let invalid = |problem: &str| io::Error::new(io::ErrorKind::InvalidData, problem);
    if bytes.len() as u64 > MAX_FILE_SIZE {
        return Err(invalid("it is larger than 4 MiB"));
    }
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
    if has_errors {
        return Err(invalid("it is not UTF-8 text; save it as UTF-8"));
    }
    Ok(text.into_owned())
}
