//! One node's way back to the data and the services that it had before a restore.

use std::path::Path;

use anyhow::ensure;
use jiff::Timestamp;

use super::Agent;
use super::journal::{Journal, Progress, State, Undo};
use super::plan::{MAX_AGE, PlanId};
use crate::db::data_dir::Replace;
use crate::model::{MemberId, PeerUrl};
use crate::node::services::{Start, Tier};
use crate::sys::text;

/// Fails if this node cannot go back, or should not.
pub fn check(journal: &Journal, now: Timestamp) -> anyhow::Result<Progress> {
    let progress = &journal.progress;
    if progress.undo.is_some() || progress.state < State::Swapped {
        return Ok(progress.clone());
    }
    for kept in &progress.kept {
        ensure!(
            kept.to.symlink_metadata().is_ok(),
            "the old data in {} is gone; leave this node out with --without, or restore a backup",
            kept.to.display()
        );
    }
    let planned = journal.plan.membership()?;
    let members = journal.data()?.map(|data| data.members()).unwrap_or_default();
    if let Some(new) = members.iter().find(|one| planned.members().iter().all(|it| it.id != one.id))
    {
        anyhow::bail!(
            "the member at {} has joined since the restore, and would keep serving the restored data; restore a backup instead",
            PeerUrl::join(&new.peer_urls)
        );
    }
    let since = progress.started_at.filter(|_| progress.state >= State::Released);
    if let Some(since) = since.filter(|since| now.duration_since(*since) > MAX_AGE) {
        anyhow::bail!(
            "the restored cluster has been serving since {}, and an undo would drop all of that; restore a backup instead",
            text::time_and_age(since, now)
        );
    }
    let revision = journal.data()?.and_then(|data| data.revision());
    Ok(Progress { has_writes: revision > Some(journal.plan.revision()), ..progress.clone() })
}

/// Whether the new data may be in place.
fn has_new_data(journal: &Journal) -> bool {
    journal.progress.state >= State::Swapping && journal.progress.undo <= Some(Undo::Begun)
}

/// Ends a restore that this node was left out of halfway, since its member is about to be replaced.
pub fn give_up(state_dir: &Path) -> anyhow::Result<()> {
    let Some(mut journal) = Journal::read(state_dir)?.filter(|it| it.progress.is_under_way())
    else {
        return Ok(());
    };
    journal.replacement()?.map_or(Ok(()), |replacement| replacement.discard())?;
    journal.progress = Progress { state: State::Finished, undo: None, ..journal.progress };
    journal.write(state_dir)
}

impl Agent {
    /// The members of every restore that was undone on this node.
    pub fn undone_members(&self) -> anyhow::Result<Vec<MemberId>> {
        Journal::read(&self.settings.state_dir)?.map_or(Ok(Vec::new()), |it| it.undone_members())
    }

    /// The journal of the plan `id`. A later plan that has stopped nothing is dropped for it.
    pub(super) fn journal_to_undo(&self, id: &PlanId) -> anyhow::Result<Option<Journal>> {
        let Some(mut journal) = Journal::read(&self.settings.state_dir)? else { return Ok(None) };
        if journal.plan.id == *id {
            return Ok(Some(journal));
        }
        if let Some(previous) = journal.take_previous().filter(|previous| previous.plan.id == *id) {
            journal.replacement()?.map_or(Ok(()), |replacement| replacement.discard())?;
            self.save(&previous)?;
            return Ok(Some(previous));
        }
        // The plans that were dropped for this one come after it in the list.
        let mut before = journal.earlier.iter().take_while(|earlier| **earlier != journal.plan.id);
        ensure!(
            !before.any(|earlier| earlier == id),
            "the restore {} has come after this one; run --undo on this node",
            journal.plan.id
        );
        Ok(None)
    }

    fn note(&self, journal: &mut Journal, undo: Undo) -> anyhow::Result<()> {
        journal.progress.undo = journal.progress.undo.max(Some(undo));
        self.save(journal)
    }

    pub(super) async fn stop_for_undo(
        &self,
        journal: &mut Journal,
        tier: Tier,
    ) -> anyhow::Result<()> {
        self.note(journal, Undo::Begun)?;
        if has_new_data(journal) {
            journal.services.stop(tier, journal.data()?.as_ref()).await?;
        }
        Ok(())
    }

    pub(super) async fn swap_back(&self, journal: &mut Journal) -> anyhow::Result<()> {
        self.stop_for_undo(journal, Tier::Etcd).await?;
        match journal.replacement()? {
            Some(replacement) if has_new_data(journal) => {
                replacement.target.check(Replace::KeepingTheOld)?;
                replacement.swap_back()?;
            }
            Some(replacement) => replacement.discard()?,
            None => {}
        }
        self.note(journal, Undo::SwappedBack)
    }

    pub(super) async fn start_as_before(&self, journal: &mut Journal) -> anyhow::Result<()> {
        if journal.progress.undo == Some(Undo::SwappedBack) {
            for tier in [Tier::Etcd, Tier::Kubernetes] {
                journal.services.start(tier, Start::AsBefore).await?;
            }
            self.note(journal, Undo::Done)?;
            journal.take_previous().map_or(Ok(()), |previous| self.save(&previous))?;
        }
        Ok(())
    }
}
