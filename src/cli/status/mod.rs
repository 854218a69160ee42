//! `status`

mod jobs;
mod timeline;

use console::Color;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::exit::Exit;
use super::output::{Cell, Layout};
use super::session::Session;
use crate::monitor::RecoveryPoint;
use crate::monitor::health::State;
use crate::monitor::status::{self, OnLoss};
use crate::settings::Settings;
use crate::supervisor;
use crate::sys::text;

/// How far another node's clock may be ahead before its backup counts as dated in the future.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(1);

#[derive(clap::Args)]
pub struct Args {
    /// Clear the record of lost snapshots, once you have seen it
    #[arg(long)]
    acknowledge: bool,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    #[serde(flatten)]
    status: status::Report,
    daemon_running: bool,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let repo = session.repo().await?;
    let losses = if args.acknowledge { OnLoss::Acknowledge } else { OnLoss::Report };
    let report = Report {
        status: status::gather(&repo, losses).await,
        daemon_running: supervisor::is_running(&repo.settings().state_dir)?,
    };
    let screen = Screen { layout: args.layout, now: Timestamp::now() };
    session.output.print(&report, || screen.render(&report, repo.settings()))?;
    Ok(if report.status.health.healthy { Exit::Done } else { Exit::Failed })
}

/// Draws the report.
#[derive(Clone, Copy)]
struct Screen {
    layout: Layout,
    now: Timestamp,
}

impl Screen {
    fn render(self, Report { status, daemon_running }: &Report, settings: &Settings) -> String {
        let health = &status.health;
        let mut notes = Vec::from_iter(health.changelog.iter().flat_map(|log| self.log_notes(log)));
        notes.extend(self.good_drills(health));
        notes.extend(health.jobs.iter().flat_map(|job| self.job_notes(job)));
        notes.extend(health.errors.iter().map(|text| error(text)));
        notes.extend(status.warnings.iter().map(|text| warning(text)));
        notes.push(if *daemon_running {
            "The daemon is running.".into()
        } else {
            Cell::coloured("The daemon is not running", Color::Red)
                .then(", so no scheduled snapshot will be taken.")
        });
        let paragraphs = |cells: Vec<Cell>| {
            Vec::from_iter(cells.into_iter().map(|cell| self.layout.paragraph(cell))).join("\n")
        };
        let mut parts = vec![
            paragraphs(self.loss(status.recovery_point.as_ref(), settings)),
            self.jobs(health),
        ];
        parts.extend(self.timeline(&status.timeline));
        parts.push(paragraphs(notes));
        parts.join("\n\n")
    }

    /// The answer to "if this node died now, what would I lose?", and the reason for it.
    fn loss(self, point: Option<&RecoveryPoint>, settings: &Settings) -> Vec<Cell> {
        let Some(RecoveryPoint { store, snapshot, revision, at, uses_log }) = point else {
            let (verb, why) = if settings.stores.is_empty() {
                ("would", "No store is configured, so they are only in its snapshot_dir.")
            } else {
                ("could", "No store is known to have a good snapshot of this cluster.")
            };
            let answer = format!("If this node died now, you {verb} lose all of its backups.");
            return vec![Cell::coloured(&answer, Color::Red), why.into()];
        };
        let answer = if self.now.duration_until(*at) > CLOCK_SKEW {
            "an unknown amount: the newest backup is dated in the future, so check the clock"
                .to_owned()
        } else {
            format!("the last {} of changes", text::between(*at.min(&self.now), self.now))
        };
        let source = if *uses_log { "the change log".to_owned() } else { snapshot.to_string() };
        let key = if snapshot.is_encrypted() { " You need the private key for that." } else { "" };
        vec![
            format!("If this node died now, a restore would lose {answer}.").into(),
            format!("Store {store} can restore revision {revision}, from {source}.{key}").into(),
        ]
    }

    /// Such as "3m ago" or "in 2h", with the time itself if there is room.
    fn when(self, at: Timestamp) -> String {
        let distance = text::between(at, self.now);
        let relative =
            if at > self.now { format!("in {distance}") } else { format!("{distance} ago") };
        if self.layout.wide { format!("{} ({relative})", text::time(at)) } else { relative }
    }
}

fn colour(state: State) -> Color {
    match state {
        State::Ok => Color::Green,
        State::Overdue => Color::Yellow,
        State::Failing => Color::Red,
    }
}

fn error(text: &str) -> Cell {
    Cell::coloured("error:", Color::Red).then(" ").then(text)
}

fn warning(text: &str) -> Cell {
    Cell::coloured("warning:", Color::Yellow).then(" ").then(text)
}
