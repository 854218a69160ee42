//! A key that one node holds at a time, and that etcd removes when its holder falls silent.
//!
//! This is all that the daemon ever writes to a live etcd.

use std::time::Duration;

use etcd_client::{Compare, CompareOp, LeaseClient, PutOptions, Txn, TxnOp};
use tokio::task::JoinSet;
use tracing::debug;

use super::connect::{CallError, call};
use super::{KEY_PREFIX, Member};

/// A key in etcd that this node holds for as long as it renews its lease.
pub struct Claim {
    leases: Box<LeaseClient>,
    lease: i64,
    /// The task that renews the lease. Dropping it lets the lease expire.
    _renewing: JoinSet<()>,
}

impl Claim {
    /// Takes the claim, unless another node holds it. It outlasts a dead holder by up to `seconds`.
    pub async fn take(
        member: &Member,
        name: &str,
        holder: &str,
        seconds: u32,
    ) -> Result<Option<Self>, CallError> {
        let key = format!("{KEY_PREFIX}claims/{name}");
        let (mut keys, mut leases) = (member.client.kv_client(), member.client.lease_client());
        // Waiting for a claim then writes nothing.
        if call(keys.get(key.as_str(), None)).await?.count() > 0 {
            return Ok(None);
        }
        let lease = call(leases.grant(seconds.into(), None)).await?.id();
        let mut renewing = JoinSet::new();
        renewing.spawn(renew(leases.clone(), lease, Duration::from_secs(seconds.into()) / 4));
        let claim = Self { leases: leases.into(), lease, _renewing: renewing };

        let is_free = Compare::create_revision(key.as_str(), CompareOp::Equal, 0);
        let put = TxnOp::put(key, holder, Some(PutOptions::new().with_lease(lease)));
        if call(keys.txn(Txn::new().when([is_free]).and_then([put]))).await?.succeeded() {
            return Ok(Some(claim));
        }
        claim.release().await;
        Ok(None)
    }

    pub async fn release(mut self) {
        if let Err(error) = call(self.leases.revoke(self.lease)).await {
            debug!("cannot release the claim, so it stays until its lease expires: {error}");
        }
    }
}

/// Keeps the lease alive. Errors are only logged: a lost claim costs at worst a second snapshot.
async fn renew(mut leases: LeaseClient, lease: i64, every: Duration) {
    loop {
        tokio::time::sleep(every).await;
        // Opening the stream renews once, and a new one each time gets over a change of leader.
        if let Err(error) = call(leases.keep_alive(lease)).await {
            debug!("cannot renew the claim: {error}");
        }
    }
}
