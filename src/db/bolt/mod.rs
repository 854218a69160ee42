//! Checks a bbolt file in one pass as it streams by, and edits one on disk. It knows nothing of etcd.
//!
//! A parent page may come before or after its children, and free pages and users' values can look
//! like nodes. So [`Scanner`] keeps a few dozen bytes about every page that *could* be a node, and
//! only the final walk from the root decides which of them are, and whose faults count.

mod edge;
mod edit;
mod file;
mod format;
mod node;
mod scan;
mod summaries;
mod walk;

pub use self::edge::Edge;
pub use self::edit::Edit;
pub use self::file::{BoltFile, ReadPages, Records};
pub use self::scan::Scanner;
pub use self::walk::Bucket;

/// What the caller wants to learn from the records of each bucket.
///
/// A leaf arrives before its bucket is known, so every leaf gets a tally, and those of a bucket are
/// added up at the end. A tally that equals the default takes no memory.
pub trait Tally: Default + PartialEq {
    /// `value` is `None` when it is too large to hold in memory.
    fn record(&mut self, key: &[u8], value: Option<&[u8]>);
    fn add(&mut self, other: &Self);
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it does not start like a bbolt database")]
    NotBolt,
    #[error("meta page {page} {problem}")]
    Meta { page: u32, problem: &'static str },
    #[error("the database ends after {found} of its {expected} bytes")]
    Short { found: u64, expected: u64 },
    #[error("page {page} {fault}")]
    Page { page: u64, fault: Fault },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("is referred to, but is not a branch or leaf")]
    NotANode,
    #[error("is used twice")]
    UsedTwice,
    #[error("reaches past the end of the database")]
    PastTheEnd,
    #[error("has an element that lies outside it or overlaps another")]
    BadElement,
    #[error("has keys out of order")]
    Unordered,
    #[error("has keys outside the range that its parent gives it")]
    OutOfRange,
    #[error("is a branch with fewer than two children")]
    LoneChild,
    #[error("is an empty leaf below a branch")]
    EmptyLeaf,
    #[error("holds a malformed bucket")]
    BadBucket,
    #[error("lies too deep in its tree")]
    TooDeep,
    #[error("is overlapped by too many other pages")]
    Crowded,
    #[error("is too large to edit")]
    TooLarge,
    #[error(
        "holds a value above 512 MiB, which is too large to read; `restore` without --compact or a target can still use it"
    )]
    HugeValue,
    #[error("is not a valid freelist")]
    BadFreelist,
    #[error("is neither in use nor on the freelist")]
    Leaked,
}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, error)
    }
}

impl Fault {
    fn at(self, page: impl Into<u64>) -> Error {
        Error::Page { page: page.into(), fault: self }
    }
}

#[cfg(test)]
mod tests;
