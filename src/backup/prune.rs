//! The `prune` command: retention on request, with the reason for each verdict.

use jiff::Timestamp;

use super::{Context, adopt, log_retention, remove};
use crate::index::{Catalog, Index, Reconciled};
use crate::model::{JobName, Progress, Record, StoreName};
use crate::retention::{self, Keep, Reason};
use crate::store::{self, Store};

/// One series in one store, and the policy to apply to it.
pub struct Target {
    pub job: JobName,
    pub store: StoreName,
    pub keep: Keep,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Foreign {
    Leave,
    Adopt,
}

#[derive(Clone, Copy)]
pub enum Mode<'a> {
    Apply(Context<'a>),
    /// Changes nothing, and so needs no turn.
    DryRun,
}

pub enum Verdict {
    Judged(Reason),
    DeleteFailed(store::Error),
    /// The store's own lock keeps it.
    Held(String),
    /// It has the series' name, but is not provably part of it.
    NotOurs(String),
}

pub enum Outcome {
    Pruned {
        /// Newest first.
        verdicts: Vec<(Record, Verdict)>,
        /// How many of the change log's go.
        segments: Result<usize, store::Error>,
    },
    LeftToTheBucket,
    PutOnly,
    Unlisted(store::Error),
}

pub struct Pruner<'a> {
    pub catalog: &'a Catalog,
    pub progress: &'a dyn Progress,
    pub foreign: Foreign,
    pub mode: Mode<'a>,
}

impl Pruner<'_> {
    pub async fn prune(&self, targets: &[Target]) -> Vec<Outcome> {
        let stores: Vec<_> = targets.iter().map(|target| target.store.clone()).collect();
        let found = self.list(&stores).await;
        let mut outcomes = Vec::new();
        for target in targets {
            for store in self.catalog.stores_named(std::slice::from_ref(&target.store)) {
                outcomes.push(match found.error_of(&target.store) {
                    _ if !self.catalog.settings().may_prune(&target.store) => {
                        Outcome::LeftToTheBucket
                    }
                    Some(_) if found.failure_of(&target.store).is_none() => Outcome::PutOnly,
                    Some(error) => Outcome::Unlisted(error.clone()),
                    None => {
                        let verdicts = self.prune_one(target, store, &found.index).await;
                        let segments = self.prune_log(target, store, &found.index, &verdicts).await;
                        Outcome::Pruned { verdicts, segments }
                    }
                });
            }
        }
        outcomes
    }

    async fn list(&self, stores: &[StoreName]) -> Reconciled {
        match self.mode {
            Mode::Apply(_) => self.catalog.reconcile(stores).await,
            Mode::DryRun => self.catalog.reconcile_unless_changed(stores).await,
        }
    }

    async fn prune_one(
        &self,
        target: &Target,
        store: &Store,
        index: &Index,
    ) -> Vec<(Record, Verdict)> {
        let (series, mut verdicts) = self.sort_out(target, store, index).await;
        let plan = retention::plan(&series, &target.keep, Timestamp::now(), None);
        let plan = super::retention::spare_owed(plan, index, &target.job, &target.keep);
        let (staying, going): (Vec<_>, Vec<_>) =
            plan.into_iter().partition(|(_, reason)| reason.stays());
        let mut results = vec![Ok(()); going.len()];
        if let Mode::Apply(context) = self.mode {
            let copies: Vec<_> = going.iter().map(|(copy, _)| *copy).collect();
            results = super::retention::delete(context, store, &target.job, index, &copies).await;
            let mut errors = results.iter().filter_map(|result| result.as_ref().err());
            let error = errors.find(|error| !remove::is_held(error));
            super::retention::record_outcome(context, &target.job, &target.store, error).await;
        }
        verdicts.extend(
            staying.into_iter().map(|(copy, reason)| (copy.clone(), Verdict::Judged(reason))),
        );
        verdicts.extend(going.into_iter().zip(results).map(|((copy, reason), result)| {
            let verdict = match (result, &copy.held, self.mode) {
                (Err(error), ..) if remove::is_held(&error) => Verdict::Held(error.fault.detail),
                (Err(error), ..) => Verdict::DeleteFailed(error),
                (Ok(()), Some(why), Mode::DryRun) => Verdict::Held(why.clone()),
                (Ok(()), ..) => Verdict::Judged(reason),
            };
            (copy.clone(), verdict)
        }));
        verdicts.sort_by(|(a, _), (b, _)| b.name.cmp(&a.name));
        verdicts
    }

    async fn prune_log(
        &self,
        target: &Target,
        store: &Store,
        index: &Index,
        verdicts: &[(Record, Verdict)],
    ) -> Result<usize, store::Error> {
        if !log_retention::concerns(self.catalog.settings(), &target.job) {
            return Ok(0);
        }
        let gone = verdicts
            .iter()
            .filter(|(_, verdict)| matches!(verdict, Verdict::Judged(reason) if !reason.stays()));
        let mut index = index.clone();
        index.remove(store.name(), &gone.map(|(copy, _)| copy.name.clone()).collect());
        let expired = log_retention::find(self.catalog, store, &index).await?;
        if let Mode::Apply(_) = self.mode {
            expired.delete().await?;
        }
        Ok(expired.segments.len())
    }

    /// Splits the files that have the series' name into its members and the rest.
    async fn sort_out(
        &self,
        target: &Target,
        store: &Store,
        index: &Index,
    ) -> (Vec<Record>, Vec<(Record, Verdict)>) {
        let settings = self.catalog.settings();
        let node = settings.name_in_series(&target.job);
        let (mut series, mut rest) = (Vec::new(), Vec::new());
        for copy in index.in_store(&target.store) {
            if !copy.status.has_file() || !copy.name.is_named_for(&target.job, &node) {
                continue;
            }
            let member = match (copy.facts.origin, self.foreign) {
                _ if settings.is_in_series(copy, &target.job) => Ok(copy.clone()),
                (Some(_), _) => Err("its manifest names another cluster or series".to_owned()),
                (None, Foreign::Leave) => Err(copy.message.clone().unwrap_or_default()),
                (None, Foreign::Adopt) => adopt::adopt(self, store, &target.job, copy)
                    .await
                    .map_err(|error| format!("not adopted: {error:#}")),
            };
            match member {
                Ok(member) => series.push(member),
                Err(why) => rest.push((copy.clone(), Verdict::NotOurs(why))),
            }
        }
        (series, rest)
    }
}
