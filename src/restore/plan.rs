//! The choices that every member of a restored cluster must share. No I/O happens here.

use crate::database::Member;
use crate::model::PeerUrl;

/// Far more writes than a cluster makes between two snapshots.
pub const DEFAULT_BUMP: u64 = 1_000_000_000;

/// A round bump that takes `last_written` well past the `highest` revision that anyone has seen.
pub fn bump_above(last_written: u64, highest: u64) -> u64 {
    let lost = highest.saturating_sub(last_written);
    lost.saturating_add(DEFAULT_BUMP / 2).div_ceil(DEFAULT_BUMP).saturating_mul(DEFAULT_BUMP)
}

/// With a new token come new IDs, so a member that was not restored cannot join by mistake.
pub fn fresh_token() -> String {
    format!("restored-{:012x}", rand::random::<u64>() >> 16)
}

/// The members of a snapshot that can be restored. One that never started has no name.
pub fn peers(members: &[Member]) -> Vec<(String, PeerUrl)> {
    let named = members.iter().filter(|member| !member.name.is_empty());
    named
        .flat_map(|member| member.peer_urls.iter().map(|url| (member.name.clone(), url.clone())))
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
