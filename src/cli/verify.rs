//! `verify`

use anyhow::Context;
use serde::Serialize;
use serde_json::json;
use serde_with::skip_serializing_none;
use tracing::warn;

use super::exit::{Exit, Usage};
use super::hash_arg::HashArg;
use super::session::Session;
use super::snapshot_arg::{SnapshotArg, SnapshotRef};
use super::verify_all;
use crate::archive::Format;
use crate::db::TrailingHash;
use crate::model::{Level, Sha256, SnapshotInfo, SnapshotName, StoreName};
use crate::repo::source::ReadError;
use crate::repo::verify::OnDamage;
use crate::sys::text;

#[derive(clap::Args)]
#[command(mut_arg("snapshot", |arg| arg.required(false).required_unless_present("all").default_value_if("all", "true", "latest")))]
pub struct Args {
    #[command(flatten)]
    snapshot: SnapshotArg,
    #[command(flatten)]
    hash: HashArg,
    /// Read every copy again; --from, --job and --node narrow that
    #[arg(long)]
    all: bool,
    /// Replace each bad copy from a good one
    #[arg(long, conflicts_with = "as_of")]
    pub repair: bool,
}

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    name: Option<&'a SnapshotName>,
    store: Option<&'a StoreName>,
    level: Level,
    format: Format,
    revision: u64,
    size: u64,
    sha256: Sha256,
    database_size: u64,
    message: Option<&'a str>,
}

const NO_HASH: &str = "its structure is right, but it has no hash to show that its data is";
const HASH_ONLY: &str = "the stored file's hash is right, and that is all that was checked";

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let hash = args.hash.only_for_a_path(&args.snapshot)?;
    if args.all || args.repair {
        let bad = if args.repair { OnDamage::Repair } else { OnDamage::Report };
        return match args.snapshot.reference()? {
            SnapshotRef::Stored(selector) if args.all || !args.snapshot.is_latest() => {
                verify_all::run(&args.snapshot, &selector, bad, session).await
            }
            _ => {
                Err(Usage("give --all alone, or with --repair a snapshot's exact name".to_owned())
                    .into())
            }
        };
    }
    let resolved = args.snapshot.resolve(session).await?;
    let verified = match resolved.open(&session.bars).await?.verify_with(hash, &session.bars).await
    {
        Err(ReadError::Locked(lock)) => {
            let copy = resolved.record().filter(|_| lock.hash_is_right && resolved.keys.is_empty());
            let copy = copy.with_context(|| format!("cannot verify {resolved}: {lock}"))?;
            let SnapshotInfo { revision, size, sha256, .. } = copy.info;
            let report = json!({
                "name": copy.name, "store": copy.store, "level": Level::Hash, "message": HASH_ONLY,
                "revision": revision, "size": size, "sha256": sha256,
            });
            session.output.print(&report, || format!("{resolved}: {HASH_ONLY}: {lock}"))?;
            return Ok(Exit::Done);
        }
        verified => verified,
    };
    resolved.note_damage(verified.as_ref().err()).await;
    let failed = || format!("{resolved} failed its check, so do not rely on it");
    let verified = verified.with_context(failed)?;
    let contents = verified
        .checked
        .contents
        .context("its hash is right, but its structure is not")
        .with_context(failed)?;

    let revision = contents.revision;

    let record = resolved.record();
    if let Some(suspect_reason) = resolved.suspect_reason() {
        warn!("{resolved} is marked suspect: {suspect_reason}");
    }
    let report = Report {
        name: record.map(|record| &record.name),
        store: record.map(|record| &record.store),
        level: Level::Structure,
        format: verified.format,
        revision,
        size: verified.size,
        sha256: verified.sha256,
        database_size: verified.checked.database_size,
        message: (verified.checked.hash == TrailingHash::Missing).then_some(NO_HASH),
    };
    session.output.print(&report, || {
        format!(
            "{resolved}: {}\nrevision  {revision}\ndatabase  {}\nfile      {}, {}\nsha256    {}",
            report.message.unwrap_or("hash and structure are right"),
            text::bytes(report.database_size),
            text::bytes(report.size),
            report.format,
            report.sha256,
        )
    })?;
    Ok(Exit::Done)
}
