//! `recover`

use std::ffi::OsString;

use anyhow::Context;
use clap::ArgGroup;
use serde::Serialize;
use tracing::warn;

use super::exit::Exit;
use super::keyspace_arg::KeyspaceArg;
use super::output::table;
use super::session::Session;
use super::snapshot_arg::as_option;
use super::target_arg::TargetArg;
use crate::etcd::{self, Freshness};
use crate::kubernetes::{Namespace, NamespaceName, Root};
use crate::restore::inspect::OpenKeyspace;
use crate::restore::recover::{Action, Item, Leased, Plan, Selection};
use crate::sys::{signals, text};

#[derive(clap::Args)]
#[command(
    override_usage = "etcd-snapshotd recover [OPTIONS] <--prefix P|--namespace NS>\n         <--to-time TIME|--to-revision REVISION|--snapshot SNAPSHOT>",
    mut_arg("snapshot", |arg| as_option(arg).help("Take the keys as this snapshot has them, or start from it")),
    group(ArgGroup::new("point").args(["snapshot", "to_revision", "to_time"]).required(true).multiple(true)),
    group(ArgGroup::new("keys").args(["prefix", "namespace"]).required(true)),
)]
pub struct Args {
    /// The keys that begin with this
    #[arg(long)]
    prefix: Option<OsString>,
    /// This Kubernetes namespace, with all that is in it
    #[arg(long, short)]
    namespace: Option<NamespaceName>,
    /// The API server's own --etcd-prefix
    #[arg(long, default_value = "/registry", conflicts_with = "prefix", value_name = "PREFIX")]
    etcd_prefix: Root,
    #[command(flatten)]
    target: TargetArg,
    #[command(flatten)]
    view: KeyspaceArg,
    /// Put back keys that had a lease too, and start their leases anew
    #[arg(long)]
    leased: bool,
    /// Create the missing keys; without this, only the plan is printed
    #[arg(long)]
    apply: bool,
}

#[derive(Serialize)]
struct Report {
    revision: u64,
    endpoint: String,
    applied: bool,
    /// In their order of creation.
    keys: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    key: String,
    action: Action,
    size: u64,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let selection = match args.namespace {
        Some(name) => Selection::Namespace(Namespace::new(name, args.etcd_prefix)),
        None => Selection::Prefix(args.prefix.unwrap_or_default().into_encoded_bytes()),
    };
    let (target, config) = (args.target.target()?, session.config()?);
    config.check_etcd_files()?;
    // A cluster that is short of members may need its keys back all the more.
    let options = etcd::Options { min_available: None, ..config.settings.etcd };
    let OpenKeyspace { keyspace, revision, .. } =
        args.view.open_with_past_of(selection.namespace_key(), target, session).await?;
    let stop = signals::cancel_on_termination()?;
    let leased = if args.leased { Leased::Include } else { Leased::LeaveOut };
    let plan = async {
        let live = etcd::pick(&options, Freshness::Proven).await?;
        anyhow::Ok((Plan::new((keyspace, revision), &selection, leased, &live).await?, live))
    };
    let (mut plan, live) = signals::unless_stopped(&stop, plan).await?;

    let mut result = Ok(());
    if args.apply {
        result = signals::unless_stopped(&stop, plan.apply(&live)).await;
    } else if let Some(obstacle) = &plan.obstacle {
        warn!("{obstacle}");
    }
    let line = |Item { key, entry, action }: &Item| Line {
        key: text::escaped(key),
        action: *action,
        size: entry.size,
    };
    let keys = plan.items.iter().map(line).collect();
    let report = Report {
        revision,
        endpoint: live.endpoint.to_string(),
        applied: args.apply && result.is_ok(),
        keys,
    };
    session.output.print(&report, || report.render(&plan, args.apply))?;
    result.with_context(|| {
        format!(
            "{} keys are still missing, and it is safe to run this again",
            plan.count(Action::Create)
        )
    })?;
    Ok(Exit::Done)
}

impl Report {
    fn render(&self, plan: &Plan, was_asked: bool) -> String {
        let news = self.keys.iter().filter(|line| line.action != Action::Same);
        let row = |line: &Line| {
            [format!("{:?}", line.action).to_lowercase(), line.key.clone(), line.size.to_string()]
        };
        let Self { revision, endpoint, .. } = self;
        let notes = [
            (Action::Created, "created"),
            (Action::Create, "missing"),
            (Action::Same, "unchanged"),
            (Action::Differs, "with another value (skipped)"),
            (Action::Leased, "left out for their leases, unless you add --leased"),
        ];
        let counts = notes
            .into_iter()
            .map(|(action, note)| (plan.count(action), note))
            .filter(|(count, _)| *count > 0);
        let counts: Vec<_> = counts.map(|(count, note)| format!("{count} {note}")).collect();
        let last = match plan.count(Action::Create) {
            1.. if !was_asked => {
                "\nNothing was written. Add --apply to create the missing keys. Under Kubernetes, stop kube-controller-manager meanwhile, or it may delete some again."
            }
            _ => "",
        };
        let listing = table(["ACTION", "KEY", "BYTES"], news.map(row));
        format!(
            "{listing}\n\nOf the keys at revision {revision}, in the etcd at {endpoint}: {}.{last}",
            counts.join("; ")
        )
    }
}
