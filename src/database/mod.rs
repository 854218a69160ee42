//! etcd's snapshot: a bbolt file with etcd's buckets in it, followed by its SHA-256.
//! Also the raft files that make such a database a member's data directory.

mod check;
mod compact;
mod expected;
mod fold;
mod keyspace;
mod membership;
mod raft;
mod records;
mod reset;
mod snap;
mod wal;

pub use check::{Checked, Checker, HASH_SIZE, HashCheck};
pub use compact::compact;
pub use expected::{Expected, switch_off_auth};
pub use fold::{Fold, UNKNOWN_TTL};
pub use keyspace::{Entries, Entry, Keyspace};
pub use membership::{Member, Membership};
pub use reset::{Reset, reset, revision_of};
pub use snap::snap_file;
pub use wal::wal_file;
