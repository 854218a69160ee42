//! `list`

use std::collections::BTreeMap;

use tracing::{error, info};

use super::exit::Exit;
use super::output::{cell, table};
use super::session::{self, Session};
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
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let repo = session.repo().await?;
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

    session.output.print(&records, || render(&records, repo.settings().cluster_name.as_ref()))?;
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
    Ok(Exit::after_problem_in(found.failures().map(|error| &error.store)))
}

/// Notes go below the table, and once each: they are long, and often the same for many rows.
fn render(records: &[&Record], cluster: Option<&ClusterName>) -> String {
    if records.is_empty() {
        return String::new();
    }
    let mut notes = BTreeMap::new();
    let mut row = |record: &Record| {
        let other = record
            .info
            .other_cluster(cluster)
            .map(|other| format!("it belongs to cluster {other}"));
        let other = other.or_else(|| {
            let id = record
                .info
                .cluster_id
                .as_ref()
                .filter(|_| record.standing.owner == Owner::OtherCluster)?;
            Some(format!(
                "it is of cluster ID {id}, and several clusters share this folder; see `status`"
            ))
        });
        let note = other.or_else(|| record.message.clone().or(record.held.clone())).map(|note| {
            let next = notes.len() + 1;
            format!(" [{}]", notes.entry(note).or_insert(next))
        });
        let is_unchecked =
            record.status == Status::Successful && record.info.origin == Origin::NoManifest;
        let status = if is_unchecked { "unchecked".to_owned() } else { record.status.to_string() };
        let marks = [(record.pinned, ",pinned"), (record.held.is_some(), ",held")]
            .map(|(applies, mark)| if applies { mark } else { "" });
        [
            record.name.to_string(),
            record.store.to_string(),
            text::time(record.name.taken()),
            cell(record.info.size.map(text::bytes)),
            cell(record.info.revision),
            status + &marks.concat() + &note.unwrap_or_default(),
        ]
    };
    let table = table(
        ["NAME", "STORE", "CREATED", "SIZE", "REVISION", "STATUS"],
        records.iter().map(|record| row(record)),
    );
    let notes: BTreeMap<_, _> = notes.into_iter().map(|(note, number)| (number, note)).collect();
    let notes: Vec<_> =
        notes.iter().map(|(number, note)| format!("[{number}] {}", text::one_line(note))).collect();
    format!("{table}\n\n{}", notes.join("\n"))
}
