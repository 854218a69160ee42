//! Looks inside snapshots and the change log, with no running etcd.

pub mod diff;
pub mod history;
mod open;
pub mod sums;

pub use self::open::OpenKeyspace;
