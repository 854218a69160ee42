//! One node's part of a restore. Nothing here reaches another node.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use sha2::Digest;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::journal::{Journal, Progress, State};
use super::plan::{Plan, PlanId};
use super::survey::own_member;
use super::{Phase, Step, Survey, verify};
use crate::db::data_dir::{Replace, Replacement, StagingDir};
use crate::model::Sha256;
use crate::node::services::{Start, Tier};
use crate::settings::Settings;
use crate::sys::durable::{IoContext, Lock, blocking};
use crate::sys::space::{Cache, Reserve, Spool};

/// A sender that is silent for this long is taken to be cut off, so that its lock comes free.
const SILENCE: Duration = Duration::from_mins(1);
/// What etcd reserves for its WAL as soon as it starts: the current file, and the next.
const WAL_SPACE: u64 = 128 << 20;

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
    async fn lock(&self) -> anyhow::Result<Lock> {
        Ok(Lock::poll_for(&Journal::folder(&self.settings.state_dir).join("step.lock")).await?)
    }

    pub(super) fn save(&self, journal: &Journal) -> anyhow::Result<()> {
        journal.write(&self.settings.state_dir)
    }

    fn advance(&self, journal: &mut Journal, state: State) -> anyhow::Result<()> {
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
        let mut earlier = Vec::new();
        if let Some(old) = &old {
            check_none_is_under_way(&old.plan, &old.progress)?;
            earlier.extend(old.earlier.iter().chain([&old.plan.id]).cloned());
        }
        ensure!(
            !earlier.contains(&plan.id),
            "this plan is stale: another one has come after it; make a new one"
        );
        let survey = self.survey(&BTreeMap::new()).await;
        let name = plan.role_of(&survey)?.map(|peer| peer.name.clone());
        if let Some(replacement) = old.map(|old| old.replacement()).transpose()?.flatten() {
            replacement.discard()?;
        }
        let member = name.zip(survey.member.map(|member| member.folders));
        let journal = Journal::new(plan.clone(), member, earlier);
        self.save(&journal)?;
        Ok(journal.progress)
    }

    /// Begins to stage. It returns `None` if that is done already, or this node has no member.
    pub async fn begin_staging(&self, id: &PlanId) -> anyhow::Result<Option<Staging>> {
        let lock = self.lock().await?;
        let mut journal = self.journal_of(id)?.context(NOT_STAGED)?;
        check_it_is_not_undone(&journal)?;
        let needed = journal.replacement()?.filter(|_| journal.progress.state == State::Planned);
        let Some(replacement) = needed else {
            return self.advance(&mut journal, State::Staged).map(|()| None);
        };
        let folder = StagingDir::new(&replacement.target)?;
        let database = folder.database()?;
        // The reserve is there for etcd's sake, and on this disk the data is etcd's own.
        let size = journal.plan.database.size.saturating_add(WAL_SPACE);
        Reserve::Bytes(0).admit(&database, replacement.target.path(), size)?;
        Ok(Some(Staging {
            database,
            folder,
            replacement,
            journal,
            agent: self.clone(),
            _lock: lock,
        }))
    }

    /// Stages the database that `data` gives. It reads nothing if that is done already.
    pub async fn stage(&self, id: &PlanId, data: impl AsyncRead + Unpin) -> anyhow::Result<()> {
        let Some(staging) = self.begin_staging(id).await? else { return Ok(()) };
        staging.receive(data).await?;
        blocking(move || staging.finish()).await
    }

    fn journal_of(&self, id: &PlanId) -> anyhow::Result<Option<Journal>> {
        Ok(Journal::read(&self.settings.state_dir)?.filter(|journal| journal.plan.id == *id))
    }

    /// Runs one step. One that is done already does no harm.
    pub async fn run(&self, id: &PlanId, step: Step) -> anyhow::Result<Progress> {
        let _lock = self.lock().await?;
        let Some(mut journal) = self.journal_of(id)? else {
            // A node that never got the plan has nothing to undo.
            return if Step::UNDO.contains(&step) { Ok(Progress::NEW) } else { bail!(NOT_STAGED) };
        };
        let journal = &mut journal;
        match step {
            Step::Stop(tier) => self.stop(journal, tier).await,
            Step::Swap => self.swap(journal).await,
            Step::Start => self.start(journal).await,
            Step::Verify => self.verify(journal).await,
            Step::Release => self.release(journal).await,
            Step::CheckUndo => super::undo::check(journal, Timestamp::now()),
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
        if require(journal, Phase::Swap)? == State::Released {
            return Ok(());
        }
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

const NOT_STAGED: &str = "this node has not staged this plan; run the phase `stage` first";

/// The node's state, or an error unless `phase` is done.
fn require(journal: &Journal, phase: Phase) -> anyhow::Result<State> {
    check_it_is_not_undone(journal)?;
    let state = journal.progress.state;
    ensure!(state >= phase.end(), "this node has not finished the phase `{phase}`; run that first");
    Ok(state)
}

fn check_it_is_not_undone(journal: &Journal) -> anyhow::Result<()> {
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

/// A new member whose database is being written. Dropping it leaves nothing behind.
pub struct Staging {
    pub database: File,
    folder: StagingDir,
    replacement: Replacement,
    journal: Journal,
    agent: Agent,
    _lock: Lock,
}

impl Staging {
    pub fn path(&self) -> &Path {
        self.replacement.target.path()
    }

    async fn receive(&self, data: impl AsyncRead + Unpin) -> anyhow::Result<()> {
        let planned = &self.journal.plan.database;
        let mut spool = Spool::new(&self.database, self.path(), Reserve::Bytes(0), Cache::Keep)?;
        let (mut data, mut hash) = (data.take(planned.size), sha2::Sha256::new());
        let mut block = vec![0; 256 << 10];
        loop {
            let read = tokio::time::timeout(SILENCE, data.read(&mut block)).await;
            let length @ 1.. =
                read.context("the data stopped coming")?.context("cannot read the data")?
            else {
                break;
            };
            hash.update(&block[..length]);
            spool.write_all(&block[..length]).cannot("stage in", self.path())?;
        }
        ensure!(
            Sha256::from(hash) == planned.sha256,
            "this is not the data that the plan was made from: it is cut short, or its SHA-256 differs"
        );
        Ok(())
    }

    /// Completes the member around its database. It blocks.
    pub fn finish(mut self) -> anyhow::Result<()> {
        let (name, _) = self.journal.member.as_ref().context("this node has no member")?;
        let plan = &self.journal.plan;
        self.folder.write_raft_files(&plan.membership()?, &plan.member(name)?)?;
        self.folder.keep_for(&self.replacement)?;
        self.agent.advance(&mut self.journal, State::Staged)
    }
}
