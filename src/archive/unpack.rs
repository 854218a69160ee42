//! Unpacks a file by what it starts with, whatever it is called.

use std::fmt;
use std::io::{self, BufReader, Read, Seek};

use serde::Serialize;

const BLOCK_SIZE: usize = 256 << 10;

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

#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    #[error("the {format} data is damaged or cut short: {cause}")]
    Damaged { format: Format, cause: String },
    #[error("the zip holds {0} files, where a snapshot is one; unpack it and name the snapshot")]
    NotOneEntry(usize),
    /// The file could not be read. This says nothing about its contents.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Hands the unpacked contents of `file` to `sink`, block by block.
pub fn unpack<E: From<UnpackError> + From<io::Error>>(
    mut file: impl Read + Seek,
    mut sink: impl FnMut(Vec<u8>) -> Result<(), E>,
) -> Result<Format, E> {
    let mut magic = Vec::new();
    file.rewind()?;
    file.by_ref().take(4).read_to_end(&mut magic)?;
    file.rewind()?;
    let format = match magic.as_slice() {
        [b'P', b'K', ..] => Format::Zip,
        // The second form is a skippable frame, which pzstd puts first.
        [0x28, 0xB5, 0x2F, 0xFD] | [0x50..=0x5F, 0x2A, 0x4D, 0x18] => Format::Zstd,
        [0x1F, 0x8B, ..] => Format::Gzip,
        _ => Format::Raw,
    };
    let unreadable = |error: io::Error| match error.raw_os_error() {
        Some(_) => UnpackError::Io(error),
        None => UnpackError::Damaged { format, cause: error.to_string() },
    };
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
        Format::Zip => {
            let unreadable = |error: zip::result::ZipError| unreadable(error.into());
            let mut archive = zip::ZipArchive::new(file).map_err(unreadable)?;
            let entries = 0..archive.len();
            let is_file =
                |index: &usize| archive.by_index_raw(*index).is_ok_and(|entry| entry.is_file());
            let files: Vec<_> = entries.filter(is_file).collect();
            let [only] = files[..] else {
                return Err(UnpackError::NotOneEntry(files.len()).into());
            };
            drain(&mut archive.by_index(only).map_err(unreadable)?)
        }
    }
}
