//! etcd's snapshot: a bbolt file with etcd's buckets in it, followed by its SHA-256.

mod check;
mod records;

pub use check::{Checked, Checker};
