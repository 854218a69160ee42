//! The metrics themselves. The label is `backup_job`, because Prometheus sets `job`.

use prometheus::{GaugeVec, IntCounterVec, Opts, Registry, TextEncoder};

use super::View;
use crate::model::{DrillReport, Stage};
use crate::monitor::health::{JobHealth, LogHealth, Report, State, StoreHealth};
use crate::repo::index::Index;
use crate::settings::Settings;
use crate::sys::Instance;

const JOB: &str = "backup_job";

pub fn render(report: &Report, index: &Index, view: &View) -> prometheus::Result<String> {
    // Two instances may share one node_exporter, which refuses a series that it gets twice.
    let instance = Instance::current().map(|it| [("snapshotd_instance".into(), it.to_string())]);
    let registry =
        Registry::new_custom(Some("etcd_snapshotd".to_owned()), instance.map(Into::into));
    let (metrics, settings) = (Metrics(registry?), &*view.settings);
    let cluster = settings.cluster_name.as_ref().map(ToString::to_string).unwrap_or_default();
    metrics
        .gauge("node_info", "Always 1.", &["cluster_name", "node_name"])?
        .with_label_values(&[cluster, settings.node_name.to_string()])
        .set(1.0);
    metrics
        .gauge("build_info", "Always 1.", &["version"])?
        .with_label_values(&[env!("CARGO_PKG_VERSION")])
        .set(1.0);
    let healthy = metrics.gauge("healthy", "1 if the status command would exit 0.", &[])?;
    healthy.with_label_values::<&str>(&[]).set(u8::from(report.healthy).into());
    let of_the_node = |name, help, value: u64| {
        metrics
            .gauge(name, help, &[])
            .map(|gauge| gauge.with_label_values::<&str>(&[]).set(number(value)))
    };
    of_the_node(
        "snapshots_lost",
        "Snapshots whose last copy was removed by something else. `status --acknowledge` resets it.",
        index.losses.len() as u64,
    )?;
    let now = seconds(Some(jiff::Timestamp::now()));
    of_the_node("sampled_timestamp_seconds", "When these values were read.", now)?;
    let help = "0 if a command wrote the textfile while no daemon was running.";
    of_the_node("daemon_running", help, view.is_daemon_running.into())?;
    let is_shared = index.lineage(settings, &[]).conflict().is_some();
    of_the_node(
        "folder_shared",
        "1 if another cluster writes to the same folder under the same cluster_name.",
        is_shared.into(),
    )?;
    of_stores(&metrics, report, index)?;
    of_jobs(&metrics, report, index, settings)?;
    of_stages(&metrics, report, index)?;
    of_drills(&metrics, report, index, settings)?;
    report.changelog.as_ref().map_or(Ok(()), |log| of_changelog(&metrics, log))?;
    TextEncoder::new().encode_to_string(&metrics.0.gather())
}

struct Metrics(Registry);

impl Metrics {
    fn gauge(&self, name: &str, help: &str, labels: &[&str]) -> prometheus::Result<GaugeVec> {
        let gauge = GaugeVec::new(Opts::new(name, help), labels)?;
        self.0.register(Box::new(gauge.clone())).map(|()| gauge)
    }

    fn counter(
        &self,
        name: &str,
        help: &str,
        labels: &[&str],
    ) -> prometheus::Result<IntCounterVec> {
        let counter = IntCounterVec::new(Opts::new(name, help), labels)?;
        self.0.register(Box::new(counter.clone())).map(|()| counter)
    }
}

#[expect(clippy::cast_precision_loss, reason = "Prometheus has only floats")]
fn number(value: u64) -> f64 {
    value as f64
}

fn seconds(at: Option<jiff::Timestamp>) -> u64 {
    at.map_or(0, |at| at.as_second().unsigned_abs())
}

fn of_stores(metrics: &Metrics, report: &Report, index: &Index) -> prometheus::Result<()> {
    let each = |name, help, value: &dyn Fn(&JobHealth, &StoreHealth) -> u64| {
        let gauge = metrics.gauge(name, help, &[JOB, "store"])?;
        for (job, store) in report.stores() {
            gauge
                .with_label_values(&[job.name.to_string(), store.name.to_string()])
                .set(number(value(job, store)));
        }
        prometheus::Result::Ok(())
    };
    each(
        "last_success_timestamp_seconds",
        "When the newest good copy was taken; 0 if there is none.",
        &|_, store| seconds(store.last_success),
    )?;
    each("overdue", "1 if a slot has passed without a copy.", &|_, store| store.overdue.into())?;
    each("failing", "1 if the last run, upload, prune or listing failed.", &|_, store| {
        (store.state == State::Failing).into()
    })?;
    each("snapshots", "Good copies.", &|_, store| store.snapshots as u64)?;
    each("uploads_owed", "Local snapshots that the store still lacks.", &|_, store| {
        store.pending as u64
    })?;
    each("pinned", "Copies that are exempt from retention.", &|_, store| store.pinned as u64)?;
    each("prune_failing", "1 if the last prune failed.", &|job, store| {
        index
            .jobs
            .get(&job.name)
            .is_some_and(|job| job.prune_errors.contains_key(&store.name))
            .into()
    })
}

fn of_jobs(
    metrics: &Metrics,
    report: &Report,
    index: &Index,
    settings: &Settings,
) -> prometheus::Result<()> {
    let gauge = |name, help| metrics.gauge(name, help, &[JOB]);
    let size = gauge("last_size_bytes", "Of the newest good snapshot's file.")?;
    let database =
        gauge("last_database_size_bytes", "Of the database in the newest good snapshot.")?;
    let quota = gauge("last_quota_bytes", "Of the etcd that gave the newest good snapshot.")?;
    let revision = gauge("last_revision", "Of the newest good snapshot.")?;
    let next = gauge("next_run_timestamp_seconds", "The next slot, before jitter.")?;
    let alarms = gauge(
        "data_loss_suspected",
        "1 while a snapshot is pinned because etcd changed suspiciously after it.",
    )?;
    let hooks = gauge("hook_failing", "1 if the hook or heartbeat after the last run failed.")?;
    let skipped = metrics.counter("skipped_total", "Slots that were skipped.", &[JOB])?;
    for job in &report.jobs {
        let label = [job.name.to_string()];
        let newest = index.newest_of_job(settings, &job.name, jiff::Timestamp::now());
        let info = newest.map(|record| record.info.clone()).unwrap_or_default();
        let next_run = job.next_run.map(|at| seconds(Some(at)));
        for (gauge, value) in [
            (&size, info.size),
            (&database, info.database_size),
            (&quota, info.quota),
            (&revision, info.revision),
            (&next, next_run),
            (&alarms, Some((!job.alarms.is_empty()).into())),
            (&hooks, Some(job.hook_error.is_some().into())),
        ] {
            if let Some(value) = value {
                gauge.with_label_values(&label).set(number(value));
            }
        }
        skipped.with_label_values(&label).inc_by(job.skipped);
    }
    Ok(())
}

fn of_stages(metrics: &Metrics, report: &Report, index: &Index) -> prometheus::Result<()> {
    let duration = metrics.gauge(
        "stage_duration_seconds",
        "In the last run that reached the stage.",
        &[JOB, "stage"],
    )?;
    let failures =
        metrics.counter("failures_total", "Failed attempts at a stage.", &[JOB, "stage"])?;
    for job in &report.jobs {
        let history = index.jobs.get(&job.name).cloned().unwrap_or_default();
        for (stage, name) in Stage::ALL {
            let labels = [job.name.to_string(), name.to_owned()];
            failures
                .with_label_values(&labels)
                .inc_by(history.stage_failures.get(&stage).copied().unwrap_or(0));
            if let Some(seconds) = history.stage_seconds.get(&stage) {
                duration.with_label_values(&labels).set(*seconds);
            }
        }
    }
    Ok(())
}

/// Also of series that are no job here, as on a host that only drills.
fn of_drills(
    metrics: &Metrics,
    report: &Report,
    index: &Index,
    settings: &Settings,
) -> prometheus::Result<()> {
    let gauge = |name, help| metrics.gauge(name, help, &[JOB, "store"]);
    let passed = gauge(
        "last_good_drill_timestamp_seconds",
        "When the last drill that passed began; 0 without one.",
    )?;
    let restore = gauge("last_good_drill_restore_seconds", "How long its restore took.")?;
    let failing = gauge("drill_failing", "1 if the last drill failed.")?;
    let damaged = gauge("damaged", "Copies that a check found changed.")?;
    let overdue =
        metrics.gauge("drill_overdue", "1 if scheduled drills are not passing.", &[JOB])?;
    for (job, store) in report.stores() {
        let labels = [job.name.to_string(), store.name.to_string()];
        passed.with_label_values(&labels).set(0.0);
        failing.with_label_values(&labels).set(0.0);
        damaged.with_label_values(&labels).set(0.0);
        overdue.with_label_values(&labels[..1]).set(u8::from(job.drill_overdue).into());
    }
    for copy in index.damaged(settings) {
        let job = copy.info.job.as_ref().map(ToString::to_string).unwrap_or_default();
        damaged.with_label_values(&[job, copy.store.to_string()]).inc();
    }
    let labels = |drill: &DrillReport| {
        let (job, store) = (drill.details.job.as_ref(), drill.details.store.as_ref());
        [job.map(ToString::to_string), store.map(ToString::to_string)]
            .map(Option::unwrap_or_default)
    };
    for drill in index.drills.iter().rev().filter(|drill| drill.is_good()) {
        passed.with_label_values(&labels(drill)).set(number(seconds(Some(drill.started_at))));
        restore.with_label_values(&labels(drill)).set(drill.details.restore_seconds.unwrap_or(0.0));
    }
    for drill in index.failed_drills(settings) {
        failing.with_label_values(&labels(drill)).set(1.0);
    }
    Ok(())
}

fn of_changelog(metrics: &Metrics, log: &LogHealth) -> prometheus::Result<()> {
    let gauge = |name, help| metrics.gauge(name, help, &[JOB, "store"]);
    let age = gauge("changelog_lag_seconds", "The age of the newest point that the store has.")?;
    let behind = gauge("changelog_lag_revisions", "Revisions that etcd has and the store lacks.")?;
    let failing = gauge("changelog_failing", "1 if recording or uploading fails, or is overdue.")?;
    let unmaintained =
        gauge("changelog_maintenance_failing", "1 if merging, pruning or repairing fails.")?;
    for store in &log.stores {
        let labels = [log.job.to_string(), store.name.to_string()];
        age.with_label_values(&labels).set(store.lag_seconds.unwrap_or(f64::INFINITY));
        behind.with_label_values(&labels).set(number(store.lag_revisions));
        failing.with_label_values(&labels).set(u8::from(store.state != State::Ok).into());
        unmaintained
            .with_label_values(&labels)
            .set(u8::from(store.maintenance_error.is_some()).into());
    }
    let (job, log_check) = ([log.job.to_string()], log.last_check.as_ref());
    let wrong = metrics.gauge(
        "changelog_proof_failing",
        "1 if the log did not give etcd's hash.",
        &[JOB],
    )?;
    wrong
        .with_label_values(&job)
        .set(u8::from(log_check.is_some_and(|log_check| log_check.failure.is_some())).into());
    let skipped = metrics.gauge(
        "changelog_proof_skipped",
        "1 if the last consistency check could not be made.",
        &[JOB],
    )?;
    skipped.with_label_values(&job).set(u8::from(log.skipped_check.is_some()).into());
    let at = metrics.gauge("changelog_last_proof_timestamp_seconds", "0 without one.", &[JOB])?;
    at.with_label_values(&job).set(number(seconds(log_check.map(|log_check| log_check.at))));
    Ok(())
}
