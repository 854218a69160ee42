//! How merged segments relate to their parts, going by names alone. No I/O happens here.
//!
//! A position has one frame that leads to it, even after a rollback, since its time is in
//! microseconds. So two segments that end at one position agree as far back as both go.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{LogPosition, SegmentName};

/// One timeline's `segments`, in order, without those that a merged one is certain to hold.
///
/// Those are the parts that lead to its end without a hole. That is why parts are deleted oldest first.
pub fn without_parts<'a>(segments: impl IntoIterator<Item = &'a SegmentName>) -> Vec<SegmentName> {
    let mut names: Vec<_> = segments.into_iter().copied().collect();
    names.sort_by_key(|name| (Reverse(name.end), name.after));
    // For positions that are inside a segment, or at its end: where that segment starts.
    let mut inside = BTreeMap::<LogPosition, LogPosition>::new();
    names.retain(|name| {
        let start = inside.get(&name.end).copied().filter(|start| *start <= name.after);
        let (position, from) = start.map_or((name.end, name.after), |start| (name.after, start));
        inside.entry(position).and_modify(|known| *known = from.min(*known)).or_insert(from);
        start.is_none()
    });
    names.sort();
    names
}

/// Each segment of one timeline that no other spans, with those that it spans. They are its parts,
/// unless they are from before a rollback.
pub fn spanned<'a>(
    segments: impl IntoIterator<Item = &'a SegmentName>,
) -> Vec<(SegmentName, Vec<SegmentName>)> {
    let mut names: Vec<_> = segments.into_iter().collect();
    names.sort_by_key(|name| (name.after, Reverse(name.end)));
    let mut groups = Vec::<(SegmentName, Vec<_>)>::new();
    for name in names {
        match groups.last_mut().filter(|(whole, _)| whole.spans(name)) {
            Some((_, inner)) => inner.push(*name),
            None => groups.push((*name, Vec::new())),
        }
    }
    groups
}

/// Few of one timeline's sorted `segments` that have the frames of `wanted`. They stop at a hole.
pub(super) fn sources<'a>(
    segments: impl IntoIterator<Item = &'a SegmentName>,
    wanted: &SegmentName,
) -> Vec<SegmentName> {
    let shares_frames = |name: &&SegmentName| name.after < wanted.end && wanted.after < name.end;
    let (mut chosen, mut reached) = (Vec::new(), wanted.after);
    for name in without_parts(segments.into_iter().filter(shares_frames)) {
        if name.after <= reached && reached < name.end.min(wanted.end) {
            reached = name.end;
            chosen.push(name);
        }
    }
    chosen
}

/// The stretches of `name` that lie outside all of the sorted `runs`.
pub(super) fn missing(name: &SegmentName, runs: &[(LogPosition, LogPosition)]) -> Vec<SegmentName> {
    let (mut missing, mut after) = (Vec::new(), name.after);
    for (start, end) in runs.iter().filter(|(start, end)| *start < name.end && name.after < *end) {
        missing.extend((after < *start).then_some(SegmentName { after, end: *start, ..*name }));
        after = *end;
    }
    missing.extend((after < name.end).then_some(SegmentName { after, ..*name }));
    missing
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::changelog::tests::{names, position};

    #[test]
    fn only_parts_that_lead_to_the_end_of_a_merged_segment_are_certain() {
        let outer = |spans: &[(u64, u64)]| without_parts(&names(spans));
        assert_eq!(outer(&[(1, 3), (1, 9), (3, 6), (6, 9), (9, 12)]), names(&[(1, 9), (9, 12)]));
        assert_eq!(outer(&[(1, 9), (3, 6), (3, 9), (6, 9)]), names(&[(1, 9)]));
        // The first may be from before a rollback to revision 1, and the second starts too early.
        assert_eq!(outer(&[(1, 3), (1, 9), (6, 9)]), names(&[(1, 3), (1, 9)]));
        assert_eq!(outer(&[(1, 6), (3, 9), (6, 9)]), names(&[(1, 6), (3, 9)]));
    }

    #[test]
    fn a_segment_spans_those_within_its_revisions_and_its_time() {
        let mut all = names(&[(1, 3), (1, 9), (6, 9), (8, 12), (12, 14)]);
        assert_eq!(
            spanned(&all),
            [(all[1], vec![all[0], all[2]]), (all[3], vec![]), (all[4], vec![])]
        );
        all[0].end.at = position(10).at;
        assert_eq!(spanned(&all[..2]).len(), 2);
    }

    #[test]
    fn a_store_is_sent_only_what_it_lacks() {
        let runs = [(1, 4), (6, 7), (9, 20)].map(|(start, end)| (position(start), position(end)));
        let lacks = |span| missing(&names(&[span])[0], &runs);
        assert_eq!(lacks((2, 10)), names(&[(4, 6), (7, 9)]));
        assert_eq!(lacks((18, 25)), names(&[(20, 25)]));
        assert_eq!(lacks((20, 25)), names(&[(20, 25)]));
        assert_eq!(lacks((9, 20)), []);
    }
}
