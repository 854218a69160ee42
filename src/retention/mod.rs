//! Which copies of one series in one store stay, which go, and why. No I/O happens here.

use std::fmt;
use std::num::NonZeroUsize;

use jiff::Timestamp;

use crate::model::{Record, SnapshotName, Status};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    All,
    Last(NonZeroUsize),
}

impl Keep {
    /// As the configuration writes it, where 0 keeps all.
    pub fn from_count(count: usize) -> Self {
        NonZeroUsize::new(count).map_or(Self::All, Self::Last)
    }

    pub fn count(self) -> usize {
        match self {
            Self::All => 0,
            Self::Last(count) => count.get(),
        }
    }
}

impl fmt::Display for Keep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => write!(f, "keep all"),
            Self::Last(count) => write!(f, "keep {count}"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    KeepsAll,
    JustTaken,
    Recent { rank: usize, of: usize },
    Future,
    NewestSuspect,
    NotReplaced,
    Expired { of: usize },
    OlderSuspect,
    DamagedAndReplaced,
}

impl Reason {
    pub fn stays(self) -> bool {
        !matches!(self, Self::Expired { .. } | Self::OlderSuspect | Self::DamagedAndReplaced)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::KeepsAll => write!(f, "the policy keeps all"),
            Self::JustTaken => write!(f, "just taken"),
            Self::Recent { rank, of } => write!(f, "number {rank} of the newest {of}"),
            Self::Future => write!(f, "dated in the future, so not counted"),
            Self::NewestSuspect => write!(f, "the newest suspect one, not counted"),
            Self::NotReplaced => write!(f, "damaged, not counted"),
            Self::Expired { of } => write!(f, "older than the newest {of}"),
            Self::OlderSuspect => write!(f, "suspect, and a newer suspect one is kept"),
            Self::DamagedAndReplaced => write!(f, "damaged, and older than all that are kept"),
        }
    }
}

/// Judges each of `copies`, newest first.
pub fn plan<'a>(
    copies: impl IntoIterator<Item = &'a Record>,
    keep: Keep,
    now: Timestamp,
    just_taken: Option<&SnapshotName>,
) -> Vec<(&'a Record, Reason)> {
    let mut copies: Vec<_> = copies.into_iter().filter(|copy| copy.status.has_file()).collect();
    copies.sort_by(|a, b| b.name.cmp(&a.name));

    let (mut good, mut suspect) = (0, 0);
    let mut judge = |copy: &Record| {
        let Keep::Last(of) = keep else { return Reason::KeepsAll };
        let of = of.get();
        // A clock that was once wrong must not decide which real snapshots go.
        if copy.name.taken() > now {
            return Reason::Future;
        }
        let reason = match copy.status {
            Status::Successful => {
                good += 1;
                if good <= of { Reason::Recent { rank: good, of } } else { Reason::Expired { of } }
            }
            Status::Suspect => {
                suspect += 1;
                if suspect == 1 { Reason::NewestSuspect } else { Reason::OlderSuspect }
            }
            _ if good < of => Reason::NotReplaced,
            _ => Reason::DamagedAndReplaced,
        };
        if just_taken == Some(&copy.name) { Reason::JustTaken } else { reason }
    };
    copies.into_iter().map(|copy| (copy, judge(copy))).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Status::{Damaged, Failed, Pending, Successful, Suspect};
    use crate::model::{Facts, StoreName};

    const NOW: i64 = 1000;

    fn copies(list: impl IntoIterator<Item = (i64, Status)>) -> Vec<Record> {
        let copy = |(second, status)| {
            let name = format!("job-node-{second}").parse().unwrap();
            Record::new(name, StoreName::local(), status, Facts::default())
        };
        list.into_iter().map(copy).collect()
    }

    fn going(copies: &[Record], keep: usize, just_taken: Option<&SnapshotName>) -> Vec<i64> {
        plan(copies, Keep::from_count(keep), Timestamp::from_second(NOW).unwrap(), just_taken)
            .into_iter()
            .filter(|(_, reason)| !reason.stays())
            .map(|(copy, _)| copy.name.taken().as_second())
            .collect()
    }

    #[test]
    fn the_oldest_go_even_when_the_number_gains_a_digit() {
        let copies = copies([98, 100, 99].map(|second| (second, Successful)));
        assert_eq!(going(&copies, 2, None), [98]);
        assert!(going(&copies, 0, None).is_empty());
    }

    #[test]
    fn only_good_snapshots_count() {
        let copies = copies([
            (1, Damaged),
            (2, Successful),
            (3, Suspect),
            (4, Suspect),
            (5, Damaged),
            (6, Failed),
            (7, Pending),
            (NOW + 1, Successful),
        ]);
        assert_eq!(going(&copies, 1, None), [3, 1]);
    }

    #[test]
    fn the_snapshot_just_taken_stays_even_if_it_looks_old() {
        let copies = copies([1, 2, 3].map(|second| (second, Successful)));
        assert_eq!(going(&copies, 1, Some(&copies[0].name)), [2]);
    }

    proptest! {
        #[test]
        fn exactly_the_newest_good_ones_of_the_past_are_counted(
            list in prop::collection::btree_map(
                0..2 * NOW,
                prop::sample::select(vec![Successful, Suspect, Damaged, Failed, Pending]),
                0..40,
            ),
            keep in 1..8usize,
        ) {
            let going = going(&copies(list.clone()), keep, None);
            let good = list.range(..=NOW).rev().filter(|(_, status)| **status == Successful);
            for (rank, (second, _)) in good.enumerate() {
                prop_assert_eq!(going.contains(second), rank >= keep);
            }
            prop_assert!(going.iter().all(|second| *second <= NOW));
        }
    }
}
