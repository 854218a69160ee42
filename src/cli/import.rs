//! `import`

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;
use serde_with::skip_serializing_none;
use tracing::{error, info, warn};

use super::exit::Exit;
use super::hash_arg::HashArg;
use super::output::{cell, table};
use super::session::{self, Session};
use crate::model::{DatedBy, JobName, SnapshotName, Status, StoreName};
use crate::repo::Context;
use crate::repo::import::{Importer, Original, Planned};
use crate::sys::{PROGRAM, signals, text};

#[derive(clap::Args)]
pub struct Args {
    /// The snapshots, under any names; they are never changed
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The series to copy them into; a configured job's retention applies to them
    #[arg(long, default_value = "imported")]
    job: JobName,
    /// Check and date the files, and copy nothing
    #[arg(long)]
    pub dry_run: bool,
    /// A file of age or SSH private keys, for encrypted files; may be repeated
    #[arg(long, short, value_name = "FILE")]
    identity: Vec<PathBuf>,
    #[command(flatten)]
    hash: HashArg,
}

/// What became of one file.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    file: String,
    result: Outcome,
    name: Option<SnapshotName>,
    created_at: Option<Timestamp>,
    dated_by: Option<DatedBy>,
    revision: Option<u64>,
    message: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Outcome {
    Imported,
    WouldImport,
    AlreadyImported,
    Refused,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let repo = session.repo().await?;
    let keys = session::keys(&args.identity, Some(&repo))?;
    let (job, hash) = (args.job.clone(), args.hash.check());
    let importer = Importer { repo: &repo, job, keys, hash, progress: &session.bars };
    let (stores, stop) = (importer.options().stores, signals::cancel_on_termination()?);
    let everywhere = [&[StoreName::local()], stores.as_slice()].concat();
    let list = async { Ok(repo.reconcile_unless_changed(&everywhere).await) };
    let found = signals::unless_stopped(&stop, list).await?;
    for error in found.failures() {
        warn!("{error}; a file that only this store has already is imported again");
    }

    let (mut lines, mut done) = (Vec::new(), Vec::new());
    for path in args.files.iter().take_while(|_| !stop.is_cancelled()) {
        let import = async {
            let original = signals::unless_stopped(&stop, importer.check(path)).await?;
            let planned = if args.dry_run {
                importer.plan(&original, &found.index, &done)?
            } else {
                // The lock is taken for each file, so that scheduled runs go on in between.
                let import = async |context: Context<'_>| importer.import(context, &original).await;
                repo.with_run_lock(&session.bars, import).await?
            };
            anyhow::Ok(Line::new(path, &original, done.push_mut(planned), &args))
        };
        let line = Box::pin(import).await.unwrap_or_else(|error| Line::refused(path, &error));
        lines.push(line);
    }
    session.output.print(&lines, || render(&lines))?;
    for line in &lines {
        line.message.iter().for_each(|why| error!("cannot import {}: {why}", line.file));
    }
    if repo.settings().jobs.contains_key(&args.job) {
        let job = &args.job;
        info!(
            "job {job} prunes these too; `{PROGRAM} prune --job {job} --dry-run` shows which stay"
        );
    }
    if stop.is_cancelled() || lines.iter().any(|line| line.result == Outcome::Refused) {
        return Ok(Exit::Failed);
    }
    let index = repo.index().await;
    let is_ours = |name| !args.dry_run && lines.iter().any(|line| line.name.as_ref() == Some(name));
    let pending =
        index.records.iter().filter(|it| it.status == Status::Pending && is_ours(&it.name));
    Ok(Exit::after_problem_in(pending.map(|copy| &copy.store)))
}

impl Line {
    fn new(path: &Path, original: &Original<'_>, planned: &Planned, args: &Args) -> Self {
        let (imported, name) = (&original.imported, planned.name.clone());
        let result = match (planned.is_new, args.dry_run) {
            (false, _) => Outcome::AlreadyImported,
            (true, true) => Outcome::WouldImport,
            (true, false) => Outcome::Imported,
        };
        Self {
            file: path.display().to_string(),
            result,
            created_at: Some(name.taken()),
            name: Some(name),
            dated_by: planned.is_new.then_some(imported.dated_by),
            revision: Some(imported.revision),
            message: None,
        }
    }

    fn refused(path: &Path, error: &anyhow::Error) -> Self {
        Self {
            file: text::one_line(&path.to_string_lossy()),
            result: Outcome::Refused,
            name: None,
            created_at: None,
            dated_by: None,
            revision: None,
            message: Some(text::one_line(&format!("{error:#}"))),
        }
    }
}

fn render(lines: &[Line]) -> String {
    let row = |line: &Line| {
        let result = match line.result {
            Outcome::Imported => "imported",
            Outcome::WouldImport => "would import",
            Outcome::AlreadyImported => "already imported",
            Outcome::Refused => "refused",
        };
        [
            line.file.clone(),
            result.to_owned(),
            cell(line.name.as_ref()),
            cell(line.revision),
            cell(line.created_at.map(text::time)),
            cell(line.dated_by),
        ]
    };
    table(["FILE", "RESULT", "NAME", "REVISION", "CREATED", "DATED BY"], lines.iter().map(row))
}
