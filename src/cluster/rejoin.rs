//! A whole join on this node: it also stops and starts the services, and edits etcd's settings.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{bail, ensure};
use tracing::info;

use super::join::{self, JoinStep, Plan};
use super::quorum;
use crate::db::data_dir::{DataDir, Kept, Replace};
use crate::etcd::{self, Admin, Freshness, Health, MemberList};
use crate::model::PeerUrl;
use crate::node::services::{self, Services, Start, Tier};
use crate::node::{self, LocalEtcd, Manager, edit};

/// A join that has passed every check, and has changed nothing yet.
pub struct Rejoin {
    pub plan: Plan,
    /// The file to edit, if one must change.
    pub settings_file: Option<PathBuf>,
    services: Services,
    /// How to reach the other members, since this node's will be down.
    others: etcd::Options,
}

/// Checks that the join can work. It returns `None` if this node is a working member, and may stay one.
pub async fn prepare(
    list: &MemberList,
    (name, peer_urls): (&str, &[PeerUrl]),
    (local, data, replace): (&LocalEtcd, &DataDir, Replace),
    options: &etcd::Options,
) -> anyhow::Result<Option<Rejoin>> {
    let mut list = list.clone();
    if let Some(own) = list.named(name).filter(|own| own.answers() && !own.is_learner) {
        ensure!(
            list.voters().count() > 1,
            "this node's etcd is a cluster of its own; name a member of the cluster to join with --endpoints"
        );
        if replace == Replace::Never {
            ensure!(
                own.health == Health::Healthy,
                "this node's member {own} answers, but is not healthy; to replace it, add --replace"
            );
            return Ok(None);
        }
        quorum::require_without(&list, own)?;
        for own in list.members.iter_mut().filter(|member| member.name == name) {
            own.health = Health::Unreachable("it is about to be stopped".to_owned());
        }
    }
    let plan = join::plan(&list, name, peer_urls)?;
    if let Some(warning) = local.folder_warnings(data).first() {
        bail!("{warning}");
    }
    let mut own_urls = local.peer_urls.clone();
    own_urls.sort();
    ensure!(
        local.name.as_deref() == Some(name) && own_urls == plan.peer_urls,
        "this would add {name} at {}, but {} has another name or address; correct that file first, or run this on that member",
        PeerUrl::join(&plan.peer_urls),
        local.source
    );
    data.check_wal()?;
    let services = Services::find(Some(local.manager.unwrap_or(Manager::Unknown))).await?;
    let settings_file = edit::for_joining(local, &plan.initial_cluster)?.map(|edit| edit.path);

    let others = list.voters().filter(|member| member.name != name && member.answers());
    let mut endpoints: Vec<_> = others.flat_map(|member| options.advertised_by(member)).collect();
    endpoints
        .extend(options.endpoints.iter().filter(|one| !local.endpoints.contains(one)).cloned());
    let others = etcd::Options { endpoints, ..options.clone() };
    Admin::connect(&others).await?;
    if replace == Replace::Never {
        check_it_is_not_ahead(data, &others).await?;
    }
    Ok(Some(Rejoin { plan, settings_file, services, others }))
}

/// Fails if this member of several has newer data than the cluster, which may have started empty.
async fn check_it_is_not_ahead(data: &DataDir, others: &etcd::Options) -> anyhow::Result<()> {
    let Some(own) = data.revision().filter(|_| data.members().len() > 1) else { return Ok(()) };
    let options = etcd::Options { min_available: None, ..others.clone() };
    let member = etcd::pick(&options, Freshness::Proven).await?;
    let theirs = member.position().await?.revision;
    ensure!(
        own <= theirs,
        "this node's data is at revision {own}, but the cluster at {} is only at {theirs}; if that member started empty, run `cluster join --apply` there instead; to give up this node's data, add --replace",
        member.endpoint
    );
    Ok(())
}

impl Rejoin {
    /// Returns the old data that was moved aside. The old settings are kept in `folder`.
    pub async fn run(
        &self,
        data: &DataDir,
        folder: &Path,
        timeout: Duration,
    ) -> anyhow::Result<Vec<Kept>> {
        let mut kept = Vec::new();
        if !matches!(self.plan.step, JoinStep::Learning) {
            info!("stopping this node's control plane");
            // Its API server may have cached what an empty or outdated etcd told it.
            for tier in [Tier::Kubernetes, Tier::Etcd] {
                self.services.stop(tier, Some(data)).await?;
            }
            // The manifest has moved.
            if let Some(edit) = edit::for_joining(&node::discover(), &self.plan.initial_cluster)? {
                info!(
                    "edited etcd's settings; the old ones are in {}",
                    edit.apply(folder)?.display()
                );
            }
            kept = self
                .plan
                .apply(&Admin::connect(&self.others).await?, data, Replace::KeepingTheOld)
                .await?;
        }
        self.services.start(Tier::Etcd, Start::All).await?;
        info!("started etcd; waiting for it to catch up");
        self.plan.promote(&self.others, timeout).await?;
        self.services.start(Tier::Kubernetes, Start::All).await?;
        Ok(kept)
    }
}

/// Starts what a join that was interrupted at its very end has left stopped.
pub async fn release(local: &LocalEtcd) -> anyhow::Result<()> {
    if !services::holds().is_empty() {
        let services = Services::find(local.manager).await?;
        for tier in [Tier::Etcd, Tier::Kubernetes] {
            services.start(tier, Start::All).await?;
        }
    }
    Ok(())
}
