//! `prune`

use console::Color;
use serde::Serialize;
use tracing::error;

use super::exit::{Exit, Usage};
use super::output::{Cell, Layout};
use super::session::{self, Session};
use crate::model::{JobName, Record, SnapshotName, StoreName};
use crate::policy::retention::Keep;
use crate::repo::index;
use crate::repo::prune::{Foreign, Mode, Outcome, PruneTarget, Pruner, Verdict};
use crate::settings::Settings;
use crate::sys::{signals, text};

const EXTRA: &str = "An extra snapshot was taken for the change log to start from. These are \
    counted separately, so they never cause a scheduled one to be pruned.";

#[derive(clap::Args)]
pub struct Args {
    /// Only this job; with --keep, also an on-demand series or a job that is no longer configured
    #[arg(long)]
    job: Option<JobName>,
    /// Keep this many, here and in each store, instead of what is configured; 0 keeps all
    #[arg(long, value_name = "N")]
    keep: Option<usize>,
    /// First check and take over files that have the series' name but no manifest, such as k3s's
    #[arg(long)]
    adopt: bool,
    /// Only say what would happen
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Series<'a> {
    job: &'a JobName,
    store: &'a StoreName,
    keep: usize,
    policy: String,
    dry_run: bool,
    /// Why nothing was done here.
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    snapshots: Vec<Line<'a>>,
    /// How many segments of the change log are deleted.
    segments: usize,
}

#[derive(Serialize)]
struct Line<'a> {
    name: &'a SnapshotName,
    action: Action,
    reason: String,
    /// It was taken outside the schedule, for the change log to start from.
    #[serde(skip)]
    is_extra: bool,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Keep,
    Delete,
    Failed,
    Held,
    Ignore,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let repo = session.repo().await?;
    let targets = args.targets(repo.settings())?;
    let foreign = if args.adopt { Foreign::Adopt } else { Foreign::Leave };
    let (repo, progress) = (&repo, &session.bars);
    let prune =
        async |mode: Mode<'_>| Ok(Pruner { repo, progress, foreign, mode }.prune(&targets).await);
    let outcomes = if args.dry_run {
        signals::unless_stopped(&signals::cancel_on_termination()?, prune(Mode::DryRun)).await?
    } else {
        repo.with_run_lock(progress, async |cx| prune(Mode::Command(cx)).await).await?
    };

    let report: Vec<_> = targets
        .iter()
        .zip(&outcomes)
        .map(|(target, outcome)| Series::new(target, outcome, &args))
        .collect();
    let render = |series: &Series<'_>| series.render(args.layout);
    session.output.print(&report, || report.iter().map(render).collect::<Vec<_>>().join("\n\n"))?;
    let mut errors: Vec<_> = outcomes.iter().flat_map(Outcome::errors).collect();
    errors.sort_by_key(ToString::to_string);
    errors.dedup_by_key(|error| error.to_string());
    for error in &errors {
        error!("{error}");
    }
    Ok(Exit::after_problem_in(errors.iter().map(|error| &error.store)))
}

impl Args {
    fn targets(&self, settings: &Settings) -> Result<Vec<PruneTarget>, Usage> {
        let jobs =
            self.job.as_ref().map_or_else(|| settings.jobs.keys().collect(), |job| vec![job]);
        let pairs = jobs
            .into_iter()
            .flat_map(|job| settings.stores_of(job).into_iter().map(move |store| (job, store)));
        pairs
            .map(|(job, store)| {
                let keep = match self.keep {
                    Some(count) => Keep::from_count(count),
                    None => session::configured_job(
                        settings,
                        job,
                        "To prune another series, add --keep N.",
                    )?
                    .keep_in(&store)
                    .clone(),
                };
                Ok(PruneTarget { job: job.clone(), store, keep })
            })
            .collect()
    }
}

impl<'a> Series<'a> {
    fn new(target: &'a PruneTarget, outcome: &'a Outcome, args: &Args) -> Self {
        let (message, snapshots) = match outcome {
            Outcome::Pruned { verdicts, .. } => (None, verdicts.iter().map(Line::new).collect()),
            Outcome::LeftToTheBucket => (
                Some("prune = false leaves deletion to the bucket's own rules".to_owned()),
                Vec::new(),
            ),
            Outcome::PutOnly => (Some(index::PUT_ONLY.to_owned()), Vec::new()),
            Outcome::Unlisted(_) => (
                Some("nothing was deleted, because the store could not be listed".to_owned()),
                Vec::new(),
            ),
        };
        Self {
            job: &target.job,
            store: &target.store,
            keep: target.keep.count(),
            policy: target.keep.to_string(),
            dry_run: args.dry_run,
            message,
            snapshots,
            segments: if let Outcome::Pruned { segments: Ok(count), .. } = outcome {
                *count
            } else {
                0
            },
        }
    }

    fn render(&self, layout: Layout) -> String {
        let delete = if self.dry_run { "would delete" } else { "deleted" };
        let row = |line: &Line<'_>| {
            let action = match line.action {
                Action::Keep => Cell::coloured("keep", Color::Green),
                Action::Delete => Cell::coloured(delete, Color::Yellow),
                Action::Failed => Cell::coloured("failed", Color::Red),
                Action::Held => "held".into(),
                Action::Ignore => "ignore".into(),
            };
            let extra = if line.is_extra { " (extra)" } else { "" };
            [line.name.into(), action, Cell::from(&line.reason).then(extra)]
        };
        let mut lines = vec![
            layout.paragraph(format!("job {}, store {}: {}", self.job, self.store, self.policy)),
            match &self.message {
                Some(message) => layout.paragraph(message),
                None if self.snapshots.is_empty() => "no snapshots".to_owned(),
                None => layout
                    .table(["NAME", "ACTION", "REASON"].map(Some), self.snapshots.iter().map(row)),
            },
        ];
        if self.snapshots.iter().any(|line| line.is_extra) {
            lines.push(layout.paragraph(EXTRA));
        }
        if self.segments > 0 {
            let segments = text::count(self.segments, "segment");
            lines.push(layout.paragraph(format!(
                "{delete} {segments} of the change log, which no kept snapshot needs"
            )));
        }
        lines.join("\n")
    }
}

impl<'a> Line<'a> {
    fn new((copy, verdict): &'a (Record, Verdict)) -> Self {
        let (action, reason) = match verdict {
            Verdict::Judged(reason) if reason.stays() => (Action::Keep, reason.to_string()),
            Verdict::Judged(reason) => (Action::Delete, reason.to_string()),
            Verdict::DeleteFailed(error) => (Action::Failed, error.fault.detail.clone()),
            Verdict::Held(why) => (Action::Held, why.clone()),
            Verdict::NotOurs(why) => (Action::Ignore, why.clone()),
        };
        Self { name: &copy.name, action, reason, is_extra: copy.info.for_log }
    }
}
