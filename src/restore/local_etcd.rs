//! Compares a restore with the settings of the etcd on this machine, which is to start on it.

use anyhow::bail;

use super::Request;
use crate::db::Member;
use crate::model::PeerUrl;
use crate::node::LocalEtcd;

/// Fails if this would put another member's data where this machine's etcd reads it.
pub fn check_member(local: &LocalEtcd, request: &Request) -> anyhow::Result<()> {
    let Request { target, member, membership, .. } = request;
    let has_its_url =
        |member: &Member| member.peer_urls.iter().any(|url| local.peer_urls.contains(url));
    let has_its_name = |member: &Member| local.name.as_ref() == Some(&member.name);
    if !local.reads(target) || membership.members().len() == 1 || has_its_url(member) {
        return Ok(());
    }
    // Peers know a member by its address, so that counts before its name.
    let mut members = membership.members().iter();
    let own = members
        .clone()
        .find(|one| has_its_url(one))
        .or_else(|| members.find(|one| has_its_name(one)));
    let (source, name) = (&local.source, &member.name);
    match own {
        Some(own) if own.id != member.id => bail!(
            "this command is for member {name}, but by {source} this machine is member {}; run that member's command here",
            own.name
        ),
        None if !local.peer_urls.is_empty() => bail!(
            "this command is for member {name} at {}, but by {source} this machine is at {}; run it on that member, or correct {source} first",
            PeerUrl::join(&member.peer_urls),
            PeerUrl::join(&local.peer_urls)
        ),
        _ => Ok(()),
    }
}

/// Each setting of the local etcd that would keep it from serving this restore.
pub fn warnings(local: &LocalEtcd, request: &Request) -> Vec<String> {
    let Request { target, member, membership, .. } = request;
    let (source, mut warnings) = (&local.source, local.folder_warnings(target));
    if !local.reads(target) {
        return warnings;
    }
    if !local.peer_urls.is_empty()
        && !member.peer_urls.iter().any(|url| local.peer_urls.contains(url))
    {
        warnings.push(format!(
            "the restored member is at {}, but {source} puts etcd at {}; other members will not reach it until you correct one of them",
            PeerUrl::join(&member.peer_urls),
            PeerUrl::join(&local.peer_urls)
        ));
    }
    if local.bootstrap.forces_new_cluster && membership.members().len() > 1 {
        warnings.push(format!(
            "{source} sets force-new-cluster, so this member would drop the others and run alone; remove that before you start etcd"
        ));
    }
    warnings
}

/// A warning if the member got etcd's default address, though the snapshot's members had real ones.
pub fn default_address_warning(request: &Request, before: &[Member]) -> Option<String> {
    let is_default = |member: &Member| member.peer_urls.iter().all(PeerUrl::is_default);
    let real = before.iter().filter(|member| !is_default(member));
    let urls: Vec<_> = real.flat_map(|member| member.peer_urls.clone()).collect();
    (is_default(&request.member) && !urls.is_empty()).then(|| {
        format!(
            "this member's peer URL is {}, so no other machine can join it. In the snapshot, etcd was at {}. To use this machine's address, restore again with --replace, --name and --initial-advertise-peer-urls",
            PeerUrl::join(&request.member.peer_urls),
            PeerUrl::join(&urls)
        )
    })
}
