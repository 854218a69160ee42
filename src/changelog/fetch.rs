//! Gets the segments that lead from one revision to another, whatever is damaged or merged meanwhile.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use tracing::warn;

use super::plan::cover;
use super::{
    Broken, Gone, Listings, Overlap, Scratch, Segment, SegmentName, TimelineCoverage, TimelineId,
};
use crate::archive::Keys;
use crate::sys::Progress;
use crate::sys::space::Spool;
use crate::sys::task::blocking;

/// So many segments are read from files of their own. A process may have only 1,024 open.
const MAX_OPEN_FILES: usize = 256;

/// Another copy, a segment that overlaps, or its own good frames stand in for a bad segment. The error
/// is [`Gone`] if a needed one has vanished since the listing.
pub async fn segments(
    listings: &Listings<'_>,
    (timeline, from, to): (&TimelineCoverage, u64, u64),
    keys: &Arc<Keys>,
    progress: &dyn Progress,
) -> anyhow::Result<Vec<Segment>> {
    Overlap::check_all(&timeline.segments, (from, to), listings, keys).await?;
    let size = cover(&timeline.segments, from, to).iter().map(|name| listings.size_of(name)).sum();
    let (meter, mut fetched) =
        (progress.begin("change log", size), Fetched::new(&listings.scratch)?);

    let mut search = Search {
        listings,
        newer: None,
        timeline: timeline.info.id,
        usable: timeline.segments.clone(),
        bad: BTreeSet::new(),
        salvaged: Vec::new(),
    };
    let (mut reached, mut problem) = (from, None::<anyhow::Error>);
    while reached < to {
        let names = cover(&search.usable, reached, to);
        if names.is_empty() {
            let leads_on = |row: &mut Segment| {
                (row.name.after.revision..row.name.end.revision).contains(&reached)
            };
            let Some(row) = search.salvaged.extract_if(.., leads_on).next() else {
                let missing =
                    || Broken(format!("the segment after revision {reached} is missing")).into();
                return Err(problem.unwrap_or_else(missing).context(format!(
                        "cannot reach revision {to}; the nearest point that can be reached is revision {reached}"
                    )));
            };
            reached = row.name.end.revision;
            fetched = fetched.and(row).await?;
            continue;
        }
        if let Some(error) = problem.take().filter(|error| !error.is::<Gone>()) {
            warn!("{error:#}; continuing with intact frames");
        }
        let (mut reads, mut failed) = (search.listings().read_all(names), None);
        while failed.is_none()
            && let Some((name, segment)) = reads.next().await
        {
            match segment {
                Ok(segment) => {
                    meter(usize::try_from(segment.size())?);
                    (fetched, reached) = (fetched.and(segment).await?, name.end.revision);
                }
                Err(error) => failed = Some((name, error)),
            }
        }
        drop(reads);
        if let Some((name, error)) = failed {
            search.do_without(name, &error, (from, reached, to), keys).await?;
            problem = Some(error);
        }
    }
    if let Some(error) = problem {
        warn!("{error:#}; continuing with intact frames");
    }
    Ok(fetched.segments)
}

/// What is left to choose from.
struct Search<'a> {
    listings: &'a Listings<'a>,
    /// Made after a segment turned out to be bad.
    newer: Option<Listings<'a>>,
    timeline: TimelineId,
    usable: Vec<SegmentName>,
    bad: BTreeSet<SegmentName>,
    /// The good frames of the bad ones.
    salvaged: Vec<Segment>,
}

impl<'a> Search<'a> {
    fn listings(&self) -> &Listings<'a> {
        self.newer.as_ref().unwrap_or(self.listings)
    }

    async fn do_without(
        &mut self,
        name: SegmentName,
        error: &anyhow::Error,
        (from, reached, to): (u64, u64, u64),
        keys: &Arc<Keys>,
    ) -> anyhow::Result<()> {
        self.bad.insert(name);
        self.usable.retain(|other| *other != name);
        let is_covered = cover(&self.usable, reached, to)
            .last()
            .is_some_and(|last| last.end.revision >= name.end.revision.min(to));
        if is_covered && !error.is::<Gone>() {
            return Ok(());
        }
        let again = self.newer.insert(self.listings.again_for(&name).await);
        self.usable = again.segments_of(self.timeline);
        // With the damaged ones, since one may be the only sign of a rollback.
        Overlap::check_all(&self.usable, (from, to), again, keys).await?;
        self.usable.retain(|other| !self.bad.contains(other));
        if error.is::<Broken>() {
            self.salvaged.extend(again.salvage(name).await);
        }
        Ok(())
    }
}

/// Keeps fetched segments out of memory. Those without a file of their own share one.
struct Fetched {
    segments: Vec<Segment>,
    open_files: usize,
    shared: Arc<File>,
    spool: Spool,
}

impl Fetched {
    fn new(scratch: &Scratch) -> std::io::Result<Self> {
        let (file, spool) = scratch.file()?;
        Ok(Self { segments: Vec::new(), open_files: 0, shared: file.into(), spool })
    }

    async fn and(mut self, mut segment: Segment) -> anyhow::Result<Self> {
        if segment.is_in_memory() || self.open_files == MAX_OPEN_FILES {
            let (offset, mut chunks) = (self.spool.written(), segment.chunks());
            while let Some(chunk) = chunks.try_next().await? {
                self = blocking(move || self.spool.write_all(&chunk).map(|()| self)).await?;
            }
            segment = segment.moved_to(Arc::clone(&self.shared), offset);
        } else {
            self.open_files += 1;
        }
        self.segments.push(segment);
        Ok(self)
    }
}
