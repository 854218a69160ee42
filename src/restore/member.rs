//! One member's restore: verify and build first, swap last, keep the old data.

use anyhow::{Context, ensure};

use super::Reading;
use super::new_cluster::Bump;
use crate::db::data_dir::{DataDir, Kept, Owner, Replace, StagingDir};
use crate::db::{self, Checked, Member, Membership, Reset};
use crate::sys::PROGRAM;

/// Which member to restore, and into which data directory.
#[derive(Clone)]
pub struct Request {
    pub target: DataDir,
    pub replace: Replace,
    pub membership: Membership,
    /// One of `membership`.
    pub member: Member,
    pub bump: Bump,
    /// Nobody is watching, so a member of a larger cluster must not be made a cluster of its own.
    pub unattended: bool,
}

/// What a member's restore did, and where it kept the old data.
pub struct Restored {
    pub checked: Checked,
    pub bump: u64,
    pub reset: Reset,
    /// `None` if the target had this very member already, and was left alone.
    pub kept: Option<Vec<Kept>>,
    pub owner: Owner,
}

/// Blocks. Until its last step, a failure leaves the target as it was.
pub fn restore(reading: Reading, request: &Request) -> anyhow::Result<Restored> {
    let Request { target, membership, .. } = request;
    let stage = StagingDir::new(target)?;
    let database = stage.database()?;
    let checked = reading.unpack_into(&database, target.path())?;
    let members = checked.contents.as_ref().map_or(1, |contents| contents.members.len());
    ensure!(
        !request.unattended || members <= 1,
        "--if-empty is for one-member clusters, and this snapshot is of {members} members; bring this one back with `{PROGRAM} cluster join`"
    );

    let bump = request.bump.for_snapshot(&checked);
    let reset = db::reset(&database, membership, bump).context("cannot prepare its database")?;
    stage.write_raft_files(membership, &request.member)?;

    let owner = stage.owner;
    let kept = if stage.is_installed()? { None } else { Some(stage.install(request.replace)?) };
    Ok(Restored { checked, bump, reset, kept, owner })
}
