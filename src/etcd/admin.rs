//! Reads the member list, and changes the membership.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{bail, ensure};
use etcd_client::{Client, MemberAddOptions, StatusResponse};
use futures::future::join_all;
use tokio::time::Instant;

use super::connect::{CallError, call};
use super::probe::{Replies, advertised, alarm, ask};
use super::{Endpoint, Health, MemberInfo, MemberList, MemberStatus, Options};
use crate::model::{MemberId, PeerUrl};
use crate::sys::PROGRAM;

/// How long a change is retried. etcd refuses one until its members have been connected for 5 s.
const RETRY_TIME: Duration = Duration::from_secs(15);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// One change to the cluster's membership.
#[derive(Debug, Clone)]
pub enum Change {
    AddLearner(Vec<PeerUrl>),
    Promote(MemberId),
    Remove(MemberId),
    SetPeerUrls(MemberId, Vec<PeerUrl>),
}

/// A connection for changing the membership, with the member list as it was at the start.
pub struct Admin {
    pub member_list: MemberList,
    /// A connection to the leader if it can be reached, and else to another member.
    client: Client,
}

type Asked = (Endpoint, Result<Replies, CallError>);

impl Admin {
    /// Asks the endpoints who the members are, and then each member at the address it advertises.
    pub async fn connect(options: &Options) -> anyhow::Result<Self> {
        let mut asked = ask_all(options.endpoints.clone(), options).await;
        let clusters: BTreeSet<_> =
            statuses(&asked).filter_map(|status| Some(status.header()?.cluster_id())).collect();
        ensure!(
            clusters.len() <= 1,
            "the endpoints belong to different etcd clusters; give those of one cluster only"
        );
        let (source, client, members) = list_members(&asked).await?;
        ensure!(
            members.iter().any(|member| !member.peer_urls().is_empty()),
            "{source} is a gRPC proxy, which hides etcd's members; name a member itself with --endpoints"
        );

        let unasked = members.iter().filter(|member| {
            !statuses(&asked).any(|status| id_of(status) == Some(MemberId(member.id())))
        });
        let others = unasked.flat_map(|member| advertised(member, source.security));
        let others = others.filter(|endpoint| !options.endpoints.contains(endpoint)).collect();
        asked.extend(ask_all(others, options).await);
        for (_, replies) in &mut asked {
            if let Ok(found) = replies
                && runs_alone(found, &members).await
            {
                *replies = Err(CallError::Other("it runs as a cluster of its own".to_owned()));
            }
        }

        let mut members: Vec<_> =
            members.iter().map(|member| describe(member, &source, &asked)).collect();
        members.sort_by(|a, b| (!a.has_started(), &a.name).cmp(&(!b.has_started(), &b.name)));
        let ours = || {
            statuses(&asked)
                .filter(|status| members.iter().any(|member| id_of(status) == Some(member.id)))
        };
        let leader = ours()
            .max_by_key(|status| status.raft_term())
            .map(StatusResponse::leader)
            .filter(|id| *id != 0)
            .map(MemberId);
        let alarms: BTreeSet<_> =
            ours().flat_map(StatusResponse::errors).filter_map(|text| alarm(text)).collect();
        let own = statuses(&asked[..1]).find_map(id_of);
        let client = leader
            .and_then(|leader| replies_of(&asked, leader))
            .map_or(client, |replies| replies.client.clone());
        Ok(Self {
            member_list: MemberList { members, leader, own, alarms: alarms.into_iter().collect() },
            client,
        })
    }

    /// Makes the change. Returns false if a learner has not caught up enough to be promoted.
    pub async fn apply(&self, change: &Change) -> anyhow::Result<bool> {
        let give_up = Instant::now() + RETRY_TIME;
        loop {
            match self.send(change).await {
                Ok(()) => return Ok(true),
                Err(CallError::Other(cause)) if cause.contains("in sync with leader") => {
                    return Ok(false);
                }
                Err(CallError::Other(cause))
                    if cause.contains("unhealthy cluster") && Instant::now() < give_up =>
                {
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
                Err(error) => bail!(
                    "etcd did not confirm the change: {error}; `{PROGRAM} cluster members` shows the current members"
                ),
            }
        }
    }

    async fn send(&self, change: &Change) -> Result<(), CallError> {
        let mut cluster = self.client.cluster_client();
        let texts = |urls: &[PeerUrl]| urls.iter().map(ToString::to_string).collect::<Vec<_>>();
        match change {
            Change::AddLearner(urls) => {
                let as_learner = MemberAddOptions::new().with_is_learner();
                call(cluster.member_add(texts(urls), Some(as_learner))).await.map(drop)
            }
            Change::Promote(id) => call(cluster.member_promote(id.0)).await.map(drop),
            Change::Remove(id) => call(cluster.member_remove(id.0)).await.map(drop),
            Change::SetPeerUrls(id, urls) => {
                call(cluster.member_update(id.0, texts(urls))).await.map(drop)
            }
        }
    }
}

async fn ask_all(endpoints: Vec<Endpoint>, options: &Options) -> Vec<Asked> {
    let replies = join_all(endpoints.iter().map(|endpoint| ask(endpoint, options))).await;
    endpoints.into_iter().zip(replies).collect()
}

/// Whether one of several `members` knows only itself. A founding member that starts on an empty disk
/// gets its old ID again, and if it had founded the cluster alone, the cluster's ID too.
async fn runs_alone(replies: &Replies, members: &[etcd_client::Member]) -> bool {
    let leads_itself = |status: &StatusResponse| {
        id_of(status) == Some(MemberId(status.leader()))
            && members.iter().any(|member| member.id() == status.leader())
    };
    members.len() > 1
        && replies.status.as_ref().is_ok_and(leads_itself)
        && call(replies.client.cluster_client().member_list())
            .await
            .is_ok_and(|list| list.members().len() == 1)
}

fn statuses(asked: &[Asked]) -> impl Iterator<Item = &StatusResponse> {
    asked.iter().filter_map(|(_, replies)| replies.as_ref().ok()?.status.as_ref().ok())
}

fn id_of(status: &StatusResponse) -> Option<MemberId> {
    Some(MemberId(status.header()?.member_id()))
}

fn replies_of(asked: &[Asked], id: MemberId) -> Option<&Replies> {
    let mut replies = asked.iter().filter_map(|(_, replies)| replies.as_ref().ok());
    replies.find(|replies| replies.status.as_ref().is_ok_and(|status| id_of(status) == Some(id)))
}

/// Gets the member list, from a member in sync if possible: others may lack the latest changes.
async fn list_members(
    asked: &[Asked],
) -> anyhow::Result<(Endpoint, Client, Vec<etcd_client::Member>)> {
    let mut in_order: Vec<_> = asked.iter().collect();
    in_order.sort_by_key(|(_, replies)| {
        !replies.as_ref().is_ok_and(|replies| health(replies) == Health::Healthy)
    });
    let mut causes = Vec::new();
    for (endpoint, replies) in in_order {
        let list = async {
            let client = replies.as_ref().map_err(CallError::clone)?.client.clone();
            let members = call(client.cluster_client().member_list()).await?.members().to_vec();
            Ok::<_, CallError>((endpoint.clone(), client, members))
        };
        match list.await {
            Ok(found) => return Ok(found),
            Err(error) => causes.push(format!("{endpoint}: {error}")),
        }
    }
    let causes = causes.join("; ");
    bail!("cannot list etcd's members: {causes}; name a running voter with --endpoints")
}

fn health(replies: &Replies) -> Health {
    match &replies.read {
        // etcd checks rights only after it has confirmed its quorum.
        Ok(_) | Err(CallError::Denied(_) | CallError::Learner) => Health::Healthy,
        Err(CallError::Other(cause)) => Health::Unhealthy(cause.clone()),
    }
}

fn describe(member: &etcd_client::Member, source: &Endpoint, asked: &[Asked]) -> MemberInfo {
    let id = MemberId(member.id());
    let identified = replies_of(asked, id);
    let at_its_address = || {
        let addresses: Vec<_> = advertised(member, source.security).collect();
        let verdicts = asked.iter().filter(|(endpoint, _)| addresses.contains(endpoint)).map(
            |(endpoint, replies)| match replies {
                Ok(Replies { status: Ok(_), .. }) => {
                    Health::Unreachable(format!("another member answers at {endpoint}"))
                }
                Ok(anonymous) => health(anonymous),
                // A learner cannot log anybody in.
                Err(CallError::Learner) => Health::Healthy,
                Err(error) => Health::Unreachable(format!("{endpoint}: {error}")),
            },
        );
        let silent = if member.name().is_empty() {
            "it has never started"
        } else {
            "it advertises no address that can be used"
        };
        verdicts
            .min_by_key(|health| matches!(health, Health::Unreachable(_)))
            .unwrap_or_else(|| Health::Unreachable(silent.to_owned()))
    };
    MemberInfo {
        id,
        name: member.name().to_owned(),
        peer_urls: member.peer_urls().iter().cloned().map(PeerUrl::trusted).collect(),
        client_urls: member.client_urls().to_vec(),
        is_learner: member.is_learner(),
        health: identified.map_or_else(at_its_address, health),
        status: identified.and_then(|replies| replies.status.as_ref().ok()).map(|status| {
            MemberStatus {
                version: status.version().to_owned(),
                database_size: status.db_size().unsigned_abs(),
                committed_index: status.raft_index(),
                applied_index: status.raft_applied_index(),
            }
        }),
    }
}
