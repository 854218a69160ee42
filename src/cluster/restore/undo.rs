//! One node's way back to the data and the services that it had before a restore.

use anyhow::ensure;
use jiff::Timestamp;

use super::Agent;
use super::journal::{Journal, State, Undo};
use super::plan::MAX_AGE;
use crate::db::data_dir::Replace;
use crate::node::services::{Start, Tier};
use crate::sys::text;

/// Fails if this node cannot go back, or should not.
pub fn check(journal: &Journal, now: Timestamp) -> anyhow::Result<()> {
    let progress = &journal.progress;
    if progress.undo.is_some() || progress.state < State::Swapped {
        return Ok(());
    }
    for kept in &progress.kept {
        ensure!(
            kept.to.symlink_metadata().is_ok(),
            "the old data in {} is gone; leave this node out with --without, or restore a backup",
            kept.to.display()
        );
    }
    let since = progress.verified_at.filter(|_| progress.state == State::Released);
    if let Some(since) = since.filter(|since| now.duration_since(*since) > MAX_AGE) {
        anyhow::bail!(
            "the restored cluster has been serving since {}, and an undo would drop all of that; restore a backup instead",
            text::time_and_age(since, now)
        );
    }
    Ok(())
}

/// Whether the new data may be in place.
fn has_new_data(journal: &Journal) -> bool {
    journal.progress.state >= State::Swapping && journal.progress.undo <= Some(Undo::Begun)
}

impl Agent {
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
        }
        Ok(())
    }
}
