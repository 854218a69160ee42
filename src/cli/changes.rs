//! `changes`

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;
use serde_with::skip_serializing_none;
use tracing::{info, warn};

use super::exit::Exit;
use super::history::Kind;
use super::keyspace_arg::KeyspaceArg;
use super::output::{cell, table};
use super::period_arg::PeriodArg;
use super::point_arg;
use super::scope_arg::ScopeArg;
use super::session::Session;
use crate::kubernetes::{Resource, Root};
use crate::restore::inspect::activity::{Activity, By, Counts, KeyActivity, Only, Row};
use crate::restore::inspect::bursts::{self, Removal};
use crate::sys::{PROGRAM, text};

const BAR_WIDTH: u64 = 20;
const KINDS_NAMED: usize = 3;

#[derive(clap::Args)]
#[command(mut_arg("snapshot", |arg| arg.long("until").value_name("POINT").required(false).default_value("end").help(point_arg::HELP)))]
pub struct Args {
    #[command(flatten)]
    scope: ScopeArg,
    /// Begin after this point [default: a day before the end]
    #[arg(long, value_name = "POINT")]
    since: Option<PathBuf>,
    #[command(flatten)]
    view: KeyspaceArg,
    /// Only deletions
    #[arg(long)]
    deleted: bool,
    /// Show who writes most instead, with leases and events
    #[arg(long, value_name = "WHAT")]
    by: Option<By>,
}

#[derive(Serialize)]
struct Report {
    since: u64,
    until: u64,
    #[serde(flatten)]
    body: Body,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Body {
    Timeline { keys: Vec<Line>, histogram: Vec<Row>, bursts: Vec<Burst> },
    Groups { groups: Vec<Group> },
}

/// A key, with its last change.
#[skip_serializing_none]
#[derive(Serialize)]
struct Line {
    key: String,
    change: Kind,
    revision: u64,
    time: Option<Timestamp>,
    #[serde(flatten)]
    counts: Counts,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct Burst {
    /// The points for `--deleted-between`.
    since: u64,
    until: u64,
    time: Option<Timestamp>,
    deletions: usize,
    /// How many objects of each resource.
    kinds: BTreeMap<String, usize>,
    namespaces: BTreeSet<String>,
}

#[derive(Serialize)]
struct Group {
    name: String,
    #[serde(flatten)]
    counts: Counts,
}

pub async fn run(mut args: Args, session: &Session) -> anyhow::Result<Exit> {
    args.scope.selection.kinds()?;
    let until = std::mem::replace(&mut args.view.snapshot.snapshot, "latest".into());
    let periods = PeriodArg { view: &args.view, scope: &args.scope, session };
    let period = periods.between(args.since.as_deref(), &until).await?;
    if period.limits.has_an_earlier_part {
        warn!(
            "the change log has an earlier part, before a gap or from another node; to look at that, add --until"
        );
    }
    let scope = periods.scope_in(&period).await?;
    let only = if args.deleted { Only::Deletions } else { Only::Anything };
    let activity = Activity::of(&period, scope, (only, args.by), &session.bars).await?;
    if activity.unreadable > 0 {
        let values = text::count(activity.unreadable, "value");
        warn!(
            "cannot read {values}, so -l takes them all and they have no manager; if they are encrypted, add --encryption-config"
        );
    }
    let body = if args.by.is_some() {
        let group = |(name, counts): (Vec<u8>, _)| Group { name: text::escaped(&name), counts };
        let mut groups: Vec<_> = activity.groups.into_iter().map(group).collect();
        groups.sort_by_cached_key(|Group { name, counts }| {
            (Reverse((counts.size, counts.deletions)), name.clone())
        });
        Body::Groups { groups }
    } else {
        let mut keys: Vec<_> = activity.keys.into_iter().map(Line::new).collect();
        keys.sort_by_key(|key| key.revision);
        let bursts = bursts::find(&activity.removals, period.duration.unwrap_or_default());
        let burst = |removals| Burst::new(removals, &args.scope.selection.etcd_prefix);
        let bursts = bursts.into_iter().filter_map(burst).collect();
        Body::Timeline { keys, histogram: activity.histogram, bursts }
    };
    let report = Report { since: period.since, until: period.until, body };
    session.output.print(&report, || report.render(&args, session))?;
    let source = period.duration.map_or("a snapshot, which has no times", |_| "the change log");
    info!("searched from revision {} to {}, in {source}", period.since, period.until);
    Ok(Exit::Done)
}

impl Line {
    fn new((key, KeyActivity { revision, at, version, counts }): (Vec<u8>, KeyActivity)) -> Self {
        Self { key: text::escaped(&key), change: Kind::of(version), revision, time: at, counts }
    }
}

impl Burst {
    fn new(removals: &[Removal], root: &Root) -> Option<Self> {
        let (first, last) = (removals.first()?, removals.last()?);
        let (mut kinds, mut namespaces) = (BTreeMap::new(), BTreeSet::new());
        for key in removals.iter().filter_map(|removal| root.parse(&removal.key)) {
            *kinds.entry(text::escaped(Resource::of(&key).to_string().as_bytes())).or_default() +=
                1;
            namespaces.extend(key.namespace.map(|name| text::escaped(name.as_bytes())));
        }
        let (since, until, deletions) = (first.revision - 1, last.revision, removals.len());
        Some(Self { since, until, time: first.at, deletions, kinds, namespaces })
    }

    fn render(&self, args: &Args, session: &Session) -> String {
        let mut kinds: Vec<_> = self.kinds.iter().collect();
        kinds.sort_by_key(|(_, count)| Reverse(**count));
        let mut parts: Vec<_> =
            kinds.iter().take(KINDS_NAMED).map(|(kind, count)| format!("{count} {kind}")).collect();
        let named: usize = kinds.iter().take(KINDS_NAMED).map(|(_, count)| **count).sum();
        if self.deletions > named {
            parts
                .push(text::count(self.deletions - named, if named > 0 { "other" } else { "key" }));
        }
        let place = match self.namespaces.first() {
            None => String::new(),
            Some(only) if self.namespaces.len() == 1 => format!(", in {only}"),
            Some(_) => format!(", in {} namespaces", self.namespaces.len()),
        };
        let when = self.time.map_or(String::new(), |at| format!(" at {}", text::time(at)));
        let mut words = args.scope.words();
        if words.is_empty() {
            let are_objects = self.kinds.values().sum::<usize>() == self.deletions;
            words.push(if are_objects { "-A" } else { "--prefix=" }.to_owned());
        }
        words.extend([
            "--deleted-between".to_owned(),
            self.since.to_string(),
            self.until.to_string(),
        ]);
        words.extend(args.scope.selection.decoding_words());
        words.extend(session.words().into_iter().chain(args.view.snapshot.words()));
        format!(
            "A burst of {} deletions{when}: {}{place}.\n  To see how to undo it, run `{PROGRAM} recover {}`",
            self.deletions,
            parts.join(", "),
            text::shell(words),
        )
    }
}

impl Report {
    /// The long list comes first, so that the summary stays on the screen.
    fn render(&self, args: &Args, session: &Session) -> String {
        match &self.body {
            Body::Timeline { keys, bursts, .. } if keys.is_empty() && bursts.is_empty() => {
                "Found no change.".to_owned()
            }
            Body::Timeline { keys, histogram, bursts } => {
                let bursts: Vec<_> =
                    bursts.iter().map(|burst| burst.render(args, session)).collect();
                [key_table(keys), histogram_table(histogram), bursts.join("\n")].join("\n\n")
            }
            Body::Groups { groups } => {
                let row = |Group { name, counts: Counts { writes, deletions, size } }: &Group| {
                    [text::bytes(*size), writes.to_string(), deletions.to_string(), name.clone()]
                };
                table(["WRITTEN", "WRITES", "DELETIONS", "BY"], groups.iter().map(row))
            }
        }
    }
}

fn key_table(keys: &[Line]) -> String {
    let row = |Line { key, change, revision, time, counts }: &Line| {
        let (time, change) = (cell(time.map(text::time)), format!("{change:?}").to_lowercase());
        [revision.to_string(), time, change, counts.writes.to_string(), key.clone()]
    };
    table(["REVISION", "TIME", "LAST", "WRITES", "KEY"], keys.iter().map(row))
}

fn histogram_table(rows: &[Row]) -> String {
    let most = rows.iter().map(|row| row.counts.writes + row.counts.deletions).max().unwrap_or(1);
    let bar = |mark: &str, count: u64| {
        mark.repeat(usize::try_from((count * BAR_WIDTH).div_ceil(most)).unwrap_or(0))
    };
    let row = |row: &Row| {
        let Counts { writes, deletions, .. } = row.counts;
        let (time, bars) =
            (cell(row.time.map(text::time)), bar("-", deletions) + &bar("+", writes));
        [time, row.first_revision.to_string(), writes.to_string(), deletions.to_string(), bars]
    };
    table(["FROM", "REVISION", "WRITES", "DELETIONS", ""], rows.iter().map(row))
}
