//! The phases of a restore, and the steps that they are made of.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::State;
use crate::node::services::Tier;

/// What an operator sees of a restore. Each ends on every node before the next begins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Phase {
    /// Build the new member beside the old one, while everything still runs
    Stage,
    /// Stop the API server and then etcd, so that not even a reboot starts them
    Stop,
    /// Put the new member in place, and keep the old one
    Swap,
    /// Start etcd
    Start,
    /// Wait until etcd has the planned cluster ID, members and hash
    Verify,
    /// Start the API server
    Release,
}

/// What one node does between two points at which all nodes wait for each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Stop(Tier),
    Swap,
    Start,
    Verify,
    Release,
    Finish,
    /// Changes nothing.
    Report,
    /// Fails if the old data is gone, and changes nothing.
    CheckUndo,
    StopForUndo(Tier),
    SwapBack,
    StartAsBefore,
}

impl Step {
    pub const UNDO: [Self; 5] = [
        Self::CheckUndo,
        Self::StopForUndo(Tier::Kubernetes),
        Self::StopForUndo(Tier::Etcd),
        Self::SwapBack,
        Self::StartAsBefore,
    ];
}

impl Phase {
    pub const AFTER_STAGE: [Self; 5] =
        [Self::Stop, Self::Swap, Self::Start, Self::Verify, Self::Release];

    /// Staging has none, since it is the one phase that takes data.
    pub fn steps(self) -> &'static [Step] {
        match self {
            Self::Stage => &[],
            Self::Stop => &[Step::Stop(Tier::Kubernetes), Step::Stop(Tier::Etcd)],
            Self::Swap => &[Step::Swap],
            Self::Start => &[Step::Start],
            Self::Verify => &[Step::Verify],
            Self::Release => &[Step::Release],
        }
    }

    /// The state in which it leaves a node.
    pub fn end(self) -> State {
        match self {
            Self::Stage => State::Staged,
            Self::Stop => State::Stopped,
            Self::Swap => State::Swapped,
            Self::Start => State::Started,
            Self::Verify => State::Verified,
            Self::Release => State::Released,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Stage => "building the new members, while everything still runs",
            Self::Stop => "stopping the API servers, and then etcd",
            Self::Swap => "putting the new members in place, and keeping the old ones",
            Self::Start => "starting etcd",
            Self::Verify => "waiting for the planned cluster ID, members and hash",
            Self::Release => "starting the API servers",
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
