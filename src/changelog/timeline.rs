//! The small JSON file that says whose a timeline is, and why it began.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{FOLDER, Mark};
use crate::model::{ClusterName, NodeName, Record, Status, versioned};

const VERSION: u64 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TimelineId(#[serde(with = "hex")] pub(super) [u8; 8]);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    version: u64,
    pub id: TimelineId,
    /// Counts a node's timelines, so that no clock decides which is its newest.
    pub number: u64,
    pub node_name: NodeName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_name: Option<ClusterName>,
    /// etcd's own, in hexadecimal.
    pub cluster_id: String,
    /// Where etcd was. The first revision on record is the next.
    pub began: Mark,
    /// How far raft's index was at least ahead of that revision. A restore lowers it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub raft_lead: Option<i64>,
    pub cause: Cause,
}

/// Why the timeline before it ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    First,
    Compacted,
    FarBehind,
    Restored,
    ClockSetBack,
    TooLarge,
    Silent,
}

impl Timeline {
    pub const MAX_SIZE: usize = 64 << 10;

    pub fn new(
        number: u64,
        (node_name, cluster_name): (NodeName, Option<ClusterName>),
        (cluster_id, raft_lead): (String, Option<i64>),
        began: Mark,
        cause: Cause,
    ) -> Self {
        let id = TimelineId(rand::random());
        Self {
            version: VERSION,
            id,
            number,
            node_name,
            cluster_name,
            cluster_id,
            began,
            raft_lead,
            cause,
        }
    }

    /// One from before the first store was configured names no cluster.
    pub fn is_of_cluster(&self, cluster: Option<&ClusterName>) -> bool {
        self.cluster_name.is_none() || self.cluster_name.as_ref() == cluster
    }

    /// Whether the snapshot was taken of the same etcd, since this timeline began.
    pub fn admits(&self, snapshot: &Record) -> bool {
        snapshot.facts.cluster_id.as_ref() == Some(&self.cluster_id)
            && snapshot.facts.revision >= Some(self.began.revision)
            && match snapshot.facts.started_at {
                Some(started) => started >= self.began.at,
                None => snapshot.name.taken().as_second() >= self.began.at.as_second(),
            }
    }

    pub fn to_json(&self) -> Vec<u8> {
        format!("{:#}\n", serde_json::json!(self)).into_bytes()
    }

    pub fn from_json(json: &[u8], id: TimelineId) -> Result<Self, String> {
        let timeline: Self = versioned::read(json, VERSION, Self::MAX_SIZE)
            .map_err(|error| format!("its description {error}"))?;
        (timeline.id == id).then_some(timeline).ok_or("its description is of another".to_owned())
    }
}

/// What a snapshot must be for the newest revisions to be restorable from it.
#[derive(Debug, Clone, PartialEq)]
pub struct BaseNeeded {
    pub timeline: Timeline,
    /// The log has no hole after this.
    pub revision: u64,
}

impl BaseNeeded {
    pub fn is_met_by(&self, snapshot: &Record) -> bool {
        snapshot.status == Status::Successful
            && self.timeline.admits(snapshot)
            && snapshot.facts.revision >= Some(self.revision)
            && snapshot.name.taken() <= Timestamp::now()
    }
}

impl TimelineId {
    pub fn key(self) -> String {
        format!("{FOLDER}/{self}.json")
    }
}

impl FromStr for TimelineId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let id = hex::FromHex::from_hex(text).map(Self).map_err(drop)?;
        (id.to_string() == text).then_some(id).ok_or(())
    }
}

impl fmt::Display for TimelineId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::First => "the node had no earlier log",
            Self::Compacted => "etcd compacted revisions before they were recorded",
            Self::FarBehind => "the log had fallen more than max_backlog behind",
            Self::Restored => "the cluster was restored or replaced",
            Self::ClockSetBack => "the clock was set back",
            Self::TooLarge => "one revision was too large to record",
            Self::Silent => "etcd's watch kept falling silent",
        })
    }
}
