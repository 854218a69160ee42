//! What has happened to a job. Unlike the records, no listing can bring this back.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Record, Stage, StoreName, text};

const MAX_MESSAGE_CHARS: usize = 2000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub at: Timestamp,
    pub message: String,
}

impl Trouble {
    pub fn now(message: &str) -> Self {
        let message = text::one_line(message).chars().take(MAX_MESSAGE_CHARS).collect();
        Self { at: Timestamp::now(), message }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct JobState {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) last_success: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    revision: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    etcd_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<Trouble>,
    /// Of the hook or heartbeat after the last run that had one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook_error: Option<Trouble>,
    /// Failed runs since the last good one.
    pub failures: u64,
    /// Slots that were skipped, ever.
    pub skipped: u64,
    /// In the last run that reached each stage.
    pub stage_seconds: BTreeMap<Stage, f64>,
    /// Ever.
    pub stage_failures: BTreeMap<Stage, u64>,
    /// By store; kept while an upload is owed to it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub upload_errors: BTreeMap<StoreName, Trouble>,
    /// By store; kept until a prune there succeeds.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub prune_errors: BTreeMap<StoreName, Trouble>,
}

impl JobState {
    /// Whether every count has room to grow, as any that was really counted has.
    pub(super) fn is_plausible(&self) -> bool {
        let counts =
            [&self.failures, &self.skipped].into_iter().chain(self.stage_failures.values());
        counts.max() < Some(&(u64::MAX / 2))
    }

    pub fn record_stages(&mut self, laps: &[(Stage, Duration)], failed_at: Option<Stage>) {
        self.stage_seconds.extend(laps.iter().map(|(stage, took)| (*stage, took.as_secs_f64())));
        if let Some(stage) = failed_at {
            self.count_failure(stage);
        }
    }

    pub fn count_failure(&mut self, stage: Stage) {
        *self.stage_failures.entry(stage).or_default() += 1;
    }

    pub fn failed(&mut self, message: &str) {
        self.last_error = Some(Trouble::now(message));
        self.failures += 1;
    }

    pub(super) fn succeeded(&mut self, record: &Record) {
        self.last_success = Some(record.name.taken());
        self.revision = record.facts.revision;
        self.etcd_version.clone_from(&record.facts.etcd_version);
    }
}
