//! Stage 1: run the `before` hook, pick a member, name the snapshot, and open its stream.

use anyhow::Context as _;
use jiff::Timestamp;

use super::report::Stopped;
use super::{Context, Request, hooks};
use crate::etcd::{self, Member, Refusal, SnapshotStream};
use crate::model::{Facts, SnapshotName};

pub struct Source {
    pub name: SnapshotName,
    pub facts: Facts,
    pub member: Member,
    pub stream: SnapshotStream,
}

pub async fn open(context: Context<'_>, request: &Request) -> Result<Source, Stopped> {
    let settings = context.catalog.settings();
    let open = async {
        let picked = if let Some(refusal) = &request.refusal {
            Err(refusal.clone())
        } else {
            hooks::before(settings, request).await?;
            etcd::pick(&settings.etcd, request.freshness).await
        };
        let member = match picked {
            Ok(member) => member,
            Err(learner @ Refusal::OnlyLearners) => {
                return Err(Stopped::Skipped(learner.to_string()));
            }
            Err(refusal) => return Err(Stopped::Failed(refusal.into())),
        };
        let keys = member.count_keys().await;
        let index = context.catalog.index().await;
        let mut facts = Facts {
            etcd_version: Some(member.version.clone()),
            cluster_id: Some(member.cluster_id()),
            member_names: member.names().await,
            keys,
            steady_since: index.steady_since(settings, &request.job, keys, Timestamp::now()),
            metadata: request.read_metadata().await,
            ..request.facts(settings)
        };
        let name = request.fresh_name(context.catalog, |_| true).await?;
        facts.taken_after = index.dated_after(settings, &request.job, name.taken());
        facts.started_at = settings.changelog().map(|_| Timestamp::now());
        let stream = SnapshotStream::open(&member).await;
        let stream =
            stream.with_context(|| format!("cannot get a snapshot from {}", member.endpoint))?;
        Ok(Source { name, facts, member, stream })
    };
    context.stop.run_until_cancelled(Box::pin(open)).await.unwrap_or(Err(Stopped::Interrupted))
}
