//! Looks inside snapshots and the change log, with no running etcd.

pub mod activity;
pub mod bursts;
mod decoder;
pub mod deletions;
pub mod diff;
pub mod history;
mod objects;
mod open;
pub mod patch;
pub mod period;
mod scope;
pub mod sums;

pub use self::decoder::{BadValue, Decoder};
pub use self::objects::Objects;
pub use self::open::OpenKeyspace;
pub use self::scope::Scope;
