//! What a restore would drop, although the change log has it.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use tracing::warn;

use super::resolve::ResolvedSnapshot;
use crate::changelog::LogPosition;
use crate::model::StoreName;
use crate::repo::Selector;
use crate::sys::text;

/// A plan does not wait longer for a store that is down.
const DEADLINE: Duration = Duration::from_secs(10);

/// The revisions between a restore's target and the end of its history's change log.
#[derive(Clone, Copy, Serialize)]
pub struct Dropped {
    pub revisions: u64,
    /// The time from the target to `end`.
    pub seconds: u64,
    pub end: LogPosition,
}

impl Dropped {
    pub fn describe(self) -> String {
        format!(
            "This drops {} that the change log has, up to {}: {} of changes. To keep them, give --to-revision end.",
            text::count(usize::try_from(self.revisions).unwrap_or(usize::MAX), "revision"),
            self.end,
            text::duration(Duration::from_secs(self.seconds))
        )
    }
}

impl ResolvedSnapshot {
    /// `None` if nothing later is recorded. If that cannot be found out, it warns.
    pub async fn dropped_changes(&self, from: Option<&StoreName>) -> Option<Dropped> {
        let (base, repo) = self.record().zip(self.repo())?;
        let reached = match &self.after_base {
            Some(after_base) => after_base.reached,
            None => LogPosition { revision: base.info.revision?, at: base.started() },
        };
        if !repo.index().await.has_log(repo.settings()) {
            return None;
        }
        let selector = Selector::Named(base.name.clone());
        let from = from.or(self.store_if_ambiguous().await);
        let listed = tokio::time::timeout(DEADLINE, Box::pin(selector.coverage(repo, from))).await;
        let found = listed
            .map_err(|_| anyhow::anyhow!("a store does not answer"))
            .flatten()
            .and_then(|(listings, coverage)| {
                if let Some(error) = listings.unlisted.first() {
                    warn!("this restore may drop more than the plan says: {error}");
                }
                let plans = coverage.plans_to_the_end()?;
                Ok(plans.first().map(|plan| coverage.end_of(plan, Timestamp::now())))
            });
        let end = found
            .inspect_err(|error| warn!("cannot tell how much this restore drops: {error:#}"))
            .ok()??;
        let revisions = end.revision.checked_sub(reached.revision).filter(|count| *count > 0)?;
        Some(Dropped {
            revisions,
            seconds: reached.at.duration_until(end.at).as_secs().unsigned_abs().max(1),
            end,
        })
    }
}
