//! Stage 1: run the `before` hook, pick a member, see where its history stands, name the snapshot,
//! and open its stream.

use anyhow::Context as _;
use jiff::Timestamp;

use super::provenance::Baseline;
use super::report::Stopped;
use super::{Request, hooks};
use crate::etcd::{self, Member, PickError, Quota, SnapshotStream};
use crate::model::{Clock, SnapshotInfo, SnapshotName};
use crate::repo::Context;

/// An open snapshot stream from one member, and what is known of it so far.
pub struct SnapshotSource {
    pub name: SnapshotName,
    pub info: SnapshotInfo,
    pub member: Member,
    pub baseline: Baseline,
    pub stream: SnapshotStream,
}

pub async fn open(context: Context<'_>, request: &Request) -> Result<SnapshotSource, Stopped> {
    let settings = context.repo.settings();
    let open = async {
        let picked = if let Some(refusal) = &request.refusal {
            Err(refusal.clone())
        } else {
            hooks::before(settings, request).await?;
            etcd::pick(&settings.etcd, request.freshness).await
        };
        let member = match picked {
            Ok(member) => member,
            Err(learner @ PickError::OnlyLearners) => {
                return Err(Stopped::Skipped(learner.to_string()));
            }
            Err(refusal) => return Err(Stopped::Failed(refusal.into())),
        };
        let peers = member.peers().await;
        let baseline = Baseline::gather(context, request, &member, peers.addresses).await;
        let mut info = SnapshotInfo {
            etcd_version: Some(member.version.clone()),
            cluster_id: Some(member.cluster_id()),
            member_names: peers.names,
            keys: member.count_keys().await,
            quota: Quota::of(&member.endpoint, &settings.etcd).await.map(|quota| quota.limit),
            metadata: request.read_metadata().await,
            ..request.info(settings)
        };
        let name = request.fresh_name(context.repo, |_| true).await?;
        info.taken_after = baseline.index.dated_after(settings, &request.job, name.taken());
        info.started_at = settings.changelog().map(|_| Timestamp::now());
        info.clock = Clock::read();
        let stream = SnapshotStream::open(&member).await;
        let stream =
            stream.with_context(|| format!("cannot get a snapshot from {}", member.endpoint))?;
        Ok(SnapshotSource { name, info, member, baseline, stream })
    };
    context.stop.run_until_cancelled(Box::pin(open)).await.unwrap_or(Err(Stopped::Interrupted))
}
