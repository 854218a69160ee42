//! `list`

use std::collections::BTreeMap;

use console::Color;
use jiff::Timestamp;
use tracing::{error, info, warn};

use super::exit::Exit;
use super::output::{Cell, Layout, cell};
use super::session::{self, Session};
use super::target_arg;
use crate::model::{ClusterName, JobName, Origin, Owner, Record, Status, StoreName};
use crate::repo::index;
use crate::sys::text;

#[derive(clap::Args)]
pub struct Args {
    /// Only this store; the snapshot folder is called "local"
    #[arg(long)]
    store: Option<StoreName>,
    /// Only this job or on-demand series
    #[arg(long)]
    job: Option<JobName>,
    /// Show only buckets with versions, as they were at this time
    #[arg(long, value_name = "TIME", value_parser = target_arg::timestamp)]
    as_of: Option<Timestamp>,
    #[command(flatten)]
    pub layout: Layout,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let repo = session.repo_as_of(args.as_of, args.store.as_ref()).await?;
    let stores = session::chosen_stores(repo.settings(), args.store.as_ref())?;
    // The pending uploads follow from the local folder.
    let found =
        repo.reconcile_unless_changed(&[stores.as_slice(), &[StoreName::local()]].concat()).await;
    let records: Vec<_> = (found.index.records.iter())
        .filter(|record| {
            stores.contains(&record.store)
                && args.job.as_ref().is_none_or(|job| record.is_of_job(job))
        })
        .collect();

    let cluster = repo.settings().cluster_name.as_ref();
    session.output.print(&records, || render(&records, cluster, args.layout))?;
    for error in &found.unlisted {
        if found.failure_of(&error.store).is_some() {
            error!("{error}; showing what it held when it was last listed");
        } else {
            info!("store {}: {}; showing what this node sent lately", error.store, index::PUT_ONLY);
        }
    }
    if records.is_empty() && found.unlisted.is_empty() {
        info!("no snapshots");
    }
    for hint in repo.hints_at_deleted(&found).await {
        warn!("{hint}");
    }
    Ok(Exit::after_problem_in(found.failures().map(|error| &error.store)))
}

/// Notes go below the table, and once each: they are long, and often the same for many rows.
fn render(records: &[&Record], cluster: Option<&ClusterName>, layout: Layout) -> String {
    if records.is_empty() {
        return String::new();
    }
    let (mut notes, now) = (BTreeMap::new(), Timestamp::now());
    let row = |record: &&Record| {
        let note = note(record, cluster).map(|note| {
            let next = notes.len() + 1;
            format!(" [{}]", notes.entry(note).or_insert(next))
        });
        let taken = record.name.taken();
        [
            (&record.name).into(),
            (&record.store).into(),
            text::time(taken).into(),
            if taken > now { "future".into() } else { text::between(taken, now).into() },
            cell(record.info.size.map(text::bytes)).into(),
            cell(record.stated_revision()).into(),
            status(record).then(&note.unwrap_or_default()),
        ]
    };
    let [created, revision] = ["CREATED", "REVISION"].map(|title| layout.wide.then_some(title));
    let age = (!layout.wide).then_some("AGE");
    let header =
        [Some("NAME"), Some("STORE"), created, age, Some("SIZE"), revision, Some("STATUS")];
    let table = layout.table(header, records.iter().map(row));
    let notes: BTreeMap<_, _> = notes.into_iter().map(|(note, number)| (number, note)).collect();
    let notes: Vec<_> =
        notes.iter().map(|(number, note)| layout.paragraph(format!("[{number}] {note}"))).collect();
    format!("{table}\n\n{}", notes.join("\n"))
}

fn status(record: &Record) -> Cell {
    let status = match record.status {
        Status::Successful if record.info.origin == Origin::NoManifest => {
            Cell::coloured("unchecked", Color::Yellow)
        }
        Status::Successful => Cell::coloured(&record.status, Color::Green),
        Status::Pending | Status::Suspect => Cell::coloured(&record.status, Color::Yellow),
        Status::Failed | Status::Damaged => Cell::coloured(&record.status, Color::Red),
    };
    let mark = |applies, mark| if applies { mark } else { "" };
    (status.then(mark(record.pinned, ",pinned")))
        .then(mark(record.held.is_some(), ",held"))
        .then(mark(record.archived, ",archived"))
}

fn note(record: &Record, cluster: Option<&ClusterName>) -> Option<String> {
    match (record.info.other_cluster(cluster), &record.info.cluster_id) {
        (Some(other), _) => Some(format!("it belongs to cluster {other}")),
        (None, Some(id)) if record.standing.owner == Owner::OtherCluster => Some(format!(
            "it belongs to cluster ID {id}, and several clusters share this folder; see `status`"
        )),
        _ => record.message.clone().or(record.held.clone()),
    }
}
