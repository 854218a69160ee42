//! One node's part of a restore. Nothing here reaches another node.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{bail, ensure};
use jiff::Timestamp;

use super::journal::{Journal, Progress, State};
use super::plan::{Plan, PlanId};
use super::survey::own_member;
use super::{Phase, Step, Survey, verify};
use crate::db::data_dir::Replace;
use crate::node::services::{Start, Tier};
use crate::settings::Settings;
use crate::sys::durable::Lock;

/// Runs the steps of a restore on this machine.
#[derive(Clone)]
pub struct Agent {
    pub settings: Arc<Settings>,
}

impl Agent {
    pub async fn survey(&self, names: &BTreeMap<String, String>) -> Survey {
        Survey::take(&self.settings, names).await
    }

    /// The newest plan that this node has accepted, and how far it is.
    pub fn current(&self) -> anyhow::Result<Option<(Plan, Progress)>> {
        Ok(Journal::read(&self.settings.state_dir)?.map(|journal| (journal.plan, journal.progress)))
    }

    /// A step of a command that was killed may still be running, so this waits for it.
    pub(super) async fn lock(&self) -> anyhow::Result<Lock> {
        Ok(Lock::poll_for(&Journal::folder(&self.settings.state_dir).join("step.lock")).await?)
    }

    pub(super) fn save(&self, journal: &Journal) -> anyhow::Result<()> {
        journal.write(&self.settings.state_dir)
    }

    pub(super) fn advance(&self, journal: &mut Journal, state: State) -> anyhow::Result<()> {
        journal.progress.state = journal.progress.state.max(state);
        self.save(journal)
    }

    /// Checks that `plan` is for this node, and makes it the current one.
    pub async fn accept(&self, plan: &Plan) -> anyhow::Result<Progress> {
        let _lock = self.lock().await?;
        let old = match Journal::read(&self.settings.state_dir)? {
            Some(journal) if journal.plan == *plan => return Ok(journal.progress),
            old => old,
        };
        if let Some(old) = &old {
            check_none_is_under_way(&old.plan, &old.progress)?;
            ensure!(!old.earlier.contains(&plan.id), STALE);
        }
        let survey = self.survey(&BTreeMap::new()).await;
        let name = plan.role_of(&survey)?.map(|peer| peer.name.clone());
        if let Some(replacement) = old.as_ref().map(Journal::replacement).transpose()?.flatten() {
            replacement.discard()?;
        }
        let member = name.zip(survey.member.map(|member| member.folders));
        let journal = Journal::new(plan.clone(), member, old)?;
        self.save(&journal)?;
        Ok(journal.progress)
    }

    pub(super) fn journal_of(&self, id: &PlanId) -> anyhow::Result<Option<Journal>> {
        Ok(Journal::read(&self.settings.state_dir)?.filter(|journal| journal.plan.id == *id))
    }

    /// Runs one step. One that is done already does no harm.
    pub async fn run(&self, id: &PlanId, step: Step) -> anyhow::Result<Progress> {
        let _lock = self.lock().await?;
        let is_undo = Step::UNDO.contains(&step);
        let found = if is_undo { self.journal_to_undo(id)? } else { self.journal_of(id)? };
        let Some(mut journal) = found else {
            // A node that never got the plan has nothing to report or to undo.
            return if is_undo || step == Step::Report {
                Ok(Progress::NEW)
            } else {
                bail!(NOT_STAGED)
            };
        };
        let journal = &mut journal;
        match step {
            Step::Stop(tier) => self.stop(journal, tier).await,
            Step::Swap => self.swap(journal).await,
            Step::Start => self.start(journal).await,
            Step::Verify => self.verify(journal).await,
            Step::Release => self.release(journal).await,
            Step::Finish => require(journal, Phase::Release)
                .and_then(|_| self.advance(journal, State::Finished)),
            Step::Report => Ok(()),
            Step::CheckUndo => return super::undo::check(journal, Timestamp::now()),
            Step::StopForUndo(tier) => self.stop_for_undo(journal, tier).await,
            Step::SwapBack => self.swap_back(journal).await,
            Step::StartAsBefore => self.start_as_before(journal).await,
        }?;
        Ok(journal.progress.clone())
    }

    async fn stop(&self, journal: &mut Journal, tier: Tier) -> anyhow::Result<()> {
        let state = require(journal, Phase::Stage)?;
        if state == State::Staged {
            // Staging may be hours ago.
            let survey = self.survey(&BTreeMap::new()).await;
            journal.plan.role_of(&survey)?;
            ensure!(
                survey.member.map(|member| member.folders).as_ref()
                    == journal.member.as_ref().map(|(_, folders)| folders),
                "etcd's folders have changed since this node was staged; make a new plan"
            );
            journal.replacement()?.map_or(Ok(()), |new| new.check_it_is_staged())?;
            journal.services = survey.services;
            self.advance(journal, State::Stopping)?;
        } else if state > State::Swapped {
            return Ok(());
        }
        if tier == Tier::Etcd {
            journal.progress.stopped_at.get_or_insert_with(Timestamp::now);
            self.save(journal)?;
        }
        journal.services.stop(tier, journal.data()?.as_ref()).await?;
        if tier == Tier::Etcd {
            journal.data()?.map_or(Ok(()), |data| data.check(Replace::KeepingTheOld))?;
            self.advance(journal, State::Stopped)?;
        }
        Ok(())
    }

    async fn swap(&self, journal: &mut Journal) -> anyhow::Result<()> {
        let state = require(journal, Phase::Stop)?;
        if state >= State::Swapped {
            return Ok(());
        }
        // A container that was starting when the kubelet stopped may have come up since.
        self.stop(journal, Tier::Etcd).await?;
        if let Some(replacement) = journal.replacement()? {
            if state == State::Stopped {
                replacement.check_it_is_staged()?;
                journal.progress.kept = replacement.old_data();
                self.advance(journal, State::Swapping)?;
            }
            replacement.swap()?;
        }
        self.advance(journal, State::Swapped)
    }

    async fn start(&self, journal: &mut Journal) -> anyhow::Result<()> {
        if require(journal, Phase::Swap)? >= State::Released {
            return Ok(());
        }
        journal.progress.started_at.get_or_insert_with(Timestamp::now);
        self.save(journal)?;
        journal.services.start(Tier::Etcd, Start::All).await?;
        self.advance(journal, State::Started)
    }

    async fn verify(&self, journal: &mut Journal) -> anyhow::Result<()> {
        if require(journal, Phase::Start)? > State::Started {
            return Ok(());
        }
        if let Some((name, _)) = &journal.member {
            let options = own_member(&self.settings, &crate::node::discover());
            let id = journal.plan.member(name)?.id;
            verify::member(&journal.plan, id, &options).await?;
            journal.progress.verified_at = Some(Timestamp::now());
        }
        self.advance(journal, State::Verified)
    }

    async fn release(&self, journal: &mut Journal) -> anyhow::Result<()> {
        if require(journal, Phase::Verify)? == State::Verified {
            journal.services.start(Tier::Kubernetes, Start::All).await?;
        }
        self.advance(journal, State::Released)
    }
}

const STALE: &str = "this plan is stale: another one has come after it; make a new one";
pub const NOT_STAGED: &str = "this node has not staged this plan; run the phase `stage` first";

/// The node's state, or an error unless `phase` is done.
fn require(journal: &Journal, phase: Phase) -> anyhow::Result<State> {
    check_it_is_not_undone(journal)?;
    let state = journal.progress.state;
    ensure!(state >= phase.end(), "this node has not finished the phase `{phase}`; run that first");
    Ok(state)
}

pub fn check_it_is_not_undone(journal: &Journal) -> anyhow::Result<()> {
    match journal.progress.undo {
        None => Ok(()),
        Some(_) if journal.progress.is_under_way() => {
            bail!("this restore is being undone; finish that with --undo")
        }
        Some(_) => bail!("this restore was undone; begin a new one"),
    }
}

/// Fails if a restore may be keeping the services of the node with this `state_dir` stopped.
pub fn check_none_is_under_way_in(state_dir: &Path) -> anyhow::Result<()> {
    Journal::read(state_dir)?.map_or(Ok(()), |it| check_none_is_under_way(&it.plan, &it.progress))
}

pub fn check_none_is_under_way(plan: &Plan, progress: &Progress) -> anyhow::Result<()> {
    ensure!(
        !progress.is_under_way(),
        "the restore {} is under way; go on with `etcd-snapshotd cluster restore --resume`, or return with --undo",
        plan.id
    );
    Ok(())
}
