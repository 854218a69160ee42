//! `doctor`: tries what a backup and a restore will need, before the night that they need it.

mod bucket;
mod certificates;
mod clock;
mod disk;
mod etcd;
mod history;
mod recovery;
mod rights;
mod stores;

use jiff::Timestamp;
use serde::Serialize;

use crate::monitor::wrong_cluster;
use crate::repo::Repository;

/// The result of one [`Check`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    /// Backups work, but something is unwise or will soon go wrong.
    Warning,
    Failed,
}

/// One line of `doctor`'s report, with the fix if it did not pass.
#[derive(Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub status: Grade,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Check {
    /// A finding, which passes unless it is then graded otherwise.
    fn new(name: impl Into<String>, message: impl Into<String>) -> Self {
        Self { name: name.into(), status: Grade::Ok, message: message.into(), fix: None }
    }

    fn warning(self, fix: impl Into<String>) -> Self {
        Self { status: Grade::Warning, fix: Some(fix.into()), ..self }
    }

    fn failed(self, fix: impl Into<String>) -> Self {
        Self { status: Grade::Failed, fix: Some(fix.into()), ..self }
    }
}

pub async fn examine(repo: &Repository) -> Vec<Check> {
    let settings = repo.settings();
    let (mut checks, etcd_info) = etcd::examine(settings).await;
    checks.extend(certificates::examine(settings, Timestamp::now()));
    let probes = stores::examine(repo).await;
    let found = repo.reconcile_unless_changed(&settings.store_names()).await;
    let wrong = wrong_cluster::check(settings, &found.index).await;
    checks.extend(wrong.map(|sign| Check::new("etcd cluster", sign).failed(wrong_cluster::fix())));
    let other_manifests = settings.local_etcd.other_manifests_warning();
    checks.extend(other_manifests.map(|what| {
        Check::new("etcd manifest", what)
            .warning("keep copies of manifests in /etc/kubernetes/stopped")
    }));
    checks.extend(crate::node::services::holds().first().map(|file| {
        Check::new("services", format!("a restore or join has not finished, so a service is kept stopped by {}", file.display()))
            .failed("run `etcd-snapshotd cluster restore --resume` or --undo, or `cluster join --apply` again")
    }));
    checks.extend(disk::examine(settings, &found.index, etcd_info.database_size));
    checks.extend(probes);
    checks.extend(recovery::examine(settings).await);
    // A log that cannot be listed is for `status` to report.
    let with_log = if found.index.has_log(settings) { found.listed() } else { &[] };
    let logs = repo.logs(with_log).await;
    checks.extend(bucket::archived(&found.index, &logs));
    let logs: Vec<_> = logs.iter().collect();
    let live = found.index.ask_etcd(settings, &logs).await;
    let lineage = found.index.lineage(settings, &logs).with_etcd(live.as_ref());
    checks.extend(history::examine(
        settings,
        &found,
        &lineage,
        etcd_info.cluster_id.as_deref(),
        Timestamp::now(),
    ));
    checks
}
