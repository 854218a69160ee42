//! The state of every cluster below one folder of a store. It only reads, and opens no snapshot.

mod contents;
mod verdict;

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;

use self::contents::Contents;
pub use self::verdict::{Cluster, State};
use crate::changelog;
use crate::model::Manifest;
use crate::settings::Settings;
use crate::store::{self, Entries, Store};

const FOLDERS_AT_ONCE: usize = 24;
/// Enough for a layout such as `team/region/environment/cluster`.
const MAX_DEPTH: usize = 4;
const DEADLINE: Duration = Duration::from_secs(20);

/// What one folder turned out to hold.
#[derive(Default)]
struct Visit {
    clusters: Vec<Cluster>,
    subfolders: Vec<String>,
}

/// Sorted by folder. It fails only if the top folder cannot be listed.
pub async fn scan(
    store: &Store,
    settings: &Settings,
    max_age: Duration,
) -> Result<Vec<Cluster>, store::Error> {
    let Visit { mut clusters, mut subfolders } = visit(store, "", settings, max_age).await?;
    for _ in 0..MAX_DEPTH {
        let one = async |folder: String| {
            visit(store, &folder, settings, max_age).await.unwrap_or_else(|error| Visit {
                clusters: vec![Cluster::unreadable(&folder, &error)],
                ..Visit::default()
            })
        };
        let visits = stream::iter(std::mem::take(&mut subfolders)).map(one);
        for found in visits.buffered(FOLDERS_AT_ONCE).collect::<Vec<_>>().await {
            clusters.extend(found.clusters);
            subfolders.extend(found.subfolders);
        }
    }
    clusters.sort_by(|a, b| a.folder.cmp(&b.folder));
    Ok(clusters)
}

/// Fails if the folder itself cannot be listed. Later errors spoil only its own line.
async fn visit(
    whole: &Store,
    folder: &str,
    settings: &Settings,
    max_age: Duration,
) -> Result<Visit, store::Error> {
    let store = whole.subfolder(folder);
    let entries = store.within(DEADLINE, "list", store.entries("")).await?;
    let is_hidden = |name: &&String| name.starts_with('.') || *name == "lost+found";
    let below = |name: &String| format!("{folder}/{name}").trim_start_matches('/').to_owned();
    let subfolders = entries.folders.iter().filter(|name| !is_hidden(name)).map(below).collect();
    if !holds_backups(&entries) {
        return Ok(Visit { clusters: Vec::new(), subfolders });
    }
    let contents = Contents::read(&store, entries, Timestamp::now());
    let clusters = match store.within(DEADLINE, "read", contents).await {
        Ok(contents) => verdict::clusters(folder, &contents, settings, (max_age, Timestamp::now())),
        Err(error) => vec![Cluster::unreadable(folder, &error)],
    };
    Ok(Visit { clusters, subfolders })
}

/// One whose snapshots have all been deleted still counts, as long as any of our folders is left.
fn holds_backups(entries: &Entries) -> bool {
    let ours = [Manifest::FOLDER, changelog::FOLDER, crate::evidence::FOLDER];
    entries.folders.iter().any(|name| ours.contains(&name.as_str()))
}
