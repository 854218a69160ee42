//! `drill`

use std::path::PathBuf;

use super::exit::{Exit, Usage};
use super::hash_arg::HashArg;
use super::output::cell;
use super::session::Session;
use super::snapshot_arg::{SnapshotArg, SnapshotRef};
use super::target_arg::TargetArg;
use crate::drill::{Drill, Subject, binary};
use crate::model::{DrillReport, DrillResult};
use crate::sys::signals;

#[derive(clap::Args)]
#[command(mut_arg("snapshot", |arg| arg.required(false).default_value("latest")))]
pub struct Args {
    #[command(flatten)]
    snapshot: SnapshotArg,
    #[command(flatten)]
    target: TargetArg,
    #[command(flatten)]
    hash: HashArg,
    /// The etcd to boot [default: the configured one, the one on the PATH, or the running member's]
    #[arg(long, value_name = "PATH")]
    etcd_binary: Option<PathBuf>,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let repo = args.snapshot.repo(session).await?;
    let target = args.target.target()?;
    let hash = args.hash.only_for_a_path(&args.snapshot)?;
    let subject = match args.snapshot.reference()? {
        SnapshotRef::File(_) if target.is_some() => {
            let advice =
                "a path has no change log to follow; give a snapshot's name, or \"latest\"";
            return Err(Usage(advice.to_owned()).into());
        }
        SnapshotRef::File(path) => Subject::File(path, hash),
        SnapshotRef::Stored(selector) => {
            Subject::stored(selector, args.snapshot.from.clone(), target)
        }
    };
    let etcd_binary = args.etcd_binary.as_deref().map(std::path::absolute).transpose()?;
    if let Some(path) = etcd_binary.as_ref().filter(|path| !binary::can_run(path)) {
        return Err(Usage(format!(
            "--etcd-binary {} is not a program that can be run",
            path.display()
        ))
        .into());
    }
    let (keys, stop) = (args.snapshot.keys(Some(&repo))?, signals::cancel_on_termination()?);
    let drill = Drill { repo: &repo, keys, etcd_binary, progress: &session.bars, stop: &stop };
    let report = drill.run(&subject).await?;
    session.output.print(&report, || render(&report))?;
    Ok(match report.result {
        DrillResult::Passed => Exit::Done,
        DrillResult::NotBooted => Exit::Partly,
        DrillResult::Failed => Exit::Failed,
    })
}

pub fn keep_etcd(session: &Session) -> anyhow::Result<Exit> {
    // The daemon is about to report a bad configuration itself.
    if let Ok(config) = session.config() {
        binary::keep_the_members(&config.settings)?;
    }
    Ok(Exit::Done)
}

fn render(report: &DrillReport) -> String {
    if report.result != DrillResult::Passed {
        return report.to_string();
    }
    let details = &report.details;
    let time = |seconds: Option<f64>| cell(seconds.map(|seconds| format!("{seconds:.1}s")));
    let log_check = details.log_check.as_ref().map_or(String::new(), |log_check| {
        format!(
            "\nThe change log from revision {} to {} matches the live cluster's own hash.",
            log_check.from, log_check.to
        )
    });
    format!(
        "{report}\netcd {} served revision {} with {} keys and HashKV {}, as the snapshot holds, and took a write.{log_check}\n\
         download {}, restore {}, boot {}",
        cell(details.etcd_version.as_ref()),
        cell(details.revision),
        cell(details.keys),
        cell(details.hash_kv),
        time(details.download_seconds),
        time(details.restore_seconds),
        time(details.boot_seconds),
    )
}
