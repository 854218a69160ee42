//! Unpacks a file by what it starts with, whatever it is called.

use std::fmt;
use std::io::{self, BufReader, Read, Seek};

use serde::Serialize;

use super::{Keys, UnpackError, zip_reader};

const BLOCK_SIZE: usize = 256 << 10;
const AGE_MAGIC: &[u8] = b"age-encryption.org/";

/// The container that a file's first bytes show.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Zip,
    Zstd,
    Gzip,
    Raw,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Zip => "zip",
            Self::Zstd => "zstd",
            Self::Gzip => "gzip",
            Self::Raw => "raw",
        })
    }
}

fn first_bytes(mut file: impl Read + Seek, length: u64) -> io::Result<Vec<u8>> {
    let mut magic = Vec::new();
    file.rewind()?;
    file.by_ref().take(length).read_to_end(&mut magic)?;
    file.rewind().map(|()| magic)
}

pub fn is_encrypted(file: impl Read + Seek) -> io::Result<bool> {
    Ok(first_bytes(file, AGE_MAGIC.len() as u64)? == AGE_MAGIC)
}

trait Input: Read + Seek {}
impl<T: Read + Seek> Input for T {}

/// Hands the decrypted and unpacked contents of `file` to `sink`, block by block.
pub fn unpack<E: From<UnpackError> + From<io::Error>>(
    mut file: impl Read + Seek,
    keys: &Keys,
    sink: impl FnMut(Vec<u8>) -> Result<(), E>,
) -> Result<Format, E> {
    if is_encrypted(&mut file)? {
        decompress(&mut keys.open(BufReader::new(file))?, sink)
    } else {
        decompress(&mut file, sink)
    }
}

fn decompress<E: From<UnpackError> + From<io::Error>>(
    mut file: &mut dyn Input,
    mut sink: impl FnMut(Vec<u8>) -> Result<(), E>,
) -> Result<Format, E> {
    let magic = first_bytes(&mut file, 4).map_err(|error| UnpackError::reading("age", error))?;
    let format = match magic.as_slice() {
        [b'P', b'K', ..] => Format::Zip,
        // The second form is a skippable frame, which pzstd puts first.
        [0x28, 0xB5, 0x2F, 0xFD] | [0x50..=0x5F, 0x2A, 0x4D, 0x18] => Format::Zstd,
        [0x1F, 0x8B, ..] => Format::Gzip,
        _ => Format::Raw,
    };
    let unreadable = |error| UnpackError::reading(format, error);
    let mut drain = |contents: &mut dyn Read| loop {
        let mut block = vec![0; BLOCK_SIZE];
        let length = contents.read(&mut block).map_err(unreadable)?;
        if length == 0 {
            return Ok(format);
        }
        block.truncate(length);
        sink(block)?;
    };

    let mut file = BufReader::with_capacity(BLOCK_SIZE, file);
    match format {
        Format::Raw => drain(&mut file),
        Format::Gzip => drain(&mut flate2::bufread::MultiGzDecoder::new(file)),
        Format::Zstd => drain(&mut zstd::Decoder::with_buffer(file)?),
        Format::Zip => zip_reader::with_only_file(file, drain),
    }
}
