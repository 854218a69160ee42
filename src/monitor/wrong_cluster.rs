//! Notices that this node's etcd is not of the cluster that was being backed up.
//!
//! A member that starts on an empty folder can found a cluster by itself, while the others carry on.
//! It looks healthy, and on kubeadm's first node it even has the old cluster's ID.

use std::collections::BTreeSet;
use std::time::Duration;

use tracing::debug;

use crate::etcd::{self, Freshness};
use crate::model::{Owner, Record, Status};
use crate::repo::index::Index;
use crate::settings::Settings;
use crate::sys::PROGRAM;

/// etcd may well be down, which other checks report.
const DEADLINE: Duration = Duration::from_secs(3);

pub fn fix() -> String {
    format!(
        "if this member started empty, stop it and run `{PROGRAM} cluster join --replace` with --endpoints of another member; if you restored or replaced the cluster on purpose, take a snapshot, and then `pin` or `unpin` the one that `status` names"
    )
}

/// What this node's etcd says of its cluster.
struct Live {
    cluster_id: String,
    revision: u64,
    members: BTreeSet<String>,
}

/// What shows that it is another cluster. etcd is asked only if the backups are of several members.
pub async fn check(settings: &Settings, index: &Index) -> Option<String> {
    let is_ours = |copy: &&Record| {
        copy.status == Status::Successful
            && copy.info.is_of_cluster(settings.cluster_name.as_ref())
            && copy.standing.owner != Owner::OtherCluster
    };
    let newest = index.records.iter().filter(is_ours).max_by_key(|copy| copy.order());
    // The daemon soon takes a snapshot of the empty etcd too, and pins the one before it.
    let alarmed: Vec<_> = index.alarms(settings).map(|(copy, _)| copy).collect();
    if newest.iter().chain(&alarmed).all(|copy| copy.info.member_names.len() <= 1) {
        return None;
    }
    let live = tokio::time::timeout(DEADLINE, Box::pin(ask(settings))).await.ok()?;
    let live =
        live.inspect_err(|error| debug!("cannot ask etcd for its members: {error:#}")).ok()?;
    let started_anew = newest.into_iter().chain(alarmed).find(|copy| live.has_started_anew(copy));
    let copy = started_anew.or(newest.filter(|copy| live.is_unrelated(copy)))?;
    let list = |names: Vec<&str>| names.join(", ");
    Some(format!(
        "this node's etcd is not of the cluster that was backed up: it has revision {} and the members {}, but {} has revision {} and the members {}",
        live.revision,
        list(live.members.iter().map(String::as_str).collect()),
        copy.name,
        copy.info.revision.unwrap_or(0),
        list(copy.info.member_names.values().map(String::as_str).collect()),
    ))
}

async fn ask(settings: &Settings) -> anyhow::Result<Live> {
    let options = etcd::Options { min_available: None, ..settings.etcd.clone() };
    let member = etcd::pick(&options, Freshness::Proven).await?;
    let members: BTreeSet<_> = member.peers().await.names.into_values().collect();
    anyhow::ensure!(!members.is_empty(), "it lists none");
    Ok(Live {
        cluster_id: member.cluster_id(),
        revision: member.position().await?.revision,
        members,
    })
}

impl Live {
    fn has_started_anew(&self, copy: &Record) -> bool {
        copy.info.is_followed_by_a_fresh_start(self.members.len(), Some(self.revision))
    }

    /// A restore changes the cluster's ID too, but keeps the members' names.
    fn is_unrelated(&self, copy: &Record) -> bool {
        let names = &copy.info.member_names;
        names.len() > 1
            && copy.info.cluster_id.as_ref() != Some(&self.cluster_id)
            && names.values().all(|name| !self.members.contains(name))
    }
}
