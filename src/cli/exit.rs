//! Exit codes.

use std::process::ExitCode;

use crate::config;
use crate::model::StoreName;

pub const HELP: &str = "Run `etcd-snapshotd COMMAND --help` for a command's options and examples.

Exit codes:
  0  done
  1  failed
  2  bad usage or configuration
  3  partly done: a store failed, or a drill could not start etcd
  4  another run is under way, and --no-wait was given";

/// The process's exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Partly = 3,
    Busy = 4,
}

impl Exit {
    /// The exit code of a command that did its work everywhere but in these stores.
    pub fn after_problem_in<'a>(stores: impl IntoIterator<Item = &'a StoreName>) -> Self {
        match stores.into_iter().map(StoreName::is_local).max() {
            None => Self::Done,
            Some(false) => Self::Partly,
            Some(true) => Self::Failed,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// Arguments that parse, but that do not fit the configuration.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

pub fn report(error: &anyhow::Error) -> Exit {
    tracing::error!("{error:#}");
    if error.is::<config::Error>() || error.is::<Usage>() { Exit::Usage } else { Exit::Failed }
}
