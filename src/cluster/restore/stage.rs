//! Builds a node's new member beside the old one, from the coordinator's data or from a backup.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use sha2::Digest;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::agent::{Agent, NOT_STAGED, check_it_is_not_undone};
use super::journal::{Journal, State};
use super::plan::{Plan, PlanId};
use super::prepare::reset;
use crate::db::data_dir::{Replacement, StagingDir};
use crate::model::Sha256;
use crate::restore::{OldRevisions, Reading};
use crate::sys::durable::{IoContext, Lock};
use crate::sys::space::{Cache, Reserve, Spool};
use crate::sys::task::blocking;

/// A sender that is silent for this long is taken to be cut off, so that its lock comes free.
const SILENCE: Duration = Duration::from_mins(1);
/// What etcd reserves for its WAL as soon as it starts: the current file, and the next.
const WAL_SPACE: u64 = 128 << 20;

impl Agent {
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
}

/// A new member whose database is being written. Dropping it leaves nothing behind.
pub struct Staging {
    database: File,
    folder: StagingDir,
    replacement: Replacement,
    journal: Journal,
    agent: Agent,
    _lock: Lock,
}

impl Staging {
    fn path(&self) -> &Path {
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

    /// Builds the planned database from a backup in this node's own stores. It blocks.
    pub fn build(self, reading: Reading, plan: &Plan) -> anyhow::Result<()> {
        let history = OldRevisions::for_a_bump(plan.source.compact);
        Reading { expect: Some(plan.source.digest), history, ..reading }
            .unpack_into(&self.database, self.path())?;
        ensure!(
            reset(&self.database, &plan.membership()?, plan.bump_revision)?
                == plan.database.expected,
            "the database that was built here differs from the plan's; stage with --data instead"
        );
        self.finish()
    }

    /// Completes the member around its database. It blocks.
    fn finish(mut self) -> anyhow::Result<()> {
        let (name, _) = self.journal.member.as_ref().context("this node has no member")?;
        let plan = &self.journal.plan;
        self.folder.write_raft_files(&plan.membership()?, &plan.member(name)?)?;
        self.folder.keep_for(&self.replacement)?;
        self.agent.advance(&mut self.journal, State::Staged)
    }
}
