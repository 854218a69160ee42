//! The words that every other module shares.

mod clock;
mod consistency;
mod drill;
mod imported;
mod manifest;
mod member;
mod names;
mod pin;
mod provenance;
mod record;
mod revision;
mod stage;
mod target;
pub mod versioned;

pub use self::consistency::ConsistencyCheck;
pub use clock::Clock;
pub use drill::{DrillDetails, DrillReport, DrillResult, Level};
pub use imported::{DatedBy, Imported};
pub use manifest::{Manifest, ManifestError};
pub use member::{MemberId, PeerUrl};
pub use names::{ClusterName, Compression, JobName, NodeName, SnapshotName, StoreName};
pub use pin::{Break, Pin, PinState};
pub use provenance::{
    Fingerprint, Head, HistoryId, Owner, Position, Provenance, Sample, Sighting, Standing,
    TimelineId,
};
pub use record::{
    Damage, Included, Metadata, Origin, Record, Scope, Sha256, SnapshotInfo, Status, check_metadata,
};
pub use revision::{HashKv, KeyValue, Revision};
pub use stage::Stage;
pub use target::Target;

#[cfg(test)]
mod tests;
