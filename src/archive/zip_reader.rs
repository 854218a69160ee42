//! Finds the one snapshot in a zip, within a bound on the work.
//!
//! The `zip` crate holds every entry of the directory, and seeks wherever one points.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};

use zip::ZipArchive;
use zip::result::ZipError;

use super::UnpackError;
use super::format::{self, Format};

/// The bytes that listing may read. A snapshot's directory takes 200, and finding it up to 10%.
const ALLOWANCE: u64 = 1 << 20;
/// The bytes that a seek counts as, since each empties a large buffer.
const SEEK_COST: u64 = 1 << 10;
const MIN_ENTRY_SIZE: u64 = 46;

/// Calls `read` on the zip's one file, or if it has several, on the one that is a snapshot.
pub fn with_only_snapshot<T, E: From<UnpackError>>(
    mut file: impl Read + Seek,
    read: impl FnOnce(&mut dyn Read) -> Result<T, E>,
) -> Result<T, E> {
    let unreadable = |error: ZipError| UnpackError::reading("zip", error.into());
    let length = file.seek(SeekFrom::End(0)).map_err(|error| unreadable(error.into()))?;
    let left = Cell::new(ALLOWANCE);
    let listed =
        ZipArchive::new(BudgetedReader { file, length, left: &left }).map(|mut archive| {
            let entries = 0..archive.len();
            let is_file =
                |index: &usize| archive.by_index_raw(*index).is_ok_and(|entry| entry.is_file());
            let files: Vec<_> = entries.filter(is_file).collect();
            (archive, files)
        });
    if left.replace(u64::MAX) == 0 {
        return Err(UnpackError::LongDirectory.into());
    }
    let (mut archive, files) = listed.map_err(unreadable)?;
    let only = if let [only] = files[..] { only } else { find_snapshot(&mut archive, &files)? };
    read(&mut archive.by_index(only).map_err(unreadable)?)
}

fn find_snapshot(
    archive: &mut ZipArchive<impl Read + Seek>,
    files: &[usize],
) -> Result<usize, UnpackError> {
    let unreadable = |error| UnpackError::reading("zip", error);
    let mut found = None::<(usize, String)>;
    for &index in files {
        let mut file = archive.by_index(index).map_err(|error| unreadable(error.into()))?;
        if format::is_a_database(&format::head(&mut file).map_err(unreadable)?) {
            let name = String::from_utf8_lossy(file.name_raw()).into_owned();
            if let Some((_, first)) = found.replace((index, name.clone())) {
                return Err(UnpackError::several(Format::Zip, [&first, &name]));
            }
        }
    }
    found.map(|(index, _)| index).ok_or(UnpackError::NoSnapshot(Format::Zip))
}

/// Takes `cost` from what is `left`, and fails once that is used up.
pub fn spend(left: &Cell<u64>, cost: u64) -> io::Result<()> {
    left.set(left.get().saturating_sub(cost));
    if left.get() == 0 { Err(io::ErrorKind::QuotaExceeded.into()) } else { Ok(()) }
}

struct BudgetedReader<'a, R> {
    file: R,
    length: u64,
    left: &'a Cell<u64>,
}

impl<R: Read> Read for BudgetedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        spend(self.left, length as u64).map(|()| length)
    }
}

impl<R: Read + Seek> BudgetedReader<'_, R> {
    /// What a zip64 end record here announces. The crate reserves memory for that before it reads.
    fn announced(&mut self) -> io::Result<u64> {
        let mut record = Vec::new();
        self.file.by_ref().take(40).read_to_end(&mut record)?;
        self.file.seek_relative(-(record.len() as u64).cast_signed())?;
        let number = |at: usize| Some(u64::from_le_bytes(*record.get(at..)?.first_chunk()?));
        Ok(match (record.starts_with(b"PK\x06\x06"), number(4), number(32)) {
            (true, Some(size), Some(entries)) => entries.saturating_mul(MIN_ENTRY_SIZE).max(size),
            _ => 0,
        })
    }
}

impl<R: Read + Seek> Seek for BudgetedReader<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        spend(self.left, SEEK_COST)?;
        // The system refuses the largest offsets, and its error would pass for one of the disk.
        if matches!(to, SeekFrom::Start(offset) if offset > self.length) {
            return Err(io::Error::other("an offset lies past the end of the file"));
        }
        let position = self.file.seek(to)?;
        let announced = self.announced()?;
        spend(self.left, announced).map(|()| position)
    }

    fn stream_position(&mut self) -> io::Result<u64> {
        self.file.stream_position()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use zip::write::SimpleFileOptions;

    use super::*;

    fn open(folders: usize) -> Result<(), UnpackError> {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let options = SimpleFileOptions::default();
        (0..folders).for_each(|name| zip.add_directory(name.to_string(), options).unwrap());
        zip.start_file("snapshot", options).unwrap();
        with_only_snapshot(zip.finish().unwrap(), |_| Ok(()))
    }

    #[test]
    fn a_long_directory_is_refused() {
        open(100).unwrap();
        assert!(matches!(open(2000), Err(UnpackError::LongDirectory)));
    }

    #[test]
    fn a_long_directory_is_refused_when_it_is_announced() {
        let (entries, at) = (100_000, 8 << 20);
        let end64 = [0, entries, entries, entries * 46, 1 << 20].map(u64::to_le_bytes);
        let parts: [&[u8]; _] = [
            b"PK\x06\x06",
            &44u64.to_le_bytes(),
            &[45, 0, 45, 0],
            end64.as_flattened(),
            b"PK\x06\x07\0\0\0\0",
            &(at as u64).to_le_bytes(),
            b"\x01\0\0\0PK\x05\x06\0\0\0\0",
            &[0xFF; 12],
            &[0; 2],
        ];
        let zip = Cursor::new([vec![0; at], parts.concat()].concat());
        assert!(matches!(with_only_snapshot(zip, |_| Ok(())), Err(UnpackError::LongDirectory)));
    }

    #[test]
    fn a_wild_offset_is_not_taken_for_an_error_of_the_disk() {
        let left = &Cell::new(ALLOWANCE);
        let mut file = BudgetedReader { file: tempfile::tempfile().unwrap(), length: 0, left };
        assert_eq!(file.seek(SeekFrom::Start(u64::MAX)).unwrap_err().raw_os_error(), None);
    }
}
