//! `export`

use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::json;
use tracing::warn;

use super::exit::Exit;
use super::hash_arg::HashArg;
use super::session::Session;
use super::snapshot_arg::SnapshotArg;
use super::target_arg::TargetArg;
use crate::archive;
use crate::db::HASH_SIZE;
use crate::node::control_plane;
use crate::repo::included;
use crate::restore::{OldRevisions, Purpose, Reading};
use crate::sys::{durable, text};

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct Args {
    #[command(flatten)]
    snapshot: SnapshotArg,
    #[command(flatten)]
    target: TargetArg,
    #[command(flatten)]
    hash: HashArg,
    /// Keep only the live keys, without their history
    #[arg(long)]
    compact: bool,
    /// The file to write, which must not exist
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// Take a snapshot that is marked suspect, or fails the structure check
    #[arg(long)]
    allow_suspect: bool,
    /// Write the tar of the files that `include` stored beside it, instead of the snapshot
    #[arg(long, conflicts_with_all = ["to_revision", "to_time", "compact"])]
    included: bool,
    /// With --included: keep another node's own certificates and manifests in the tar
    #[arg(long, requires = "included")]
    all_files: bool,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let shown = args.output.display().to_string();
    ensure!(
        args.output.symlink_metadata().is_err(),
        "{shown} exists; remove it, or give --output another name"
    );
    let resolved =
        args.snapshot.resolve_at(args.target.target()?, Purpose::Restore, session).await?;
    if args.included {
        let (copy, repo) = resolved
            .record()
            .zip(resolved.repo())
            .context("--included needs a name or \"latest\", not a path")?;
        let tar = included::export(repo, copy, &resolved.keys).await;
        let mut tar =
            tar.with_context(|| format!("cannot export the files included with {resolved}"))?;
        let node = copy.info.node_name.as_ref();
        if !args.all_files && node != Some(&repo.settings().node_name) {
            let (shared, own) = archive::bundle_without(&tar, control_plane::is_one_nodes_own)?;
            for path in &own {
                warn!(
                    "left out {}, which is another node's own; --all-files keeps it",
                    text::one_line(&path.to_string_lossy())
                );
            }
            tar = shared;
        }
        durable::write(&args.output, &tar)?;
        let report = json!({"snapshot": resolved.argument(), "output": shown, "size": tar.len()});
        session.output.print(&report, || {
            format!(
                "Exported the files included with {resolved} to {shown}, a tar with paths from /."
            )
        })?;
        return Ok(Exit::Done);
    }
    let history = if args.compact { OldRevisions::Drop } else { OldRevisions::Keep };
    let export = move |reading: Reading| Reading { history, ..reading }.export(&args.output);
    let checked = resolved
        .read(&session.bars, "export", args.hash.check(), args.allow_suspect, export)
        .await?;

    let size = checked.database_size + HASH_SIZE as u64;
    let report = json!({"snapshot": resolved.argument(), "output": shown, "size": size, "revision": checked.revision()});
    session.output.print(&report, || {
        format!("Exported {} to {shown}, {}.", resolved.with_its_end(), text::bytes(size))
    })?;
    Ok(Exit::Done)
}
