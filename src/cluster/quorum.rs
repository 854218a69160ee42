//! Whether a change would cost the cluster its quorum. A member counts only if we saw it healthy.

use anyhow::ensure;

use crate::etcd::{Health, Roster, Seat};

fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

fn healthy_voters(roster: &Roster, without: Option<&Seat>) -> usize {
    let counts = |seat: &&Seat| {
        seat.health == Health::Healthy && without.is_none_or(|other| other.id != seat.id)
    };
    roster.voters().filter(counts).count()
}

pub fn has_quorum(roster: &Roster) -> bool {
    healthy_voters(roster, None) >= majority(roster.voters().count())
}

/// Every change must be committed by the voters as they are now.
pub fn require(roster: &Roster) -> anyhow::Result<()> {
    let voters = roster.voters().count();
    ensure!(
        has_quorum(roster),
        "the cluster has no quorum: {} of its {voters} voters are healthy, and a change needs {}; start \
         the others, or if they are lost for good, restore",
        healthy_voters(roster, None),
        majority(voters)
    );
    Ok(())
}

/// For a change that may cut `seat` off while it stays a voter.
pub fn require_without(roster: &Roster, seat: &Seat) -> anyhow::Result<()> {
    let (left, voters) = (healthy_voters(roster, Some(seat)), roster.voters().count());
    ensure!(
        voters == 1 || left >= majority(voters),
        "this would lose quorum: without {seat}, {left} of {voters} voters are healthy, and {} are needed",
        majority(voters)
    );
    Ok(())
}
