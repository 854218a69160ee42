//! What exists where. `index.json` is a cache of the stores' listings and manifests. It also shows
//! what no listing can bring back, which `ledger.json` keeps.

pub(super) mod cache;
pub mod drills;
mod event;
mod file;
mod inventory;
mod job_state;
mod ledger;
mod losses;
mod pending;
pub(super) mod pins;
mod recompute;
mod reconciled;
mod state;

pub use self::event::{Confirmation, Event};
pub use self::file::IndexFile;
pub use self::inventory::{Inventory, Retention};
pub use self::job_state::{Hook, RecordedError, SkippedCheck};
pub use self::losses::lasting_errors;
pub use self::pins::Pins;
pub use self::reconciled::Reconciled;
pub use self::state::Index;

/// What to say of a store whose keys may only write.
pub const PUT_ONLY: &str =
    "its credentials are put-only, so read-back, listing and pruning are off";
