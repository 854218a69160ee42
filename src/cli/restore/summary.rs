//! What a restore did, what to start, and how to undo it.

use std::path::Path;

use serde::Serialize;
use serde_json::json;
use tracing::warn;

use crate::cli::exit::Exit;
use crate::cli::session::Session;
use crate::db::Checked;
use crate::db::data_dir::{Kept, Owner};
use crate::model::PeerUrl;
use crate::restore::resolve::ResolvedSnapshot;
use crate::restore::{Request, Restored, new_cluster};
use crate::sys::{PROGRAM, text};

const DEFAULT_QUOTA: u64 = 2 << 30;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    restored: bool,
    snapshot: String,
    #[serde(serialize_with = "text::lossy_path")]
    data_dir: &'a Path,
    snapshot_revision: u64,
    revision: u64,
    member_id: String,
    cluster_id: String,
    cleared_alarms: &'a [String],
    owner: Owner,
    kept: &'a [Kept],
    etcd_flags: Vec<String>,
    undo: String,
    notes: Vec<String>,
    /// What would keep etcd or its clients from using the restore.
    warnings: &'a [String],
}

pub fn nothing_to_do(why: &str, session: &Session) -> anyhow::Result<Exit> {
    session.output.print(&json!({"restored": false, "message": why}), || {
        format!("Nothing to restore: {why}.")
    })?;
    Ok(Exit::Done)
}

/// What etcd needs in order to run on this snapshot.
pub fn advice(checked: &Checked) -> Vec<String> {
    let version =
        checked.contents.as_ref().ok().and_then(|contents| contents.cluster_version.as_ref());
    // This layout gets past etcd's own check against a downgrade.
    let version = version.map(|version| {
        format!(
            "The snapshot is from etcd {}; do not start an older one on it.",
            version.strip_suffix(".0").unwrap_or(version)
        )
    });
    let size = checked.database_size;
    let quota = (size > DEFAULT_QUOTA / 10 * 9).then(|| {
        format!(
            "The database takes up to {}, so etcd may need more than its default quota, such as --quota-backend-bytes={}. If it holds old revisions, --compact leaves them out.",
            text::bytes(size),
            (size / 2 * 3).next_multiple_of(1 << 30)
        )
    });
    version.into_iter().chain(quota).collect()
}

pub fn print(
    resolved: &ResolvedSnapshot,
    request: &Request,
    restored: &Restored,
    (highest, mut warnings): (u64, Vec<String>),
    session: &Session,
) -> anyhow::Result<Exit> {
    let Restored { checked, bump, reset, kept, owner } = restored;
    let Request { target, member, membership, .. } = request;
    if *bump > 0 && reset.revision < highest {
        warnings.push(format!(
            "the cluster had already reached revision {highest}, so watchers may miss changes; restore again with --replace --bump-revision {}",
            new_cluster::bump_above(reset.revision - bump, highest)
        ));
    }
    let warn = || warnings.iter().for_each(|warning| warn!("{warning}"));
    let Some(kept) = kept else {
        warn();
        let why = format!(
            "{} holds this very restore already, and etcd has not started on it",
            target.path().display()
        );
        return nothing_to_do(&why, session);
    };
    let paths = [("data-dir", Some(target.path())), ("wal-dir", target.separate_wal())];
    let mut etcd_flags: Vec<_> = paths
        .iter()
        .filter_map(|(flag, path)| Some(format!("--{flag}={}", (*path)?.display())))
        .collect();
    etcd_flags.push(format!("--initial-advertise-peer-urls={}", PeerUrl::join(&member.peer_urls)));

    let report = Report {
        restored: true,
        snapshot: resolved.argument(),
        data_dir: target.path(),
        snapshot_revision: reset.snapshot_revision,
        revision: reset.revision,
        member_id: member.id.to_string(),
        cluster_id: format!("{:x}", membership.cluster_id()),
        cleared_alarms: &reset.cleared_alarms,
        owner: *owner,
        kept,
        etcd_flags,
        undo: undo(request, kept),
        notes: advice(checked).into_iter().chain(left_out(checked, request)).collect(),
        warnings: &warnings,
    };
    session.output.print(&report, || report.render(resolved, request, *bump))?;
    warn();
    Ok(Exit::Done)
}

/// The same command on each node would make as many clusters as there are nodes.
fn left_out(checked: &Checked, request: &Request) -> Option<String> {
    let (then, now) =
        (checked.contents.as_ref().ok()?.members.len(), request.membership.members().len());
    (then > now).then(|| {
        format!("The snapshot's cluster had {then} members, and this one has {now}. Do not restore or start the others: add them with `{PROGRAM} cluster join`.")
    })
}

/// Nothing is deleted here either: what was restored is only moved away.
fn undo(request: &Request, kept: &[Kept]) -> String {
    let mv = |from: &Path, to: &Path| {
        text::shell(["mv", "-T", &from.to_string_lossy(), &to.to_string_lossy()])
    };
    let stamp = jiff::Timestamp::now().strftime("undone-%Y%m%dT%H%M%SZ").to_string();
    let away =
        request.target.parts().into_iter().map(|new| mv(&new, &new.with_added_extension(&stamp)));
    away.chain(kept.iter().map(|old| mv(&old.to, &old.from))).collect::<Vec<_>>().join(" && ")
}

impl Report<'_> {
    fn render(&self, resolved: &ResolvedSnapshot, request: &Request, bump: u64) -> String {
        let others = request.membership.members().len() - 1;
        let mut lines = vec![
            format!("Restored {} to {}.", resolved.with_its_end(), self.data_dir.display()),
            if bump > 0 {
                format!(
                    "Revision {} is now {}, and marked compacted so that watchers resync.",
                    self.snapshot_revision, self.revision
                )
            } else {
                format!(
                    "Revision {} and its history are as they were. Restart every client that watches etcd.",
                    self.revision
                )
            },
        ];
        if !self.cleared_alarms.is_empty() {
            lines.push(format!(
                "Cleared the old cluster's alarms: {}.",
                self.cleared_alarms.join(", ")
            ));
        }
        lines.extend(
            self.kept.iter().map(|old| {
                format!("The old {} is kept as {}.", old.from.display(), old.to.display())
            }),
        );
        lines.push(format!(
            "The files belong to user {}; if etcd runs as another, chown them.",
            self.owner.uid
        ));
        lines.extend(self.notes.iter().cloned());
        lines.extend([
            String::new(),
            match others {
                0 => "Now start etcd, and then restart the API servers. etcd's flags must include:".to_owned(),
                _ => format!("Once all {} members are restored, start etcd on them, and then restart the API servers. etcd's flags here must include:", others + 1),
            },
            format!("  {}", text::shell(&self.etcd_flags)),
            "To undo, stop etcd and run:".to_owned(),
            format!("  {}", self.undo),
        ]);
        text::lines(lines)
    }
}
