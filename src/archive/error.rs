//! Why a file could not be unpacked.

use std::{fmt, io};

use super::{Format, tar_reader};
use crate::sys::text;

#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    #[error("the {what} data is damaged or cut short: {cause}")]
    Damaged { what: String, cause: String },
    #[error("it is encrypted, and none of the given private keys opens it")]
    Locked,
    #[error("the {0} holds no etcd snapshot, or only a compressed one; `{command}` lists its files", command = lister(*.0))]
    NoSnapshot(Format),
    #[error(
        "the {archive} holds several snapshots, such as {names}; unpack it, and give the path of one"
    )]
    Several { archive: Format, names: String },
    #[error(
        "the {outer} data holds {inner} data again; unpack it once, and give the result's path"
    )]
    Nested { outer: Format, inner: Format },
    #[error(
        "the tar holds over {} of other things than a snapshot; unpack it, and give the snapshot's path",
        text::bytes(tar_reader::MAX_OTHER_BYTES)
    )]
    TooMuchElse,
    #[error(
        "the zip lists far too many entries for one snapshot; unpack it, and give the snapshot's path"
    )]
    LongDirectory,
    /// The file could not be read. This says nothing about its contents.
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn lister(archive: Format) -> &'static str {
    if archive == Format::Zip { "unzip -l" } else { "tar -tf" }
}

impl UnpackError {
    pub(super) fn several(archive: Format, names: [&str; 2]) -> Self {
        Self::Several { archive, names: names.map(text::brief).join(" and ") }
    }

    pub(super) fn damaged(what: impl fmt::Display, cause: String) -> Self {
        Self::Damaged { what: what.to_string(), cause }
    }

    /// Sorts an error from reading `what`: any that is not the system's own means damaged data.
    pub(super) fn reading(what: impl fmt::Display, error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(_) => Self::Io(error),
            None => Self::damaged(what, text::brief(&error.to_string())),
        }
    }
}
