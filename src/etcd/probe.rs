//! Asks members how they are, and picks one.

use std::collections::BTreeMap;
use std::path::Path;

use etcd_client::{Client, GetOptions, MemberListResponse, StatusResponse};
use futures::future::join_all;
use tracing::{debug, warn};

use super::choose::{self, Answer, Condition, Ids};
use super::connect::{CallError, call, connect, read_head};
use super::dial::explain;
use super::{Endpoint, Freshness, KEY_PREFIX, Options, PickError, Security};
use crate::model::{Fingerprint, MemberId};

const KUBERNETES_EVENTS: &str = "/registry/events/";
const ANY_MACHINES_PEER_URLS: [&str; 4] =
    ["", "http://localhost:2380", "http://127.0.0.1:2380", "https://127.0.0.1:2380"];

/// What a manifest notes of a cluster's members.
pub struct Peers {
    /// Each member's name, by its ID in hexadecimal.
    pub names: BTreeMap<String, String>,
    /// A fingerprint of the peer URLs, if those say which machines the members are.
    pub addresses: Option<Fingerprint>,
}

/// A connection to the member that was picked to read from.
pub struct Member {
    pub endpoint: Endpoint,
    pub version: String,
    pub is_leader: bool,
    /// A revision that its snapshot must reach, or why there is no such proof.
    pub freshness: Result<u64, String>,
    ids: Ids,
    alarms: Vec<String>,
    pub(super) client: Client,
}

impl Member {
    pub fn cluster_id(&self) -> String {
        format!("{:x}", self.ids.cluster)
    }

    pub fn id(&self) -> MemberId {
        MemberId(self.ids.member)
    }

    /// The ID of each member of its cluster, in order.
    pub async fn member_ids(&self) -> Result<Vec<MemberId>, CallError> {
        let list = call(self.client.cluster_client().member_list()).await?;
        let mut ids: Vec<_> = list.members().iter().map(|member| MemberId(member.id())).collect();
        ids.sort();
        Ok(ids)
    }

    /// The cluster's members. They are a convenience, so a failure gives none.
    pub async fn peers(&self) -> Peers {
        let list = call(self.client.cluster_client().member_list()).await;
        let list = list.inspect_err(|error| debug!("cannot list the members: {error}"));
        let members = || list.iter().flat_map(MemberListResponse::members);
        let named = members().filter(|member| !member.name().is_empty());
        let mut urls: Vec<_> = members().flat_map(|member| member.peer_urls().to_vec()).collect();
        urls.sort();
        let urls = urls.join(",");
        Peers {
            names: named
                .map(|member| (MemberId(member.id()).to_string(), member.name().to_owned()))
                .collect(),
            addresses: (!ANY_MACHINES_PEER_URLS.contains(&urls.as_str()))
                .then(|| Fingerprint::of(urls.as_bytes())),
        }
    }

    /// Counts the keys, without Kubernetes events and our own, which come and go in bulk.
    pub async fn count_keys(&self) -> Option<u64> {
        let count = async |prefix: &str| {
            let options = GetOptions::new().with_prefix().with_count_only().with_serializable();
            let range = call(self.client.kv_client().get(prefix, Some(options))).await;
            let report =
                |error| warn!("cannot count the keys, so their loss would go unnoticed: {error}");
            range.map(|range| range.count()).map_err(report).ok()
        };
        let lasting =
            count("").await? - count(KUBERNETES_EVENTS).await? - count(KEY_PREFIX).await?;
        Some(lasting.try_into().unwrap_or(0))
    }

    /// The names of the active alarms, without the other errors that a status lists.
    pub fn alarms(&self) -> impl Iterator<Item = String> {
        self.alarms.iter().filter_map(|text| Some(alarm(text)?.1))
    }
}

/// Probes every endpoint, and returns the first member that is fit to read from.
pub async fn pick(options: &Options, freshness: Freshness) -> Result<Member, PickError> {
    let mut members = probe_all(&options.endpoints, options).await;
    let answers = answers(&options.endpoints, &members);
    let chosen = choose::choose(&answers, freshness)?;
    let member =
        members.swap_remove(chosen).map_err(|error| PickError::NoMember(error.to_string()))?;

    for (endpoint, condition) in &answers[..chosen] {
        warn!("reading from {} instead of {endpoint}: {condition}", member.endpoint);
    }
    for alarm in &member.alarms {
        warn!("etcd at {} reports: {alarm}", member.endpoint);
    }
    if let (Some(needed), Ok(_)) = (options.min_available, &member.freshness) {
        match require_available(&member, answers, needed.get(), options).await {
            Err(refusal) if freshness == Freshness::AllowStale => {
                warn!("continuing although {refusal}");
            }
            result => result?,
        }
    }
    Ok(member)
}

/// Checks `min_available`. Beyond a quorum, the other members are asked where they advertise.
async fn require_available(
    source: &Member,
    mut known: Vec<Answer>,
    needed: usize,
    options: &Options,
) -> Result<(), PickError> {
    if choose::require(&known, source.ids.cluster, needed).is_ok() {
        return Ok(());
    }
    let list = call(source.client.cluster_client().member_list()).await;
    let list =
        list.map_err(|error| PickError::NoMember(format!("cannot list its members: {error}")))?;
    let voters: Vec<_> = list.members().iter().filter(|member| !member.is_learner()).collect();
    let quorum = voters.len() / 2 + 1;
    if needed <= quorum {
        return Ok(());
    }
    let others: Vec<_> = voters
        .iter()
        .filter(|voter| voter.id() != source.ids.member)
        .flat_map(|voter| advertised(voter, source.endpoint.security))
        .filter(|endpoint| !options.endpoints.contains(endpoint))
        .collect();
    known.extend(answers(&others, &probe_all(&others, options).await));
    choose::require(&known, source.ids.cluster, needed)
}

async fn probe_all(endpoints: &[Endpoint], options: &Options) -> Vec<Result<Member, CallError>> {
    join_all(endpoints.iter().map(|endpoint| probe(endpoint, options))).await
}

/// Connects to one member, even if it has no quorum.
pub async fn probe(endpoint: &Endpoint, options: &Options) -> Result<Member, CallError> {
    let Replies { client, status, read } = ask(endpoint, options).await?;
    let status = status?;
    let header =
        status.header().ok_or_else(|| CallError::Other("its status has no IDs".to_owned()))?;
    Ok(Member {
        endpoint: endpoint.clone(),
        version: status.version().to_owned(),
        is_leader: status.leader() == header.member_id(),
        freshness: match read {
            Err(CallError::Other(cause)) => Err(cause),
            read => Ok(read?),
        },
        ids: Ids { cluster: header.cluster_id(), member: header.member_id() },
        alarms: status.errors().to_vec(),
        client,
    })
}

/// What a member that answers said to a status call and a read.
pub(super) struct Replies {
    pub client: Client,
    /// The status, which some versions give to the root role only.
    pub status: Result<StatusResponse, CallError>,
    /// The revision of a linearizable read.
    pub read: Result<u64, CallError>,
}

pub(super) async fn ask(endpoint: &Endpoint, options: &Options) -> Result<Replies, CallError> {
    match Box::pin(ask_status_and_read(endpoint, options)).await {
        Err(CallError::Other(message)) => {
            Err(CallError::Other(Box::pin(explain(message, endpoint, options)).await))
        }
        replies => replies,
    }
}

async fn ask_status_and_read(endpoint: &Endpoint, options: &Options) -> Result<Replies, CallError> {
    let mut client = connect(endpoint, options).await?;
    let status = call(client.status()).await;
    let read = match &status {
        Ok(status) if status.is_learner() => Err(CallError::Learner),
        Ok(status) if status.leader() == 0 => Err(CallError::Other("it has no leader".to_owned())),
        Ok(_) | Err(CallError::Denied(_)) => match read_head(&client, 0).await {
            Err(CallError::Other(cause)) => {
                Err(CallError::Other(format!("a linearizable read failed: {cause}")))
            }
            read => read,
        },
        Err(error) => return Err(error.clone()),
    };
    Ok(Replies { client, status, read })
}

/// The addresses that a member advertises. A password never travels less safely than `security`.
pub(super) fn advertised(
    member: &etcd_client::Member,
    security: Security,
) -> impl Iterator<Item = Endpoint> {
    at_least(member.client_urls(), security)
}

pub(super) fn at_least(urls: &[String], security: Security) -> impl Iterator<Item = Endpoint> {
    let parse = move |url: &String| Endpoint::parse(url, security, Path::new("/")).ok();
    let endpoints = urls.iter().filter_map(parse);
    endpoints.filter(move |endpoint| endpoint.security >= security)
}

fn answers(endpoints: &[Endpoint], members: &[Result<Member, CallError>]) -> Vec<Answer> {
    let answer = |(endpoint, member): (&Endpoint, &Result<Member, CallError>)| {
        let condition = match member {
            Ok(Member { ids, freshness: Ok(_), .. }) => Condition::InSync(*ids),
            Ok(Member { ids, freshness: Err(cause), .. }) => Condition::Stale(*ids, cause.clone()),
            Err(error) => Condition::Failed(error.clone()),
        };
        debug!("{endpoint}: {condition}");
        (endpoint.clone(), condition)
    };
    endpoints.iter().zip(members).map(answer).collect()
}

/// Parses an alarm in a status: `memberID:123 alarm:NOSPACE`. Some versions raise it for member 0,
/// and then leave the ID out.
pub(super) fn alarm(text: &str) -> Option<(MemberId, String)> {
    let field = |name| text.split_whitespace().find_map(|word| word.strip_prefix(name));
    let member = field("memberID:").and_then(|id| id.parse().ok()).unwrap_or(0);
    Some((MemberId(member), field("alarm:")?.to_owned()))
}
