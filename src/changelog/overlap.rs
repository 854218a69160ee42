//! Revisions that one timeline recorded twice.
//!
//! A node whose disk is rolled back goes on with its timeline from an earlier point. If etcd was
//! rolled back with it, the two records differ, and only their contents show that.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::StreamExt;
use prost::Message;

use super::segment::FrameAt;
use super::{Broken, Gone, Listings, LogPosition, Segment, SegmentName, parts};
use crate::archive::Keys;
use crate::model::Fingerprint;
use crate::sys::task::blocking;

/// Segments of one timeline that share revisions, in order.
#[derive(Debug, PartialEq)]
pub struct Overlap {
    pub segments: Vec<SegmentName>,
    /// The revision that the segments follow, and the last one that they hold.
    pub revisions: (u64, u64),
}

impl Overlap {
    /// The overlaps in one timeline's `segments`, other than of a merged one with its last parts.
    pub fn find<'a>(segments: impl IntoIterator<Item = &'a SegmentName>) -> Vec<Self> {
        let mut rows = Vec::<Self>::new();
        for name in parts::without_parts(segments)
            .iter()
            .filter(|name| name.after.revision < name.end.revision)
        {
            let (after, end) = (name.after.revision, name.end.revision);
            match rows.last_mut().filter(|row| after < row.revisions.1) {
                Some(row) => {
                    row.segments.push(*name);
                    row.revisions.1 = end.max(row.revisions.1);
                }
                None => rows.push(Self { segments: vec![*name], revisions: (after, end) }),
            }
        }
        rows.retain(|row| row.segments.len() > 1);
        rows
    }

    /// The first revision of a second record that only the times in the names show, as when a merged
    /// segment spans what a rollback undid. In one record, a higher revision never has an earlier time.
    pub(super) fn first_out_of_order(segments: &[SegmentName]) -> Option<u64> {
        let edges: BTreeSet<_> = segments.iter().flat_map(|name| [name.after, name.end]).collect();
        let mut pairs = edges.iter().zip(edges.iter().skip(1));
        pairs.find(|(lower, higher)| higher.at < lower.at).map(|(lower, _)| lower.revision)
    }

    /// Whether it looks like one segment that was seen again as it grew.
    pub fn is_one_segment(&self) -> bool {
        let grew = |a: &SegmentName, b: &SegmentName| a.after == b.after && a.end.at <= b.end.at;
        self.segments.is_sorted_by(grew)
    }

    /// False also for a merged segment, some of whose parts have been deleted. The recorder compares
    /// their frames, and ends the timeline if they differ.
    pub fn may_be_two_records(&self) -> bool {
        let spans_all = |whole: &SegmentName| self.segments.iter().all(|name| whole.spans(name));
        !self.is_one_segment() && !self.segments.iter().any(spans_all)
    }

    /// Fails if a timeline's `segments` give a revision up to `to` two different contents, or if a
    /// damaged one may hide that. One before `from` counts too: the snapshot at `from` may then be of
    /// one history, and the segments after it of the other.
    pub(super) async fn check_all(
        segments: &[SegmentName],
        (from, to): (u64, u64),
        listings: &Listings<'_>,
        keys: &Arc<Keys>,
    ) -> anyhow::Result<()> {
        for overlap in Self::find(segments).iter().filter(|overlap| overlap.revisions.0 < to) {
            if let Some(damage) = overlap.compare(listings, keys, (from, to)).await? {
                anyhow::bail!(
                    "{damage:#}; its revisions may have been recorded twice, and the two records cannot be compared without it; {}; if etcd was not rolled back together with a node's disk, pick one store with --from, or move that segment away",
                    advice(from, overlap.revisions.0)
                );
            }
        }
        Ok(())
    }

    /// Fails if two segments differ in a revision up to `to`. Returns the error of a damaged one,
    /// unless their good frames show that all are of one record.
    async fn compare(
        &self,
        listings: &Listings<'_>,
        keys: &Arc<Keys>,
        (from, to): (u64, u64),
    ) -> anyhow::Result<Option<anyhow::Error>> {
        let needed = self.segments.iter().filter(|name| name.after.revision < to);
        let mut reads = listings.read_all(needed.copied().collect());
        let (mut seen, mut damage) = (Vec::<(Segment, FrameAt)>::new(), None);
        let mut positions = BTreeMap::<_, BTreeSet<_>>::new();
        while let Some((name, segment)) = reads.next().await {
            let rows = match segment {
                // Only a part that a merged segment holds, or one that has expired, is ever deleted.
                Err(error) if error.is::<Gone>() => continue,
                Err(error) if error.is::<Broken>() => {
                    damage = Some(error);
                    listings.salvage(name).await
                }
                segment => vec![segment?],
            };
            let own = positions.entry(name).or_default();
            seen.retain(|(_, frame)| frame.header.covers.end.revision > name.after.revision);
            for row in rows {
                let keys = Arc::clone(keys);
                let compare = move || {
                    anyhow::Ok((add_frames(&mut seen, &row, &keys, to)?, row.positions()?, seen))
                };
                let (difference, found);
                (difference, found, seen) = blocking(compare).await?;
                own.extend(found);
                if let Some((revision, first)) = difference {
                    anyhow::bail!(
                        "revision {revision} is ambiguous, since etcd was rolled back together with a node's disk: the segments {first} and {name} differ in it; {}",
                        advice(from, revision - 1)
                    );
                }
            }
        }
        Ok(damage.filter(|_| !are_one_record(positions)))
    }
}

/// Whether each segment ends at a position of one that goes further, and so agrees with it.
fn are_one_record(positions: BTreeMap<SegmentName, BTreeSet<LogPosition>>) -> bool {
    let (mut segments, mut known) = (Vec::from_iter(positions), BTreeSet::new());
    segments.sort_by_key(|(name, _)| Reverse(name.end));
    segments.into_iter().all(|(name, own)| {
        let is_joined = known.is_empty() || known.contains(&name.end);
        known.extend(own.into_iter().chain([name.after, name.end]));
        is_joined
    })
}

/// Adds the segment's frames to those `seen`, and returns the first revision up to `to` in which it
/// differs from them, with the other segment. A frame that was only copied by a merge needs no key.
fn add_frames(
    seen: &mut Vec<(Segment, FrameAt)>,
    segment: &Segment,
    keys: &Keys,
    to: u64,
) -> anyhow::Result<Option<(u64, SegmentName)>> {
    let mut new = Vec::new();
    for frame in segment.frames() {
        let frame = frame?;
        let own = frame.header.covers;
        if own.after.revision >= own.end.revision.min(to)
            || seen.iter().any(|(_, other)| other.header.covers == own)
        {
            continue;
        }
        let shares_revisions = |(_, other): &&(Segment, FrameAt)| {
            let other = other.header.covers;
            other.after.revision < own.end.revision && own.after.revision < other.end.revision
        };
        for (holder, other) in seen.iter().filter(shares_revisions) {
            let theirs = fingerprints(holder, other, keys)?;
            let differs = |(revision, contents): &(u64, Fingerprint)| {
                *revision <= to && theirs.get(revision).is_some_and(|known| known != contents)
            };
            if let Some((revision, _)) =
                fingerprints(segment, &frame, keys)?.into_iter().find(differs)
            {
                return Ok(Some((revision, holder.name)));
            }
        }
        new.push((segment.clone(), frame));
    }
    seen.append(&mut new);
    Ok(None)
}

/// What can still be restored from a snapshot at `from`, if the two records agree up to `common`.
fn advice(from: u64, common: u64) -> String {
    let partly = (from <= common).then(|| format!(", or stop at revision {common}"));
    format!("restore a snapshot without the log{}", partly.unwrap_or_default())
}

/// Of what each revision of a frame changed.
fn fingerprints(
    segment: &Segment,
    frame: &FrameAt,
    keys: &Keys,
) -> anyhow::Result<BTreeMap<u64, Fingerprint>> {
    let revisions = segment.batch(frame, keys)?.revisions.into_iter().map(|revision| {
        let changes = revision.changes.iter().flat_map(Message::encode_length_delimited_to_vec);
        (revision.number, Fingerprint::of(&changes.collect::<Vec<_>>()))
    });
    Ok(revisions.collect())
}
