//! Keeps what we write from filling a disk that etcd or the kubelet may share.

use std::fs::File;
use std::io;
use std::path::Path;
use std::str::FromStr;

use crate::sys::durable::IoContext;
use crate::sys::text;

/// The disk space that must stay free.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reserve {
    Bytes(u64),
    Percent(u8),
}

/// The free and total space of a filesystem, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Disk {
    pub free: u64,
    total: u64,
}

impl Disk {
    pub fn of(file: &File) -> io::Result<Self> {
        let disk = rustix::fs::fstatvfs(file)?;
        Ok(Self {
            free: disk.f_bavail.saturating_mul(disk.f_frsize),
            total: disk.f_blocks.saturating_mul(disk.f_frsize),
        })
    }
}

impl Reserve {
    /// The reserve in bytes on `disk`.
    pub fn on(self, disk: Disk) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => disk.total / 100 * u64::from(percent),
        }
    }

    pub fn plus(self, disk: Disk, more: u64) -> Self {
        Self::Bytes(self.on(disk).saturating_add(more))
    }

    /// Fails if `more` bytes in `file`, which lies in `folder`, would cut into the reserve.
    pub fn admit(self, file: &File, folder: &Path, more: u64) -> io::Result<()> {
        let disk = Disk::of(file).cannot("measure the free space in", folder)?;
        let (free, reserve) = (disk.free, self.on(disk));
        if free.checked_sub(more).is_some_and(|left| left >= reserve) {
            return Ok(());
        }
        let advice = match reserve {
            0 => "; free some space".to_owned(),
            _ => format!(
                ", and min_free_space keeps {} of it; free some space, or lower min_free_space",
                text::bytes(reserve)
            ),
        };
        let (folder, more, free) = (folder.display(), text::bytes(more), text::bytes(free));
        let message =
            format!("not enough space in {folder} for {more} more: {free} is free{advice}");
        Err(io::Error::new(io::ErrorKind::StorageFull, message))
    }
}

impl FromStr for Reserve {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let reserve = match text.strip_suffix('%') {
            Some(number) => {
                number.trim().parse().ok().filter(|percent| *percent < 100).map(Self::Percent)
            }
            // A bare number could be bytes, gigabytes or percent.
            None if text != "0" && !text.ends_with(char::is_alphabetic) => None,
            None => text.parse().ok().map(|size: bytesize::ByteSize| Self::Bytes(size.0)),
        };
        reserve.ok_or_else(|| format!("{text:?} is not a size; write it like 512MiB, 2GB or 10%"))
    }
}

impl std::fmt::Display for Reserve {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Bytes(bytes) => f.pad(&text::bytes(*bytes)),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}
