//! What has happened to a job. Unlike the records, no listing can bring this back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::model::{Record, Stage, StoreName};
use crate::settings::Hooks;
use crate::sys::text;

const MAX_MESSAGE_CHARS: usize = 2000;

/// An error that the index keeps, so that `status` can show it later.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RecordedError {
    pub at: Timestamp,
    pub message: String,
}

impl RecordedError {
    pub fn now(message: &str) -> Self {
        let message = text::one_line(message).chars().take(MAX_MESSAGE_CHARS).collect();
        Self { at: Timestamp::now(), message }
    }
}

/// What can fail after a run without failing it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hook {
    OnSuccess,
    OnFailure,
    Heartbeat,
}

impl Hook {
    const ALL: [Self; 3] = [Self::OnSuccess, Self::OnFailure, Self::Heartbeat];

    fn is_in(self, hooks: &Hooks) -> bool {
        match self {
            Self::OnSuccess => hooks.on_success.is_some(),
            Self::OnFailure => hooks.on_failure.is_some(),
            Self::Heartbeat => hooks.heartbeat_url.is_some(),
        }
    }
}

/// Why the last run did not check the change log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SkippedCheck {
    #[serde(flatten)]
    pub problem: RecordedError,
    /// True if this node could not run it, as when the disk is full; false if there was nothing to compare.
    pub is_fault: bool,
}

/// The results and counters of one job's runs.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct JobState {
    pub(super) last_success: Option<Timestamp>,
    revision: Option<u64>,
    etcd_version: Option<String>,
    pub last_error: Option<RecordedError>,
    /// The error of the hook or heartbeat after the last run that had one.
    pub hook_error: Option<RecordedError>,
    /// Those that `hook_error` is about. The first release did not write them down.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) failed_hooks: BTreeSet<Hook>,
    /// Failed runs since the last good one.
    pub failures: u64,
    /// The slots that were skipped since the index was created.
    pub skipped: u64,
    /// How long each stage took in the last run that reached it.
    pub stage_seconds: BTreeMap<Stage, f64>,
    /// The failures of each stage since the index was created.
    pub stage_failures: BTreeMap<Stage, u64>,
    /// Each store's upload error. It is kept while an upload to that store is pending.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub upload_errors: BTreeMap<StoreName, RecordedError>,
    /// Each store's prune error. It is kept until a prune there succeeds.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub prune_errors: BTreeMap<StoreName, RecordedError>,
}

impl JobState {
    /// Whether every count has room to grow, as any that was really counted has.
    pub(super) fn is_plausible(&self) -> bool {
        let counts =
            [&self.failures, &self.skipped].into_iter().chain(self.stage_failures.values());
        counts.max() < Some(&(u64::MAX / 2))
    }

    /// A copy without the fields that every successful run changes, so that such a run does not
    /// rewrite the ledger.
    pub(super) fn for_ledger(&self) -> Self {
        let (last_success, revision, etcd_version, stage_seconds) = Default::default();
        Self { last_success, revision, etcd_version, stage_seconds, ..self.clone() }
    }

    /// A hook that is no longer configured would never get to clear its error.
    pub(super) fn forget_removed_hooks(&mut self, hooks: &Hooks) {
        let may_have_failed =
            |hook: &Hook| self.failed_hooks.is_empty() || self.failed_hooks.contains(hook);
        if !Hook::ALL.into_iter().filter(may_have_failed).any(|hook| hook.is_in(hooks)) {
            (self.failed_hooks, self.hook_error) = Default::default();
        }
    }

    pub(super) fn record_stages(
        &mut self,
        stage_times: &[(Stage, Duration)],
        failed_at: Option<Stage>,
    ) {
        self.stage_seconds
            .extend(stage_times.iter().map(|(stage, took)| (*stage, took.as_secs_f64())));
        if let Some(stage) = failed_at {
            self.count_failure(stage);
        }
    }

    pub fn count_failure(&mut self, stage: Stage) {
        *self.stage_failures.entry(stage).or_default() += 1;
    }

    pub fn failed(&mut self, message: &str) {
        self.last_error = Some(RecordedError::now(message));
        self.failures += 1;
    }

    pub(super) fn succeeded(&mut self, record: &Record) {
        self.last_success = Some(record.name.taken());
        self.revision = record.info.revision;
        self.etcd_version.clone_from(&record.info.etcd_version);
    }
}
