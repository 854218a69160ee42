//! The cluster's members, and how each one was when it was asked.

use std::fmt;

use crate::model::{MemberId, PeerUrl};

#[derive(Debug, Clone)]
pub struct Roster {
    /// By name.
    pub seats: Vec<Seat>,
    pub leader: Option<MemberId>,
    /// The member at the first endpoint, which is this node's.
    pub own: Option<MemberId>,
    /// Whose, and which. The member may be long gone.
    pub alarms: Vec<(MemberId, String)>,
}

#[derive(Debug, Clone)]
pub struct Seat {
    pub id: MemberId,
    /// Empty until it has started.
    pub name: String,
    pub peer_urls: Vec<PeerUrl>,
    pub client_urls: Vec<String>,
    pub is_learner: bool,
    pub health: Health,
    /// Absent if it does not answer, or does not tell this user.
    pub vitals: Option<Vitals>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Health {
    /// It served a linearizable read or refused it for want of rights; or it is a learner, and answers.
    Healthy,
    Unhealthy(String),
    Unreachable(String),
}

#[derive(Debug, Clone)]
pub struct Vitals {
    pub version: String,
    pub database_size: u64,
    pub committed_index: u64,
    pub applied_index: u64,
}

impl Seat {
    pub fn answers(&self) -> bool {
        !matches!(self.health, Health::Unreachable(_))
    }

    pub fn has_started(&self) -> bool {
        !self.name.is_empty()
    }
}

impl fmt::Display for Seat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label =
            if self.has_started() { self.name.clone() } else { PeerUrl::join(&self.peer_urls) };
        write!(f, "{label} ({})", self.id)
    }
}

impl Roster {
    pub fn seat(&self, id: MemberId) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.id == id)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Seat> {
        self.seats.iter().filter(|seat| !seat.is_learner)
    }

    /// Raft entries that the cluster has committed and `seat` has not applied.
    pub fn lag(&self, seat: &Seat) -> Option<u64> {
        let committed = self
            .seats
            .iter()
            .filter_map(|seat| Some(seat.vitals.as_ref()?.committed_index))
            .max()?;
        Some(committed.saturating_sub(seat.vitals.as_ref()?.applied_index))
    }
}
