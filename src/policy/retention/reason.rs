//! Why a copy stays or goes.

use std::fmt;
use std::time::Duration;

use super::Period;
use crate::sys::text;

/// Why retention keeps or deletes a copy.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    KeepsAll,
    Pinned,
    JustTaken,
    UploadPending,
    /// By each of these.
    Kept(Vec<Rule>),
    Future,
    /// The rules would keep it if the clock had not jumped.
    ClockJump,
    /// See [`crate::model::Owner::Unconfirmed`].
    Unconfirmed,
    NewestSuspect,
    NotReplaced,
    Expired {
        of: usize,
    },
    NoRule,
    OlderSuspect,
    DamagedAndReplaced,
}

/// The part of a policy that keeps a snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    Last { rank: usize, of: usize },
    Newest { period: Period, rank: usize, of: usize },
    Oldest(Period),
    Within(Duration),
}

impl Reason {
    pub fn stays(&self) -> bool {
        !matches!(
            self,
            Self::Expired { .. } | Self::NoRule | Self::OlderSuspect | Self::DamagedAndReplaced
        )
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::KeepsAll => write!(f, "the policy keeps all"),
            Self::Pinned => write!(f, "pinned"),
            Self::JustTaken => write!(f, "just taken"),
            Self::Kept(rules) => {
                f.write_str(&rules.iter().map(Rule::to_string).collect::<Vec<_>>().join("; "))
            }
            Self::UploadPending => write!(f, "its upload is pending"),
            Self::Future => write!(f, "dated in the future, so not counted"),
            Self::ClockJump => {
                write!(f, "held, since the clock has jumped and it may be younger than it looks")
            }
            Self::Unconfirmed => {
                write!(
                    f,
                    "held, since it may belong to a cluster that still runs elsewhere; see `status`"
                )
            }
            Self::NewestSuspect => write!(f, "the newest suspect one, not counted"),
            Self::NotReplaced => write!(f, "damaged, not counted"),
            Self::Expired { of } => write!(f, "older than the newest {of}"),
            Self::NoRule => write!(f, "no rule keeps it"),
            Self::OlderSuspect => write!(f, "suspect, and a newer suspect one is kept"),
            Self::DamagedAndReplaced => write!(f, "damaged, and replaced by newer good ones"),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Last { rank, of } => write!(f, "number {rank} of the newest {of}"),
            Self::Newest { period, rank, of } => write!(f, "{} {rank} of {of}", period.key()),
            Self::Oldest(period) => {
                write!(f, "the oldest, kept until the {} rule is full", period.key())
            }
            Self::Within(span) => write!(f, "within {} of the newest", text::duration(*span)),
        }
    }
}
