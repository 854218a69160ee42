//! Shares a disk politely with etcd and the kubelet: its space, its write queue and its cache.

mod growth;
mod reserve;
mod spool;

pub use growth::Growth;
pub use reserve::{Disk, Reserve};
pub use spool::{Cache, Spool, evict};
