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
use crate::model::{DatedBy, JobName, Sha256, SnapshotName, Status, StoreName};
use crate::repo::import::{Importer, Original};
use crate::repo::index::Index;
use crate::repo::{Context, upload};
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
    #[serde(skip)]
    contents: Option<Sha256>,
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

    let mut lines = Vec::new();
    for path in args.files.iter().take_while(|_| !stop.is_cancelled()) {
        let import = async {
            let original = signals::unless_stopped(&stop, importer.check(path)).await?;
            let outcome = if args.dry_run {
                plan(&importer, &original, &found.index, &lines)?
            } else {
                // The lock is taken for each file, so that scheduled runs go on in between.
                let copy = async |context: Context<'_>| copy(&importer, &original, context).await;
                repo.with_run_lock(&session.bars, copy).await?
            };
            anyhow::Ok(Line::new(path, &original, outcome))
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

/// What [`copy`] would do, after the files of the `earlier` lines.
fn plan(
    importer: &Importer<'_>,
    original: &Original<'_>,
    index: &Index,
    earlier: &[Line],
) -> anyhow::Result<(Outcome, SnapshotName)> {
    let twin = earlier.iter().find(|it| it.contents == Some(original.imported.contents_sha256));
    let known = importer.earlier(index, original).map(|copy| &copy.name);
    if let Some(name) = known.or_else(|| twin?.name.as_ref()) {
        return Ok((Outcome::AlreadyImported, name.clone()));
    }
    let used =
        index.records.iter().map(|it| &it.name).chain(earlier.iter().flat_map(|it| &it.name));
    let is_taken = |name: &SnapshotName| used.clone().any(|other| other.has_same_stem(name));
    Ok((Outcome::WouldImport, importer.free_name(original, is_taken)?))
}

/// Copies the file unless that has been done, and makes the uploads that are still pending.
async fn copy(
    importer: &Importer<'_>,
    original: &Original<'_>,
    context: Context<'_>,
) -> anyhow::Result<(Outcome, SnapshotName)> {
    let (repo, local) = (context.repo, StoreName::local());
    let index = repo.reconcile(std::slice::from_ref(&local)).await.index;
    let (outcome, name) = match plan(importer, original, &index, &[])? {
        (Outcome::WouldImport, name) => {
            (Outcome::Imported, importer.copy(context, original, name).await?.name)
        }
        known => known,
    };
    let index = repo.index().await;
    let copies = index.records.iter().filter(|copy| copy.name == name);
    let Some(own) = copies.clone().find(|copy| copy.store == local) else {
        return Ok((outcome, name));
    };
    for pending in copies.filter(|copy| copy.status == Status::Pending) {
        if let Err(error) = upload::to_one(context, repo.store(&pending.store)?, own).await.result {
            error!("{error}; the daemon, or this command, will try again");
        }
    }
    Ok((outcome, name))
}

impl Line {
    fn new(path: &Path, original: &Original<'_>, (result, name): (Outcome, SnapshotName)) -> Self {
        let imported = &original.imported;
        Self {
            file: path.display().to_string(),
            result,
            created_at: Some(name.taken()),
            name: Some(name),
            dated_by: (result != Outcome::AlreadyImported).then_some(imported.dated_by),
            revision: Some(imported.revision),
            message: None,
            contents: Some(imported.contents_sha256),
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
            contents: None,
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
