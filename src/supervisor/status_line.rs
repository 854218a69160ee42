//! The one line that `systemctl status` shows.

use jiff::Timestamp;

use super::job_queue::JobQueue;
use crate::monitor::health::Report;
use crate::repo::IndexState;
use crate::repo::index::Index;
use crate::settings::Settings;
use crate::sys::{PROGRAM, text};

/// The part that follows from the index: the last snapshot, and the first thing that is wrong.
pub fn summarise(index: &Index, settings: &Settings, now: Timestamp) -> String {
    let report = Report::new(index, IndexState::Saved, settings, now);
    let last = match report.stores().filter_map(|(_, store)| store.last_snapshot.as_ref()).max() {
        Some(name) => format!("last snapshot {name} at {}", text::time(name.taken())),
        None => "no snapshot yet".to_owned(),
    };
    let problem = report.stores().find_map(|(job, store)| Some((job, store.errors.first()?)));
    if let (None, Some(error)) = (problem, report.errors.first()) {
        return format!("{error}; {last}");
    }
    let log = report.changelog.as_ref().and_then(|log| log.errors().next());
    if let (None, Some(error)) = (problem, log) {
        return format!("the change log is failing: {error}; {last}");
    }
    match problem {
        Some((job, error)) => format!("job {} is failing: {}; {last}", job.name, error.message),
        None if report.jobs.iter().any(|job| !job.alarms.is_empty()) => {
            format!("etcd may have lost data, see `{PROGRAM} status`; {last}")
        }
        None => last,
    }
}

pub fn compose(summary: &str, queue: &JobQueue, refused_reload: Option<&str>) -> String {
    let parts = [
        refused_reload.map(|error| format!("reload refused: {error}")),
        queue.running().map(|job| format!("running job {job}")),
        Some(summary.to_owned()),
        queue.next_run().map(|(job, at)| format!("next {job} at {}", text::time(at))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}
