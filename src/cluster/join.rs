//! Brings this node back as a new member: a learner first, so that quorum never depends on it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tracing::{debug, info};

use super::{POLL, quorum};
use crate::db::data_dir::{DataDir, Kept, Replace};
use crate::etcd::{self, Admin, Change, Health, MemberInfo, MemberList};
use crate::model::PeerUrl;
use crate::node::{Bootstrap, LocalEtcd};
use crate::sys::text;

/// How this node joins the cluster, and how far an earlier attempt got.
#[derive(Debug)]
pub struct Plan {
    pub name: String,
    pub peer_urls: Vec<PeerUrl>,
    pub step: JoinStep,
    /// The value for etcd's `--initial-cluster`.
    pub initial_cluster: String,
}

/// How far this node is. An earlier `join` may have done part of the work.
#[derive(Debug)]
pub enum JoinStep {
    /// Not added yet. It holds the node's old membership, if that is still there.
    Outside(Option<Box<MemberInfo>>),
    Added,
    Learning,
}

/// Plans the join, or says why it cannot work. Without `peer_urls`, the old ones are used again.
pub fn plan(member_list: &MemberList, name: &str, peer_urls: &[PeerUrl]) -> anyhow::Result<Plan> {
    let is_ours = |member: &&MemberInfo| {
        if member.has_started() { member.name == name } else { member.has_any_url(peer_urls) }
    };
    let (ours, others): (Vec<_>, Vec<_>) = member_list.members.iter().partition(is_ours);
    ensure!(
        ours.len() <= 1,
        "{} members have this node's name or peer URL; remove the wrong one first",
        ours.len()
    );
    let own = ours.first().copied();

    let mut peer_urls = match (peer_urls, own) {
        ([], Some(own)) => own.peer_urls.clone(),
        ([], None) => bail!(
            "the cluster has no member called {name}, so give this node's address with --peer-urls, or its name with --name"
        ),
        (given, _) => given.to_vec(),
    };
    peer_urls.sort();
    if let Some(other) = others.iter().find(|other| other.has_any_url(&peer_urls)) {
        bail!("member {other} has that peer URL; if it is this node, give its name with --name");
    }
    let step = match own {
        Some(own) if own.answers() && own.is_learner => JoinStep::Learning,
        Some(own) if own.answers() => {
            bail!("this node's member {own} still answers; if it must rejoin, stop it first")
        }
        Some(own) if own.is_learner && !own.has_started() && own.peer_urls == peer_urls => {
            JoinStep::Added
        }
        own => JoinStep::Outside(own.cloned().map(Box::new)),
    };
    quorum::require(member_list)?;
    // etcd would refuse the learner, and by then the old membership would be gone.
    let may_be_down = quorum::can_add_while_one_is_down(&others);
    let is_in_the_way = |other: &&&MemberInfo| {
        other.is_learner || (other.health != Health::Healthy && !may_be_down)
    };
    if let (JoinStep::Outside(_), Some(other)) = (&step, others.iter().find(is_in_the_way)) {
        let state = if other.is_learner { "is a learner" } else { "is not healthy" };
        bail!(
            "etcd accepts no new member while {other} {state}; fix that one first, or remove it with `cluster remove-dead`"
        );
    }

    let peers = others
        .iter()
        .map(|other| (other.name.as_str(), &other.peer_urls))
        .chain([(name, &peer_urls)]);
    let peers: Vec<_> = peers
        .flat_map(|(name, urls)| urls.iter().map(move |url| format!("{name}={url}")))
        .collect();
    Ok(Plan { name: name.to_owned(), initial_cluster: peers.join(","), peer_urls, step })
}

impl Plan {
    /// Each setting of the local etcd that would keep it from joining on `data`.
    pub fn warnings(&self, local: &LocalEtcd, data: &DataDir) -> Vec<String> {
        let (Bootstrap { initial_cluster, joins_existing, forces_new_cluster }, source) =
            (&local.bootstrap, &local.source);
        let is_other_cluster =
            *initial_cluster != self.initial_cluster.split(',').map(str::to_owned).collect();
        let urls = |urls: &[PeerUrl]| urls.iter().cloned().collect::<BTreeSet<_>>();
        let wrong = [
            (local.name.as_ref() != Some(&self.name), "name"),
            (urls(&local.peer_urls) != urls(&self.peer_urls), "initial-advertise-peer-urls"),
            (is_other_cluster, "initial-cluster"),
            (!joins_existing, "initial-cluster-state"),
            (*forces_new_cluster, "force-new-cluster"),
        ];
        let wrong: Vec<_> =
            wrong.into_iter().filter_map(|(is_wrong, flag)| is_wrong.then_some(flag)).collect();
        let mut warnings = local.folder_warnings(data);
        if local.reads(data) && !wrong.is_empty() {
            let result = if *joins_existing {
                "it cannot join"
            } else {
                "it may found an empty cluster of its own"
            };
            warnings.push(format!(
                "before you start etcd, correct {} in {source}; as that is now, {result}",
                wrong.join(", ")
            ));
        }
        warnings
    }

    /// Adds the learner, so that etcd can be started. Returns the old data that was moved aside.
    pub async fn apply(
        &self,
        admin: &Admin,
        data: &DataDir,
        replace: Replace,
    ) -> anyhow::Result<Vec<Kept>> {
        if let JoinStep::Outside(Some(stale)) = &self.step {
            admin.apply(&Change::Remove(stale.id)).await?;
            info!("removed the old membership {stale}");
        }
        let kept = data.set_aside(replace)?;
        for old in &kept {
            info!("moved {} to {}", old.from.display(), old.to.display());
        }
        if let JoinStep::Outside(_) = self.step {
            let urls = PeerUrl::join(&self.peer_urls);
            admin.apply(&Change::AddLearner(self.peer_urls.clone())).await.with_context(|| {
                format!("this node is not a member now; run the join again with --peer-urls {urls}")
            })?;
            info!("added {} as a learner", self.name);
        }
        Ok(kept)
    }

    /// Waits until the learner has started and caught up, and makes it a voter.
    pub async fn promote(&self, options: &etcd::Options, timeout: Duration) -> anyhow::Result<()> {
        let mut obstacle = "it has not started".to_owned();
        let attempts = async {
            while let Err(error) = self.try_to_promote(options).await {
                obstacle = format!("{error:#}");
                debug!("not promoted yet: {obstacle}");
                tokio::time::sleep(POLL).await;
            }
        };
        let (waited, urls) = (text::duration(timeout), PeerUrl::join(&self.peer_urls));
        ensure!(
            tokio::time::timeout(timeout, Box::pin(attempts)).await.is_ok(),
            "{} is still a learner after {waited}: {obstacle}; to keep waiting, run this again with --peer-urls {urls}",
            self.name
        );
        Ok(())
    }

    async fn try_to_promote(&self, options: &etcd::Options) -> anyhow::Result<()> {
        let admin = Admin::connect(options).await?;
        let member = admin.member_list.named(&self.name).context("it has not started")?;
        if member.is_learner {
            if let Health::Unreachable(cause) | Health::Unhealthy(cause) = &member.health {
                bail!("it does not answer ({cause})");
            }
            ensure!(admin.apply(&Change::Promote(member.id)).await?, "it has not caught up");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::fixtures::member_list;

    fn refusal(members: &str, name: &str, url: &str) -> String {
        plan(&member_list(members), name, &[url.parse().unwrap()]).unwrap_err().to_string()
    }

    #[test]
    fn the_old_membership_is_found_by_name_or_else_by_an_unused_url() {
        let by_name = plan(&member_list("HHD"), "m2", &[]).unwrap();
        assert!(matches!(&by_name.step, JoinStep::Outside(Some(stale)) if stale.name == "m2"));
        assert_eq!(
            by_name.initial_cluster,
            "m0=http://m0:2380,m1=http://m1:2380,m2=http://m2:2380"
        );
        let by_url =
            plan(&member_list("HHu"), "new", &["http://m2:2380".parse().unwrap()]).unwrap();
        assert!(matches!(by_url.step, JoinStep::Added));
    }

    #[test]
    fn nothing_is_removed_unless_the_whole_join_can_work() {
        assert!(refusal("HHH", "m2", "http://m2:2380").contains("still answers"));
        assert!(refusal("HD", "m1", "http://m1:2380").contains("no quorum"));
        assert!(refusal("HHHDD", "m4", "http://m4:2380").contains("m3 (3) is not healthy"));
        assert!(refusal("HHDl", "m2", "http://m2:2380").contains("is a learner"));
        assert!(refusal("HHD", "typo", "http://m2:2380").contains("has that peer URL"));
    }
}
