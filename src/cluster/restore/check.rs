//! Whether a node fits a plan. No I/O happens here.

use anyhow::{bail, ensure};

use super::plan::{Peer, Plan};
use super::{Survey, VERSION};
use crate::model::PeerUrl;

impl Plan {
    /// The member that this node is, or `None` if it has none. Fails if the plan is not for it.
    pub fn role_of(&self, survey: &Survey) -> anyhow::Result<Option<&Peer>> {
        ensure!(
            self.made_by == VERSION,
            "the plan is from etcd-snapshotd {}, and this is {VERSION}; install the same version on every node",
            self.made_by
        );
        if let (Some(planned), Some(own)) = (&self.cluster_name, &survey.cluster_name) {
            ensure!(
                planned == own,
                "this node is of cluster {own}, and the plan is for {planned}; check the host"
            );
        }
        if let Some(obstacle) = &survey.obstacle {
            bail!("{obstacle}");
        }
        let Some(member) = &survey.member else { return Ok(None) };
        let (source, urls) = (&member.source, PeerUrl::join(&member.peer_urls));
        if let Some(peer) = self.left_out.iter().find(|peer| survey.is(peer)) {
            bail!("this node is {peer}, which the plan leaves out; use a node that takes part");
        }
        let Some(own) = self.members.iter().find(|peer| survey.is(peer)) else {
            bail!(
                "by {source} this node is at {urls}, and the plan has no member there; if the addresses have changed, make a plan with --initial-cluster"
            );
        };
        let is_planned = |known: &&Peer| {
            let mut all = self.members.iter().chain(&self.left_out);
            all.any(|peer| peer.is_at(&known.peer_urls) || peer.name == known.name)
        };
        if let Some(other) = member.known.iter().find(|known| !is_planned(known)) {
            bail!(
                "this node knows the member {other}, which the plan does not; make the plan on this node"
            );
        }
        if let Some(revision) = member.revision.filter(|revision| *revision >= self.revision()) {
            bail!(
                "this node is at revision {revision}, past the plan's {}, so watchers would miss changes; make a new plan on this node",
                self.revision()
            );
        }
        ensure!(
            survey.can_log_in || !self.database.expected.has_auth,
            "the backup has etcd's auth switched on, so this node could not verify it; set username and password in [etcd] there"
        );
        Ok(Some(own))
    }
}
