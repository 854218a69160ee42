//! Cluster scope: decides whether this node takes a slot's snapshot.
//!
//! The claim in etcd only keeps nodes from running together. Whether a slot is filled is read from
//! the stores, so a claimant that dies or fails at any point leaves the slot to the next.

use std::time::Duration;

use jiff::Timestamp;
use tracing::{debug, info, warn};

use super::slot::{MAX_POLL, Slot};
use super::{Request, consistency};
use crate::etcd::{self, Claim, Freshness, Member, PickError};
use crate::model::{Record, Status};
use crate::repo::Context;
use crate::repo::index::Event;

/// etcd grants no less than the first; the second rides out an election.
const LEASE_SECONDS: (u32, u32) = (2, 10);
/// Without a claim, nodes spread out over this long, so that the later ones find the slot filled.
const MAX_STAGGER: Duration = Duration::from_secs(10);
/// A store that says nothing for this long is taken not to have the snapshot.
const LISTING_TIMEOUT: Duration = Duration::from_secs(10);

/// What this node does about a [`Slot`].
pub enum Decision {
    /// Without a claim if none could be written.
    Take(Option<Claim>),
    /// By this snapshot.
    Filled(Box<Record>),
    Unable(PickError),
    /// Ask again after this long; or not at all, since the next slot comes sooner.
    StandBy(Option<Duration>),
}

fn stand_by(slot: Slot, delay: Duration) -> Decision {
    let left: Duration = Timestamp::now().duration_until(slot.end).try_into().unwrap_or_default();
    Decision::StandBy(Some(delay).filter(|delay| *delay < left))
}

/// Claims the request's slot in etcd, and looks whether another node has filled it already.
pub async fn decide(context: Context<'_>, request: &Request) -> Decision {
    let Some(slot) = request.slot else { return Decision::Take(None) };
    let (job, settings) = (&request.job, context.repo.settings());
    let member = match etcd::pick(&settings.etcd, Freshness::Proven).await {
        Ok(member) => member,
        Err(refusal) => return Decision::Unable(refusal),
    };
    if let Ok(wait) = Timestamp::now().duration_until(slot.leader_waits_until).try_into()
        && member.is_leader
        && member.peers().await.names.len() > 1
    {
        debug!(%job, "job {job}: leaving the slot to a follower for now");
        return stand_by(slot, wait);
    }

    let name = format!("{}/{job}", settings.name_in_series(job));
    let seconds = u32::try_from(slot.gap.as_secs() / 4).unwrap_or(u32::MAX);
    let seconds = seconds.clamp(LEASE_SECONDS.0, LEASE_SECONDS.1);
    let claim = match Claim::take(&member, &name, &settings.node_name.to_string(), seconds).await {
        Ok(None) => return stand_by(slot, MAX_POLL.min(slot.gap / 16)),
        Ok(claim) => claim,
        Err(error) => {
            warn!(%job, "job {job}: cannot claim this slot in etcd, so several nodes may take a snapshot: {error}");
            tokio::time::sleep(MAX_STAGGER.min(slot.gap / 3).mul_f64(rand::random())).await;
            None
        }
    };
    let Some(record) = snapshot_of(context, request, slot, &member).await else {
        return Decision::Take(claim);
    };
    if let Some(claim) = claim {
        claim.release().await;
    }
    let node = record.info.node_name.as_ref().map(ToString::to_string).unwrap_or_default();
    let snapshot = &record.name;
    info!(%job, %snapshot, "job {job}: node {node} already took this slot's snapshot, {snapshot}");
    context.repo.record(Event::SlotFilled(job.clone())).await;
    Decision::Filled(Box::new(record))
}

/// Does for this node's change log what its own run would have done, after another node's `snapshot`.
pub async fn see_to_the_log(context: Context<'_>, request: &Request, snapshot: &Record) {
    let repo = context.repo;
    if repo.settings().changelog().is_some_and(|(job, _)| *job == request.job) {
        consistency::after_run(context, snapshot).await;
        repo.save().await;
        repo.leave_log_unpruned();
    }
}

async fn snapshot_of(
    context: Context<'_>,
    request: &Request,
    slot: Slot,
    member: &Member,
) -> Option<Record> {
    let repo = context.repo;
    let index = repo.refresh(&request.options.stores, LISTING_TIMEOUT).await;
    let (etcd, position, now) =
        (member.cluster_id(), member.position().await.ok(), Timestamp::now());
    // A member that came back as a cluster of its own does not back up this one, nor does a clone.
    let is_of_this_etcd = |record: &Record| {
        let both = position.zip(record.info.history.as_ref());
        record.info.cluster_id.as_ref() == Some(&etcd)
            && both.is_none_or(|(now, then)| now.can_follow(&then.position))
    };
    index.records.into_iter().find(|record| {
        record.status == Status::Successful
            && request.base_for.as_ref().map_or(record.info.slot_end == Some(slot.end), |need| {
                repo.settings().is_base_for(need, record, &request.job, now)
            })
            && is_of_this_etcd(record)
            && repo.settings().is_in_series(record, &request.job)
    })
}
