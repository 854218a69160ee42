//! The words that every other module shares.

mod drill;
mod manifest;
mod member;
mod names;
pub mod pem;
mod pin;
mod progress;
mod rate;
mod record;
mod secret;
mod stage;
pub mod text;
pub mod versioned;

pub use drill::{DrillDetails, DrillReport, DrillResult, Level};
pub use manifest::{Manifest, ManifestError};
pub use member::{MemberId, PeerUrl};
pub use names::{ClusterName, Compression, JobName, NodeName, SnapshotName, StoreName};
pub use pin::{Pin, PinState};
pub use progress::{Meter, Progress, Silent};
pub use rate::Rate;
pub use record::{
    Damage, Facts, Included, Metadata, Origin, Record, Scope, Sha256, Status, check_metadata,
};
pub use secret::Secret;
pub use stage::Stage;
