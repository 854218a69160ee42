//! Turns a time into a revision.

use std::sync::Arc;

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use tracing::warn;

use super::Finder;
use crate::changelog::{Line, Listings, SegmentName};
use crate::durable::blocking;
use crate::model::text;

/// A backlog that ended this soon after the last sign of life cannot make a time fall far short.
const NEGLIGIBLE: SignedDuration = SignedDuration::from_secs(1);

impl Finder<'_> {
    /// The last revision that had arrived by `time`, so never one that was written later.
    pub(super) async fn revision_at(
        &self,
        listings: &Listings<'_>,
        witnesses: &[(&Line, SegmentName)],
        time: Timestamp,
    ) -> anyhow::Result<u64> {
        let mut witnesses = witnesses.to_vec();
        // The operator goes by this machine's clock.
        witnesses
            .sort_by_key(|(line, _)| line.timeline.node_name != self.catalog.settings().node_name);
        let (mut vague, mut failure) = (None, None);
        for (_, name) in witnesses {
            let keys = Arc::clone(self.keys);
            let read = async {
                let segment = listings.read(name).await?;
                anyhow::Ok(blocking(move || segment.moment(time, &keys)).await?)
            };
            match read.await {
                Ok((mark, Some(_))) if mark.at.duration_until(time) <= NEGLIGIBLE => {
                    return Ok(mark.revision);
                }
                Ok((mark, None)) => return Ok(mark.revision),
                Ok((mark, Some(caught_up))) => vague = vague.max(Some((mark, caught_up))),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let Some((mark, caught_up)) = vague else {
            let error = failure.context("found no segment for it")?;
            return Err(error.context(format!("cannot tell the revision at {}", text::time(time))));
        };
        warn!(
            "this may fall short: nothing was recorded from {} until {}, when the log caught up, so revisions after {} may be from before {} too; `history` and `diff` help to pick one",
            text::time(mark.at),
            text::time(caught_up),
            mark.revision,
            text::time(time),
        );
        Ok(mark.revision)
    }
}
