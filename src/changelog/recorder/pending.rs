//! What a store has yet to get of this disk's log. No I/O happens here.
//!
//! The two may be merged differently, so each result pairs a local segment with a stretch of it.

use std::collections::BTreeSet;

use crate::changelog::{Listing, SegmentName, StoreProgress, Timeline, parts};

/// What has not been sent yet of the `timelines`, oldest first.
pub fn backlog(
    here: &Listing,
    timelines: &[&Timeline],
    progress: &StoreProgress,
) -> Vec<(SegmentName, SegmentName)> {
    let unsent = |timeline: &&Timeline| {
        parts::without_parts(here.segments_of(timeline.id).filter(|name| !progress.was_sent(name)))
    };
    let rest = |name: SegmentName| {
        let sent = progress.sent.get(&name.timeline).filter(|sent| **sent > name.after);
        (name, SegmentName { after: sent.copied().unwrap_or(name.after), ..name })
    };
    timelines.iter().flat_map(unsent).map(rest).collect()
}

/// Why a store may lack a segment that it was sent.
pub enum Deleted<'a> {
    /// Retention deletes these.
    Expired(&'a BTreeSet<SegmentName>),
    /// The bucket's own rules take the oldest first.
    Oldest,
}

/// What a listing of a store shows of one local timeline.
#[derive(Debug, Default, PartialEq)]
pub struct Comparison {
    /// What it should have by now, but has lost or has with another size. Oldest first.
    pub lost: Vec<(SegmentName, SegmentName)>,
    /// If nothing is known to have been sent: the last segment that it has.
    pub last_present: Option<SegmentName>,
}

/// `progress` must be from before `there` was listed.
pub fn compare(
    timeline: &Timeline,
    (here, there): (&Listing, &Listing),
    progress: &StoreProgress,
    deleted: &Deleted<'_>,
) -> Comparison {
    let (own, runs) =
        (parts::without_parts(here.segments_of(timeline.id)), there.exact_runs_of(timeline.id));
    let missing = |name: &SegmentName| match there.segments.get(name) {
        Some(size) if *size == here.segments[name] => Vec::new(),
        Some(_) => vec![*name],
        None => parts::missing(name, &runs),
    };
    let sent = progress.sent.get(&timeline.id).copied();
    let is_present = |name: &&SegmentName| name.after < name.end && missing(name).is_empty();
    let last_present = own.iter().rfind(is_present).copied().filter(|_| sent.is_none());
    let Some(until) = sent.or(last_present.map(|name| name.end)) else {
        return Comparison::default();
    };
    let was_deleted = |source: &SegmentName, stretch: &SegmentName| {
        let is_first = runs.first().is_none_or(|(start, _)| stretch.end <= *start);
        sent.is_some()
            && match deleted {
                Deleted::Expired(names) => names.contains(source),
                Deleted::Oldest => is_first,
            }
    };
    let mut lost = Vec::new();
    for source in &own {
        for stretch in missing(source).into_iter().filter(|stretch| stretch.after < until) {
            let stretch = SegmentName { end: stretch.end.min(until), ..stretch };
            lost.extend((!was_deleted(source, &stretch)).then_some((*source, stretch)));
        }
    }
    Comparison { lost, last_present }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::changelog::tests::{listing_of, names, position};

    fn sent_until(listing: &Listing, revision: Option<u64>) -> (&Timeline, StoreProgress) {
        let timeline = listing.timelines.values().flatten().next().unwrap();
        let sent = revision.map(|revision| (timeline.id, position(revision))).into_iter().collect();
        (timeline, StoreProgress { sent, ..StoreProgress::default() })
    }

    fn stretches(pairs: &[(SegmentName, SegmentName)]) -> Vec<SegmentName> {
        pairs.iter().map(|(_, stretch)| *stretch).collect()
    }

    #[test]
    fn a_backlog_goes_on_from_inside_a_merged_segment() {
        let here = listing_of(&[(1, 5), (5, 20), (10, 20), (20, 22)]);
        let (timeline, progress) = sent_until(&here, Some(8));
        assert_eq!(stretches(&backlog(&here, &[timeline], &progress)), names(&[(8, 20), (20, 22)]));
    }

    #[test]
    fn only_what_was_sent_and_not_deleted_on_purpose_is_lost() {
        let (here, there) = (listing_of(&[(1, 5), (5, 20)]), listing_of(&[(5, 8), (10, 12)]));
        let (timeline, progress) = sent_until(&here, Some(15));
        let lost =
            |deleted| stretches(&compare(timeline, (&here, &there), &progress, &deleted).lost);
        let (none, first) = (BTreeSet::new(), names(&[(1, 5)]).into_iter().collect());
        assert_eq!(lost(Deleted::Expired(&none)), names(&[(1, 5), (8, 10), (12, 15)]));
        assert_eq!(lost(Deleted::Expired(&first)), names(&[(8, 10), (12, 15)]));
        assert_eq!(lost(Deleted::Oldest), names(&[(8, 10), (12, 15)]));
    }

    #[test]
    fn without_a_record_of_what_was_sent_the_listing_tells() {
        let here = listing_of(&[(1, 5), (5, 8), (8, 10), (10, 12)]);
        let (timeline, progress) = sent_until(&here, None);
        let found =
            compare(timeline, (&here, &listing_of(&[(5, 10)])), &progress, &Deleted::Oldest);
        assert_eq!(
            (stretches(&found.lost), found.last_present),
            (names(&[(1, 5)]), names(&[(8, 10)]).pop())
        );
    }
}
