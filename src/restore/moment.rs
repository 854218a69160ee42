//! Turns a time into a revision.

use std::sync::Arc;

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use tracing::warn;

use super::Finder;
use super::point::RestorePoints;
use crate::changelog::{
    Cause, Lateness, Listings, LogPosition, Moment, Segment, SegmentName, TimelineCoverage,
};
use crate::sys::task::blocking;
use crate::sys::text;

/// A time this soon after the log was last up to date cannot fall far short.
const NEGLIGIBLE: SignedDuration = SignedDuration::from_secs(1);
/// A log without a record for this much longer than an idle one was not being written, or its
/// clock jumped.
const LONG_PAUSE: SignedDuration = SignedDuration::from_secs(10);

impl Finder<'_> {
    /// The segments that say which revision was current at `time`, one for each node that knows.
    /// A timeline whose clock jumped over that time does not know.
    pub(super) async fn segments_at<'p>(
        &self,
        RestorePoints { listings, coverage }: &'p RestorePoints<'_>,
        time: Timestamp,
    ) -> anyhow::Result<Vec<(&'p TimelineCoverage, SegmentName)>> {
        let (mut skipped, now) = (Vec::new(), Timestamp::now());
        for timeline in &coverage.timelines {
            let errors = coverage.clock_errors(timeline, now);
            let is_a_jump = |span| errors.iter().any(|error| error.explains(span));
            if let Some(name) = timeline.segment_at(time)
                && is_a_jump((name.after.at, name.end.at))
            {
                // The frames' headers tell, so no key is needed.
                let segment = read(listings, name, time).await.with_context(|| unknown(time))?;
                let frame = blocking(move || segment.span_around(time)).await?;
                if frame.is_some_and(is_a_jump) {
                    skipped.push(timeline.info.id);
                }
            }
        }
        Ok(coverage.segments_at(time, &skipped)?)
    }

    /// The last revision that had arrived by `time`, so never one that was written later. Warns if
    /// later revisions may have been written by then too.
    pub(super) async fn revision_at(
        &self,
        listings: &Listings<'_>,
        segments_at: &[(&TimelineCoverage, SegmentName)],
        time: Timestamp,
    ) -> anyhow::Result<u64> {
        let mut segments_at = segments_at.to_vec();
        // The operator goes by this machine's clock.
        segments_at
            .sort_by_key(|(timeline, _)| timeline.info.node_name != self.repo.settings().node_name);
        let (mut vague, mut failure) = (None, None);
        let was_set_back = segments_at.iter().any(|(it, _)| it.info.cause == Cause::ClockSetBack);
        let idle = SignedDuration::try_from(self.repo.settings().log_options().upload)?;
        let is_in_a_pause = |Moment { position, next, .. }: Moment| {
            position.at < time
                && next.is_some_and(|next| position.at.duration_until(next) > idle + LONG_PAUSE)
        };
        for (timeline, name) in segments_at {
            match self.moment(listings, timeline, name, time).await {
                Ok(moment) if !is_exact(moment.position, moment.lateness, time) => {
                    vague = vague.max(Some((moment.position, "the log was behind etcd")));
                }
                Ok(moment) if is_in_a_pause(moment) => {
                    let why =
                        "the daemon was stopped or its clock jumped, so the log has no record";
                    vague = vague.max(Some((moment.position, why)));
                }
                Ok(moment) => return Ok(moment.position.revision),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let Some((position, why)) = vague else {
            let error = failure.context("found no segment for it")?;
            return Err(error.context(unknown(time)));
        };
        warn!(
            "the result may be older than you asked for: {why} at {}, and had reached only {position}, so later revisions may be from before that time too; `history` and `diff` help to pick one",
            text::time(time),
        );
        if was_set_back {
            warn!(
                "it may also be newer: the clock had been set back before, and may have been slow until then"
            );
        }
        Ok(position.revision)
    }

    /// The last record of `timeline` until `time`, which lies in the segment `name`.
    async fn moment(
        &self,
        listings: &Listings<'_>,
        timeline: &TimelineCoverage,
        name: SegmentName,
        time: Timestamp,
    ) -> anyhow::Result<Moment> {
        let read = async |name| {
            let (segment, keys) = (read(listings, name, time).await?, Arc::clone(self.keys));
            blocking(move || segment.moment(time, &keys)).await
        };
        let Moment { position, next, mut lateness } = read(name).await?;
        // A catch-up may have begun in the segment before. If that cannot be read, it stays unknown.
        if lateness.before.is_none() && !is_exact(position, lateness, time) {
            let is_previous =
                |other: &&SegmentName| other.end == position && other.after < position;
            lateness.before = match timeline.segments.iter().find(is_previous) {
                Some(previous) => {
                    read(*previous).await.ok().and_then(|found| found.lateness.before)
                }
                None => (position == timeline.info.began).then_some(false),
            };
        }
        Ok(Moment { position, next, lateness })
    }
}

/// The segment `name`, or if it is damaged, its good frames around `time`.
async fn read(
    listings: &Listings<'_>,
    name: SegmentName,
    time: Timestamp,
) -> anyhow::Result<Segment> {
    match listings.read_or_rebuild(name).await {
        Ok(segment) => Ok(segment),
        Err(error) => {
            let has_it = |row: &Segment| (row.name.after.at..=row.name.end.at).contains(&time);
            listings.salvage(name).await.into_iter().find(has_it).ok_or(error)
        }
    }
}

fn unknown(time: Timestamp) -> String {
    format!("cannot tell the revision at {}", text::time(time))
}

/// Whether etcd itself was at `position`, the last record until `time`, at that time.
fn is_exact(position: LogPosition, lateness: Lateness, time: Timestamp) -> bool {
    // A late revision does not show that the log was up to date, however recently it arrived.
    lateness.after == Some(false)
        || (lateness.before == Some(false) && position.at.duration_until(time) <= NEGLIGIBLE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_exact_only_beside_a_record_that_was_on_time() {
        let (on_time, late, unknown) = (Some(false), Some(true), None);
        let position = LogPosition::new(7, Timestamp::UNIX_EPOCH);
        for (before, milliseconds, after, expected) in [
            (late, 60_000, on_time, true),
            (on_time, 900, late, true),
            (on_time, 0, unknown, true),
            (on_time, 1100, late, false),
            (late, 1, late, false),
            (late, 0, unknown, false),
            (unknown, 1, late, false),
        ] {
            let (lateness, time) = (
                Lateness { before, after },
                position.at + SignedDuration::from_millis(milliseconds),
            );
            assert_eq!(is_exact(position, lateness, time), expected, "{lateness:?} at {time}");
        }
    }
}
