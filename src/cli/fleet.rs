//! `fleet`

use std::time::Duration;

use anyhow::ensure;
use console::Color;
use jiff::Timestamp;

use super::exit::{Exit, Usage};
use super::output::{Cell, Layout, cell};
use super::session::{self, Session};
use crate::model::{DrillReport, StoreName};
use crate::monitor::fleet::{self, Cluster, State};
use crate::settings::Settings;
use crate::store::cloud::Prefix;
use crate::store::{self, Store};
use crate::sys::text;

#[derive(clap::Args)]
pub struct Args {
    /// The store to look in, if several are configured
    #[arg(long)]
    store: Option<StoreName>,
    /// Look below this folder of the bucket or share; "/" is all of it [default: the store's folder]
    #[arg(long, value_name = "FOLDER")]
    root: Option<Prefix>,
    /// A cluster is stale if nothing this new can be restored
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration, default_value = "25h")]
    max_age: Duration,
    #[command(flatten)]
    pub layout: Layout,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let settings = session.config()?.settings;
    let (name, options) = args.store(&settings)?;
    let store = Store::open(name, &options, &settings.state_dir);
    let clusters = fleet::scan(&store, &settings, args.max_age).await?;
    ensure!(
        !clusters.is_empty(),
        "found no cluster's backups below {}; give --root another folder",
        store.location("")
    );
    session.output.print(&clusters, || render(&clusters, args.layout))?;
    Ok(match clusters.iter().map(|cluster| cluster.state).max() {
        Some(State::Stale) => Exit::Failed,
        Some(State::Unreadable) => Exit::Partly,
        _ => Exit::Done,
    })
}

impl Args {
    /// The chosen store, with the root as its folder.
    fn store(&self, settings: &Settings) -> Result<(StoreName, store::Options), Usage> {
        let chosen = session::chosen_stores(settings, self.store.as_ref())?;
        let remotes: Vec<_> =
            settings.stores.iter().filter(|(it, _)| chosen.contains(it)).collect();
        let [(name, remote)] = remotes[..] else {
            let advice = "fleet reads one remote store; configure a [stores.<name>], and if there are several, pick one with --store";
            return Err(Usage(advice.to_owned()));
        };
        let options = match &self.root {
            None => remote.options.clone(),
            Some(root) => remote.options.with_folder(root.clone()).ok_or_else(|| {
                Usage(format!("store {name} has no `folder` for --root to replace; change its commands instead"))
            })?,
        };
        Ok((name.clone(), options))
    }
}

fn render(clusters: &[Cluster], layout: Layout) -> String {
    let now = Timestamp::now();
    let when = |at: Timestamp| match () {
        () if layout.wide => text::time(at),
        () if at > now + Duration::from_mins(1) => "future".to_owned(),
        () => format!("{} ago", text::between(at, now)),
    };
    let drill = |report: &DrillReport| format!("{} {}", report.result, when(report.started_at));
    let row = |cluster: &Cluster| {
        let colour = match cluster.state {
            State::Ok => Color::Green,
            State::Alarm => Color::Yellow,
            State::Unreadable | State::Stale => Color::Red,
        };
        [
            folder(cluster).into(),
            cell(cluster.name.as_ref()).into(),
            Cell::coloured(&format!("{:?}", cluster.state).to_lowercase(), colour),
            cell(cluster.snapshot.as_ref().map(|it| when(it.created_at))).into(),
            cell(cluster.changelog.map(|it| when(it.at))).into(),
            cell(cluster.last_drill.as_ref().map(drill)).into(),
        ]
    };
    let header = ["FOLDER", "CLUSTER", "STATE", "SNAPSHOT", "LOG", "DRILL"].map(Some);
    let notes = clusters.iter().flat_map(|cluster| {
        let name = cluster.name.as_ref().map_or(folder(cluster), ToString::to_string);
        let notes = cluster.error.iter().chain(&cluster.alarms);
        notes.map(move |note| layout.paragraph(format!("{name}: {note}")) + "\n")
    });
    let fine = clusters.iter().filter(|cluster| cluster.state == State::Ok).count();
    format!(
        "{}\n\n{}{fine} of {} ok.",
        layout.table(header, clusters.iter().map(row)),
        notes.collect::<String>(),
        text::count(clusters.len(), "cluster")
    )
}

fn folder(cluster: &Cluster) -> String {
    if cluster.folder.is_empty() { ".".to_owned() } else { cluster.folder.clone() }
}
