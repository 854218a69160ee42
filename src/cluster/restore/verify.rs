//! Whether a running member is the one that was planned.

use anyhow::{Context, ensure};
use tracing::warn;

use super::Plan;
use crate::etcd::{self, CallError};
use crate::model::MemberId;

/// The error of a check that may pass later, such as while etcd is starting.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotYet(pub String);

fn not_yet(error: CallError) -> anyhow::Error {
    match error {
        CallError::Denied(cause) => anyhow::anyhow!("etcd refuses the check: {cause}"),
        error => NotYet(format!("etcd does not answer: {error}")).into(),
    }
}

/// Checks the member at the first of `options`' endpoints, which should be the member `id`.
pub async fn member(plan: &Plan, id: MemberId, options: &etcd::Options) -> anyhow::Result<()> {
    let endpoint = options.endpoints.first().context("it advertises no address for clients")?;
    let member = etcd::probe(endpoint, options).await.map_err(not_yet)?;
    let (found, planned) = (member.cluster_id(), plan.cluster_id()?);
    ensure!(
        found == planned && member.id() == id,
        "etcd at {endpoint} is member {} of cluster {found}, not member {id} of {planned}, so it does not run on the restored data",
        member.id()
    );
    if let Err(cause) = &member.freshness {
        return Err(NotYet(format!("etcd has no quorum: {cause}")).into());
    }
    let planned: Vec<_> = plan.membership()?.members().iter().map(|member| member.id).collect();
    ensure!(
        member.member_ids().await.map_err(not_yet)? == planned,
        "etcd at {endpoint} has other members than the plan; see `etcd-snapshotd cluster members`"
    );
    contents(plan, &member).await
}

async fn contents(plan: &Plan, member: &etcd::Member) -> anyhow::Result<()> {
    let (expected, endpoint) = (&plan.database.expected, &member.endpoint);
    let is_compacted = |error: &CallError| error.to_string().contains("compacted");
    match member.hash_at(expected.revision).await {
        Ok(hash) => ensure!(
            expected.allows(hash),
            "etcd at {endpoint} has the hash {}, which is not the backup's; check this node's disk",
            hash.hash
        ),
        // Some versions cannot hash the first revision after any write, such as a lease's expiry.
        Err(error) if is_compacted(&error) => {
            let keys = member.count_at(expected.revision).await;
            if keys.as_ref().is_err_and(is_compacted) {
                warn!(
                    "etcd at {endpoint} has compacted since it started, so only its IDs were checked"
                );
                return Ok(());
            }
            let (keys, planned) = (keys.map_err(not_yet)?, expected.keys);
            ensure!(
                keys == planned,
                "etcd at {endpoint} has {keys} keys, and the backup {planned}"
            );
            warn!(
                "etcd {} at {endpoint} cannot hash the restored revision after a write, so its keys were only counted",
                member.version
            );
        }
        Err(error) => return Err(not_yet(error)),
    }
    Ok(())
}
