//! Shares a disk politely with etcd and the kubelet: its space, its write queue and its cache.

mod reserve;
mod spool;

pub use reserve::{Disk, Reserve};
pub use spool::{Cache, Spool, evict};
