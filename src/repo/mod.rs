//! The stores and the index as one thing, which restic calls a repository.
//!
//! Everything here that changes a store takes a [`Context`], and so needs the run lock.

mod choose;
mod context;
pub mod delete;
mod evidence;
#[cfg(test)]
pub mod fixtures;
pub mod housekeeping;
pub mod import;
pub mod included;
pub mod index;
mod lock;
pub mod packing;
pub mod pin_files;
pub mod pins;
pub mod prune;
mod remove;
mod repository;
mod scan;
mod select;
pub mod source;
pub mod undelete;
pub mod upload;
pub mod verify;

pub use self::choose::{Choice, Chooser, NoSnapshots};
pub use self::context::Context;
pub use self::lock::{Preemption, RunLock};
pub use self::repository::{IndexState, Repository};
#[cfg(test)]
pub use self::scan::{FileFingerprint, Scan};
pub use self::scan::{read_manifest, record_of_file, refuse_newer_manifest};
pub use self::select::{Filter, Selector};
