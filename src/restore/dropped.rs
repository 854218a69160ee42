//! What a restore would drop, although the change log or another snapshot has it.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use tracing::warn;

use super::resolve::ResolvedSnapshot;
use crate::changelog::LogPosition;
use crate::model::{Record, StoreName};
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
    /// It names the `snapshot`, since `latest` may be of another history.
    pub fn describe(self, snapshot: &str) -> String {
        format!(
            "This drops {} that the change log has, up to {}: {} of changes. To keep them, restore {snapshot} with --to-revision end.",
            text::count(self.revisions, "revision"),
            self.end,
            text::duration(Duration::from_secs(self.seconds))
        )
    }
}

impl ResolvedSnapshot {
    /// The highest revision of any snapshot of the same history.
    pub async fn newest_saved_revision(&self) -> Option<u64> {
        let (base, repo) = self.record().zip(self.repo())?;
        let is_related = |copy: &&Record| {
            copy.status.has_file()
                && (&copy.info.cluster_id, copy.standing) == (&base.info.cluster_id, base.standing)
        };
        repo.index().await.records.iter().filter(is_related).filter_map(|it| it.info.revision).max()
    }

    /// Fails if this is of a member that started empty, while a snapshot of the real cluster is pinned
    /// for that. Restoring it would leave the other members out unasked.
    pub async fn check_it_did_not_start_anew(&self) -> anyhow::Result<()> {
        let Some((base, repo)) = self.record().zip(self.repo()) else { return Ok(()) };
        let is_fuller = |copy: &&Record| {
            copy.info.is_followed_by_a_fresh_start(base.info.member_names.len(), base.info.revision)
                && copy.order() < base.order()
        };
        let index = repo.index().await;
        let alarmed = index.alarms(repo.settings()).map(|(copy, _)| copy);
        let Some(real) = alarmed.filter(is_fuller).max_by_key(|copy| copy.order()) else {
            return Ok(());
        };
        anyhow::bail!(
            "`latest` is {}, which has fewer members and a lower revision than {} before it, so it is probably of a member that started empty; name the one that you mean, and add --to-revision end if there is a change log",
            base.name,
            real.name
        )
    }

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
