//! What exists where. `index.json` is a cache of the stores' listings and manifests, together with
//! the recent history of each job.

mod catalog;
mod drills;
mod file;
pub mod health;
mod history;
mod owed;
mod pins;
mod select;
mod settle;
mod state;
mod survey;

pub use catalog::{Catalog, IndexState, Reconciled};
pub use file::IndexFile;
pub use history::Trouble;
pub use pins::Pins;
pub use select::{NoSnapshots, Selector};
pub use state::Index;
pub use survey::{read_manifest, read_pin, spare_newer_manifest};
