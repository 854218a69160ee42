//! Finds out which history a new snapshot is of.

use std::time::Duration;

use futures::future::join_all;
use tracing::{debug, warn};

use super::Request;
use crate::changelog::Listing;
use crate::db::Checked;
use crate::etcd::Member;
use crate::lineage::Observation;
use crate::model::{Fingerprint, HistoryId, Position, SnapshotInfo, StoreName};
use crate::repo::Context;
use crate::repo::index::Index;
use crate::settings::Settings;
use crate::store::Store;

/// A store that is slower than this is taken as it was last seen, so that it holds up no snapshot.
const LISTING_DEADLINE: Duration = Duration::from_secs(3);

/// What was on record, and where etcd stood afterwards. In that order, etcd is behind the record
/// only if it has been restored.
pub struct Baseline {
    pub index: Index,
    /// This node's own comes first.
    logs: Vec<Listing>,
    position: Option<Position>,
    peers: Option<Fingerprint>,
}

impl Baseline {
    pub async fn gather(
        context: Context<'_>,
        request: &Request,
        member: &Member,
        peers: Option<Fingerprint>,
    ) -> Self {
        let (repo, settings) = (context.repo, context.repo.settings());
        let stores = [&[StoreName::local()], request.options.stores.as_slice()].concat();
        let index = repo.refresh(&stores, LISTING_DEADLINE).await;
        let may_follow_another =
            index.lineage(settings, &[]).may_follow_another(&member.cluster_id());
        let has_log = index.has_log(settings);
        let is_wanted = |store: &&Store| has_log && (may_follow_another || store.name().is_local());
        let listings: Vec<_> =
            repo.stores_named(&stores).into_iter().filter(is_wanted).map(list_log).collect();
        let logs = join_all(listings).await;
        let position = member.position().await;
        let position = position
            .inspect_err(|error| debug!("cannot read etcd's raft term and index: {error}"))
            .ok();
        Self { index, logs, position, peers }
    }

    /// Writes the history into `info`.
    pub fn describe(
        &self,
        info: &mut SnapshotInfo,
        checked: &Checked,
        member: &Member,
        settings: &Settings,
    ) {
        let proven = member.freshness.as_ref().ok().copied();
        let own_log = self.logs.first().filter(|_| settings.changelog().is_some());
        let timeline =
            own_log.and_then(|log| log.newest(&settings.node_name, settings.cluster_name.as_ref()));
        let observation = Observation {
            position: self
                .position
                .unwrap_or(Position::at(checked.revision().max(proven).unwrap_or(0))),
            is_current: proven.is_some(),
            peers: self.peers,
            samples: checked
                .contents
                .as_ref()
                .map(|contents| contents.samples.clone())
                .unwrap_or_default(),
            timeline: timeline.map(|timeline| timeline.id),
            new_id: HistoryId(rand::random()),
        };
        let logs: Vec<_> = self.logs.iter().collect();
        self.index.lineage(settings, &logs).describe(info, &observation);
    }
}

/// One that cannot be had in time counts as empty.
async fn list_log(store: &Store) -> Listing {
    match tokio::time::timeout(LISTING_DEADLINE, Listing::list(store)).await {
        Ok(Ok(listing)) => return listing,
        Ok(Err(error)) if store.name().is_local() => {
            warn!("cannot tell whether the change log continues from this snapshot: {error}");
        }
        Ok(Err(error)) => debug!("{error}"),
        Err(_) => debug!("store {} is too slow to list its change log", store.name()),
    }
    Listing::default()
}
