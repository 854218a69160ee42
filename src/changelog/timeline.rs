//! The small JSON file that says whose a timeline is, and why it began.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{FOLDER, LogPosition};
use crate::lineage::Trace;
use crate::model::versioned::FormatError;
use crate::model::{ClusterName, NodeName, Position, Record, Status, TimelineId, versioned};

const VERSION: u64 = 1;

/// One node's record of the revisions, from one break in its change log to the next.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    version: u64,
    pub id: TimelineId,
    /// Counts a node's timelines, so that no clock decides which is its newest.
    pub number: u64,
    pub node_name: NodeName,
    pub cluster_name: Option<ClusterName>,
    /// etcd's own, in hexadecimal.
    pub cluster_id: String,
    /// Where etcd was. The first revision on record is the next.
    pub began: LogPosition,
    /// How far raft's index was at least ahead of that revision. A restore lowers it.
    raft_lead: Option<i64>,
    /// All that raft said then. The first release did not write it down.
    pub(super) position: Option<Position>,
    /// The same node's timeline before it. The first release did not write it down.
    previous: Option<TimelineId>,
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
    RolledBack,
}

impl Timeline {
    pub const MAX_SIZE: usize = 64 << 10;

    pub fn new(
        id: TimelineId,
        (node_name, cluster_name): (NodeName, Option<ClusterName>),
        (cluster_id, position): (String, Position),
        (previous, cause): (Option<&Self>, Cause),
        now: Timestamp,
    ) -> Self {
        Self {
            version: VERSION,
            id,
            number: previous.map_or(1, |previous| previous.number.saturating_add(1)),
            node_name,
            cluster_name,
            cluster_id,
            began: LogPosition::new(position.revision, now),
            raft_lead: Some(position.raft_lead.0),
            position: Some(position),
            previous: previous.map(|previous| previous.id),
            cause,
        }
    }

    /// Where etcd stood as it began.
    fn position(&self) -> Position {
        let unknown = Position::at(self.began.revision);
        let lead = (self.raft_lead.unwrap_or(unknown.raft_lead.0), unknown.raft_lead.1);
        self.position.unwrap_or(Position { raft_lead: lead, ..unknown })
    }

    /// Whether an etcd with this ID, at this position, has been restored since the log was at `end`.
    pub fn is_left_by(&self, end: u64, cluster_id: &str, position: &Position) -> bool {
        cluster_id != self.cluster_id
            || !position.can_follow(&self.position())
            || position.revision.checked_sub(end).is_none_or(|behind| behind >= Position::BUMP)
    }

    /// Whether it is the same node's next timeline after `other`.
    pub(super) fn comes_after(&self, other: &Self) -> bool {
        let by_number = || {
            self.node_name == other.node_name
                && self.number.checked_sub(1) == Some(other.number)
                && (other.began.at <= self.began.at || self.cause == Cause::ClockSetBack)
        };
        self.previous.map_or_else(by_number, |previous| previous == other.id)
    }

    /// What it shows of its history, if its log ends at `end` and these are all timelines.
    pub(super) fn trace(&self, end: LogPosition, all: &[&Self]) -> Trace<'_> {
        Trace {
            id: self.id,
            cluster_id: &self.cluster_id,
            began: self.position(),
            began_at: self.began.at,
            end: end.revision,
            ended_at: end.at,
            previous: self
                .previous
                .or_else(|| Some(all.iter().find(|other| self.comes_after(other))?.id)),
            follows_a_restore: self.cause == Cause::Restored,
            is_last: !all.iter().any(|other| other.comes_after(self)),
        }
    }

    /// Where the description of the timeline `id` lies.
    pub fn key(id: TimelineId) -> String {
        format!("{FOLDER}/{id}.json")
    }

    /// Says that the timeline `id` cannot be used, since its description has a `flaw` or is missing.
    pub fn unusable(id: TimelineId, flaw: Option<&str>) -> String {
        let missing = format!("its description {} is missing", Self::key(id));
        format!("timeline {id} cannot be used: {}", flaw.unwrap_or(&missing))
    }

    /// Whether it belongs to this cluster. One from before any store was configured names none.
    pub fn is_of_cluster(&self, cluster: Option<&ClusterName>) -> bool {
        self.cluster_name.is_none() || self.cluster_name.as_ref() == cluster
    }

    pub fn to_json(&self) -> Vec<u8> {
        format!("{:#}\n", serde_json::json!(self)).into_bytes()
    }

    pub fn has_newer_format(json: &[u8]) -> bool {
        matches!(versioned::read::<Self>(json, VERSION, Self::MAX_SIZE), Err(FormatError::Newer(_)))
    }

    pub fn from_json(json: &[u8], id: TimelineId) -> Result<Self, String> {
        let timeline: Self = versioned::read(json, VERSION, Self::MAX_SIZE)
            .map_err(|error| format!("its description {error}"))?;
        (timeline.id == id)
            .then_some(timeline)
            .ok_or("its description belongs to another timeline".to_owned())
    }
}

/// What a snapshot must be for the newest revisions to be restorable from it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BaseNeeded {
    pub timeline: Timeline,
    /// The log has no hole after this, and no change of recipients.
    pub revision: u64,
}

impl BaseNeeded {
    /// Whether the log can start from this snapshot.
    pub fn is_met_by(&self, snapshot: &Record, now: Timestamp) -> bool {
        let trace = self.timeline.trace(self.timeline.began, &[]);
        snapshot.status == Status::Successful
            && snapshot.info.revision >= Some(self.revision)
            && (trace.is_claimed_by(snapshot)
                || (trace.admits(snapshot) && snapshot.started() <= now))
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
            Self::TooLarge => "a revision or a backlog was too large to record",
            Self::Silent => "etcd's watch stopped sending changes several times",
            Self::RolledBack => "the node's disk was rolled back",
        })
    }
}
