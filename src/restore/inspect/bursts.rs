//! Finds the moments at which many keys were deleted. No I/O happens here.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};

/// Fewer deletions than this are everyday work.
const MIN_DELETIONS: usize = 10;
const MAX_BURSTS: usize = 10;
/// The least and the most that the pause which ends a burst may be.
const PAUSE: (SignedDuration, SignedDuration) =
    (SignedDuration::from_secs(2), SignedDuration::from_secs(10));
/// The same for revisions that have no times.
const PAUSE_IN_REVISIONS: u64 = 100;

/// The beginning of one key's deletion.
#[derive(Debug, Clone)]
pub struct Removal {
    pub revision: u64,
    pub at: Option<Timestamp>,
    pub key: Vec<u8>,
}

/// The largest bursts among `removals`, oldest first. A pause ends a burst if it is a tenth of the
/// mean time between the removals of `period`, so that a busy cluster's steady ones are no burst.
pub fn find(removals: &[Removal], period: SignedDuration) -> Vec<&[Removal]> {
    let mean = period / i32::try_from(removals.len().max(1)).unwrap_or(i32::MAX);
    let pause = (mean / 10).clamp(PAUSE.0, PAUSE.1);
    let are_close = |a: &Removal, b: &Removal| match a.at.zip(b.at) {
        Some((first, second)) => first.duration_until(second) <= pause,
        None => b.revision - a.revision <= PAUSE_IN_REVISIONS,
    };
    let mut bursts: Vec<_> =
        removals.chunk_by(are_close).filter(|burst| burst.len() >= MIN_DELETIONS).collect();
    bursts.sort_by_key(|burst| Reverse(burst.len()));
    bursts.truncate(MAX_BURSTS);
    bursts.sort_by_key(|burst| burst[0].revision);
    bursts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(milliseconds: impl Iterator<Item = i64>, period: SignedDuration) -> Vec<usize> {
        let mut times: Vec<_> = milliseconds.collect();
        times.sort_unstable();
        let removal = |(at, revision)| Removal {
            revision,
            at: Timestamp::from_millisecond(at).ok(),
            key: Vec::new(),
        };
        let removals: Vec<_> = times.into_iter().zip(1..).map(removal).collect();
        find(&removals, period).iter().map(|burst| burst.len()).collect()
    }

    #[test]
    fn a_slow_burst_shows_in_a_quiet_cluster_and_a_fast_one_in_a_busy_cluster() {
        let hour = SignedDuration::from_hours(1);
        let slow = (0..20).map(|number| 60_000 + number * 8_000);
        assert_eq!(sizes(slow.chain([0, 900_000]), hour), [20]);
        let steady = || (0..1200).map(|number| number * 3_000);
        assert_eq!(sizes(steady(), hour), [0; 0]);
        assert_eq!(sizes(steady().chain((0..300).map(|number| 30_100 + number)), hour), [301]);
    }
}
