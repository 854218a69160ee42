//! `diff`

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use console::Color;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::exit::{Exit, Usage};
use super::keys::Shown;
use super::keyspace_arg::KeyspaceArg;
use super::output::{Cell, Layout, cell};
use super::session::Session;
use super::target_arg;
use crate::model::{SnapshotName, Target};
use crate::restore::inspect::diff::{self, Difference, Kind};
use crate::sys::text;

const POINT: &str =
    "A snapshot; a revision, \"end\" or a time in the change log; or SNAPSHOT@REVISION";

#[derive(clap::Args)]
#[command(mut_arg("snapshot", |arg| arg.index(1).value_name("A").help(POINT)))]
pub struct Args {
    #[command(flatten)]
    view: KeyspaceArg,
    /// The point to compare it with
    #[arg(index = 2)]
    b: PathBuf,
    /// Only keys that begin with this
    #[arg(long, default_value = "", hide_default_value = true)]
    prefix: OsString,
    /// Show the values too, which may be secrets; implies --wide
    #[arg(long)]
    values: bool,
    #[command(flatten)]
    pub layout: Layout,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct Line {
    key: String,
    change: Kind,
    before: Option<Shown>,
    after: Option<Shown>,
}

pub async fn run(mut args: Args, session: &Session) -> anyhow::Result<Exit> {
    let points = [point(&args.view.snapshot.snapshot)?, point(&args.b)?];
    let mut open = async |(snapshot, target)| {
        args.view.snapshot.snapshot = snapshot;
        let opened = args.view.open(target, session).await?;
        anyhow::Ok((opened.revision, opened.entries(args.prefix.as_encoded_bytes()).await?))
    };
    let [a, b] = points;
    let ((from, (old, before)), (to, (new, after))) = (open(a).await?, open(b).await?);

    let show = |entry, keyspace| Shown::new(entry, args.values.then_some(keyspace), session.output);
    let mut lines = Vec::new();
    for Difference { key, kind, before, after } in diff::between(&before, &after) {
        let before = before.map(|entry| show(entry, &old)).transpose()?;
        let after = after.map(|entry| show(entry, &new)).transpose()?;
        lines.push(Line { key: text::escaped(key), change: kind, before, after });
    }
    session.output.print(&lines, || render(&lines, &args))?;
    let count = |kind| lines.iter().filter(|line| line.change == kind).count();
    let [added, changed, deleted] = [Kind::Added, Kind::Changed, Kind::Deleted].map(count);
    tracing::info!(
        "from revision {from} to {to}: {} added, {changed} changed, {deleted} deleted",
        text::count(added, "key")
    );
    Ok(Exit::Done)
}

/// A file that exists wins, as it does for any SNAPSHOT.
fn point(written: &Path) -> Result<(PathBuf, Option<Target>), Usage> {
    let is_snapshot =
        |text: &str| text == "latest" || text.contains('/') || text.parse::<SnapshotName>().is_ok();
    let target = |text: &str| Target::revision(text).or_else(|_| target_arg::time(text));
    let Some(text) = written.to_str().filter(|_| !written.exists()) else {
        return Ok((written.into(), None));
    };
    match text.rsplit_once('@') {
        Some((snapshot, at)) => Ok((snapshot.into(), Some(target(at)?))),
        None if is_snapshot(text) && !text.contains(':') => Ok((written.into(), None)),
        None => {
            let unknown =
                |Usage(why)| Usage(format!("found no snapshot or file called {text}, and {why}"));
            Ok(("latest".into(), Some(target(text).map_err(unknown)?)))
        }
    }
}

fn render(lines: &[Line], args: &Args) -> String {
    let wide = args.layout.wide || args.values;
    let row = |Line { key, change, before, after }: &Line| {
        let size = |side: &Option<Shown>| cell(side.as_ref().map(|shown| shown.size)).into();
        let sides = [before, after].into_iter().flatten();
        let values: Vec<_> = sides.filter_map(|shown| shown.value.as_deref()).collect();
        let change = match change {
            Kind::Added => Cell::coloured("added", Color::Green),
            Kind::Changed => Cell::coloured("changed", Color::Yellow),
            Kind::Deleted => Cell::coloured("deleted", Color::Red),
        };
        [change, Cell::unbroken(key), size(before), size(after), values.join(" -> ").into()]
    };
    let [before, after] = ["BYTES BEFORE", "AFTER"].map(|title| wide.then_some(title));
    let header = [Some("CHANGE"), Some("KEY"), before, after, args.values.then_some("VALUE")];
    Layout { wide }.table(header, lines.iter().map(row))
}
