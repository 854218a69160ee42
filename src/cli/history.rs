//! `history`

use std::ffi::OsString;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde_with::skip_serializing_none;
use tracing::info;

use super::exit::Exit;
use super::keyspace_arg::{KeyspaceArg, shown_value};
use super::output::{Cell, Layout, cell};
use super::session::Session;
use super::snapshot_arg::{SnapshotRef, as_option};
use crate::changelog::TimelineId;
use crate::restore::Finder;
use crate::restore::inspect::OpenKeyspace;
use crate::restore::inspect::history::{Change, KeyHistory};
use crate::sys::task::blocking;
use crate::sys::text;

#[derive(clap::Args)]
#[command(mut_arg("snapshot", |arg| as_option(arg).help("The snapshot whose own history is searched, beside the change log")))]
pub struct Args {
    /// The whole key
    key: OsString,
    #[command(flatten)]
    view: KeyspaceArg,
    /// Show the values too, which may be secrets
    #[arg(long)]
    values: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Created,
    Changed,
    Deleted,
}

impl Kind {
    /// By the key's version after the change.
    pub fn of(version: u64) -> Self {
        match version {
            0 => Self::Deleted,
            1 => Self::Created,
            _ => Self::Changed,
        }
    }
}

#[skip_serializing_none]
#[derive(Serialize)]
struct Line {
    revision: u64,
    change: Kind,
    time: Option<Timestamp>,
    /// It came with a backlog, so it may be from long before `time`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    late: bool,
    timeline: Option<TimelineId>,
    size: Option<usize>,
    value: Option<String>,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let (key, arg) = (Arc::<[u8]>::from(args.key.as_encoded_bytes()), &args.view.snapshot);
    let OpenKeyspace { keyspace, revision, resolved } = args.view.open(None, session).await?;
    let mut history = KeyHistory::default();
    if let (SnapshotRef::Stored(selector), Some(repo)) = (arg.reference()?, resolved.repo()) {
        let finder =
            Finder { repo, keys: &resolved.keys, from: arg.from.as_ref(), progress: &session.bars };
        history = KeyHistory::in_log(&finder, &selector, arg.node.as_ref(), &key).await?;
    }
    info!("searched {resolved}, from revision {} to {revision}", keyspace.oldest_revision()?);
    for (timeline, from, to) in &history.searched {
        info!("searched timeline {timeline}, from {from} to {to}");
    }
    let taken = resolved.created_at().unwrap_or_default();
    let history = blocking(move || history.add(&keyspace, taken, &key).map(|()| history)).await?;

    let line = |Change { revision, value, seen }: &Change| {
        let live = Some(value).filter(|value| !value.is_deletion());
        Line {
            revision: *revision,
            change: Kind::of(value.version),
            time: seen.map(|seen| seen.at),
            late: seen.is_some_and(|seen| seen.is_late),
            timeline: seen.map(|seen| seen.timeline),
            size: live.map(|live| live.value.len()),
            value: live
                .filter(|_| args.values)
                .map(|live| shown_value(&live.value, session.output)),
        }
    };
    let lines: Vec<_> = history.changes.iter().map(line).collect();
    session.output.print(&lines, || render(&lines))?;
    Ok(Exit::Done)
}

fn render(lines: &[Line]) -> String {
    if lines.is_empty() {
        return "Found no change to exactly that key. For all below a prefix, use `diff --prefix`."
            .to_owned();
    }
    let row = |line: &Line| {
        let time =
            line.time.map(|at| format!("{}{}", if line.late { "by " } else { "" }, text::time(at)));
        let change = format!("{:?}", line.change).to_lowercase();
        let (size, value) = (cell(line.size), cell(line.value.as_ref()));
        [line.revision.to_string(), cell(time), change, size, cell(line.timeline), value]
            .map(Cell::from)
    };
    let values = lines.iter().any(|line| line.value.is_some()).then_some("VALUE");
    let header =
        [Some("REVISION"), Some("TIME"), Some("CHANGE"), Some("BYTES"), Some("TIMELINE"), values];
    Layout::WIDE.table(header, lines.iter().map(row))
}
