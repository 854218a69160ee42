//! Revisions that one timeline recorded twice.
//!
//! A node whose disk is rolled back goes on with its timeline from an earlier point. If etcd was
//! rolled back with it, the two records differ, and only their contents show that.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use prost::Message;

use super::segment::FrameAt;
use super::{Broken, Gone, Listings, Segment, SegmentName, parts};
use crate::archive::Keys;
use crate::model::Fingerprint;
use crate::sys::durable::blocking;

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
        let overlaps = Self::find(segments);
        let was_recorded_twice = !overlaps.iter().all(Self::is_one_segment);
        for overlap in overlaps.iter().filter(|overlap| overlap.revisions.0 < to) {
            let damage = overlap.compare(listings, keys, (from, to)).await?;
            if let Some(damage) = damage.filter(|_| was_recorded_twice) {
                anyhow::bail!(
                    "{damage:#}; its revisions were recorded twice, and the two records cannot be compared without it; {}, or delete that segment if etcd was not rolled back together with a node's disk",
                    advice(from, overlap.revisions.0)
                );
            }
        }
        Ok(())
    }

    /// Fails if two segments differ in a revision up to `to`. Returns the error of a damaged one.
    async fn compare(
        &self,
        listings: &Listings<'_>,
        keys: &Arc<Keys>,
        (from, to): (u64, u64),
    ) -> anyhow::Result<Option<anyhow::Error>> {
        let needed = self.segments.iter().filter(|name| name.after.revision < to);
        let mut reads = listings.read_all(needed.copied().collect());
        let (mut seen, mut damage) = (Vec::<(Segment, FrameAt)>::new(), None);
        while let Some((name, segment)) = reads.next().await {
            let segment = match segment {
                // Only a part that a merged segment holds, or one that has expired, is ever deleted.
                Err(error) if error.is::<Gone>() => continue,
                Err(error) if error.is::<Broken>() => {
                    damage = Some(error);
                    continue;
                }
                segment => segment?,
            };
            seen.retain(|(_, frame)| frame.header.covers.end.revision > name.after.revision);
            let keys = Arc::clone(keys);
            let compare =
                move || add_frames(&mut seen, &segment, &keys, to).map(|found| (seen, found));
            let difference;
            (seen, difference) = blocking(compare).await?;
            if let Some((revision, first)) = difference {
                anyhow::bail!(
                    "revision {revision} is ambiguous, since etcd was rolled back together with a node's disk: the segments {first} and {name} differ in it; {}",
                    advice(from, revision - 1)
                );
            }
        }
        Ok(damage)
    }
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
