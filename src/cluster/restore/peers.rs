//! What one node can see of the others, for phases that are run by hand and so could come too early.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::bail;
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::plan::{Peer, Plan};
use super::verify;
use crate::cluster::POLL;
use crate::etcd::{self, Admin};

const CONNECT_TIME: Duration = Duration::from_secs(3);
/// A cluster that has just started may change its leader once more.
const ELECTION_TIME: Duration = Duration::from_secs(10);
const OVERRIDE: &str = "if you are sure, add --skip-peer-check";

/// Whether something listens at a member's peer URL. `None` if its host does not say.
pub async fn answers(peer: &Peer) -> Option<bool> {
    let address = peer.peer_urls.iter().find_map(|url| url.tcp_address())?;
    match tokio::time::timeout(CONNECT_TIME, TcpStream::connect(address)).await.ok()? {
        Ok(_) => Some(true),
        Err(error) => (error.kind() == ErrorKind::ConnectionRefused).then_some(false),
    }
}

pub async fn check_all_have_stopped(plan: &Plan) -> anyhow::Result<()> {
    for peer in &plan.members {
        match answers(peer).await {
            Some(false) => {}
            Some(true) => {
                bail!("{peer} still runs; run the phase `stop` on every node first, or {OVERRIDE}")
            }
            None => bail!(
                "cannot tell whether {peer} has stopped, since its peer URL cannot be reached; check etcd on that machine, and {OVERRIDE}"
            ),
        }
    }
    Ok(())
}

/// Verifies every member, at the address that it advertises to clients.
pub async fn check_all_are_restored(plan: &Plan, options: &etcd::Options) -> anyhow::Result<()> {
    let deadline = Instant::now() + ELECTION_TIME;
    loop {
        match verify_each(plan, options).await {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(POLL).await,
            result => return result,
        }
    }
}

async fn verify_each(plan: &Plan, options: &etcd::Options) -> anyhow::Result<()> {
    let listed = Admin::connect(options).await?.member_list;
    for planned in plan.membership()?.members() {
        let endpoints = listed.member(planned.id).map(|member| options.advertised_by(member));
        let options = etcd::Options { endpoints: endpoints.unwrap_or_default(), ..options.clone() };
        if let Err(error) = verify::member(plan, planned.id, &options).await {
            bail!(
                "{} is not restored yet: {error:#}; run the phase `verify` on every node first, or {OVERRIDE}",
                planned.name
            );
        }
    }
    Ok(())
}
