//! `recover`

mod report;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use clap::ArgGroup;
use tracing::warn;

use self::report::Report;
use super::exit::Exit;
use super::keyspace_arg::KeyspaceArg;
use super::period_arg::PeriodArg;
use super::scope_arg::ScopeArg;
use super::session::Session;
use super::snapshot_arg::as_option;
use super::target_arg::TargetArg;
use crate::etcd::{self, Freshness, Member};
use crate::evidence::Fact;
use crate::model::{Sha256, Target};
use crate::restore::inspect::deletions::{Deletions, Events, Which};
use crate::restore::inspect::{Objects, Scope};
use crate::restore::recover::{self, Action, Options, Past, Plan};
use crate::sys::signals;
use crate::sys::task::blocking;

const INCIDENT: &str = "Deletions to undo";

#[derive(clap::Args)]
#[command(
    override_usage = "etcd-snapshotd recover [OPTIONS]\n         <KIND[/NAME]|-n NS|-A|--prefix P|--key K>\n         <--before-delete|--deleted-between A B|--to-time TIME\n          |--to-revision REVISION|--snapshot SNAPSHOT>",
    mut_arg("snapshot", |arg| as_option(arg).help("Take the keys as this snapshot has them, or start from it")),
    group(ArgGroup::new("point").args(["snapshot", "to_revision", "to_time", "before_delete", "deleted_between"]).required(true).multiple(true)),
    group(ArgGroup::new("keys").args(["objects", "namespace", "all_namespaces", "selector", "prefix", "key"]).required(true).multiple(true)),
)]
pub struct Args {
    #[command(flatten)]
    scope: ScopeArg,
    /// Take each deleted key as it last was whole
    #[arg(long, conflicts_with_all = ["to_revision", "to_time"], help_heading = INCIDENT)]
    before_delete: bool,
    /// Take only what was deleted after point A, and up to point B
    #[arg(long, num_args = 2, value_names = ["A", "B"], help_heading = INCIDENT)]
    #[arg(action = clap::ArgAction::Set, conflicts_with_all = ["to_revision", "to_time", "before_delete"])]
    deleted_between: Option<Vec<PathBuf>>,
    #[command(flatten)]
    target: TargetArg,
    #[command(flatten)]
    view: KeyspaceArg,
    /// Write the keys; without this, only the plan is printed
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    options: Options,
    /// Refuse unless the keys to write are as in the plan that printed this digest
    #[arg(long, value_name = "DIGEST", requires = "overwrite")]
    expect: Option<Sha256>,
}

pub async fn run(mut args: Args, session: &Session) -> anyhow::Result<Exit> {
    args.scope.selection.kinds()?;
    if !args.scope.selection.objects.is_empty() {
        args.scope.selection.use_the_default_namespace();
    }
    let config = session.config()?;
    config.check_etcd_files()?;
    let (past, scope) = Box::pin(args.past(session)).await?;
    let settings = Arc::new(config.settings);
    let stop = signals::cancel_on_termination()?;
    let plan = async {
        // A cluster that is short of members may need its keys back all the more.
        let options = etcd::Options { min_available: None, ..settings.etcd.clone() };
        let live = etcd::pick(&options, Freshness::Proven).await?;
        anyhow::Ok((Plan::new(past, &scope, args.options, &live).await?, live))
    };
    let (plan, live) = signals::unless_stopped(&stop, plan).await?;

    let mut report = Report::new(&plan, &args, session, live.endpoint.to_string());
    for caution in &report.warnings {
        warn!("{caution}");
    }
    let refusal = args.check(&plan);
    if !args.apply || refusal.is_err() {
        report.print(&plan, session)?;
        if let Err(refusal) = refusal {
            ensure!(!args.apply, "nothing was written: {refusal}");
            warn!("{refusal}");
        }
        return Ok(Exit::Done);
    }
    let evidence = settings.evidence();
    // The names of keys are secret if the backups are.
    let selection = settings.encryption.is_none().then(|| args.scope.words().join(" "));
    let (mut plan, saved) =
        blocking(move || plan.save_replaced(&settings).map(|saved| (plan, saved))).await?;
    let result = signals::unless_stopped(&stop, apply(&mut plan, &live)).await;
    let [created, overwritten] = [Action::Created, Action::Overwritten].map(|it| plan.count(it));
    let fact = Fact::Recovered { selection, created, overwritten, complete: result.is_ok() };
    evidence.add((created + overwritten > 0 || result.is_err()).then_some(fact)).await;
    (report.applied, report.replaced) = (result.is_ok(), saved);
    report.print(&plan, session)?;
    result.context("the recovery is incomplete, and it is safe to run this again")?;
    Ok(Exit::Done)
}

async fn apply(plan: &mut Plan, live: &Member) -> anyhow::Result<()> {
    plan.apply(live).await?;
    plan.confirm(live).await?;
    let failed = plan.items.iter().filter(|item| item.action.has_failed()).count();
    ensure!(failed == 0, "{failed} of the keys did not come back");
    Ok(())
}

impl Args {
    fn check(&self, plan: &Plan) -> anyhow::Result<()> {
        if let Some(obstacle) = plan.findings.obstacles.first() {
            bail!("{obstacle}");
        }
        ensure!(
            self.expect.is_none_or(|digest| digest == plan.digest()),
            "the keys to write have changed since that plan; read the new plan, and give its digest"
        );
        Ok(())
    }

    async fn past(&self, session: &Session) -> anyhow::Result<(Past, Scope)> {
        let periods = PeriodArg { view: &self.view, scope: &self.scope, session };
        let events = if self.options.leased { Events::Include } else { Events::LeaveOut };
        if let Some([since, until]) = self.deleted_between.as_deref() {
            let period = periods.between(Some(since), until).await?;
            let scope = periods.scope_in(&period).await?;
            let found = Deletions::find(&period, &scope, (Which::All, events), &session.bars);
            return Ok((Past::Deleted(found.await?, Which::All), scope));
        }
        if self.before_delete {
            let (found, scope) = periods.last_deletions(events).await?;
            return Ok((Past::Deleted(found, Which::Last), scope));
        }
        let (objects, scope, whole_at) = self.open(self.target.target()?, session).await?;
        let Some(revision) = whole_at else { return Ok((Past::Point(objects), scope)) };
        warn!(
            "the selection was already terminating at revision {}, so this takes revision {revision}, at which it was last whole",
            objects.revision
        );
        drop(objects);
        let (objects, scope, _) = self.open(Some(Target::Revision(revision)), session).await?;
        Ok((Past::Point(objects), scope))
    }

    /// Also returns an earlier revision to use, if the selection was terminating.
    async fn open(
        &self,
        target: Option<Target>,
        session: &Session,
    ) -> anyhow::Result<(Arc<Objects>, Scope, Option<u64>)> {
        let opened =
            self.view.open_with_past_of(Some(self.scope.dependencies()), target, session).await?;
        let objects = Objects::new(opened, self.scope.selection.encryption_config.as_deref());
        let (objects, arg) = (objects.await?, self.scope.clone());
        blocking(move || {
            let scope = arg.resolve(&[&objects])?;
            let whole_at = recover::last_whole_revision(&objects, &scope)?;
            Ok((objects.into(), scope, whole_at))
        })
        .await
    }
}
