//! `import`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::ensure;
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

    let (mut lines, mut originals, mut done) = (BTreeMap::new(), Vec::new(), Vec::new());
    for (place, path) in args.files.iter().enumerate() {
        match stop.run_until_cancelled(Box::pin(importer.check(path))).await {
            Some(Ok(original)) => originals.push((place, original)),
            Some(Err(error)) => drop(lines.insert(place, Line::refused(path, &error))),
            None => break,
        }
    }
    originals.sort_by_key(|(_, original)| original.order());
    for (place, original) in originals.iter().take_while(|_| !stop.is_cancelled()) {
        let planned = if args.dry_run {
            importer.plan(original, &found.index, &done)
        } else {
            // The lock is taken for each file, so that scheduled runs go on in between.
            let import = async |context: Context<'_>| importer.import(context, original).await;
            Box::pin(repo.with_run_lock(&session.bars, import)).await
        };
        let line = match planned {
            Ok(planned) => Line::new(original, done.push_mut(planned), &args),
            Err(_) if stop.is_cancelled() => break,
            Err(error) => Line::refused(original.path, &error),
        };
        lines.insert(*place, line);
    }
    let lines: Vec<_> = lines.into_values().collect();
    session.output.print(&lines, || render(&lines))?;
    for line in &lines {
        line.message.iter().for_each(|why| error!("cannot import {}: {why}", line.file));
    }
    if let Some(paths) = importer.out_of_order(originals.iter().map(|(_, it)| it), &found.index) {
        let [earlier, later] = paths.map(text::one_line);
        warn!(
            "{later} has a later date than {earlier}, but a lower revision. Unless etcd was restored in between, the dates are wrong, and `latest` and retention go by them: put each file's date in its name, or copy the files with `cp -p`"
        );
    }
    if repo.settings().jobs.contains_key(&args.job) {
        let job = &args.job;
        info!(
            "job {job} prunes these too; `{PROGRAM} prune --job {job} --dry-run` shows which stay"
        );
    }
    ensure!(!stop.is_cancelled(), "interrupted; run the same command again to import the rest");
    if lines.iter().any(|line| line.result == Outcome::Refused) {
        return Ok(Exit::Failed);
    }
    let index = repo.index().await;
    let is_ours = |name| !args.dry_run && lines.iter().any(|line| line.name.as_ref() == Some(name));
    let pending =
        index.records.iter().filter(|it| it.status == Status::Pending && is_ours(&it.name));
    Ok(Exit::after_problem_in(pending.map(|copy| &copy.store)))
}

impl Line {
    fn new(original: &Original<'_>, planned: &Planned, args: &Args) -> Self {
        let (imported, name) = (&original.imported, planned.name.clone());
        let result = match (planned.is_new, args.dry_run) {
            (false, _) => Outcome::AlreadyImported,
            (true, true) => Outcome::WouldImport,
            (true, false) => Outcome::Imported,
        };
        Self {
            file: original.path.display().to_string(),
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
