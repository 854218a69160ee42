//! Finds the one snapshot in a tar, within a bound on the work. A tar can only be read in order.

use std::cell::Cell;
use std::io::{self, Read};

use super::format::{self, Format};
use super::{UnpackError, zip_reader};

/// The bytes of all other files together. A data directory's WAL takes about 400 MiB.
pub const MAX_OTHER_BYTES: u64 = 1 << 30;
/// The bytes between two files, which the `tar` crate holds in memory.
const MAX_HEADERS: u64 = 1 << 20;

/// Calls `read` on the tar's snapshot. The result counts only if no other follows, so all is read.
pub fn with_only_snapshot<E: From<UnpackError>>(
    tar: &mut dyn Read,
    outer: Format,
    read: &mut impl FnMut(&mut dyn Read) -> Result<(), E>,
) -> Result<(), E> {
    let (left, mut others) = (Cell::new(MAX_HEADERS), MAX_OTHER_BYTES);
    let unreadable = |error: io::Error| match error.kind() {
        io::ErrorKind::QuotaExceeded if error.raw_os_error().is_none() => UnpackError::TooMuchElse,
        _ => UnpackError::reading(outer, error),
    };
    let mut archive = tar::Archive::new(Limited { tar, left: &left });
    let mut found = None;
    for entry in archive.entries().map_err(unreadable)? {
        let mut entry = entry.map_err(unreadable)?;
        let headers = MAX_HEADERS - left.replace(u64::MAX);
        let head = format::head(&mut entry).map_err(unreadable)?;
        let is_snapshot = format::is_a_database(&head);
        let cost = headers.saturating_add(if is_snapshot { 0 } else { entry.size() });
        others = others.checked_sub(cost).ok_or(UnpackError::TooMuchElse)?;
        if is_snapshot {
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            if let Some(first) = found.replace(name.clone()) {
                return Err(UnpackError::several(Format::Tar, [&first, &name]).into());
            }
            read(&mut head.as_slice().chain(&mut entry))?;
        }
        io::copy(&mut entry, &mut io::sink()).map_err(unreadable)?;
        left.set(MAX_HEADERS);
    }
    // The compression's own checksum comes last.
    left.set(others);
    io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(unreadable)?;
    Ok(found.map(drop).ok_or(UnpackError::NoSnapshot(Format::Tar))?)
}

struct Limited<'a> {
    tar: &'a mut dyn Read,
    left: &'a Cell<u64>,
}

impl Read for Limited<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.tar.read(buffer)?;
        zip_reader::spend(self.left, length as u64).map(|()| length)
    }
}
