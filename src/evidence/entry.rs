//! One entry of the record, as it is stored.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Fact, User};
use crate::model::{
    DrillReport, DrillResult, NodeName, Origin, Record, Sha256, SnapshotName, Status, StoreName,
};

/// What happened, when, where and through whom. Entries sort by time.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entry {
    /// By the node's clock.
    pub at: Timestamp,
    pub node: NodeName,
    /// `None` for the daemon.
    pub user: Option<User>,
    #[serde(flatten)]
    pub fact: Fact,
}

/// A copy of a snapshot that a store has confirmed.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedCopy {
    pub snapshot: SnapshotName,
    pub store: StoreName,
    /// The time of its data.
    pub taken_at: Timestamp,
    pub revision: Option<u64>,
    pub cluster_id: Option<String>,
    pub sha256: Option<Sha256>,
    pub suspect: bool,
    pub on_demand: bool,
    pub off_node: bool,
    /// The age by which something newer should have left the node, if anything is scheduled.
    #[serde(rename = "allowedMs")]
    pub allowed: Option<Millis>,
}

/// What a restore has rebuilt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Restored {
    Member,
    Cluster,
    ControlPlane,
}

/// The result of a drill.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Drill {
    pub result: DrillResult,
    pub snapshot: Option<String>,
    pub store: Option<StoreName>,
    /// From the start of the download until etcd served, if it did.
    #[serde(rename = "tookMs")]
    pub took: Option<Millis>,
    pub message: Option<String>,
}

/// A duration in whole milliseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Millis(pub u64);

impl Millis {
    /// The time from `from` to `until`, or zero if they are the other way round.
    pub fn between(from: Timestamp, until: Timestamp) -> Self {
        Self((until.as_millisecond() - from.as_millisecond()).try_into().unwrap_or(0))
    }

    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0)
    }
}

impl From<Duration> for Millis {
    fn from(duration: Duration) -> Self {
        Self(duration.as_millis().try_into().unwrap_or(u64::MAX))
    }
}

impl Entry {
    /// Whether somebody did this by hand. A job's run is routine, even if cron starts it.
    pub fn is_manual(&self) -> bool {
        self.user.is_some()
            && match &self.fact {
                Fact::Saved(SavedCopy { on_demand, .. }) | Fact::Pruned { on_demand, .. } => {
                    *on_demand
                }
                Fact::Imported { .. }
                | Fact::Deleted { .. }
                | Fact::Repaired { .. }
                | Fact::LogRepaired { .. }
                | Fact::LossAcknowledged { .. }
                | Fact::Undeleted { .. }
                | Fact::Pinned { .. }
                | Fact::Unpinned { .. }
                | Fact::Drilled(_)
                | Fact::Restored { .. }
                | Fact::RestoreBegun { .. }
                | Fact::RestoreUndone { .. }
                | Fact::Recovered { .. } => true,
                _ => false,
            }
    }

    /// The earliest time that it speaks of.
    pub fn since(&self) -> Timestamp {
        if let Fact::Logged(span) = &self.fact { span.from } else { self.at }
    }
}

impl SavedCopy {
    pub fn new(copy: &Record, off_node: bool, allowed: Option<Millis>) -> Self {
        Self {
            snapshot: copy.name.clone(),
            store: copy.store.clone(),
            taken_at: copy.started(),
            revision: copy.info.revision,
            cluster_id: copy.info.cluster_id.clone(),
            sha256: copy.info.sha256,
            suspect: copy.status != Status::Successful,
            on_demand: copy.info.origin == Origin::OnDemand,
            off_node,
            allowed,
        }
    }
}

impl From<&DrillReport> for Drill {
    fn from(DrillReport { result, details, .. }: &DrillReport) -> Self {
        let steps = [details.download_seconds, details.restore_seconds, details.boot_seconds];
        let took = Duration::try_from_secs_f64(steps.into_iter().flatten().sum()).ok();
        Self {
            result: *result,
            snapshot: details.snapshot.clone(),
            store: details.store.clone(),
            took: took.filter(|_| *result == DrillResult::Passed).map(Millis::from),
            message: details.message.clone(),
        }
    }
}
