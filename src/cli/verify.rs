//! `verify`

use anyhow::Context;
use serde::Serialize;
use tracing::warn;

use super::exit::Exit;
use super::session::Session;
use super::snapshot_arg::SnapshotArg;
use crate::archive::Format;
use crate::model::{Sha256, SnapshotName, StoreName, text};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    snapshot: SnapshotArg,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a SnapshotName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    store: Option<&'a StoreName>,
    format: Format,
    revision: u64,
    size: u64,
    sha256: Sha256,
    database_size: u64,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let located = args.snapshot.locate(session).await?;
    let verified = located.open(session).await?.verify(&session.bars).await;
    located.note_damage(verified.as_ref().err()).await;
    let failed = || format!("{located} failed its check, so do not rely on it");
    let verified = verified.with_context(failed)?;
    let contents = verified
        .checked
        .contents
        .context("its hash is right, but its structure is not")
        .with_context(failed)?;

    let revision = contents.revision;

    let record = located.record();
    if let Some(doubt) = located.doubt() {
        warn!("{located} is marked suspect: {doubt}");
    }
    let report = Report {
        name: record.map(|record| &record.name),
        store: record.map(|record| &record.store),
        format: verified.format,
        revision,
        size: verified.size,
        sha256: verified.sha256,
        database_size: verified.checked.database_size,
    };
    session.output.print(&report, || {
        format!(
            "{located}: hash and structure are right\nrevision  {revision}\ndatabase  {}\nfile      {}, {}\nsha256    {}",
            text::bytes(report.database_size),
            text::bytes(report.size),
            report.format,
            report.sha256,
        )
    })?;
    Ok(Exit::Done)
}
