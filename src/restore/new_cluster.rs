//! The choices that every member of a restored cluster must share. No I/O happens here.

use std::collections::BTreeMap;

use crate::db::{Checked, Member};
use crate::model::PeerUrl;

/// Far more writes than a cluster makes between two snapshots.
const DEFAULT_BUMP: u64 = 1_000_000_000;

/// How far a restore raises the revision.
#[derive(Debug, Clone, Copy)]
pub enum Bump {
    Exactly(u64),
    /// Well past this, the highest revision that anyone has seen.
    Above(u64),
}

impl Bump {
    pub fn for_snapshot(self, snapshot: &Checked) -> u64 {
        match self {
            Self::Exactly(bump) => bump,
            Self::Above(highest) => bump_above(
                snapshot.contents.as_ref().map_or(0, |contents| contents.last_written),
                highest,
            ),
        }
    }
}

/// A round bump that takes `last_written` well past the `highest` revision that anyone has seen.
pub fn bump_above(last_written: u64, highest: u64) -> u64 {
    let lost = highest.saturating_sub(last_written);
    lost.saturating_add(DEFAULT_BUMP / 2).div_ceil(DEFAULT_BUMP).saturating_mul(DEFAULT_BUMP)
}

/// A new cluster token. It gives new IDs, so a member that was not restored cannot join by mistake.
pub fn fresh_token() -> String {
    format!("restored-{:012x}", rand::random::<u64>() >> 16)
}

/// Every member of a snapshot. One that is left out would keep its old data, and could form a second
/// cluster with others like it; and etcd 3.5 stores neither later members' names nor promotions.
/// A made-up name does no harm: it is in no ID, and etcd replaces it when it starts.
pub fn peers(members: &[Member], names: &BTreeMap<String, String>) -> Vec<(String, PeerUrl)> {
    let name = |member: &Member| match names.get(&member.id.to_string()) {
        Some(name) => name.clone(),
        None if member.name.is_empty() => format!("member-{}", member.id),
        None => member.name.clone(),
    };
    members
        .iter()
        .flat_map(|member| member.peer_urls.iter().map(|url| (name(member), url.clone())))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bump_clears_an_earlier_restores_revisions() {
        assert_eq!(bump_above(1000, 1200), DEFAULT_BUMP);
        assert_eq!(bump_above(1000, 999_999_999), 2 * DEFAULT_BUMP);
        assert_eq!(bump_above(1000, 3_000_001_200), 4 * DEFAULT_BUMP);
        assert_eq!(bump_above(3_000_001_000, 3_000_001_200), DEFAULT_BUMP);
    }
}
