//! `delete`

use serde::Serialize;
use tracing::error;

use super::exit::{Exit, Usage};
use super::output::table;
use super::session::{self, Session};
use crate::model::{JobName, NodeName, SnapshotName, Status, StoreName};
use crate::repo::delete::{Selection, delete};

#[derive(clap::Args)]
pub struct Args {
    /// Exact names, as `list` shows them
    #[arg(value_name = "NAME", required_unless_present = "whole", conflicts_with_all = ["job", "node", "cluster_id", "all"])]
    names: Vec<SnapshotName>,
    /// Only in this store; the snapshot folder is called "local"
    #[arg(long)]
    store: Option<StoreName>,
    /// The series to delete with --all
    #[arg(long, group = "whole", requires = "all", help_heading = "A whole series or cluster")]
    job: Option<JobName>,
    /// The node whose series it is, or in cluster scope the cluster [default: this one]
    #[arg(long, requires = "job", help_heading = "A whole series or cluster")]
    node: Option<NodeName>,
    /// Another cluster in this folder to delete with --all, as `status` names it
    #[arg(
        long,
        value_name = "ID",
        group = "whole",
        requires = "all",
        help_heading = "A whole series or cluster"
    )]
    cluster_id: Option<String>,
    /// Delete every snapshot of the series, or of the cluster with its change log
    #[arg(long, requires = "whole", help_heading = "A whole series or cluster")]
    all: bool,
    /// Confirm --all
    #[arg(long, help_heading = "A whole series or cluster")]
    yes: bool,
}

#[derive(Serialize)]
struct Line<'a> {
    name: &'a SnapshotName,
    store: &'a StoreName,
    /// What the copy's was.
    status: Status,
    deleted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let repo = session.repo().await?;
    let settings = repo.settings();
    let stores = session::chosen_stores(settings, args.store.as_ref())?;
    let node = |job| args.node.clone().unwrap_or_else(|| settings.name_in_series(job));
    let (selection, whole) = match (&args.job, &args.cluster_id) {
        (Some(job), _) => (
            Selection::Series { job: job.clone(), node: node(job) },
            Some(format!("job {job} from node {}", node(job))),
        ),
        (None, Some(id)) => (Selection::Cluster(id.clone()), Some(format!("cluster {id}"))),
        (None, None) => (Selection::Names(args.names), None),
    };
    if let Some(whole) = whole.filter(|_| !args.yes) {
        return Err(Usage(format!(
            "this would delete every snapshot of {whole}; add --yes to confirm"
        ))
        .into());
    }
    let report =
        repo.with_run_lock(&session.bars, async |cx| delete(cx, &selection, &stores).await).await?;

    let lines: Vec<_> = (report.copies.iter())
        .map(|(copy, result)| Line {
            name: &copy.name,
            store: &copy.store,
            status: copy.status,
            deleted: result.is_ok(),
            message: result.as_ref().err().map(ToString::to_string),
        })
        .collect();
    let row = |line: &Line<'_>| {
        [
            line.name.to_string(),
            line.store.to_string(),
            match line.status {
                _ if !line.deleted => "failed",
                Status::Pending => "upload cancelled",
                _ => "deleted",
            }
            .to_owned(),
        ]
    };
    session.output.print(&lines, || table(["NAME", "STORE", "RESULT"], lines.iter().map(row)))?;

    let failed = report.copies.iter().filter_map(|(_, result)| result.as_ref().err());
    let errors: Vec<_> = report.unlisted.iter().chain(failed).collect();
    for error in &errors {
        error!("{error}");
    }
    Ok(Exit::after_problem_in(errors.iter().map(|error| &error.store)))
}
