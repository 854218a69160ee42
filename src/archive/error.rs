//! Why a file could not be unpacked.

use std::{fmt, io};

use crate::sys::text;

#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    #[error("the {what} data is damaged or cut short: {cause}")]
    Damaged { what: String, cause: String },
    #[error("it is encrypted, and none of the given private keys opens it")]
    Locked,
    #[error(
        "the zip holds {0} files instead of one snapshot; unpack it, and give the snapshot's path"
    )]
    NotOneEntry(usize),
    #[error(
        "the zip lists far too many entries for one snapshot; unpack it, and give the snapshot's path"
    )]
    LongDirectory,
    /// The file could not be read. This says nothing about its contents.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl UnpackError {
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
