//! What a restore would do and lose, for the operator to agree to.

use jiff::Timestamp;
use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::cli::output::{cell, table};
use crate::cli::restore::advice;
use crate::cluster::restore::{self, Draft, Liveness, LocalMember, Peer, Survey};
use crate::model::PeerUrl;
use crate::restore::Dropped;
use crate::restore::resolve::ResolvedSnapshot;
use crate::sys::text;

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    /// Always false, since this is only a plan.
    restored: bool,
    snapshot: String,
    #[serde(skip)]
    described: String,
    /// The time that the cluster goes back to.
    point: Option<Timestamp>,
    snapshot_revision: Option<u64>,
    revision: u64,
    cluster_id: String,
    /// Up to the newest revision that the change log, a snapshot or a member has.
    lost_revisions: Option<u64>,
    dropped: Option<Dropped>,
    members: Vec<Member>,
    left_out: Vec<String>,
    api_servers: Vec<String>,
    notes: Vec<String>,
    warnings: Vec<String>,
}

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Member {
    name: String,
    peer_urls: String,
    host: Option<String>,
    state: &'static str,
    revision: Option<u64>,
    data_dir: Option<String>,
}

impl Member {
    fn new(peer: &Peer, surveys: &[Survey]) -> Self {
        let position = surveys.iter().position(|survey| survey.is(peer));
        let found = position.and_then(|position| surveys[position].member.as_ref());
        Self {
            name: peer.name.clone(),
            peer_urls: PeerUrl::join(&peer.peer_urls),
            host: match position {
                Some(0) => Some("this node".to_owned()),
                _ => peer.host().ok().map(|host| host.to_string()),
            },
            state: match found.map(|member| (member.liveness, member.revision)) {
                None => "not asked",
                Some((Liveness::WithQuorum, _)) => "serving",
                Some((Liveness::WithoutQuorum, _)) => "no quorum",
                Some((Liveness::Silent, Some(_))) => "down",
                Some((Liveness::Silent, None)) => "no data",
            },
            revision: found.and_then(|member| member.revision),
            data_dir: found.map(|member| member.folders.data.display().to_string()),
        }
    }
}

impl Preview {
    pub async fn new(draft: &Draft, resolved: &ResolvedSnapshot) -> anyhow::Result<Self> {
        let Draft { plan, backup, dropped, surveys, .. } = draft;
        let survivors = || surveys.iter().filter_map(|survey| survey.member.as_ref());
        let restored = backup.revision().unwrap_or(0);
        let backed_up = dropped.map_or(restored, |dropped| dropped.end.revision);
        let backed_up = backed_up.max(resolved.newest_saved_revision().await.unwrap_or(0));
        let serves = |member: &LocalMember| member.liveness == Liveness::WithQuorum;
        // Members that start empty get their old IDs again.
        let began_anew = |member: &LocalMember| serves(member) && member.revision < Some(restored);
        // Revisions say nothing across a restore, which raises them by billions.
        let is_apart = |member: &LocalMember| {
            began_anew(member) || draft.shares_a_member_with(&member.ids) == Some(false)
        };
        let apart = survivors().find(|member| is_apart(member));
        let newest =
            survivors().filter(|member| member.revision > Some(backed_up) && !is_apart(member));
        let newest = newest.rev().max_by_key(|member| member.revision);

        let mut warnings =
            Vec::from_iter(dropped.map(|dropped| dropped.describe(&resolved.argument())));
        if survivors().any(|member| serves(member) && !began_anew(member)) {
            let join = match plan.members.len() + plan.left_out.len() {
                1 => "",
                _ => ", and `etcd-snapshotd cluster join --apply` replaces one lost member",
            };
            warnings.push(format!("A member still serves with a quorum, so you may not need a restore. Without losing any write, `etcd-snapshotd recover` puts deleted keys back{join}."));
        }
        warnings.extend(newest.map(|member| newer_survivor(member, backed_up)));
        warnings.extend(apart.map(|member| {
            format!("{} holds another history than the backup: a restore, an undo or a wipe lies between them. Whatever it has that the backup lacks leaves the cluster, and that cannot be counted.", member.name)
        }));
        warnings.extend(draft.missing_key.as_ref().map(|(key, file)| {
            format!("The backup has objects that are encrypted at rest with the key {key}, which {} lacks. Add that key on every node first, or the API server cannot read them; `etcd-snapshotd export --included` may have it.", file.display())
        }));
        for peer in &plan.left_out {
            let runs =
                if restore::answers(peer).await == Some(true) { " It is running now." } else { "" };
            warnings.push(left_out(&peer.to_string()) + runs);
        }
        let is_complete = plan.members.iter().all(|peer| surveys.iter().any(|one| one.is(peer)));
        let api_servers = surveys.iter().filter(|survey| survey.has_api_server());
        let api_servers: Vec<_> = api_servers.map(|survey| survey.node_name.to_string()).collect();
        if api_servers.is_empty() && is_complete {
            warnings.push("No node has an API server. If other machines do, name them with --api-servers, or stop them first.".to_owned());
        }
        let highest = newest.and_then(|member| member.revision).unwrap_or(backed_up);
        Ok(Self {
            restored: false,
            snapshot: resolved.argument(),
            described: resolved.with_its_end().trim_end_matches(',').to_owned(),
            point: resolved.after_base.as_ref().map(|log| log.reached.at).or(resolved.created_at()),
            snapshot_revision: backup.revision(),
            revision: plan.revision(),
            cluster_id: plan.cluster_id()?,
            lost_revisions: apart.is_none().then(|| highest.saturating_sub(restored)),
            dropped: *dropped,
            members: plan.members.iter().map(|peer| Member::new(peer, surveys)).collect(),
            left_out: plan.left_out.iter().map(|peer| peer.name.clone()).collect(),
            api_servers,
            notes: advice(backup),
            warnings,
        })
    }

    pub fn render(&self) -> String {
        let since = self
            .point
            .map_or("the backup".to_owned(), |at| text::time_and_age(at, Timestamp::now()));
        let known = match self.lost_revisions {
            None => "an unknown number".to_owned(),
            Some(0) if self.members.iter().any(|member| member.data_dir.is_none()) => {
                "an unknown number, since not every member was asked".to_owned()
            }
            Some(0) => "none is known".to_owned(),
            Some(lost) => format!("{} known", text::count(lost, "revision")),
        };
        let head = [
            format!("restore   {}", self.described),
            format!(
                "revision  {}, which becomes {} so that watchers resync",
                cell(self.snapshot_revision),
                self.revision
            ),
            format!("loses     every write since {since}: {known}"),
            format!(
                "stops     etcd on every member{}",
                match &self.api_servers[..] {
                    _ if self.members.iter().any(|member| member.data_dir.is_none()) =>
                        ", and any API server there".to_owned(),
                    [] => String::new(),
                    nodes => format!(", and the API servers on {}", nodes.join(", ")),
                }
            ),
            "keeps     every member's old data, beside the new".to_owned(),
        ];
        let rows = self.members.iter().map(|member| {
            let Member { name, host, state, revision, data_dir, .. } = member;
            [
                name.clone(),
                cell(host.as_ref()),
                (*state).to_owned(),
                cell(*revision),
                cell(data_dir.as_ref()),
            ]
        });
        let warnings = self.warnings.iter().map(|warning| format!("Warning: {warning}"));

        [
            text::lines(head),
            table(["MEMBER", "HOST", "STATE", "REVISION", "DATA"], rows).trim_end().to_owned(),
            text::lines(self.notes.iter().cloned().chain(warnings)),
        ]
        .join("\n\n")
    }
}

fn newer_survivor(member: &LocalMember, backed_up: u64) -> String {
    let database = member.folders.data.join("member/snap/db");
    let better = match member.liveness {
        Liveness::WithQuorum => "run `etcd-snapshotd save` there, and restore that snapshot".to_owned(),
        Liveness::WithoutQuorum => "run `etcd-snapshotd save --allow-stale` there, and restore that snapshot with --allow-suspect".to_owned(),
        Liveness::Silent => format!(
            "run `{}` there",
            text::shell(["etcd-snapshotd", "cluster", "restore", &database.to_string_lossy(), "--skip-hash-check"])
        ),
    };
    format!(
        "{} is at revision {}, which is newer than the backup's {backed_up}. If its data is good, {better}.",
        member.name,
        cell(member.revision)
    )
}

/// What a member that was not restored could do.
pub fn left_out(member: &str) -> String {
    format!(
        "{member} is left out, and keeps its old data. If it comes back, its API server can serve that data, and with other such members it can form a second cluster. Keep it off until you can run `etcd-snapshotd cluster join --apply --replace` on it."
    )
}
