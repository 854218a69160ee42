//! What a snapshot's manifest says about the history that it is of.
//!
//! etcd gives a history no name, and a restored cluster may even keep its ID. So each run writes
//! down where etcd stood, and which other histories it knew of.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::Sha256;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(#[serde(with = "hex")] pub [u8; 8]);

        impl FromStr for $name {
            type Err = ();

            fn from_str(text: &str) -> Result<Self, ()> {
                let id = hex::FromHex::from_hex(text).map(Self).map_err(drop)?;
                (id.to_string() == text).then_some(id).ok_or(())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&hex::encode(self.0))
            }
        }
    };
}

id! {
    /// Names a history. Nodes that meet a new one at the same time each give it a name of their own.
    HistoryId
}
id! {
    /// Names what one node's change log recorded without a break.
    TimelineId
}
id! {
    /// A short hash of something that is only ever compared.
    Fingerprint
}

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::of(bytes).prefix())
    }
}

/// Where etcd stood at one moment. Within a history none of these numbers ever falls.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Position {
    pub revision: u64,
    /// Raft's index less the revision, at least and at most. Each revision takes an entry, so only
    /// a restore, which starts raft's log anew, can lower it.
    pub raft_lead: (i64, i64),
    /// The lowest and the highest that the raft term may have been.
    pub raft_term: (u64, u64),
}

impl Position {
    /// Only a restore's bump moves the revision this far between two looks at etcd.
    pub const BUMP: u64 = 100_000_000;

    /// The position of an etcd of which only the revision is known.
    pub fn at(revision: u64) -> Self {
        let lowest = 0i64.saturating_sub_unsigned(revision);
        Self { revision, raft_lead: (lowest, i64::MAX), raft_term: (0, u64::MAX) }
    }

    /// Whether one history can have been at `earlier` first, and here afterwards.
    pub fn can_follow(&self, earlier: &Self) -> bool {
        self.revision >= earlier.revision
            && self.raft_lead.1 >= earlier.raft_lead.0
            && self.raft_term.1 >= earlier.raft_term.0
    }

    /// Whether one history can have been at both, in either order.
    pub fn fits(&self, other: &Self) -> bool {
        self.can_follow(other) || other.can_follow(self)
    }
}

/// A revision, and 16 bits of the checksum of what it wrote. That tells two histories apart, and is
/// too little to confirm a guess at a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sample(pub u64, pub u16);

/// The newest snapshot of a history, as far as somebody knew.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Serialize, Deserialize)]
pub struct Head {
    pub revision: u64,
    pub sequence: u64,
}

impl Head {
    /// Whether the history has had no snapshot since this, if it is at `now`.
    pub fn covers(self, now: Self) -> bool {
        self.revision >= now.revision && self.sequence >= now.sequence
    }

    pub fn max(self, other: Self) -> Self {
        Self {
            revision: self.revision.max(other.revision),
            sequence: self.sequence.max(other.sequence),
        }
    }
}

/// Another history that was on record when a snapshot was taken, and that etcd was not on.
#[skip_serializing_none]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sighting {
    pub id: HistoryId,
    pub head: Head,
    /// That history's head when the same machines were seen to have left it for this one.
    pub replaced_at: Option<Head>,
    /// Where its change log ended, by its own nodes' clocks.
    pub log_end: Option<Timestamp>,
    /// True if that history had come further since the snapshot before this one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub went_on: bool,
}

/// The `history` field of a manifest.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Provenance {
    pub id: HistoryId,
    /// A counter, one above that of any snapshot on record at the time. It orders equal revisions.
    pub sequence: u64,
    /// A fingerprint of the state folder, to tell apart two instances on one node.
    pub instance: Fingerprint,
    /// Fingerprints of the members' peer URLs, unless those are etcd's default, which any machine has.
    pub peers: Option<Fingerprint>,
    /// Just before the snapshot began.
    pub position: Position,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<Sample>,
    /// The timeline that this node was recording.
    pub timeline: Option<TimelineId>,
    /// Since the snapshot at this revision, no run has found most keys gone.
    pub steady_since: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub saw: Vec<Sighting>,
}

/// Where a snapshot stands among the histories on record. It is worked out, and never stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Standing {
    /// Higher for a history that followed another.
    pub rank: usize,
    pub owner: Owner,
}

/// Whose a history is, as seen from this node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Owner {
    #[default]
    ThisCluster,
    /// This cluster came after it, but on other machines, so it may be that of a cluster that goes on.
    Unconfirmed,
    OtherCluster,
}
