//! The past of a file in a bucket that keeps versions.

use jiff::Timestamp;

use super::Object;

/// How far below a folder a listing goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Folder,
    Tree,
}

/// The contents that a file had from one write on.
#[derive(Debug, Clone)]
pub struct Version {
    pub(super) id: String,
    pub(super) etag: String,
    pub object: Object,
}

impl Version {
    /// True only if both are known to have the same bytes.
    pub fn equals(&self, other: &Self) -> bool {
        self.id == other.id
            || (!self.etag.is_empty()
                && self.etag == other.etag
                && self.object.size == other.object.size)
    }
}

/// Each write and deletion of one file that the bucket remembers.
#[derive(Debug, Default)]
pub struct FileHistory {
    /// Relative to the folder that was listed.
    pub name: String,
    /// Newest first. A deletion has no version.
    pub(super) changes: Vec<(Timestamp, Option<Version>)>,
}

impl FileHistory {
    /// The file as it was at `time`, if it existed.
    pub fn at(&self, time: Timestamp) -> Option<&Version> {
        self.changes.iter().find(|(at, _)| *at <= time)?.1.as_ref()
    }

    pub fn current(&self) -> Option<&Version> {
        self.at(Timestamp::MAX)
    }

    /// The newest version if it is from after `time`, even if the file has been deleted since.
    pub fn written_after(&self, time: Timestamp) -> Option<&Version> {
        self.changes.iter().filter(|(at, _)| *at > time).find_map(|(_, version)| version.as_ref())
    }

    /// When each of its versions was written, newest first.
    pub fn write_times(&self) -> impl Iterator<Item = Timestamp> {
        self.changes.iter().filter(|(_, version)| version.is_some()).map(|(at, _)| *at)
    }

    /// When the file was deleted, if it is gone and an old version of it is not.
    pub fn deleted_at(&self) -> Option<Timestamp> {
        let (at, None) = self.changes.first()? else { return None };
        self.write_times().next().map(|_| *at)
    }
}

/// Is given one file after another, since a change log leaves too many to hold in memory.
pub type Visitor<'a> = dyn FnMut(FileHistory) + Send + 'a;
