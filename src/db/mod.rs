//! etcd's files: the snapshot, which is a bbolt file with etcd's buckets followed by its SHA-256,
//! and the data directory that a restore builds from it.

pub mod bolt;
mod check;
mod compact;
pub mod data_dir;
mod expected;
mod keyspace;
mod membership;
mod raft;
mod records;
mod replay;
mod reset;
mod snap;
mod wal;

pub use self::check::{Checked, Checker, HASH_SIZE, HashCheck};
pub use self::compact::compact;
pub use self::expected::{Expected, switch_off_auth};
pub use self::keyspace::{Entries, Entry, Keyspace, revision_of};
pub use self::membership::{Member, Membership, members_of};
pub use self::replay::{Replay, UNKNOWN_TTL};
pub use self::reset::{Reset, reset};
pub use self::snap::snap_file;
pub use self::wal::wal_file;
