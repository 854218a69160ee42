//! `diff`

use std::collections::BTreeSet;
use std::path::PathBuf;

use console::{Color, style};
use serde::Serialize;
use serde_with::skip_serializing_none;
use tracing::{error, info, warn};

use super::exit::Exit;
use super::keys::Shown;
use super::keyspace_arg::KeyspaceArg;
use super::output::{Cell, Layout, Output, cell};
use super::point_arg;
use super::scope_arg::ScopeArg;
use super::selection_arg::warn_of;
use super::session::Session;
use crate::changelog::Refusal;
use crate::model::Target;
use crate::restore::inspect::diff::{self, Difference, Kind};
use crate::restore::inspect::patch::{Patch, Secrets};
use crate::restore::inspect::{BadValue, Objects};
use crate::sys::task::blocking;
use crate::sys::text;

#[derive(clap::Args)]
#[command(
    mut_arg("snapshot", |arg| arg.index(1).value_name("A").help(point_arg::HELP)),
    mut_arg("objects", |arg| arg.index(3)),
)]
pub struct Args {
    #[command(flatten)]
    view: KeyspaceArg,
    /// The point to compare it with
    #[arg(index = 2)]
    b: PathBuf,
    #[command(flatten)]
    scope: ScopeArg,
    /// Show what changed in each object, and which manager wrote it
    #[arg(long)]
    patch: bool,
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
    #[serde(flatten)]
    patch: Option<Patch>,
    /// Why there is no patch.
    error: Option<String>,
}

pub async fn run(mut args: Args, session: &Session) -> anyhow::Result<Exit> {
    args.scope.selection.kinds()?;
    let [a, b] = [point_arg::parse(&args.view.snapshot.snapshot)?, point_arg::parse(&args.b)?];
    let mut open = async |(snapshot, target)| {
        args.view.snapshot.snapshot = snapshot;
        let opened = args.view.open(target, session).await?;
        if args.patch || args.scope.selection.is_given() {
            Objects::new(opened, args.scope.selection.encryption_config.as_deref()).await
        } else {
            Ok(Objects::without_keys(opened))
        }
    };
    let old = match (open(a.clone()).await, a) {
        (Err(error), (snapshot, Some(asked @ Target::Time(_))))
            if let Some(&Refusal::Unreachable { log_start: Some(start), .. }) =
                error.downcast_ref() =>
        {
            warn!("the change log does not reach back to {asked}, so this begins at {start}");
            open((snapshot, Some(Target::Revision(start.revision)))).await?
        }
        (opened, _) => opened?,
    };
    let (new, output) = (open(b).await?, session.output);
    blocking(move || compare(&args, [&old, &new], output)).await
}

fn compare(
    args: &Args,
    points @ [old, new]: [&Objects; 2],
    output: Output,
) -> anyhow::Result<Exit> {
    let scope = args.scope.resolve(&points)?;
    let is_wanted = |key: &[u8]| scope.has(key);
    let (before, after) = (old.entries(is_wanted)?, new.entries(is_wanted)?);
    if scope.objects.is_some() && before.is_empty() && after.is_empty() {
        warn!("neither point has an object of this selection");
    }
    let (mut lines, mut unknown) = (Vec::new(), BTreeSet::new());
    for difference in diff::between(&before, &after) {
        let mut has_labels = false;
        for (objects, entry) in [(old, difference.before), (new, difference.after)] {
            let Some(entry) = entry else { continue };
            has_labels |= scope.holds(objects, (difference.key, entry))?;
        }
        if has_labels {
            let mut line = Line::new(args, &difference, points, output)?;
            unknown.extend(line.patch.iter_mut().flat_map(|it| std::mem::take(&mut it.unknown)));
            lines.push(line);
        }
    }
    output.print(&lines, || {
        if args.patch { lines.iter().map(patch).collect() } else { table(&lines, args) }
    })?;
    warn_of(&unknown);
    let count = |kind| lines.iter().filter(|line| line.change == kind).count();
    let [added, changed, deleted] = [Kind::Added, Kind::Changed, Kind::Deleted].map(count);
    let (from, to, added) = (old.revision, new.revision, text::count(added, "key"));
    info!("from revision {from} to {to}: {added} added, {changed} changed, {deleted} deleted");
    Ok(if lines.iter().any(|line| line.error.is_some()) { Exit::Failed } else { Exit::Done })
}

impl Line {
    fn new(
        args: &Args,
        difference: &Difference<'_>,
        points @ [old, new]: [&Objects; 2],
        output: Output,
    ) -> anyhow::Result<Self> {
        let show = |entry, objects: &Objects| {
            Shown::new(entry, (args.values && !args.patch).then_some(&objects.keyspace), output)
        };
        let mut line = Self {
            key: text::escaped(difference.key),
            change: difference.kind,
            before: difference.before.map(|entry| show(entry, old)).transpose()?,
            after: difference.after.map(|entry| show(entry, new)).transpose()?,
            patch: None,
            error: None,
        };
        let secrets = if args.values { Secrets::Show } else { Secrets::Hide };
        if args.patch {
            match Patch::new(difference, points, &args.scope.selection.etcd_prefix, secrets) {
                Err(error) if error.is::<BadValue>() => {
                    error!("{error}");
                    line.error = Some(error.to_string());
                }
                patch => line.patch = patch?,
            }
        }
        Ok(line)
    }
}

fn patch(Line { key, before, after, patch, error, .. }: &Line) -> String {
    let side = |mark: &str, shown: &Option<Shown>| match shown {
        Some(shown) => format!("{mark} {key} (revision {})", shown.mod_revision),
        None => format!("{mark} {key} (absent)"),
    };
    let mut lines = vec![side("---", before), side("+++", after)];
    match patch {
        None if error.is_some() => lines.push("# It cannot be read.".to_owned()),
        None => lines.push("# It is no Kubernetes object. --values shows it.".to_owned()),
        Some(patch) if patch.hunks.is_empty() => {
            lines.push("# Only its bookkeeping changed.".to_owned());
        }
        Some(patch) => {
            for field in patch.fields.iter().filter(|field| !field.managers.is_empty()) {
                let managers: Vec<_> = field.managers.iter().map(String::as_str).collect();
                let line = format!("# {} by {}", field.path, managers.join(", "));
                lines.push(text::escaped(line.as_bytes()));
            }
            lines.extend(patch.hunks.lines().map(|line| match line.as_bytes() {
                [b'+', ..] => style(line).green().to_string(),
                [b'-', ..] => style(line).red().to_string(),
                _ => line.to_owned(),
            }));
        }
    }
    lines.join("\n") + "\n"
}

fn table(lines: &[Line], args: &Args) -> String {
    let wide = args.layout.wide || args.values;
    let row = |Line { key, change, before, after, .. }: &Line| {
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
