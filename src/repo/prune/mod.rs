//! The one prune engine, for runs and for the `prune` command, with the reason for each verdict.

mod adopt;
mod log;

pub use self::log::LogExpiry;

use jiff::Timestamp;
use tracing::warn;

use super::index::{Event, Inventory, Reconciled, RecordedError, Retention};
use super::{Context, Repository, remove};
use crate::evidence::Fact;
use crate::model::{JobName, Origin, Record, StoreName};
use crate::policy::retention::{Keep, Reason};
use crate::store::{self, Store};
use crate::sys::{Progress, text};

/// One series in one store, and the policy to apply to it.
pub struct PruneTarget {
    pub job: JobName,
    pub store: StoreName,
    pub keep: Keep,
}

/// What to do with a file that has the series' name but no manifest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Foreign {
    Leave,
    Adopt,
}

/// Who prunes, and so whether it may delete and whether it must yield.
#[derive(Clone, Copy)]
pub enum Mode<'a> {
    /// For a run, with its snapshot, or for housekeeping. It yields to another run.
    Run(Context<'a>, Option<&'a Record>),
    Command(Context<'a>),
    /// Changes nothing, and so needs no run lock.
    DryRun,
}

impl<'a> Mode<'a> {
    /// `None` if nothing may be changed.
    pub(super) fn context(self) -> Option<Context<'a>> {
        match self {
            Self::Run(context, _) | Self::Command(context) => Some(context),
            Self::DryRun => None,
        }
    }
}

/// What pruning did with one copy.
pub enum Verdict {
    Judged(Reason),
    DeleteFailed(store::Error),
    /// The store's own lock keeps it.
    Held(String),
    /// It has the series' name, but is not provably part of it.
    NotOurs(String),
}

/// What pruning did with one series in one store.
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

impl Outcome {
    pub fn errors(&self) -> Vec<&store::Error> {
        match self {
            Self::LeftToTheBucket | Self::PutOnly => Vec::new(),
            Self::Unlisted(error) => vec![error],
            Self::Pruned { verdicts, segments } => (verdicts.iter())
                .filter_map(|(_, verdict)| {
                    if let Verdict::DeleteFailed(error) = verdict { Some(error) } else { None }
                })
                .chain(segments.as_ref().err())
                .collect(),
        }
    }
}

/// Applies retention to snapshots and to the change log.
pub struct Pruner<'a> {
    pub repo: &'a Repository,
    pub progress: &'a dyn Progress,
    pub foreign: Foreign,
    pub mode: Mode<'a>,
}

impl Pruner<'_> {
    /// One outcome for each target. The caller saves the index.
    pub async fn prune(&self, targets: &[PruneTarget]) -> Vec<Outcome> {
        // A store that is not pruned is listed too, since it may hold another node's pin.
        let stores: Vec<_> = targets.iter().map(|target| target.store.clone()).collect();
        let mut found = match self.mode {
            Mode::DryRun => self.repo.reconcile_unless_changed(&stores).await,
            Mode::Run(..) | Mode::Command(_) => self.repo.reconcile(&stores).await,
        };
        let mut outcomes = Vec::new();
        for target in targets {
            for store in self.repo.stores_named(std::slice::from_ref(&target.store)) {
                let outcome = Box::pin(self.prune_one(target, store, &mut found)).await;
                if self.mode.context().is_some() {
                    let problem = outcome
                        .errors()
                        .first()
                        .map(|error| RecordedError::now(&error.to_string()));
                    self.repo
                        .note(Event::Pruned(target.job.clone(), target.store.clone(), problem))
                        .await;
                }
                outcomes.push(outcome);
            }
        }
        outcomes
    }

    async fn prune_one(
        &self,
        target: &PruneTarget,
        store: &Store,
        found: &mut Reconciled,
    ) -> Outcome {
        if !self.repo.settings().may_prune(&target.store) {
            return Outcome::LeftToTheBucket;
        }
        let mut verdicts = self.foreign_files(target, store, found).await;
        let Some(inventory) = found.inventory(&target.store) else {
            return found
                .failure_of(&target.store)
                .cloned()
                .map_or(Outcome::PutOnly, Outcome::Unlisted);
        };
        verdicts.extend(self.prune_snapshots(target, store, inventory).await);
        verdicts.sort_by(|(a, _), (b, _)| b.name.cmp(&a.name));

        let is_gone =
            |verdict: &Verdict| matches!(verdict, Verdict::Judged(reason) if !reason.stays());
        let gone =
            verdicts.iter().filter(|(_, verdict)| is_gone(verdict)).map(|(copy, _)| &copy.name);
        let segments = log::prune(self, &target.job, (store, inventory), &gone.collect()).await;
        Outcome::Pruned { verdicts, segments }
    }

    async fn prune_snapshots(
        &self,
        target: &PruneTarget,
        store: &Store,
        inventory: Inventory<'_>,
    ) -> Vec<(Record, Verdict)> {
        let just_taken = if let Mode::Run(_, just_taken) = self.mode { just_taken } else { None };
        let retention = Retention { job: &target.job, keep: &target.keep, just_taken };
        let plan = inventory.judge(self.repo.settings(), retention, Timestamp::now());
        let (staying, going): (Vec<_>, Vec<_>) =
            plan.into_iter().partition(|(_, reason)| reason.stays());
        let copies: Vec<_> = going.iter().map(|(copy, _)| *copy).collect();
        let mut results = vec![Ok(()); going.len()];
        if let Some(context) = self.mode.context() {
            announce(&target.job, inventory, &staying, &copies);
            let fact = |copy: &Record, reason: &Reason| Fact::Pruned {
                snapshot: copy.name.clone(),
                store: copy.store.clone(),
                rule: format!("job {} ({}): {reason}", target.job, target.keep),
                on_demand: matches!(self.mode, Mode::Command(_)),
            };
            let going: Vec<_> = going.iter().map(|(copy, why)| (*copy, fact(copy, why))).collect();
            results = remove::copies(context, (store, inventory), &going).await;
        }
        let deleted = going.into_iter().zip(results).map(|((copy, reason), result)| {
            let verdict = match (result, &copy.held, self.mode) {
                (Err(error), ..) if remove::is_held(&error) => Verdict::Held(error.fault.detail),
                (Err(error), ..) => Verdict::DeleteFailed(error),
                (Ok(()), Some(why), Mode::DryRun) => Verdict::Held(why.clone()),
                (Ok(()), ..) => Verdict::Judged(reason),
            };
            (copy.clone(), verdict)
        });
        let kept =
            staying.into_iter().map(|(copy, reason)| (copy.clone(), Verdict::Judged(reason)));
        kept.chain(deleted).collect()
    }

    /// The files that have the series' name, but are not part of it, after adopting those that may be.
    async fn foreign_files(
        &self,
        target: &PruneTarget,
        store: &Store,
        found: &mut Reconciled,
    ) -> Vec<(Record, Verdict)> {
        let settings = self.repo.settings();
        let node = settings.name_in_series(&target.job);
        let is_outside = |copy: &&Record| {
            copy.status.has_file()
                && copy.name.is_named_for(&target.job, &node)
                && !settings.is_in_series(copy, &target.job)
        };
        let files = found
            .inventory(&target.store)
            .into_iter()
            .flat_map(|inventory| inventory.index().in_store(inventory.store()));
        let mut rest = Vec::new();
        for copy in files.filter(is_outside).cloned().collect::<Vec<_>>() {
            let why = match (copy.info.origin, self.foreign) {
                (Origin::NoManifest, Foreign::Leave) => copy.message.clone().unwrap_or_default(),
                (Origin::NoManifest, Foreign::Adopt) => {
                    match adopt::adopt(self, store, &target.job, &copy).await {
                        Ok(adopted) => {
                            found.adopt(adopted, settings, Timestamp::now());
                            continue;
                        }
                        Err(error) => format!("not adopted: {error:#}"),
                    }
                }
                _ => "its manifest names another cluster or series".to_owned(),
            };
            rest.push((copy, Verdict::NotOurs(why)));
        }
        rest
    }
}

/// Prunes `stores` by the job's own policy. A failure is logged and recorded, so that it shows in
/// `status` and is tried again.
pub async fn by_policy(
    context: Context<'_>,
    job: &JobName,
    stores: &[StoreName],
    just_taken: Option<&Record>,
) {
    let Context { repo, progress, .. } = context;
    let Some(configured) = repo.settings().jobs.get(job) else { return };
    let target = |store: &StoreName| PruneTarget {
        job: job.clone(),
        store: store.clone(),
        keep: configured.keep_in(store).clone(),
    };
    let targets: Vec<_> = stores.iter().map(target).collect();
    let pruner =
        Pruner { repo, progress, foreign: Foreign::Leave, mode: Mode::Run(context, just_taken) };
    // A reload may be an operator's rush to undo a wrong `keep`. The next run prunes by the new one.
    let prune = context.run_lock.preemption.reloaded.run_until_cancelled(pruner.prune(&targets));
    let outcomes = context.stop.run_until_cancelled(Box::pin(prune)).await.flatten();
    for error in outcomes.iter().flatten().flat_map(|outcome| outcome.errors()) {
        warn!(%job, store = %error.store, "job {job}: pruning failed, and will be tried again: {error}");
    }
}

/// Warns of what an operator would not expect of this prune.
fn announce(
    job: &JobName,
    inventory: Inventory<'_>,
    staying: &[(&Record, Reason)],
    going: &[&Record],
) {
    let held = staying.iter().filter(|(_, reason)| *reason == Reason::ClockJump).count();
    if let (1.., store) = (held, inventory.store()) {
        let held = text::count(held, "snapshot");
        warn!(%job, %store, "job {job}: the clock has jumped, so retention holds {held} in store {store} that would be pruned by the new time; check the clock");
    }
    for copy in going {
        for store in inventory.pending_stores(copy) {
            warn!(%job, %store, snapshot = %copy.name, "job {job}: pruning {}, which store {store} never got", copy.name);
        }
    }
}
