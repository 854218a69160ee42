//! The verdict on the change log.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::State;
use crate::changelog::{Mark, StoreProgress};
use crate::index::Index;
use crate::model::{JobName, Proof, StoreName};
use crate::settings::Settings;

/// Beyond an idle log's own pace: for a restart, an election or a slow upload.
const GRACE: Duration = Duration::from_mins(1);

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LogHealth {
    pub job: JobName,
    /// The worst of its stores', and failing after a proof that failed.
    pub state: State,
    pub stores: Vec<LogStoreHealth>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_proof: Option<Proof>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LogStoreHealth {
    pub name: StoreName,
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reached: Option<Mark>,
    /// The age of the newest point that it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_seconds: Option<f64>,
    pub lag_revisions: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl LogHealth {
    pub(super) fn new(index: &Index, settings: &Settings, now: Timestamp) -> Option<Self> {
        let (job, options) = settings.changelog()?;
        let assess = |name: StoreName| {
            let known = index.log.stores.get(&name);
            let known =
                known.filter(|known| settings.place_of(&name).as_ref() == Some(&known.location));
            let StoreProgress { since, reached, error, .. } = known.cloned().unwrap_or_default();
            let lag = reached.map(|mark| mark.at).or(since);
            let lag = lag.map(|at| at.duration_until(now).try_into().unwrap_or(Duration::ZERO));
            let allowed =
                GRACE + options.flush + options.upload * if name.is_local() { 2 } else { 10 };
            let state = match (&error, lag) {
                (Some(_), _) => State::Failing,
                (None, Some(lag)) if lag <= allowed => State::Ok,
                (None, _) => State::Overdue,
            };
            let lag_revisions =
                index.log.head.saturating_sub(reached.map_or(0, |mark| mark.revision));
            LogStoreHealth {
                name,
                state,
                reached,
                lag_seconds: lag.map(|lag| lag.as_secs_f64()),
                lag_revisions,
                error,
            }
        };
        let stores: Vec<_> = settings.stores_of(job).into_iter().map(assess).collect();
        let has_failed = index.proof.as_ref().is_some_and(|proof| proof.failure.is_some());
        let states =
            stores.iter().map(|store| store.state).chain(has_failed.then_some(State::Failing));
        Some(Self {
            job: job.clone(),
            state: states.max()?,
            stores,
            last_proof: index.proof.clone(),
        })
    }

    pub fn errors(&self) -> impl Iterator<Item = &String> {
        let proof = self.last_proof.iter().filter_map(|proof| proof.failure.as_ref());
        proof.chain(self.stores.iter().filter_map(|store| store.error.as_ref()))
    }
}
