//! etcd's files: the snapshot, which is a bbolt file with etcd's buckets followed by its SHA-256,
//! and the data directory that a restore builds from it.

mod append;
pub mod bolt;
mod check;
mod compact;
pub mod data_dir;
mod excerpt;
mod expected;
mod key_states;
mod keyspace;
mod membership;
mod raft;
mod records;
mod reset;
mod snap;
mod wal;

pub use self::append::Appender;
pub use self::check::{
    Checked, Checker, HASH_SIZE, HashCheck, HashError, SECTOR_SIZE, TrailingHash,
};
pub use self::compact::Compaction;
pub use self::excerpt::write_excerpt;
pub use self::expected::{Expected, switch_off_auth};
pub use self::key_states::{KeyFilter, KeyStates, UNKNOWN_TTL};
pub use self::keyspace::{Entries, Entry, Keyspace, revision_of};
pub use self::membership::{Member, Membership, members_of};
pub use self::reset::{Reset, reset};
pub use self::snap::snap_file;
pub use self::wal::wal_file;
