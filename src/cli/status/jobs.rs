//! The part of `status` that shows the jobs.

use super::{Screen, colour, error, warning};
use crate::cli::output::{Cell, cell};
use crate::model::{DrillReport, DrillResult};
use crate::monitor::health::{JobHealth, Report, StoreHealth};
use crate::repo::index::RecordedError;

impl Screen {
    /// A row for each job in each store.
    pub(super) fn jobs(self, health: &Report) -> String {
        let row = |(job, store): (&JobHealth, &StoreHealth)| {
            let pending = (store.pending > 0).then(|| format!(", {} pending", store.pending));
            [
                (&job.name).into(),
                (&store.name).into(),
                Cell::coloured(&store.state, colour(store.state)),
                store.last_success.map_or("never".to_owned(), |at| self.when(at)).into(),
                Cell::from(store.snapshots).then(&pending.unwrap_or_default()),
                (&store.policy).into(),
                cell(job.next_run.map(|at| self.when(at))).into(),
            ]
        };
        let titles = ["JOB", "STORE", "STATE", "LAST SUCCESS", "SNAPSHOTS", "POLICY", "NEXT RUN"];
        let header = titles.map(|title| (self.layout.wide || title != "POLICY").then_some(title));
        self.layout.table(header, health.stores().map(row))
    }

    /// What is wrong with a job, or was.
    pub(super) fn job_notes(self, job: &JobHealth) -> Vec<Cell> {
        let name = &job.name;
        let dated = |error: &RecordedError| {
            format!("job {name}, {}: {}", self.when(error.at), error.message)
        };
        let mut notes = Vec::new();
        for store in &job.stores {
            notes.extend(store.errors.iter().map(|recorded| error(&dated(recorded))));
            let place = format!("job {name}, store {}", store.name);
            notes.extend(store.warnings.iter().map(|text| warning(&format!("{place}: {text}"))));
        }
        let is_past = |error: &_| job.stores.iter().all(|store| !store.errors.contains(error));
        if let Some(RecordedError { at, message }) =
            job.last_error.as_ref().filter(|error| is_past(*error))
        {
            notes.push(
                format!(
                    "job {name} has recovered from its last error, {}: {message}",
                    self.when(*at)
                )
                .into(),
            );
        }
        notes.extend(job.alarms.iter().map(|alarm| warning(&format!("job {name}: {alarm}"))));
        notes.extend(job.hook_error.iter().map(|recorded| warning(&dated(recorded))));
        if let Some(report) =
            job.last_drill.as_ref().filter(|report| report.result == DrillResult::NotBooted)
        {
            notes.push(warning(&format!("job {name}, {}: {report}", self.when(report.started_at))));
        }
        if job.drill_overdue {
            notes.push(warning(&format!("job {name}: a good drill is overdue")));
        }
        if job.skipped > 0 {
            notes.push(format!("job {name} has skipped scheduled runs: {}", job.skipped).into());
        }
        notes
    }

    /// The last drill that passed, and with `--wide` that of each job.
    pub(super) fn good_drills(self, health: &Report) -> Vec<Cell> {
        let jobs = health.jobs.iter().filter(|_| self.layout.wide);
        let mut drills: Vec<_> = jobs.filter_map(|job| job.last_good_drill.as_ref()).collect();
        drills.extend(health.last_good_drill.as_ref().filter(|report| !drills.contains(report)));
        let line = |report: &DrillReport| {
            format!(
                "last good drill {}: {}",
                self.when(report.started_at),
                report.details.subject()
            )
        };
        drills.into_iter().map(|report| line(report).into()).collect()
    }
}
