//! Makes a plan: unpacks the backup, asks every node how it is, and builds the members' database.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use jiff::Timestamp;

use super::agent::check_none_is_under_way;
use super::link::Request;
use super::members::{self, Members};
use super::plan::{self, ApiServer, Database, Host, Peer, Plan, PlanId, Source};
use super::{Coordinator, Progress, Survey, VERSION};
use crate::db::{self, Checked, Checker, Expected, HashCheck};
use crate::kubernetes::encryption;
use crate::model::{MemberId, PeerUrl, StoreName};
use crate::node::api_server;
use crate::restore::new_cluster::{self, Bump};
use crate::restore::resolve::ResolvedSnapshot;
use crate::restore::{Dropped, OldRevisions, Reading};
use crate::sys::durable::{self, IoContext, Staged};
use crate::sys::task::blocking;
use crate::sys::{self, text, text_file};

/// What the operator has said about a restore.
pub struct Options {
    pub from: Option<StoreName>,
    pub as_of: Option<Timestamp>,
    pub history: OldRevisions,
    pub hash: HashCheck,
    pub allow_suspect: bool,
    pub initial_cluster: Vec<(String, PeerUrl)>,
    pub hosts: Vec<(String, Host)>,
    pub without: Vec<String>,
    pub api_servers: Vec<Host>,
    pub reach: Reach,
    /// Where to leave the database, instead of in `scratch_dir`.
    pub database: Option<PathBuf>,
}

/// Which nodes are asked while a plan is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    ThisNode,
    EveryNode,
}

/// A plan that nobody has agreed to yet, with all that they should know first.
pub struct Draft {
    pub plan: Plan,
    /// The backup, before its revision was raised.
    pub backup: Checked,
    pub dropped: Option<Dropped>,
    /// This node's comes first.
    pub surveys: Vec<Survey>,
    /// A key for encryption at rest that the backup needs, and the local API server's file that lacks it.
    pub missing_key: Option<(String, PathBuf)>,
    database: Staged,
}

impl Draft {
    /// Whether the backup is of the cluster with these members. `None` if either has none.
    pub fn shares_a_member_with(&self, ids: &[MemberId]) -> Option<bool> {
        let members = &self.backup.contents.as_ref().ok()?.members;
        (!members.is_empty() && !ids.is_empty())
            .then(|| members.iter().any(|member| ids.contains(&member.id)))
    }

    /// Keeps the database, which would otherwise vanish with the draft.
    pub fn keep_the_database(self) -> anyhow::Result<Plan> {
        self.database.publish()?;
        Ok(self.plan)
    }
}

impl Coordinator {
    pub async fn prepare(
        &mut self,
        resolved: &ResolvedSnapshot,
        options: &Options,
        progress: &dyn sys::Progress,
    ) -> anyhow::Result<Draft> {
        let path = options.database.clone().unwrap_or_else(|| self.database_path());
        durable::sweep(durable::parent(&path))?;
        let (database, history) = (Staged::new(&path)?, options.history.clone());
        let unpack = move |reading| {
            let reading = Reading { history, ..reading };
            Ok((reading.unpack_with_digest(database.file(), durable::parent(&path))?, database))
        };
        let ((backup, digest), database) =
            resolved.read(progress, "unpack", options.hash, options.allow_suspect, unpack).await?;

        let names =
            resolved.record().map(|copy| copy.info.member_names.clone()).unwrap_or_default();
        let in_snapshot = backup.contents.as_ref().map_or(&[][..], |contents| &contents.members);
        let mut known = Members::new(
            members::by_name(options.initial_cluster.clone()),
            members::by_name(new_cluster::peers(in_snapshot, &names)),
        );
        let (surveys, api_servers) = self.survey_all(&mut known, names, options).await?;
        let left_out = known.left_out(&options.hosts, &options.without)?;
        let members = known.included(&options.hosts, &options.without);
        ensure!(!members.is_empty(), "no member is left; name them with --initial-cluster");

        let revisions = surveys.iter().filter_map(|survey| survey.member.as_ref()?.revision);
        let highest = revisions.fold(resolved.highest_revision(None).await, u64::max);
        let (now, bump) = (Timestamp::now(), Bump::Above(highest).for_snapshot(&backup));
        let id = PlanId::new(now);
        let membership = plan::membership(&members, &id)?;
        let (built, missing_key, database) = blocking(move || {
            let missing_key = missing_key(database.file())?;
            let expected = reset(database.file(), &membership, bump)?;
            let Checked { database_size: size, sha256, .. } =
                Checker::of_database(database.file(), || Ok(()))?;
            anyhow::Ok((Database { size, sha256, expected }, missing_key, database))
        })
        .await?;
        let plan = Plan {
            id,
            made_by: VERSION.to_owned(),
            created_at: now,
            cluster_name: self.agent.settings.cluster_name.clone(),
            source: Source {
                snapshot: resolved.argument(),
                from: resolved.store_if_ambiguous().await.or(options.from.as_ref()).cloned(),
                as_of: options.as_of,
                to_revision: resolved.after_base.as_ref().map(|log| log.reached.revision),
                digest,
                compact: matches!(options.history, OldRevisions::Drop),
                allow_suspect: options.allow_suspect,
                skip_hash_check: options.hash == HashCheck::Skipped,
            },
            bump_revision: bump,
            database: built,
            members,
            left_out,
            api_servers,
        };
        for (node, survey) in self.nodes.iter_mut().zip(&surveys) {
            let role = plan.role_of(survey).with_context(|| format!("on {}", node.name))?;
            node.name = role.map_or_else(|| survey.node_name.to_string(), |peer| peer.name.clone());
        }
        let dropped = resolved.dropped_changes(options.from.as_ref()).await;
        Ok(Draft { plan, backup, dropped, surveys, missing_key, database })
    }

    /// Fails if a restore is under way on any node that is connected.
    pub async fn check_none_is_under_way(&mut self) -> anyhow::Result<()> {
        for node in &mut self.nodes {
            let current: Option<(Plan, Progress)> =
                node.link.ask(&Request::Current, self.timeout).await?;
            if let Some((plan, progress)) = current {
                check_none_is_under_way(&plan, &progress)
                    .with_context(|| format!("on {}", node.name))?;
            }
        }
        Ok(())
    }

    /// Surveys this node, and then each member that it or any other node knows of.
    async fn survey_all(
        &mut self,
        known: &mut Members,
        names: BTreeMap<String, String>,
        options: &Options,
    ) -> anyhow::Result<(Vec<Survey>, Vec<ApiServer>)> {
        let here = self.agent.survey(&names).await;
        if let Some(obstacle) = &here.obstacle {
            anyhow::bail!("on {}: {obstacle}", here.node_name);
        }
        let mut api_servers = Vec::new();
        match &here.member {
            // Otherwise a backup of another cluster would send us to that cluster's machines.
            Some(member) => ensure!(
                known.overlap(&member.with_itself()),
                "the backup's members are at other addresses than this cluster's; to restore it here all the same, name this cluster's members with --initial-cluster, such as {}={}",
                member.name,
                PeerUrl::join(&member.peer_urls)
            ),
            None if here.has_api_server() => {
                let host = here.node_name.to_string().parse().map_err(anyhow::Error::msg)?;
                api_servers.push(ApiServer { name: here.node_name.clone(), host });
            }
            None => {}
        }
        let (mut surveys, request) = (vec![here], Request::Survey(names));
        while let Some(survey) = surveys.last() {
            if let Some(member) = &survey.member {
                known.learn(&member.known);
                known.name(&member.peer_urls, &member.name);
            }
            let is_next = |peer: &Peer| {
                options.reach == Reach::EveryNode && !surveys.iter().any(|survey| survey.is(peer))
            };
            let included = known.included(&options.hosts, &options.without);
            let Some(peer) = included.into_iter().find(is_next) else { break };
            surveys.push(self.survey_member(&peer, &request).await?);
        }
        for host in &options.api_servers {
            let survey = self.connect(&host.to_string(), host, &request).await;
            let survey = survey.with_context(|| format!("cannot reach {host}"))?;
            ensure!(
                survey.member.is_none() && (survey.has_api_server() || survey.obstacle.is_some()),
                "--api-servers is for machines with an API server and no etcd, and {host} is not one"
            );
            ensure!(
                surveys.iter().all(|other| other.node_name != survey.node_name),
                "{host} is the node {}, which takes part already; remove it from --api-servers",
                survey.node_name
            );
            api_servers.push(ApiServer { name: survey.node_name.clone(), host: host.clone() });
            surveys.push(survey);
        }
        self.check_none_is_under_way().await?;
        Ok((surveys, api_servers))
    }

    async fn survey_member(&mut self, peer: &Peer, request: &Request) -> anyhow::Result<Survey> {
        let (host, name) = (peer.host()?, text::one_line(&peer.name));
        let survey = self.connect(&name, &host, request).await.map_err(|error| {
            anyhow!(
                "cannot reach {name} at {host}: {error:#}. Give another host with --nodes {name}=HOST, or if the member is lost, leave it out with --without {name}"
            )
        })?;
        let found = match (&survey.member, &survey.obstacle) {
            (Some(member), _) => {
                format!("by {} its etcd is at {}", member.source, PeerUrl::join(&member.peer_urls))
            }
            (None, Some(obstacle)) => obstacle.clone(),
            (None, None) => "no etcd's settings were found there".to_owned(),
        };
        ensure!(
            survey.is(peer),
            "{host} is not the member {peer}: {found}. Give the right host with --nodes {name}=HOST, or new addresses with --initial-cluster"
        );
        Ok(survey)
    }
}

/// Makes a backup's database that of the new cluster, and works out what etcd must report for it.
pub fn reset(database: &File, membership: &db::Membership, bump: u64) -> anyhow::Result<Expected> {
    db::reset(database, membership, bump).context("cannot prepare its database")?;
    Expected::of(database, None, || Ok(())).context("cannot read its keys")
}

fn missing_key(database: &File) -> anyhow::Result<Option<(String, PathBuf)>> {
    let Some(path) = api_server::encryption_file() else { return Ok(None) };
    let needed = encryption::keys_in_use(&db::Keyspace(database.try_clone()?))?;
    let configuration = text_file::read(&path).cannot("read", &path)?;
    Ok(encryption::missing_key(&needed, &configuration).map(|key| (key.to_string(), path)))
}
