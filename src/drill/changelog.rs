//! A drill's use of the change log, in the store that its snapshot came from.

use std::sync::Arc;

use anyhow::bail;
use tracing::warn;

use super::choose::{self, Wanted};
use super::{Drill, NothingToDrill};
use crate::changelog::{Refusal, SegmentReader};
use crate::model::{DrillDetails, Record, StoreName};
use crate::repo::index::Event;
use crate::restore::{Finder, Found};

impl Drill<'_> {
    fn finder<'a>(&'a self, store: &'a StoreName) -> Finder<'a> {
        Finder { repo: self.repo, keys: &self.keys, from: Some(store), progress: self.progress }
    }

    /// With a target, the snapshot to start from takes the place of `copy`.
    pub(super) async fn after_base(
        &self,
        wanted: &Wanted,
        copy: Record,
        details: &mut DrillDetails,
    ) -> anyhow::Result<(Record, Option<Arc<SegmentReader>>)> {
        let Some(target) = wanted.target else { return Ok((copy, None)) };
        let finder = self.finder(&copy.store);
        match finder.find(&finder.points(&wanted.selector).await?, target).await {
            Ok(Found { base, after_base }) => {
                choose::describe(&base, details);
                after_base.failed_range.map_or(Ok((base, after_base.log_reader)), |failed_range| {
                    bail!("{failed_range}")
                })
            }
            // A target that was mistyped is no reason for an alert.
            Err(error) if error.is::<Refusal>() => Err(NothingToDrill(error.to_string()).into()),
            Err(error) => Err(error),
        }
    }

    /// This is the only consistency check where the node that records cannot decrypt.
    pub(super) async fn check_the_log(
        &self,
        copy: &Record,
        details: &mut DrillDetails,
    ) -> anyhow::Result<()> {
        if copy.info.hash_kv.is_none() || (copy.name.is_encrypted() && self.keys.is_empty()) {
            return Ok(());
        }
        let finder = self.finder(&copy.store);
        match self.stop.run_until_cancelled(finder.check_consistency(copy, self.stop)).await {
            Some(Ok(log_check)) => details.log_check = log_check,
            Some(Err(why)) => warn!("the change log was not checked: {why:#}"),
            None => {}
        }
        let Some(log_check) = details.log_check.clone() else { return Ok(()) };
        if let Some(failure) = log_check.failure {
            bail!("{failure}");
        }
        // A failure has the drill's own alert.
        self.repo.record(Event::LogCheckedByDrill(log_check)).await;
        Ok(())
    }
}
