//! How far this node has come with a restore. It is written before anything that it describes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::plan::{Plan, PlanId};
use super::survey::Folders;
use crate::db::Membership;
use crate::db::data_dir::{DataDir, Kept, Replacement};
use crate::model::{MemberId, versioned};
use crate::node::services::Services;
use crate::sys::durable::{self, IoContext, if_present};

const FORMAT: u64 = 1;
const MAX_SIZE: usize = 4 << 20;

/// The states of a node, in their order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Planned,
    Staged,
    Stopping,
    Stopped,
    Swapping,
    Swapped,
    Started,
    Verified,
    Released,
    /// The operator has been told the result.
    Finished,
}

/// How far an undo is. Once one has begun, the restore cannot go on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Undo {
    Begun,
    SwappedBack,
    Done,
}

/// What a node reports after each step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub state: State,
    pub undo: Option<Undo>,
    /// The old data, and where the swap keeps it.
    pub kept: Vec<Kept>,
    pub stopped_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub verified_at: Option<Timestamp>,
    /// Whether the restored member has taken a write. Only the check before an undo finds that out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_writes: bool,
}

impl Progress {
    pub const NEW: Self = Self {
        state: State::Planned,
        undo: None,
        kept: Vec::new(),
        stopped_at: None,
        started_at: None,
        verified_at: None,
        has_writes: false,
    };

    /// Whether it may have left a service stopped.
    pub fn is_under_way(&self) -> bool {
        match self.undo {
            Some(undo) => undo != Undo::Done,
            None => (State::Stopping..State::Released).contains(&self.state),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    version: u64,
    pub plan: Plan,
    /// This node's name in the plan, and its folders, if it is a member.
    pub member: Option<(String, Folders)>,
    /// As they were before they were stopped.
    pub services: Services,
    pub progress: Progress,
    /// The plans that came before this one, which must not run again.
    pub earlier: Vec<PlanId>,
    /// The members that those plans made, if they were undone.
    #[serde(default)]
    undone: Vec<MemberId>,
    /// The last restore that swapped. It can still be undone if this one never stops anything.
    pub previous: Option<Box<Journal>>,
}

impl Journal {
    /// The journal of a new plan, which follows the `old` one.
    pub fn new(
        plan: Plan,
        member: Option<(String, Folders)>,
        old: Option<Self>,
    ) -> anyhow::Result<Self> {
        let (services, progress) = (Services::default(), Progress::NEW);
        let earlier =
            old.iter().flat_map(|old| old.earlier.iter().chain([&old.plan.id])).cloned().collect();
        let undone = old.as_ref().map(Self::undone_members).transpose()?.unwrap_or_default();
        let previous = old.and_then(|old| match old.progress.state {
            State::Planned | State::Staged => old.previous,
            _ => Some(Box::new(Self { previous: None, ..old })),
        });
        Ok(Self { version: FORMAT, plan, member, services, progress, earlier, undone, previous })
    }

    /// The members of every restore that was undone here, this one included.
    pub fn undone_members(&self) -> anyhow::Result<Vec<MemberId>> {
        let own = self.progress.undo.map(|_| self.plan.membership()).transpose()?;
        let own = own.iter().flat_map(Membership::members).map(|member| member.id);
        Ok(own.chain(self.undone.iter().copied()).collect())
    }

    /// The previous journal, if this plan has stopped nothing and so can be dropped without a trace.
    pub fn take_previous(&mut self) -> Option<Self> {
        let previous = self.previous.take_if(|_| self.progress.state <= State::Staged)?;
        let earlier = self.earlier.iter().chain([&self.plan.id]).cloned().collect();
        Some(Self { earlier, ..*previous })
    }

    /// The folder of all that a restore keeps in `state_dir`.
    pub fn folder(state_dir: &Path) -> PathBuf {
        state_dir.join("cluster-restore")
    }

    fn path(state_dir: &Path) -> PathBuf {
        Self::folder(state_dir).join("journal.json")
    }

    pub fn read(state_dir: &Path) -> anyhow::Result<Option<Self>> {
        let path = Self::path(state_dir);
        let parse = |json: Vec<u8>| {
            versioned::read(&json, FORMAT, MAX_SIZE).map_err(|error| {
                anyhow!("{} {error}; if no restore is under way, remove it", path.display())
            })
        };
        if_present(fs::read(&path)).cannot("read", &path)?.map(parse).transpose()
    }

    pub fn write(&self, state_dir: &Path) -> anyhow::Result<()> {
        Ok(durable::write(&Self::path(state_dir), &serde_json::to_vec_pretty(self)?)?)
    }

    pub fn data(&self) -> anyhow::Result<Option<DataDir>> {
        self.member.as_ref().map(|(_, folders)| folders.open()).transpose()
    }

    pub fn replacement(&self) -> anyhow::Result<Option<Replacement>> {
        Ok(self.data()?.map(|target| Replacement { target, label: self.plan.id.to_string() }))
    }
}
