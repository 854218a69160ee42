//! `undelete`

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::json;
use tracing::{error, warn};

use super::exit::Exit;
use super::output::table;
use super::session::Session;
use super::target_arg;
use crate::evidence::Fact;
use crate::model::StoreName;
use crate::repo::undelete::{self, ChangedFile, Difference};
use crate::store::Store;
use crate::sys::{PROGRAM, text};

const MAX_ERRORS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// A time before the files were deleted or overwritten: RFC 3339, a local 14:02, or "10m ago"
    #[arg(long, value_name = "TIME", value_parser = target_arg::timestamp)]
    as_of: Timestamp,
    /// An S3 store whose bucket keeps versions
    #[arg(long)]
    store: StoreName,
    /// Write the files back, instead of only printing the plan
    #[arg(long)]
    apply: bool,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let past = session.repo_as_of(Some(args.as_of), Some(&args.store)).await?;
    let repo = session.repo().await?;
    let (past, store) = (past.store(&args.store)?, repo.store(&args.store)?);
    let options = &repo.settings().stores[&args.store].options;
    let as_of = |time| Store::open_as_of(args.store.clone(), options, time);
    let mut files = undelete::plan(store, as_of, args.as_of).await?;
    if args.apply {
        undelete::apply(past, store, &mut files).await;
        let is_back = |file: &&ChangedFile| file.difference.is_put_back() && file.error.is_none();
        let files = files.iter().filter(is_back).count();
        let fact = Fact::Undeleted { store: args.store.clone(), as_of: args.as_of, files };
        repo.add_evidence((files > 0).then_some(fact)).await;
    }

    let result =
        json!({"store": args.store, "asOf": args.as_of, "applied": args.apply, "files": files});
    session.output.print(&result, || render(&args, &files))?;
    if files.iter().any(|file| file.is_snapshot() && file.difference == Difference::Newer) {
        warn!(
            "the newer snapshots stay, and `latest` may choose one; `delete` any that you do not trust"
        );
    }
    if files.iter().any(|file| file.difference == Difference::Missed) {
        warn!(
            "some snapshots were written after that time and then deleted; if they are good, give a later time"
        );
    }
    let errors: BTreeSet<_> = files.iter().filter_map(|file| file.error.as_ref()).collect();
    for error in errors.iter().take(MAX_ERRORS_SHOWN) {
        error!("{error}");
    }
    Ok(if errors.is_empty() { Exit::Done } else { Exit::Failed })
}

/// A row for each snapshot, and a sentence for all files.
fn render(args: &Args, files: &[ChangedFile]) -> String {
    let row = |file: &ChangedFile| {
        let difference = match file.difference {
            Difference::Deleted => "deleted",
            Difference::Overwritten => "overwritten",
            Difference::Newer => "newer",
            Difference::Missed => "newer, and deleted",
        };
        [file.key.clone(), text::bytes(file.size), difference.to_owned()]
    };
    let rows: Vec<_> = files.iter().filter(|file| file.is_snapshot()).map(row).collect();
    let lost: Vec<_> = files.iter().filter(|file| file.difference.is_put_back()).collect();
    let size = text::bytes(lost.iter().map(|file| file.size).fold(0, u64::saturating_add));
    let failed = lost.iter().filter(|file| file.error.is_some()).count();
    let (store, time, count) =
        (&args.store, text::time(args.as_of), text::count(lost.len(), "file"));
    let summary = match (lost.is_empty(), args.apply, failed) {
        (true, ..) => format!(
            "Store {store} has no old version from {time} to put back.\n\
             If files are missing, try an earlier time; `doctor` says whether it keeps versions."
        ),
        (_, false, _) => format!(
            "Since {time}, store {store} has lost {count} ({size}).\nAdd --apply to put them back."
        ),
        (_, true, 0) => format!(
            "Put back {count} ({size}).\nTo read them, run: {PROGRAM} verify --all --from {store}"
        ),
        (_, true, _) => format!("Could not put back {failed} of {count}. You can run this again."),
    };
    if rows.is_empty() {
        return summary;
    }
    format!("{}\n\n{summary}", table(["SNAPSHOT", "SIZE", "SINCE THEN"], rows))
}
