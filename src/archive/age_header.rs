//! Bounds an age file's header before age reads it.
//!
//! age sets no limit, and parses the header anew from its start after each line.

use std::io::{BufRead, Read, Seek};

use super::UnpackError;

/// The most recipients of one file. With the largest keys they take two thirds of the limits below.
pub const MAX_RECIPIENTS: usize = 100;
const MAX_SIZE: u64 = 256 << 10;
const MAX_LINES: usize = 2048;

/// Refuses a header that is too long, and rewinds `file`. age checks that it is well-formed.
pub fn check(mut file: impl BufRead + Seek) -> Result<(), UnpackError> {
    let unreadable = |error| UnpackError::reading("age", error);
    let (mut header, mut line) = (file.by_ref().take(MAX_SIZE), Vec::new());
    for _ in 0..MAX_LINES {
        line.clear();
        header.read_until(b'\n', &mut line).map_err(unreadable)?;
        if header.limit() == 0 {
            break;
        }
        if line.is_empty() || line.starts_with(b"---") {
            return file.rewind().map_err(unreadable);
        }
    }
    let cause = format!("its header is longer than {} KiB or {MAX_LINES} lines", MAX_SIZE >> 10);
    Err(UnpackError::damaged("age", cause))
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;
    use crate::archive::{Keys, Recipients};

    fn refusal(file: &[u8]) -> String {
        Keys::default().open(Cursor::new(file)).map(drop).unwrap_err().to_string()
    }

    #[test]
    fn an_endless_header_is_refused() {
        for filling in ["-> a\n\n", "-> a a a"] {
            let file = format!("age-encryption.org/v1\n{}", filling.repeat(100_000));
            assert!(refusal(file.as_bytes()).contains("its header is longer"));
        }
    }

    #[test]
    fn no_header_is_written_that_would_be_refused() {
        let key = "age1zvkyg2lqzraa2lnjvqej32nkuu0ues2s82hzrye869xeexvn73equnujwj";
        let recipients = |count| Recipients::parse(&vec![key.to_owned(); count]);
        assert!(recipients(MAX_RECIPIENTS + 1).unwrap_err().contains("at most 100"));
        let file = recipients(2).unwrap().encrypt(b"").unwrap();
        assert_eq!(refusal(&file), UnpackError::Locked.to_string());
    }
}
