//! A few bytes in memory, as one zstd frame and perhaps one age message around it.

use std::io::{self, Read};

use super::{Keys, Recipients, UnpackError};

const LEVEL: i32 = 1;

/// Compresses `plain`, and encrypts it if there are `recipients`.
pub fn pack(plain: &[u8], recipients: Option<&Recipients>) -> io::Result<Vec<u8>> {
    let packed = zstd::bulk::compress(plain, LEVEL)?;
    match recipients {
        Some(recipients) => recipients.encrypt(&packed),
        None => Ok(packed),
    }
}

/// Undoes [`pack`], up to `limit` bytes. `keys` is given only if the message is encrypted.
pub fn unpack(message: &[u8], keys: Option<&Keys>, limit: usize) -> Result<Vec<u8>, UnpackError> {
    let packed: Box<dyn Read> = match keys {
        Some(keys) => Box::new(keys.open(io::Cursor::new(message))?),
        None => Box::new(message),
    };
    let mut plain = Vec::new();
    let read = zstd::Decoder::new(packed)?.take(limit as u64 + 1).read_to_end(&mut plain);
    let damaged = |cause| UnpackError::damaged("zstd", cause);
    match read {
        Ok(length) if length <= limit => Ok(plain),
        Ok(_) => Err(damaged(format!("it expands beyond {limit} bytes"))),
        Err(error) => Err(damaged(error.to_string())),
    }
}
