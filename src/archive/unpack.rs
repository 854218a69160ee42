//! Unpacks a file by what it starts with, whatever it is called.

use std::io::{self, BufReader, Read, Seek};

use age::armor::ArmoredReader;

use super::format::{self, Format};
use super::{Keys, UnpackError, tar_reader, zip_reader};

const BLOCK_SIZE: usize = 256 << 10;
const AGE_MAGIC: &[u8] = b"age-encryption.org/";
const ARMOR_MAGIC: &[u8] = b"-----BEGIN AGE ENCRYPTED FILE-----";
/// Twice what `xz -9` needs.
const MAX_XZ_MEMORY_KIB: u32 = 130 << 10;

pub trait Input: Read + Seek {}
impl<T: Read + Seek> Input for T {}

fn first_bytes(mut file: impl Read + Seek) -> io::Result<Vec<u8>> {
    file.rewind()?;
    let head = format::head(&mut file)?;
    file.rewind().map(|()| head)
}

pub fn is_encrypted(file: impl Read + Seek) -> io::Result<bool> {
    let head = first_bytes(file)?;
    Ok(head.starts_with(AGE_MAGIC) || head.starts_with(ARMOR_MAGIC))
}

/// Reads the header of an encrypted file, and returns a reader that decrypts the rest.
pub fn decrypt<'a>(
    mut file: impl Read + Seek + 'a,
    keys: &Keys,
) -> Result<Box<dyn Input + 'a>, UnpackError> {
    // That reader takes binary files too, but reads all of one to find its end.
    Ok(if first_bytes(&mut file)?.starts_with(ARMOR_MAGIC) {
        Box::new(keys.open(ArmoredReader::new(file))?)
    } else {
        Box::new(keys.open(BufReader::new(file))?)
    })
}

/// Hands the decrypted and unpacked snapshot in `file` to `sink`, block by block.
pub fn unpack<E: From<UnpackError> + From<io::Error>>(
    mut file: impl Read + Seek,
    keys: &Keys,
    sink: impl FnMut(Vec<u8>) -> Result<(), E>,
) -> Result<Format, E> {
    if is_encrypted(&mut file)? {
        decompress(&mut decrypt(file, keys)?, sink)
    } else {
        decompress(&mut file, sink)
    }
}

/// Takes off one layer of compression, and a tar below that. More layers could multiply the work.
fn decompress<E: From<UnpackError> + From<io::Error>>(
    mut file: &mut dyn Input,
    mut sink: impl FnMut(Vec<u8>) -> Result<(), E>,
) -> Result<Format, E> {
    let head = first_bytes(&mut file).map_err(|error| UnpackError::reading("age", error))?;
    let format = Format::of(&head);
    let unreadable = |error| UnpackError::reading(format, error);
    let mut drain = |snapshot: &mut dyn Read| loop {
        // Whole blocks, so that the first has the meta pages, which give the size to check space for.
        let mut block = Vec::with_capacity(BLOCK_SIZE);
        if snapshot.take(BLOCK_SIZE as u64).read_to_end(&mut block).map_err(unreadable)? == 0 {
            return Ok(());
        }
        sink(block)?;
    };
    let mut open = |contents: &mut dyn Read| -> Result<(), E> {
        let head = format::head(contents).map_err(unreadable)?;
        let mut whole = head.as_slice().chain(contents);
        match Format::of(&head) {
            Format::Raw => drain(&mut whole),
            Format::Tar => tar_reader::with_only_snapshot(&mut whole, format, &mut drain),
            inner => Err(UnpackError::Nested { outer: format, inner }.into()),
        }
    };

    let mut file = BufReader::with_capacity(BLOCK_SIZE, file);
    match format {
        Format::Raw | Format::Tar => open(&mut file),
        Format::Gzip => open(&mut flate2::bufread::MultiGzDecoder::new(file)),
        Format::Zlib => open(&mut flate2::bufread::ZlibDecoder::new(file)),
        Format::Bzip2 => open(&mut bzip2::bufread::MultiBzDecoder::new(file)),
        Format::Xz => open(&mut lzma_rust2::XzReader::new_mem_limit(file, true, MAX_XZ_MEMORY_KIB)),
        Format::Zstd => open(&mut zstd::Decoder::with_buffer(file)?),
        Format::Zip => zip_reader::with_only_snapshot(file, open),
    }?;
    Ok(format)
}
